"""The cost model: every estimate of time and memory that the planner goes by.

Times are rough seconds on one core. They come from the sizes of the model and the data, never from
a clock, so the same input always gets the same plan. Each adapter gives its own model's size.

A *model row*, or evaluation, is one row that the model predicts. Two rows' *keys* for a player are
equal if its value is the same in both.
"""

from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.base import Offer
from xplain_cli.core.arrays import Array, FloatArray, IndexArray
from xplain_cli.games.blocks import Block, Frame
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.game import Game
from xplain_cli.models.sums import LinkedSum
from xplain_cli.models.trees import TreeEnsemble

# `auto` enumerates when a typical row takes no more model rows, and seconds, than these.
ENUMERATED_ROWS = 2**18
_ENUMERATED_SECONDS = 2.0
_ENUMERATED_ROWS_WITH_LINK = 2**16  # Sampling such a model is a thousand times quicker.
HEADROOM = 8  # for an unusual row among typical ones, and for a grid that all rows share
# Past these, a run is refused unless the user sets a budget of model rows.
LONGEST_EXACT_SECONDS = 3600
LONGEST_INTERACTIONS_SECONDS = 600

_SEARCH_SECONDS = 1.0  # for one row, so that a file of a thousand rows takes minutes
_FEWEST_CANDIDATES = 10_000  # so that even a slow model's search can change several features
_MOST_CANDIDATES = 250_000  # Past this, sorting them takes longer than a quick model does.

# The limits on a background whose size is `auto`.
LARGEST_BACKGROUND = 100_000  # rows
_SMALLEST_BACKGROUND = 1000  # No limit cuts it below so many rows.
_BACKGROUND_CELLS = 10_000_000  # of the table, in memory. Encoded, it may have twice as many.
_BACKGROUND_SECONDS = 1.5  # to predict it once
_LARGE_TREE_NODES = 600  # TreeSHAP's time for a smaller tree hardly grows with the background.

_PAIRS_COMPARED = 100_000  # of a row and a background row, to judge what enumeration would cost
_TYPICAL_EVALUATIONS = 5000  # what the model-agnostic sampler is expected to spend on a row
# Permutations that the link sampler is expected to draw for a row.
FEW_DRAWS = 300  # when deciding whether to start the kernels
TYPICAL_DRAWS = 1000  # when timing a row
# The kernels start only for work that would take numpy longer than these.
COMPILING_SECONDS = 6.0
LOADING_KERNELS_SECONDS = 0.8  # if they are in the cache
_POWERS_OF_TWO = 2.0 ** np.arange(1001)  # Higher ones are clipped, so that sums stay finite.
SECONDS_PER_TASK = 0.5  # enough work to be worth sending to a worker
_CELLS_PER_TASK = 4_000_000  # This bounds a task's memory.


class RowCost(NamedTuple):
    """What an algorithm would spend on a typical row."""

    evaluations: float  # model rows
    seconds: float


def coalitions_between(differing: IndexArray) -> FloatArray:
    """Model rows to enumerate the games of two rows that differ in so many players."""
    return np.asarray(np.maximum(_POWERS_OF_TWO.take(differing, mode="clip") - 2, 0))


def evaluations(keys: Array, background_keys: Array) -> FloatArray:
    """The model rows that enumeration needs for each row of (rows, players) keys."""
    return np.array(
        [coalitions_between((background_keys != row_keys).sum(axis=1)).sum() for row_keys in keys]
    )


def seconds_per_evaluation(encoder: Encoder, rows: Block) -> float:
    """The time to predict one model row, encoded as `rows` are."""
    steps_left = not encoder.runs_every_step or isinstance(rows, Frame)
    per_cell = 1e-7 if steps_left else 3e-9
    return encoder.model.adapter.seconds_per_row() + per_cell * rows.cells_per_row


