"""Confirm which level had which code, for an XGBoost model that stored no category labels.

The table's sorted levels are the natural guess. But a level that was renamed, added or lost since
training shifts the codes of others. The trees can tell: each node keeps its cover, the sum of the
hessians of the training rows that reached it. Under the right codes, the table's rows divide at
each split on the column much as the cover did. So the guess is compared with its rivals, the
orders in which one level stands elsewhere, by the chi-squared misfit of those shares.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray, Mask
from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.text import names, option
from xplain_cli.models.links import Link
from xplain_cli.models.trees import Tree

# How much more misfit decides between two orders, in units of the better one's misfit per split.
# It is far above a test's usual 4, because boosting repeats its splits.
_DECISIVE = 20
_MATERIAL = 0.02  # A rival counts if it sends this share of the rows another way at some split.
_FEWEST_ROWS = 5  # at a split, for its share to mean anything
_ROUNDING = 1e-6  # a misfit per split that float32 covers give even to the training table
_SAME_SHARE = 1e-5  # Likewise, how far a leaf's share of the cover may be off.
_MOST_RIVALS = 2500  # That is all of them for up to 50 levels.
_MOST_SPLITS = 1000  # More take time, and add little.
_STEP = 1e-3  # of the numerical derivative of the link


class Finding(Enum):
    CONFIRMED = auto()  # The guess fits far better than every rival.
    CONTRADICTED = auto()  # Some rival fits far better.
    UNCLEAR = auto()


@dataclass(frozen=True)
class Routes:
    """Where a table's rows end in a model's first trees, and what they weigh there."""

    trees: Sequence[Tree]
    leaves: IndexArray  # (trees, rows)
    hessians: FloatArray  # (trees, rows), up to a factor

    @classmethod
    def of(
        cls, trees: Sequence[Tree], leaves: IndexArray, start: FloatArray, link: Link | None
    ) -> "Routes":
        """The routes that end in these `leaves`, with the hessians that training would give.

        For the usual objectives, a row's hessian is the slope of the link at its raw score before
        the tree's round. `start` is the (outputs,) raw score before the first tree.
        """
        raw = np.repeat(start[:, None], leaves.shape[1], axis=1)
        before_round = raw.copy()
        hessians = np.ones(leaves.shape)
        for index, tree in enumerate(trees):
            output = tree.first_output
            if output == 0:
                before_round = raw.copy()
            if link is not None:
                step = _STEP * (np.arange(len(start)) == output)[:, None]
                hessians[index] = (link(before_round + step) - link(before_round - step))[output]
            values = tree.value[leaves[index]].T
            raw[output : output + len(values)] += values
        return cls(trees, leaves, hessians)

    @cached_property
    def reproduce_training(self) -> bool:
        """Whether the rows give every leaf its cover, as only the training table can."""
        for tree, leaves, hessians in zip(self.trees, self.leaves, self.hessians, strict=True):
            if tree.cover is None or not tree.cover[0] * hessians.sum() > 0:
                return False
            shares = np.bincount(leaves, hessians, len(tree.left)) / hessians.sum()
            if np.abs(shares - tree.cover / tree.cover[0])[tree.left < 0].max() > _SAME_SHARE:
                return False
        return True


@dataclass(frozen=True)
class _Splits:
    """Splits on one column, with the table's rows that reach them. A last code is for blanks."""

    goes_left: Mask  # (splits, codes)
    counts: IndexArray  # (splits, codes) the rows that have the level with each guessed code
    hessians: FloatArray  # (splits, codes) the mean hessian of those rows
    trained_shares: FloatArray  # (splits,) the share of the cover that went left

    def misfit(self, order: IndexArray) -> float:
        """The chi-squared, if the level with the guessed code i had the code `order[i]`.

        The hessians were computed under the guess. Under another order they may stay with the rows
        or go with the codes, and the order gets the benefit of the doubt.
        """
        order = np.append(order, len(order))
        misfits = []
        for hessians in (self.hessians, self.hessians[:, order]):
            weights = self.counts * hessians
            shares = np.sum(weights * self.goes_left[:, order], axis=1) / weights.sum(axis=1)
            # The arcsine gives a share the same variance wherever it lies.
            angles = np.arcsin(np.sqrt(np.clip([shares, self.trained_shares], 0, 1)))
            misfits.append(4 * self.counts.sum(axis=1) @ (angles[0] - angles[1]) ** 2)
        return float(min(misfits))


