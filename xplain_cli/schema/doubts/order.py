"""Columns that stand in another order than in training, for a model that stored no names.

Each column is scored against each input's memory, and the best assignment is the rival reading.
"""

from collections.abc import Sequence

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import Doubt
from xplain_cli.core.text import names, option
from xplain_cli.models.memory import Memory, noise
from xplain_cli.schema.doubts.observation import Observed, are_whole

_MOST_REORDERED = 150


def misplaced(columns: Sequence[Observed], spare: Sequence[Array]) -> list[Observed]:
    """The inputs that other columns fit far better. Nothing is remembered of the `spare` ones."""
    if not any(each.misfit > 0.15 for each in columns) or len(columns) > _MOST_REORDERED:
        return []
    from scipy.optimize import linear_sum_assignment

    offered = [each.values for each in columns] + list(spare)[:_MOST_REORDERED]
    costs = np.array([[each.memory.misfit(values) for values in offered] for each in columns])
    costs += [[_is_elsewhere(values, each.memory) for values in offered] for each in columns]
    # A column moves only for a clear gain.
    chosen = linear_sum_assignment(costs - 0.05 * np.eye(*costs.shape))[1]
    now, then = np.diag(costs), costs[np.arange(len(columns)), chosen]
    limit = noise(max(map(len, offered)))
    mended = np.flatnonzero((now > 1) & (then < limit + 0.1))
    if len(mended) > 1 and then.mean() < limit:
        return [columns[index] for index in mended.tolist()]
    # Among columns of one size, only the shares can tell, and scaled columns are too much alike.
    sound = np.array([e.memory.is_reliable and not e.memory.looks_scaled for e in columns])
    gains = np.flatnonzero(sound & (now - then > limit) & (then < limit))
    if len(gains) < max(2, len(columns) / 6) or sound.mean() < 0.4 or limit > 0.19:
        return []
    is_clear = then[sound].mean() < min(0.08, now[sound].mean() / (3 if len(gains) > 3 else 5))
    return [columns[index] for index in gains.tolist()] if is_clear else []


def _is_elsewhere(values: Array, memory: Memory) -> bool:
    """Whether a column is of another order of magnitude than the one that is remembered."""
    if memory.looks_scaled or not values.any():
        return False
    if abs(memory.centre) > 5 and np.abs(values).max() < abs(memory.centre) / 8:
        is_raw = memory.is_detailed and are_whole(values) and len(np.unique(values)) < 8
        return bool(is_raw or (memory.low > 0 and values[0] >= 0))
    return abs(float(np.median(values))) > (5 if memory.is_detailed else 12) * max(memory.reach, 1)


def order_doubt(moved: Sequence[Observed], table: str) -> Doubt:
    return Doubt(
        "column-order",
        f"The model stored no column names, and the columns of {table} fit it far better in "
        f"another order: other columns fit where {names((each.label for each in moved), 5)} "
        "stand. Put them in training's order, or list their names in that order in a text file, "
        f"one on a line, and give it to {option('prepare')}.",
    )