def _per_evaluation(game: Game) -> float:
    """The seconds to make and predict one masked row."""
    predicting = seconds_per_evaluation(game.encoder, game.background.pool)
    return predicting + game.masker.seconds_per_sample


def seconds_to_predict(game: Game, model_rows: float) -> float:
    """The time that the game's model takes for so many masked rows."""
    return model_rows * _per_evaluation(game)


def search_budget(encoder: Encoder, rows: Block) -> int:
    """The most model rows that the search for counterfactuals spends on one row."""
    affordable = _SEARCH_SECONDS / seconds_per_evaluation(encoder, rows)
    return int(np.clip(affordable, _FEWEST_CANDIDATES, _MOST_CANDIDATES))


def enumeration_budget(game: Game, has_quick_sampler: bool) -> float:
    """The most model rows that `auto` spends on a typical row, for the sake of exact values."""
    most = _ENUMERATED_ROWS_WITH_LINK if has_quick_sampler else ENUMERATED_ROWS
    return min(most, _ENUMERATED_SECONDS / _per_evaluation(game))


def typical_evaluations(keys: Array, background_keys: Array) -> float:
    """The mean model rows to enumerate rows like those with these (rows, players) keys."""
    most = max(4, _PAIRS_COMPARED // len(background_keys))
    return float(evaluations(keys[:: -(-len(keys) // most)], background_keys).mean())


def default_budget(game: Game) -> int:
    """The most model rows that the model-agnostic sampler spends on one row."""
    return 200_000 if _per_evaluation(game) > 1e-4 else 1_000_000


def _per_paired_row(game: Game) -> float:
    """The seconds for one model row of paired sampling, with its share of the fits."""
    return _per_evaluation(game) + 1e-6 + 4e-8 * len(game.players)


def enumerated_rows_worth(game: Game, paired_rows: int) -> float:
    """How many model rows of enumeration take as long as so many of paired sampling."""
    per_row = _per_evaluation(game) + 2e-7 + 1e-8 * len(game.players)
    return (0.008 + paired_rows * _per_paired_row(game)) / per_row


def of_sampling(game: Game, fixed_budget: int | None) -> RowCost:
    """The cost of the model-agnostic sampler."""
    rows = fixed_budget or _TYPICAL_EVALUATIONS
    return RowCost(rows, 0.008 + rows * _per_paired_row(game) + 1e-8 * game.masker.draw_keys.size)


def of_enumeration(game: Game, rows: float) -> RowCost:
    """The cost of enumeration that takes so many model rows."""
    cells = len(game.background) * (len(game.players) if rows else 1)
    return RowCost(rows, rows * _per_evaluation(game) + 1e-7 * cells)


def of_exact_sums(game: Game, model: LinkedSum) -> RowCost:
    """The cost of exact values from the model's trees and linear terms."""
    seconds = 0.0 if model.terms is None else 1e-8 * model.terms.weights.size
    if model.trees is not None:
        nodes, large = _nodes(model.trees)
        size = len(game.background) / _SMALLEST_BACKGROUND
        share = model.trees.trees[0].value.shape[1] / len(model.trees.intercept)
        seconds += share * (5e-10 * nodes + 2e-9 * large * np.sqrt(size))
    return RowCost(0, _per_evaluation(game) + seconds)


def seconds_per_draw(game: Game, model: LinkedSum) -> float:
    """The time for one row to walk a permutation both ways, in the model's form."""
    players = len(game.players)
    per_draw = 0.0
    if model.trees is not None:
        per_draw = 4e-11 * _nodes(model.trees).in_all * model.trees.trees[0].value.shape[1]
    per_draw += 5e-9 * players * game.background.scores.shape[1]
    return float(per_draw + 2e-9 * players * sum(head.work for head, _ in model.heads))


def of_link_sampling(game: Game, model: LinkedSum) -> RowCost:
    """The cost of sampling from the model's form, with the control variate's exact part."""
    seconds = TYPICAL_DRAWS * seconds_per_draw(game, model) + 8 * of_exact_sums(game, model).seconds
    return RowCost(len(game.players) * (FEW_DRAWS + TYPICAL_DRAWS), seconds)


def predict_by_rows_seconds(levels: int, rows: int) -> float:
    """The time to take rows down so many levels of trees in numpy."""
    return 6e-9 * levels * rows


def uncompiled_shapley_seconds(leaves: int, on_path: int, background_rows: int, rows: int) -> float:
    """The time for TreeSHAP in numpy, with at most `on_path` players on a path."""
    if on_path > 63:  # The kernels then take another way, with other rounding.
        return np.inf
    per_leaf = 5e-7 + 1e-10 * on_path * background_rows
    return (rows + 0.5) * (3e-4 * on_path + leaves * per_leaf)


def tree_interactions_seconds(leaves: int, sets_on_path: int, background_rows: int) -> float:
    """The time for one row's exact interactions, with so many sets of players on a leaf's path."""
    return leaves * sets_on_path * (2e-8 + 5e-11 * background_rows)


def uncompiled_link_seconds(slots: int, rows: int, draws: int) -> float:
    """The time to sample rows in numpy, for trees with so many slots; see `link.leaf_sets`."""
    return slots * draws * 3e-8 * (1 + rows)


class _NodeCounts(NamedTuple):
    in_all: int
    in_large_trees: int


def _nodes(ensemble: TreeEnsemble) -> _NodeCounts:
    sizes = [len(tree.left) for tree in ensemble.trees]
    return _NodeCounts(sum(sizes), sum(size for size in sizes if size > _LARGE_TREE_NODES))


def rows_held(columns: int) -> int:
    """The most background rows of a table that `auto` keeps in memory."""
    return int(np.clip(_BACKGROUND_CELLS // columns, _SMALLEST_BACKGROUND, LARGEST_BACKGROUND))


def background_limit(
    encoder: Encoder,
    rows: Block,
    trees: TreeEnsemble | None,
    evaluations_each: float,
    population: int,
) -> tuple[int, str]:
    """The most background rows that `auto` uses, and a clause that says what sets that limit.

    `trees` are those that TreeSHAP will run on. `evaluations_each` are the model rows that an exact
    method spends on each background row for one explained row, or 0.
    """
    seconds = seconds_per_evaluation(encoder, rows)
    limits = {
        "the model is slow": _BACKGROUND_SECONDS / seconds,
        "more would take too much memory": 2 * _BACKGROUND_CELLS / rows.cells_per_row,
    }
    large = 0 if trees is None else _nodes(trees).in_large_trees
    if large:
        # The errors of a cut take twice as long as its values, so a slight cut would save nothing.
        size = max(1e9 / large, _SMALLEST_BACKGROUND)
        limits["the trees are large"] = size if population > 4 * size else np.inf
    if evaluations_each:
        affordable = min(HEADROOM * ENUMERATED_ROWS, _ENUMERATED_SECONDS / seconds)
        limits["exact values cost model calls for each row"] = affordable / evaluations_each
    reason = min(limits, key=limits.__getitem__)
    rounded = int(float(f"{limits[reason]:.1g}"))  # to one significant digit
    return max(rounded, _SMALLEST_BACKGROUND), reason


def rows_per_task(game: Game, offer: Offer, outputs: int) -> int:
    """How many rows to explain in one task: enough to be worth sending, in bounded memory.

    The number of cores has no say.
    """
    cells = len(game.players) * outputs
    by_time = SECONDS_PER_TASK / offer.seconds
    if offer.compiled:
        # Some work is done once for each task, and sampling holds more for each row.
        cells = max((16 if offer.evaluations else 4) * cells, game.background.pool.cells_per_row)
        rows = min(5000.0, max(256.0, 10 / offer.seconds)) if offer.evaluations else 10_000.0
        by_time = max(rows, by_time)
    return int(max(1, min(by_time, _CELLS_PER_TASK / cells)))
