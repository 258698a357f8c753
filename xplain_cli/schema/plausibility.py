"""Compare a table's numbers with what the model remembers of its training table.

A stored range is rough. Split thresholds may cover only a column's tail, and a long tail reaches
far past a scaler's three standard deviations. So the rules look for the marks of another scale,
another unit or a code for blanks, and let outliers and ordinary drift pass.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.models.stored import StoredRange
from xplain_cli.schema.reader import Reader
from xplain_cli.text import names, number, option, quote

_FEWEST_ROWS = 10
_FEWEST_VALUES = 5  # distinct ones, for a column to show its scale


def implausible(
    reader: Reader, ranges: Mapping[int, StoredRange], columns: Mapping[int, Array]
) -> Iterator[str]:
    """Warnings for a sample of a table's number columns, both given by the model's column index."""
    codes: dict[float, list[str]] = {}
    values = {}
    for index, cells in columns.items():
        finite = np.sort(cells[np.isfinite(cells)])
        expects_blanks = ranges[index].knew_blanks and not np.isnan(cells).any()
        if expects_blanks and (code := _code_for_blanks(finite, ranges[index])) is not None:
            codes.setdefault(code, []).append(reader.label(index))
        elif (
            len(finite) >= _FEWEST_ROWS and np.count_nonzero(np.diff(finite)) >= _FEWEST_VALUES - 1
        ):
            values[index] = finite
    for code, labels in codes.items():
        yield (
            f"In {reader.source.name}, {number(code)} stands far apart from the other values of "
            f"{names(labels, 5)}, where the model expects blanks and the table has none. If it is "
            f"a code for a blank, add {option('missing', number(code))}."
        )
    far = [index for index in values if _in_other_units(values[index], ranges[index])]
    # A transformer that was left out moves most columns, though perhaps none of them far.
    off = [index for index in values if index in far or _is_off(values[index], ranges[index])]
    if len(off) >= max(2, len(values) / 2):
        far = off
    if far:
        stored, (low, high) = ranges[far[0]], values[far[0]][[0, -1]]
        example = (
            f"{quote(reader.label(far[0]))} runs from {_span(low, high)}, and {stored.origin} "
            f"from {_span(stored.low, stored.high)}"
        )
        yield (
            f"The values of {names(map(reader.label, far), 8)} in {reader.source.name} are far "
            f"from those that the model was trained on: {example}. Check their units, and "
            "if they were scaled for training, save the scaler and the model as one Pipeline."
        )


def _span(low: float, high: float) -> str:
    return f"{number(float(f'{low:.4g}'))} to {number(float(f'{high:.4g}'))}"


def _is_scaler(stored: StoredRange) -> bool:
    return "scaler" in stored.origin


def _gap(values: Array, stored: StoredRange) -> float:
    """How far most of the sorted values lie outside the range; negative if they do not."""
    # Thresholds often lie in a long upper tail, so being below them takes more of the values.
    above, below = values[len(values) // 10], values[-1 - len(values) // 50]
    return float(max(above - stored.high, stored.low - below))


def _in_other_units(values: Array, stored: StoredRange) -> bool:
    width, median = stored.high - stored.low, float(np.median(values))
    if _gap(values, stored) <= 0 or not width:
        return False
    if _is_scaler(stored):
        return max(median - stored.high, stored.low - median) > 2 * width
    nearest, farthest = sorted((abs(stored.low), abs(stored.high)))
    too_large = abs(median) > 5 * farthest and _gap(values, stored) > width
    too_small = np.abs(values).max() < nearest / 8 and farthest > 1.2 * nearest
    return bool(too_large or too_small) and len(values) >= 2 * _FEWEST_ROWS


def _is_off(values: Array, stored: StoredRange) -> bool:
    """Clearly outside the range, or in a sliver of it."""
    width, spread = stored.high - stored.low, float(values[-1] - values[0])
    outside = _gap(values, stored) > (min(width, spread) if width else spread) / 2
    return outside or spread < width / 50


def _code_for_blanks(values: Array, stored: StoredRange) -> float | None:
    """A whole number that repeats at one end of the sorted values, far from the rest."""
    width = stored.high - stored.low
    for code in values[[0, -1]].tolist() if len(values) else ():
        rest = values[values != code]
        times = len(values) - len(rest)
        if times < 2 or len(rest) < _FEWEST_VALUES or not code.is_integer() or 0 <= code < 99:
            continue
        spread = rest[-1] - rest[0]
        apart = max(rest[0] - code, code - rest[-1])
        outside = max(stored.low - code, code - stored.high)
        if code < 0 <= rest[0]:
            is_far = -code > spread / 10 and outside > width / 10
        else:  # A column of mostly zeros, such as capital gains, often has a real ceiling.
            is_far = apart > 2 * spread and outside > width and np.median(rest) > rest[0]
        if is_far and _is_scaler(stored):
            # By Chebyshev's inequality, at most 1/z² of the training values were z deviations out.
            z = 3 + 6 * outside / width if width else np.inf
            is_far = times >= 2 + 3 * len(values) / z**2
        if is_far:
            return float(code)
    return None
