"""One column that is in another unit than in training, or whose log or root training took.

There are two kinds of evidence. The values may be further from training's than any tail reaches.
Or a rival reading, the column converted, may have training's distribution where the column itself
does not. A segment can pass for a converted column, and so the two directions differ:

- Values that are too large must overshoot the training range, further than drift would.
- Values that are too small look just like a low segment, unless they are ones that training cannot
  have had, or are a hundred times too small.

The limits were chosen on the tuning set of `scripts/benchmarks/bench_doubts.py`.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from xplain_cli.core.arrays import FloatArray
from xplain_cli.models.memory import MeanAndDeviation, Memory, Shares
from xplain_cli.schema.doubts.observation import Observed, are_whole

# With fewer rows, a column has no distribution to match.
ROWS_FOR_SHAPE = 20
# A column that lies wholly to one side has a misfit of about 0.5.
POOR_FIT = 0.3
# Many rows drawn from the training table stay below this misfit.
_FAIR_FIT = 0.2
# So many rows are seldom the very end of a tail.
_MANY_ROWS = 100
# Powers of ten, and the ratios between units of time.
_UNITS = (10, 12, 24, 30, 52, 60, 100, 365, 1e3, 3600, 1e4, 1e5, 1e6)
# The lowest tenth of a skewed column can be some fifty times smaller than the whole.
_BEYOND_SEGMENTS = 100
# Codes for blanks have a check of their own.
_NO_AMOUNTS = (0, -99, -999, -9999, -99999)


def in_other_units(columns: Sequence[Observed]) -> list[Observed]:
    """The columns that fit once they are converted, or that are out of any tail's reach."""
    converted = [column for column in columns if _fits_when_converted(column)]
    # In a segment, related columns are off as well, so a rival must mend the whole table.
    others = [column for column in columns if column not in converted]
    worst = max((column.misfit for column in others if column.memory.is_reliable), default=0)
    if any(len(column.values) < _MANY_ROWS for column in converted):
        if worst > POOR_FIT or len(converted) > 1:
            converted = []
    elif worst > _FAIR_FIT:
        converted = [column for column in converted if not _could_be_tail(column)]
    return [column for column in columns if column in converted or _is_out_of_reach(column)]


def _could_be_tail(column: Observed) -> bool:
    """Whether values this large could be a tail that training cut off or never split."""
    ratio = _typical_size(column.values) / _reach(column)
    return 0.5 < ratio < 5 and not looks_logged(column)


def _typical_size(values: FloatArray) -> float:
    """The median size of the values that are not zero, since no unit changes a zero."""
    sizes = np.abs(values[values != 0])
    return float(np.median(sizes)) if len(sizes) else 0.0


def _reach(column: Observed) -> float:
    """The size of the largest values that training is known to have had."""
    memory = column.memory
    is_mostly_zero = column.values[0] == 0 and np.median(column.values) == 0
    if (
        is_mostly_zero
        and isinstance(memory, MeanAndDeviation)
        and not memory.robust
        and memory.mean > 0
    ):
        # A few large values among zeros lie many deviations out. E[x²] / E[x] is their size.
        return max(memory.reach, memory.mean + memory.deviation**2 / memory.mean)
    return memory.reach


def _is_compact(memory: Memory) -> bool:
    """Whether the training column stayed well clear of zero, and so had no long tail."""
    is_clear_of_zero = memory.low * memory.high > 0 and memory.reach < 5 * abs(memory.low)
    if not is_clear_of_zero or memory.looks_scaled:
        return False
    if memory.from_splits and memory.reach <= 2:
        return False  # They may be the first few values of a count.
    if isinstance(memory, Shares):
        # The cuts may all lie in a tail, unless one has most of the rows above it.
        return bool((memory.shares[memory.weights > 0.05] < 0.5).any())
    return True


