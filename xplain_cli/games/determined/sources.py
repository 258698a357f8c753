"""Propose the few columns from which another may have been computed.

Trying every set of columns would take too long. So each column becomes a small orthonormal basis
of its own functions, and one column's basis is regressed on all the others'. The columns that
contribute least are dropped and the rest refitted, which is recursive feature elimination (Guyon,
Weston, Barnhill and Vapnik, 2002). Fitting them all at once matters: a ratio of two closely related
columns is hardly related to either of them alone.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from xplain_cli.core.arrays import FloatArray
from xplain_cli.games.determined.columns import Variable

MOST_SOURCES = 4  # With more, a sample of rows is too sparse to show that no noise is left.
_MOST_LEVELS = 20  # of a category. Rarer ones share a basis function.
_ROWS_PER_FUNCTION = 4  # With fewer, a regression would mostly fit chance.
_RIDGE = 1e-3  # Lets two columns that say the same share the credit, so that neither is dropped.
# The regression is additive, so it explains only a part of a product. Below this share of the
# variance of every function of the column, no test is worth its time.
_LEAST_EXPLAINED = 0.3
_MOST_LEFT_IN_LOGS = 0.05  # the share of the variance, above which elimination does as well


class SourceFinder:
    """Proposes sources among `variables`, which it knows by their places."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._variables = variables
        rows = len(variables[0].values)
        size = max(1, rows // (_ROWS_PER_FUNCTION * len(variables)))
        bases = [_basis(variable, size) for variable in variables]
        self._owners = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
        functions = np.hstack(bases)
        self._gram = functions.T @ functions

        logs = np.column_stack([_centred_log(variable) for variable in variables])
        self._gram_of_logs = logs.T @ logs

    def proposals(self, result: int, candidates: Sequence[int]) -> list[tuple[int, ...]]:
        """The sets of `candidates` that are worth testing as sources, from the smallest."""
        sets = [
            *self._by_elimination(result, candidates),
            *self._factors(result, candidates),
            self._terms_of_sum(result, candidates),
        ]
        return sorted(dict.fromkeys(tuple(sources) for sources in sets if sources), key=len)

    def _by_elimination(self, result: int, candidates: Sequence[int]) -> list[list[int]]:
        """Nested sets of the `candidates` that predict `result` well, from the smallest."""
        kept = np.array(candidates, np.intp)
        outputs = self._owners == result
        proposals: list[list[int]] = []
        while len(kept):
            inputs = np.isin(self._owners, kept)
            gram = self._gram[np.ix_(inputs, inputs)]
            cross = self._gram[np.ix_(inputs, outputs)]
            weights = np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), cross)
            explained = (weights * cross).sum(axis=0)
            if explained.max() < _LEAST_EXPLAINED:
                break
            if len(kept) <= MOST_SOURCES:
                proposals.insert(0, sorted(kept.tolist()))

            # A function of the result counts the more, the less of it is left unexplained.
            credit = weights**2 @ (1 / (1 - explained + _RIDGE))
            contributions = np.bincount(self._owners[inputs], credit)[kept]
            survivors = len(kept) - 1 if len(kept) <= 2 * MOST_SOURCES else len(kept) // 2 + 2
            kept = kept[np.argsort(-contributions, kind="stable")[:survivors]]
        return proposals

    def _factors(self, result: int, candidates: Sequence[int]) -> list[list[int]]:
        """Nested sets of amounts whose logs predict the log of `result`, by forward selection.

        A ratio is so nearly linear in the logs that even a source of small effect stands out, as
        a few fees added to a large loan. Ranks would blur it.
        """
        gram = self._gram_of_logs.copy()
        total = gram[result, result]
        chosen: list[int] = []
        proposals = []
        for _ in range(MOST_SOURCES):
            usable = [index for index in candidates if gram[index, index] > 1e-9]
            if not usable or gram[result, result] <= 1e-12 * total:
                break
            gains = gram[result, usable] ** 2 / gram[usable, usable]
            best = usable[int(gains.argmax())]
            gram -= np.outer(gram[best], gram[best]) / gram[best, best]
            chosen.append(best)
            if gram[result, result] < _MOST_LEFT_IN_LOGS * total:
                proposals.append(sorted(chosen))
        return proposals

    def _terms_of_sum(self, result: int, candidates: Sequence[int]) -> list[int]:
        """The columns of which `result` is a weighted sum, however many they are, or none.

        Totals and dummies have more sources than the other ways propose, and need no search.
        """
        target = self._variables[result]
        is_known = ~np.isnan(target.values)
        # A column with many blanks would leave too few rows.
        terms = [
            index
            for index in candidates
            if self._variables[index].is_number
            and np.isnan(self._variables[index].values[is_known]).mean() < 0.1
        ]
        if not target.is_number or not terms:
            return []
        table = np.column_stack([self._variables[index].values for index in (*terms, result)])
        table = table[~np.isnan(table).any(axis=1)]
        if len(table) < 2 * len(terms):
            return []
        table = table - table.mean(axis=0)
        gram = table.T @ table
        allowed = len(table) * target.rounding_step**2 / 4 + 1e-9 * gram[-1, -1]

        def fits(places: list[int]) -> bool:
            """Whether least squares on these terms leaves no more error than rounding would."""
            scales = np.sqrt(np.diag(gram)[places]) + 1e-300
            correlations = gram[np.ix_(places, places)] / scales / scales[:, None]
            cross = gram[places, -1] / scales
            weights = np.linalg.solve(correlations + 1e-12 * np.eye(len(places)), cross)
            return bool(gram[-1, -1] - weights @ cross <= allowed)

        needed = list(range(len(terms)))
        if not fits(needed):
            return []
        for place in reversed(range(len(terms))):
            fewer = [other for other in needed if other != place]
            if fewer and fits(fewer):
                needed = fewer
        return [terms[place] for place in needed]


def _centred_log(variable: Variable) -> FloatArray:
    """(rows,) the centred log of a column that is positive in nearly every row, else zeros.

    It is 0 in the few rows that are not positive.
    """
    is_positive = variable.values > 0
    if not variable.is_number or is_positive.mean() < 0.95:
        return np.zeros(len(is_positive))
    logs = np.log(np.where(is_positive, variable.values, np.nan))
    return np.asarray(np.nan_to_num(logs - np.nanmean(logs)))


def _basis(variable: Variable, size: int) -> FloatArray:
    """(rows, functions) a column's centred, orthonormal functions: about `size` at most."""
    if variable.is_category:
        commonest = np.argsort(-np.bincount(variable.codes), kind="stable")
        functions = variable.codes[:, None] == commonest[: min(_MOST_LEVELS, 2 * size)]
    else:
        # Normal scores make a product or a ratio of skewed amounts nearly a sum.
        ranks = pd.Series(variable.values).rank()
        scores = np.nan_to_num(ndtri(ranks.to_numpy() / (ranks.count() + 1)))
        shapes = [scores, np.abs(scores), np.tanh(2 * scores), scores**2]
        functions = np.column_stack([*shapes[:size], ranks.isna()])
    centred = functions - functions.mean(axis=0)
    orthonormal, triangle = np.linalg.qr(centred)
    # QR makes up a direction for a function that adds nothing, so those go before it is trusted.
    is_new = np.abs(np.diag(triangle)) > 1e-8
    if not is_new.all():
        orthonormal = np.linalg.qr(centred[:, is_new])[0]
    return np.asarray(orthonormal)
