"""Columns that are on another scale than in training.

Either another unit or a logarithm makes the column fit, or its values are of a kind that no drift
gives: orders of magnitude away, raw where the training values were scaled, or the reverse. The
limits are set by the sweep in `scripts/benchmarks/bench_doubts.py`.
"""

from collections.abc import Sequence

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import Doubt
from xplain_cli.core.text import names, number, option, quote
from xplain_cli.models.memory import Memory, Shares
from xplain_cli.schema.doubts.observation import Observed, are_whole

_ROWS_FOR_SHAPE = 20  # With fewer, a column has no distribution to match.
_MANY_ROWS = 100  # So many are seldom the very end of a tail.
_POOR = 0.3  # A column that lies wholly to one side has a misfit of about 0.5.
_UNITS = np.array([10, 12, 24, 30, 52, 60, 100, 365, 1e3, 3600, 1e4, 1e5, 1e6])
_NO_AMOUNTS = (0, -99, -999, -9999, -99999)  # Codes for blanks have a check of their own.
_STEP = option("prepare", "STEP")


def off_scale(columns: Sequence[Observed]) -> list[Observed]:
    return _scaled_for_training(columns) or scaled_already(columns) or _in_other_units(columns)


def scale_doubt(columns: Sequence[Observed], table: str, after_steps: bool) -> Doubt:
    worst = max(columns, key=lambda each: each.misfit)
    memory, labels = worst.memory, dict.fromkeys(each.label for each in columns)
    example = (
        f"{quote(worst.label)} runs from {_span(*worst.values[[0, -1]])}, and {memory.origin} "
        f"from {_span(memory.low, memory.high)}"
    )
    return Doubt(
        "scale",
        f"The values of {names(labels, 8)} in {table} are{', after the steps,' * after_steps} far "
        f"from those that the model was trained on: {example}. Check their units, and give each "
        f"step of training once, with {_STEP} or {option('derive', 'COL=FORMULA')}.",
    )


def _span(low: float, high: float) -> str:
    return f"{number(float(f'{low:.4g}'))} to {number(float(f'{high:.4g}'))}"


def _size(values: Array) -> float:
    """The typical size of those that are not zero, which no unit changes."""
    sizes = np.abs(values[values != 0])
    return float(np.median(sizes)) if len(sizes) else 0.0


def _median(each: Observed) -> float:
    return float(np.median(np.abs(each.values)))


def _scaled_for_training(columns: Sequence[Observed]) -> list[Observed]:
    """The columns that are raw, where the model remembers scaled ones."""
    scaled = [each for each in columns if each.memory.looks_scaled]
    if standard := [each for each in scaled if each.memory.low < -0.05]:
        # About half of a standardised column lies a little below zero, and no raw one does.
        values = np.concatenate([each.values for each in standard])
        if np.mean((values < 0) & (values > -4) & (values != values.round())) > 0.05:
            return []
    raw = [each for each in scaled if _is_raw(each, bool(standard))]
    # One column between 0 and 1 among unscaled ones is a ratio, which may have a long tail.
    others = sum(each.memory.is_detailed for each in columns if each not in scaled)
    is_clear = standard or len(scaled) > others or len(raw) > 1
    return raw if is_clear or any(_median(each) > 20 for each in raw) else []


def _is_raw(each: Observed, is_standard: bool) -> bool:
    """Scaling leaves few whole numbers, and no large ones."""
    values, memory = each.values, each.memory
    if are_whole(values):
        return bool(values[-1] > max(1, memory.high) and each.misfit > 0.15)
    if not is_standard:
        return _median(each) > (2.5 if memory.is_detailed else 8)
    return _median(each) > max(20 if memory.low > 0 else 8, 2 * memory.reach)


def scaled_already(columns: Sequence[Observed]) -> list[Observed]:
    """The columns that are scaled, where the model remembers large or whole numbers."""
    raw = [each for each in columns if each.memory.reach > 5 or not each.memory.has_fractions]
    standard = [each for each in columns if each.memory.looks_scaled and each.memory.low < 0]
    raw = [each for each in raw if each not in standard and each.memory.reach > 1e-9]
    off = [each for each in raw if each.misfit > 0.1]
    small = [each for each in off if _median(each) < 2.5 and not are_whole(each.values)]
    if not small or len(small) < 0.7 * len(off) or len(standard) > len(small) / 3:
        return []
    large = [each for each in small if abs(each.memory.centre) > max(5, 6 * _median(each))]
    pooled = np.concatenate([each.values for each in small])
    is_standard = abs(pooled.mean()) < 0.1 + 2 / np.sqrt(len(pooled)) and 0.7 < pooled.std() < 1.4
    is_share = pooled.min() >= 0 and pooled.max() <= 1 and all(e.memory.high > 1 for e in small)
    # One column may be a segment, such as the infants among the passengers.
    is_clear = len(large) > 1 or any(each.values[0] < 0 for each in large)
    are_several = len(small) > max(1, len(columns) / 3) and len(pooled) >= 15
    return small if is_clear or (are_several and (is_standard or is_share)) else []