def _is_out_of_reach(column: Observed) -> bool:
    """Whether the values are further off than the end of any tail, however few they are."""
    memory = column.memory
    values = column.values[~np.isin(column.values, _NO_AMOUNTS)]
    if len(values) < 2 or not (memory.is_detailed or memory.low > 2):
        return False

    # A tree's thresholds stop well short of a tail's end, and the more so if they are few.
    factor = 25
    if memory.from_splits:
        factor = 60 if memory.is_detailed else 200
    is_compact = _is_compact(memory)
    if _typical_size(values) > (factor / 5 if is_compact else factor) * _reach(column):
        return True

    # Whole numbers in a larger unit are no longer whole, unlike those at the low end of a tail.
    if are_whole(values) or memory.looks_scaled or values[0] < 0 < memory.low:
        return False
    largest = np.abs(values).max()
    if not memory.has_fractions and largest < abs(memory.centre) / 20:
        return True
    return bool(is_compact and largest < min(abs(memory.low), abs(memory.high)) / 8)


def _fits_when_converted(column: Observed) -> bool:
    """Whether the column has the training column's distribution in another unit, or as a log."""
    memory = column.memory
    # A short segment with few distinct values can be stretched to fit almost anything.
    fewest_distinct = 10 if len(column.values) < _MANY_ROWS else 5
    if len(column.values) < ROWS_FOR_SHAPE or len(np.unique(column.values)) < fewest_distinct:
        return False
    if memory.low == memory.high:
        return False  # A single threshold has no scale.
    if memory.looks_scaled and memory.low < 0:
        return False  # Standardised columns are checked together.
    rivals = [*_smaller_readings(column), *_larger_readings(column)]
    return looks_logged(column) or any(_is_like_training(rival, column) for rival in rivals)


def looks_logged(column: Observed) -> bool:
    """Whether training seems to have had the logarithm of this column."""
    values = column.values
    # Near zero a logarithm changes values no more than drift does.
    if values[0] < 0 or values[-1] == 0 or np.quantile(values[values > 0], 0.9) <= 3:
        return False
    if not column.memory.has_fractions:
        return False
    if not _overshoots(column, times=2):
        return False
    rivals = [np.log1p(values), np.log10(1 + values)]
    if values[0] > 0:
        rivals += [np.log(values), np.log10(values)]
    return any(_is_like_training(rival, column) for rival in rivals)


def _amounts(values: FloatArray) -> FloatArray:
    """The values, less the commonest if it fills most rows, as 0 or -1 may."""
    is_median = values == np.median(values)
    return values[~is_median] if 0.5 < is_median.mean() < 1 else values


def _overshoots(column: Observed, times: float) -> bool:
    """Whether many values lie past training's largest, and some `times` as far out.

    Training may have left out outliers, so a few large values show nothing.
    """
    sizes = np.abs(_amounts(column.values))
    reach = _reach(column)
    are_many = np.sum(sizes > 1.2 * reach) >= max(5, len(sizes) / 10)
    return bool(are_many and sizes.max() > times * reach)


def _smaller_readings(column: Observed) -> Iterator[FloatArray]:
    """Yields the conversions of a column that overshoots the training range."""
    if not _overshoots(column, times=4):
        return
    # Outliers that were left out start where training ended, and crowd near that point.
    starts_at_end = 1 <= column.values[0] / _reach(column) < 1.5
    if starts_at_end and _typical_size(column.values) < 4 * _reach(column):
        return
    sizes = np.abs(_amounts(column.values))
    # Leaving out outliers can shrink tenfold the range of a skewed column, and every statistic of
    # a column that has only a few amounts. A tree's thresholds may stop as far short of the end.
    may_stop_short = column.memory.from_splits or not isinstance(
        column.memory, MeanAndDeviation | Shares
    )
    is_only_tail = may_stop_short and np.median(sizes) < _reach(column)
    are_rare = len(sizes) < len(column.values) / 5
    for unit in _UNITS:
        if unit >= _BEYOND_SEGMENTS or not (is_only_tail or are_rare):
            yield column.values / unit
    if column.values[0] >= 0 and column.memory.has_fractions and not (is_only_tail or are_rare):
        yield np.sqrt(column.values)