def judge_codes(
    routes: Routes, feature: int, codes: FloatArray, levels: int, unknown: Set[int]
) -> Finding:
    """What the trees show of the guess that gives the table's rows these `codes`.

    A code is NaN for a blank. The values of the `unknown` features were not at hand for the routes.
    """
    if routes.reproduce_training:
        return Finding.CONFIRMED
    # One more code stands for a level that training had and the table lacks.
    width = levels + 1
    splits = _first_splits(routes, feature, codes, width, unknown)
    kinds = _kinds_of_codes(routes.trees, feature, width)
    frequencies = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=width) / len(codes)
    rivals = [
        order for order in _rivals(width) if frequencies[kinds[order] != kinds].sum() >= _MATERIAL
    ]
    if not rivals:
        return Finding.CONFIRMED
    if splits is None:
        return Finding.UNCLEAR
    guessed = splits.misfit(np.arange(width))
    best_rival = min(map(splits.misfit, rivals))
    split_count = len(splits.trained_shares)
    misfit_per_split = max(min(guessed, best_rival) / split_count, _ROUNDING)
    margin = (best_rival - guessed) / misfit_per_split
    if margin > _DECISIVE:
        return Finding.CONFIRMED
    return Finding.CONTRADICTED if margin < -_DECISIVE * np.sqrt(split_count) else Finding.UNCLEAR


def report_codes(findings: Mapping[str, Finding], table: str, background: str | None) -> None:
    """Raise a doubt unless the codes of each of these columns are confirmed or given.

    A `background` that holds every level gives them, unless the trees contradict it.
    """
    contradicted = [name for name in findings if findings[name] == Finding.CONTRADICTED]
    unclear = [name for name in findings if findings[name] == Finding.UNCLEAR]
    opening = "This XGBoost model stored no category labels, so xplain numbers the sorted levels."
    advice = (
        "A level that was renamed, added or lost since training shifts the codes of the others. "
        f"Spell the levels as in training, and give the training data as {option('background')}. "
        "Or give the columns their trained category type, in a Parquet file or a DataFrame."
    )
    if contradicted:
        problem = f"For {names(contradicted, 5)}, its trees fit {background or table} far better"
        doubt("levels", f"{opening} {problem} with another order. {advice}")
    elif unclear and background is None:
        problem = f"For {names(unclear, 5)}, its trees do not confirm that order on {table}."
        doubt("levels", f"{opening} {problem} {advice}")
    elif unclear:
        notice(
            f"This XGBoost model stored no category labels, so the levels of {names(unclear, 5)} "
            f"are taken from {background}, which must hold just those of training."
        )


def _rivals(width: int) -> list[IndexArray]:
    """The codes that the levels would have, if one of them had sorted elsewhere in training."""
    if width * (width - 1) <= _MOST_RIVALS:
        moves = list(permutations(range(width), 2))
    else:
        moves = np.random.default_rng(0).integers(width, size=(_MOST_RIVALS, 2)).tolist()
    places = np.arange(width)
    return [np.insert(np.delete(places, old), new, old).argsort() for old, new in moves]


def _kinds_of_codes(trees: Sequence[Tree], feature: int, width: int) -> IndexArray:
    """(codes,) a number that two codes share if no split tells them apart."""
    listed = {
        tuple(codes)
        for tree in trees
        for node, codes in tree.categories.items()
        if tree.feature[node] == feature
    }
    sides = [np.zeros(width, bool), *(np.isin(np.arange(width), codes) for codes in listed)]
    return np.asarray(np.unique(np.transpose(sides), axis=0, return_inverse=True)[1].ravel())


def _first_splits(
    routes: Routes, feature: int, codes: FloatArray, width: int, unknown: Set[int]
) -> _Splits | None:
    """The splits on the feature that rows reach whatever its codes are, if there are any."""
    cells = np.where(np.isnan(codes), width, codes).astype(int)  # Blanks come last.
    splits: list[dict[str, Any]] = []
    for tree, leaves, hessians in zip(routes.trees, routes.leaves, routes.hessians, strict=True):
        if tree.cover is None or len(splits) >= _MOST_SPLITS:
            break
        owners = _first_split_above(tree, feature, unknown)[leaves]
        for node in np.unique(owners[owners >= 0]).tolist():
            reaching = owners == node
            if reaching.sum() < _FEWEST_ROWS or not tree.cover[node] * hessians[reaching].sum() > 0:
                continue
            counts = np.bincount(cells[reaching], minlength=width + 1)
            sums = np.bincount(cells[reaching], hessians[reaching], width + 1)
            codes_left = np.isin(np.arange(width), tree.categories[node])
            splits.append(
                {
                    "goes_left": np.append(codes_left, tree.missing_left[node]),
                    "counts": counts,
                    "hessians": np.where(
                        sums > 0, sums / counts.clip(1), sums.sum() / counts.sum()
                    ),
                    "trained_shares": tree.cover[tree.left[node]] / tree.cover[node],
                }
            )
    if not splits:
        return None
    return _Splits(**{name: np.array([split[name] for split in splits]) for name in splits[0]})


def _first_split_above(tree: Tree, feature: int, unknown: Set[int]) -> IndexArray:
    """(nodes,) the first split on the feature on the way to each, or -1.

    A way that passes a split on an `unknown` feature first has none.
    """
    owners = np.full(len(tree.left), -1)
    pending = [(0, -1)]
    while pending:
        node, owner = pending.pop()
        owners[node] = owner
        if tree.left[node] < 0 or (owner < 0 and tree.feature[node] in unknown):
            continue
        if owner < 0 and tree.feature[node] == feature and node in tree.categories:
            owner = node
        pending += [(tree.left[node], owner), (tree.right[node], owner)]
    return owners