def is_standardised(values: Array) -> bool:
    slack = 0.1 + 3 / np.sqrt(len(values))
    return bool(abs(values.mean()) < slack and abs(values.std() - 1) < slack < 0.8)


def _in_other_units(columns: Sequence[Observed]) -> list[Observed]:
    converted = [each for each in columns if _fits_when_converted(each)]
    # A rival must make the whole table fit. In a segment, related columns are off as well.
    rest = [e for e in columns if e not in converted and e.memory.is_reliable]
    is_whole_table = min((len(each.values) for each in converted), default=0) >= _MANY_ROWS
    if not is_whole_table and (converted[1:] or any(each.misfit > _POOR for each in rest)):
        converted = []
    return [each for each in columns if each in converted or _is_out_of_reach(each)]


def _is_out_of_reach(each: Observed) -> bool:
    """Further off than the end of any tail. A tree's thresholds stop well short of that end."""
    memory, values = each.memory, each.values[~np.isin(each.values, _NO_AMOUNTS)]
    if len(values) < 2 or not (memory.is_detailed or memory.low > 2):
        return False
    factor = 25 if not memory.from_splits else 60 if memory.is_detailed else 200
    # A long tail starts near zero, so a column that stays well clear of zero has none.
    is_compact = memory.low * memory.high > 0 and memory.reach < 5 * abs(memory.low)
    if isinstance(memory, Shares):
        is_compact &= bool((memory.shares[memory.weights > 0.05] < 0.5).any())
    is_compact &= not memory.looks_scaled and memory.reach > 2 * memory.from_splits
    if _size(values) > (factor / 5 if is_compact else factor) * memory.reach:
        return True
    largest, nearest = np.abs(values).max(), min(abs(memory.low), abs(memory.high))
    # Whole numbers in a smaller unit are no longer whole, unlike those at the low end of a tail.
    if are_whole(values) or memory.looks_scaled or values[0] < 0 < memory.low:
        return False
    is_small = not memory.has_fractions and largest < abs(memory.centre) / 20
    return bool(is_small or (is_compact and largest < nearest / 8))


def _fits_when_converted(each: Observed) -> bool:
    """Whether the column has the training column's distribution, in another unit or as a log."""
    memory, values = each.memory, each.values
    if len(values) < _ROWS_FOR_SHAPE or len(np.unique(values)) < 5 or not memory.is_detailed:
        return False
    if memory.from_splits and 1 <= np.abs(values).max() / memory.reach <= 3:
        return False  # It reaches a little past the last threshold, as the training column did.
    is_one_value = np.mean(values == np.median(values)) > 0.5
    if not isinstance(memory, Shares) and each.misfit < (_POOR if is_one_value else 0.05):
        return False
    # With the ordinary rows among them, those that are not zero are no tail either.
    if np.mean(values == 0) > 0.5:
        ratio = _size(values) / memory.reach
        return ratio > 5 or (ratio < 1 / 200 and not are_whole(values))
    ratio = _size(values) / (abs(memory.centre) or np.inf)
    is_shifted_zero = np.mean(values == values[0]) > 0.5
    if 1 / 6 < ratio < 6 or is_shifted_zero or (memory.looks_scaled and memory.low < 0):
        return False
    rivals = [values * factor for factor in (*_UNITS, *1 / _UNITS)]
    rivals += [np.log1p(values)] if values[0] >= 0 else []
    rivals += [np.expm1(values)] if values[-1] < 30 else []
    is_many = len(values) >= _MANY_ROWS
    limit = min(each.misfit / 2, 0.15 if is_many else 0.06) if memory.is_reliable else 0
    if (
        is_many
        and isinstance(memory, Shares)
        and not _spans(values, memory)
        and not memory.looks_scaled
    ):
        inside = np.mean((values >= memory.low) & (values <= memory.high))
        limit = np.inf if inside < 0.02 else limit
    return any(_spans(r, memory) and memory.misfit(r, each.blanks) < limit for r in rivals)


def _spans(values: Array, memory: Memory) -> bool:
    """Whether the values reach both ends of most of the cuts. A shifted column reaches only one."""
    if not isinstance(memory, Shares):
        return True
    low, high = np.quantile(memory.distinct, [0.05, 0.9])
    return bool(values[0] <= low + abs(low) / 10 and values[-1] >= high)


def changed_by_steps(later: Sequence[Observed], vouched: dict[int, float]) -> list[Observed]:
    """The columns that fit the steps, whose output does not fit what follows them."""
    sound = [
        each
        for each in later
        if len(each.values) >= _ROWS_FOR_SHAPE and vouched[each.remembered.source] < 0.08
        if each.memory.is_detailed
    ]
    off = [each for each in sound if each.misfit > _POOR]
    return off if len(off) > len(sound) / 2 else []