def _larger_readings(column: Observed) -> Iterator[FloatArray]:
    """Yields the conversions of a column that takes up only the foot of the training range."""
    memory = column.memory
    values = column.values
    if np.abs(values).max() > memory.reach / 4:
        return
    is_impossible = _cannot_be_segment(column)
    if is_impossible or not are_whole(values):
        yield from (values * unit for unit in _UNITS if is_impossible or unit >= _BEYOND_SEGMENTS)
    if values[-1] < 30 and not are_whole(values) and (is_impossible or values[-1] > 4):
        yield np.expm1(values)


def _cannot_be_segment(column: Observed) -> bool:
    """Whether small values are ones that the training column did not have."""
    memory = column.memory
    values = column.values
    if memory.is_detailed and not memory.has_fractions and not are_whole(2 * values):
        return True
    if memory.from_splits or isinstance(memory, MeanAndDeviation):
        # Neither shows the least value, which in a compact column is not far below the others.
        return _is_compact(memory) and values[-1] < memory.low / 2
    return bool(np.median(values) < memory.low)


def _is_like_training(rival: FloatArray, column: Observed) -> bool:
    """Whether these sorted values could be a sample of the training column."""
    memory = column.memory
    # Thresholds may all lie in the lower half of a column.
    if abs(np.median(rival)) > (3 if memory.from_splits else 1) * memory.reach:
        return False
    if isinstance(memory, Shares):
        if not _spans_cuts(rival, memory):
            return False
        inside = np.mean((column.values >= memory.low) & (column.values <= memory.high))
        is_varied = len(_amounts(column.values)) >= _MANY_ROWS
        if inside < 0.02 and memory.is_detailed and not memory.looks_scaled:
            # No cut divides the column as it stands, and most divide the rival.
            if _is_beyond_segments(column):
                return True
            # Class weights distort the shares, so the rival need only halve a large misfit.
            allowed = max(_FAIR_FIT, column.misfit / 2)
            is_poor = memory.is_reliable and memory.misfit(rival, column.blanks) > allowed
            if is_varied and not is_poor:
                return True
        if not memory.is_reliable:
            return False
    elif not isinstance(memory, MeanAndDeviation):
        return _has_range(rival, memory)
    # A short segment fits some rival by chance, unless it lies further out than a tail does.
    could_be_segment = len(rival) < _MANY_ROWS and not _is_past_tail(column)
    limit = min(column.misfit / 2, 0.06 if could_be_segment else 0.15)
    return memory.misfit(rival, column.blanks) < limit


def _is_past_tail(column: Observed) -> bool:
    """Whether values that start within the training range are mostly far beyond it."""
    reach = _reach(column)
    return bool(column.values[0] <= reach and np.median(column.values) > 2 * reach)


def _is_beyond_segments(column: Observed) -> bool:
    """Whether the column is smaller than training's by more than any low segment is."""
    return _BEYOND_SEGMENTS / 2 * _typical_size(column.values) < abs(column.memory.centre)


def _spans_cuts(values: FloatArray, memory: Shares) -> bool:
    """Whether the values reach both ends of most of the cuts. A shifted column reaches only one."""
    low, high = np.quantile(memory.distinct, [0.05, 0.9])
    return bool(values[0] <= low + abs(low) / 10 and values[-1] >= high)


def _has_range(values: FloatArray, memory: Memory) -> bool:
    """Whether a sample's ends match training's. It may fall well short of a long tail's end."""
    ends = (values[[0, -1]] - memory.low) / ((memory.high - memory.low) or np.nan)
    return bool(abs(ends[0]) < 0.15 and 0.2 < ends[1] < 2)
