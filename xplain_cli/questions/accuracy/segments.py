"""Weak segments: one or two conditions under which the loss is well above that of the other rows.

They are sought in a random half of the rows, and tested and scored in the other half, so that noise
gives none. That is done on the file's own cells, as `where` would read the conditions.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, effective_size, quantiles, scramble
from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import Options
from xplain_cli.core.records import plain
from xplain_cli.core.text import number
from xplain_cli.games.metrics import misranked
from xplain_cli.questions.scoring import Scores
from xplain_cli.runtime.conditions import CellTest, Condition
from xplain_cli.schema.matching import match
from xplain_cli.schema.reader import Reader

_MOST_SEGMENTS, _MOST_COLUMNS, _MOST_LEVELS, _MOST_ROWS = 5, 60, 20, 20_000
_FIRST_CONDITIONS = 30  # the best single ones, to each of which a second may be added
_FEWEST_ROWS, _LEAST_SHARE, _MOST_SHARE = 15, 0.01, 0.5  # in a half
_CUTS = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95]
_WORTH_A_SECOND = 1.15  # times the best single condition's statistic
_LEAST_Z, _LEAST_RATIO = 3.0, 1.2


class Segment(NamedTuple):
    conditions: list[str]
    rows: int  # in the whole table
    score: float | None  # None for an AUC where all have one outcome
    rows_scored: int


def weak_segments(
    table: pd.DataFrame, weights: Array, scores: Scores, reader: Reader, options: Options
) -> list[Segment]:
    """`table` is a sample of the scored rows, with the leading columns first, under their names."""
    losses = _own_losses(scores)
    is_sought = scramble(scores.numbers.astype(np.uint64) ^ np.uint64(options.seed)) % 2 == 0
    places = scores.numbers.searchsorted(table.index)
    some = np.flatnonzero(is_sought[places])[:_MOST_ROWS]
    conditions = dict(_conditions(table.iloc[some, :_MOST_COLUMNS], weights[some], reader))
    candidates = list(_search(conditions, losses[places[some]], weights[some]))
    segments, left = [], ~is_sought
    for texts, inside in _as_where_reads(candidates, scores.numbers, reader):
        own, others = left & inside, left & ~inside
        if _is_worse(*((losses[each], scores.weights[each]) for each in (own, others))):
            tested = scores.only(inside & ~is_sought)
            score = tested.score if tested.can_rank or not scores.metric.is_auc else None
            if score is not None and tested.loss <= scores.loss:
                continue
            segments.append(Segment(texts, int(inside.sum()), score, len(tested)))
            left = others
    return segments


def _own_losses(scores: Scores) -> Array:
    if not scores.metric.is_auc:
        return scores.losses
    pairs = zip(scores.predictions, scores.truth > 0, strict=True)
    return np.mean([misranked(p, y, scores.weights) for p, y in pairs if 0 < y.mean() < 1], axis=0)


def _conditions(table: pd.DataFrame, weights: Array, reader: Reader) -> Iterator[tuple[str, Array]]:
    for name, cells in table.items():
        cells, is_filled = cells.infer_objects(), cells.notna().to_numpy()
        yield f"{name}=", ~is_filled
        if cells.dtype.kind in "fiuM" and cells.nunique() > 2:
            ranks, values = pd.factorize(cells, sort=True)
            for rank in np.unique(quantiles(ranks[is_filled], weights[is_filled], _CUTS)):
                cut = _spelled(values[rank], reader)
                yield f"{name}<={cut}", is_filled & (ranks <= rank)
                yield f"{name}>{cut}", ranks > rank
        else:
            codes, values = pd.factorize(cells)
            for code in np.argsort(-np.bincount(codes + 1)[1:], kind="stable")[:_MOST_LEVELS]:
                yield f"{name}={_spelled(values[code], reader)}", codes == code


def _spelled(cell: object, reader: Reader) -> str:
    if not isinstance(value := plain(cell), float):
        return str(value)
    text = number(value) if abs(float(number(value)) - value) <= 1e-7 * abs(value) else repr(value)
    return text.replace(".", reader.decimal or ".")


def _search(conditions: dict[str, Array], losses: Array, weights: Array) -> Iterator[list[str]]:
    """Greedily, by the z statistic of the excess loss. Each one's rows are then set aside."""
    if len(losses) < 2 * _FEWEST_ROWS or not conditions:
        return
    texts, masks = list(conditions), np.array(list(conditions.values()), np.float32)
    fewest, weights = max(_FEWEST_ROWS, _LEAST_SHARE * len(losses)), weights / weights.sum()

    def statistics(within: Array) -> Array:
        """(len(within), conditions), for the rows that meet both."""
        sums = [(within * each.astype(np.float32)) @ masks.T for each in by_row]
        rows, share, squares, excess = np.array(sums, float)
        fits = (rows >= fewest) & (share <= _MOST_SHARE * weights.sum())
        return np.where(
            fits, excess / np.sqrt(squares * (1 - share / weights.sum()).clip(0.1) + 1e-30), 0
        )

    for _ in range(_MOST_SEGMENTS):
        centred = losses - np.average(losses, weights=weights)
        by_row = (
            weights > 0,
            weights,
            weights**2,
            weights * centred / (np.abs(centred).max() or 1),
        )
        (singles,) = statistics(np.ones((1, len(losses)), np.float32))
        # A condition that is too wide alone may still be half of a good pair.
        firsts = np.argsort(-(masks @ by_row[3]) / np.sqrt(masks @ by_row[2] + 1e-30))[
            :_FIRST_CONDITIONS
        ]
        pairs = statistics(masks[firsts])
        first, second = np.unravel_index(pairs.argmax(), pairs.shape)
        is_pair = pairs.max() > _WORTH_A_SECOND * singles.max()
        chosen = sorted([firsts[first], second]) if is_pair else [singles.argmax()]
        if max(pairs.max(), singles.max()) <= 0:
            return
        yield [texts[each] for each in chosen]
        weights = weights * (1 - masks[chosen].prod(axis=0))


def _as_where_reads(
    candidates: list[list[str]], numbers: Array, reader: Reader
) -> Iterator[tuple[list[str], Array]]:
    """Each candidate, with a mask of the rows with these `numbers` that meet it."""
    header, tests = reader.source.header, {}
    for text in {text for texts in candidates for text in texts}:
        with suppress(XplainError, ValueError):  # No condition can name it.
            condition = Condition.parse(text, "where", header)
            (position,) = match([condition.column], header)[0]
            tests[text] = CellTest(condition, reader, position)
    parts: dict[str, list[Array]] = {text: [] for text in tests}
    for raw in reader.source.chunks() if tests else ():
        cells = raw.cells[raw.cells.index.isin(numbers)]
        for text, test in tests.items() if len(cells) else ():
            parts[text].append(test(cells[test.position], lenient=True))
    for texts in candidates:
        if all(text in tests for text in texts):
            yield texts, np.all([np.concatenate(parts[text]) for text in texts], axis=0)


def _is_worse(own: tuple[Array, Array], others: tuple[Array, Array]) -> bool:
    """By Welch's test on two sets of losses, each with its weights."""
    means, variance = [], 0.0
    for losses, weights in (own, others):
        if len(losses) < _FEWEST_ROWS // 2 or (size := effective_size(weights)) < 3:
            return False
        means.append(np.average(losses, weights=weights))
        variance += np.average((losses - means[-1]) ** 2, weights=weights) / (size - 1)
    return bool(means[0] > max(means[1] + _LEAST_Z * variance**0.5, _LEAST_RATIO * means[1]))
