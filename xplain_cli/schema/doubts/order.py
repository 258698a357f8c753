"""Columns that stand in another order than in training, for a model that stored no names.

Each column is scored against each input's training statistics, its `Memory`. The assignment of
least cost is the rival order. `present` and `reordered` are each input's cost in the two orders.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from xplain_cli.core.arrays import FloatArray, Mask
from xplain_cli.core.feedback import Doubt
from xplain_cli.core.text import names, option
from xplain_cli.models.memory import Memory, noise
from xplain_cli.schema.doubts.observation import Observed, are_whole

# The work grows with the square of the number of columns.
_MOST_REORDERED = 150
# The limits below were chosen on the tuning set of `scripts/benchmarks/bench_doubts.py`.
# If no column has a greater misfit, the order is right.
_SUSPICIOUS_MISFIT = 0.15
# A column moves only for a gain of this much.
_COST_OF_MOVING = 0.05
# Misfits are below 1, so this marks a column of another order of magnitude.
_COST_OF_MAGNITUDE = 1
# With fewer rows, shares are too noisy to tell columns of one size apart.
_ROWS_FOR_SHARES = 31


def misplaced(columns: Sequence[Observed], spare: Sequence[FloatArray]) -> list[Observed]:
    """The inputs that other columns fit far better. Nothing is remembered of the `spare` ones."""
    if len(columns) > _MOST_REORDERED:
        return []
    if not any(column.misfit > _SUSPICIOUS_MISFIT for column in columns):
        return []
    from scipy.optimize import linear_sum_assignment

    offered = [column.values for column in columns] + list(spare)[:_MOST_REORDERED]
    costs = np.array([[_cost(values, column.memory) for values in offered] for column in columns])
    inputs, chosen = linear_sum_assignment(costs - _COST_OF_MOVING * np.eye(*costs.shape))
    present = np.diag(costs)
    reordered = costs[inputs, chosen]
    rows = max(map(len, offered))

    is_moved = _moved_by_magnitude(present, reordered, rows)
    if not is_moved.any():
        # Drift can give a column another's shares, but not its whole numbers.
        could_fit = [
            column.memory.has_fractions or are_whole(2 * offered[index])
            for column, index in zip(columns, chosen, strict=True)
        ]
        reordered = np.where(could_fit, reordered, present)
        is_moved = _moved_by_shares(columns, present, reordered, rows)
    return list(compress(columns, is_moved))


def _cost(values: FloatArray, memory: Memory) -> float:
    return memory.misfit(values) + _COST_OF_MAGNITUDE * _is_elsewhere(values, memory)


def _moved_by_magnitude(present: FloatArray, reordered: FloatArray, rows: int) -> Mask:
    """A mask of the inputs that get values of the right size only in the other order."""
    is_mended = (present > _COST_OF_MAGNITUDE) & (reordered < noise(rows) + 0.1)
    is_clear = is_mended.sum() > 1 and reordered.mean() < noise(rows)
    return np.asarray(is_mended & is_clear)


def _moved_by_shares(
    columns: Sequence[Observed], present: FloatArray, reordered: FloatArray, rows: int
) -> Mask:
    """A mask of the inputs that get training's distribution only in the other order."""
    # Scaled columns are too much alike to be told apart.
    is_telling = np.array(
        [column.memory.is_reliable and not column.memory.looks_scaled for column in columns]
    )
    is_mended = is_telling & (present - reordered > noise(rows)) & (reordered < noise(rows))
    are_enough = is_mended.sum() >= max(2, len(columns) / 6) and is_telling.mean() >= 0.4
    if rows < _ROWS_FOR_SHARES or not are_enough:
        return np.zeros(len(columns), bool)
    # A few columns may fit one another's places by chance, so they must gain more.
    gain = 3 if is_mended.sum() > 3 else 5
    limit = min(max(0.08, 0.7 * noise(rows)), present[is_telling].mean() / gain)
    return np.asarray(is_mended & (reordered[is_telling].mean() < limit))


def _is_elsewhere(values: FloatArray, memory: Memory) -> bool:
    """Whether a column is of another order of magnitude than the one that is remembered."""
    if memory.looks_scaled or not values.any():
        return False
    if abs(memory.centre) > 5 and np.abs(values).max() < abs(memory.centre) / 8:
        is_raw = memory.is_detailed and are_whole(values) and len(np.unique(values)) < 8
        return bool(is_raw or (memory.low > 0 and values[0] >= 0))
    return abs(float(np.median(values))) > (5 if memory.is_detailed else 12) * max(memory.reach, 1)


def order_doubt(moved: Sequence[Observed], table: str) -> Doubt:
    """The doubt that the columns are out of order, which names the `moved` inputs."""
    labels = names((column.label for column in moved), 5)
    return Doubt(
        "column-order",
        f"The model stored no column names, and the columns of {table} fit it far better in "
        f"another order: other columns fit where {labels} "
        "stand. Put them in training's order, or list their names in that order in a text file, "
        f"one on a line, and give it to {option('prepare')}.",
    )
