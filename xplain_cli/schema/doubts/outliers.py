"""Single values that lie absurdly far outside the background and the training table.

A few such cells, from a slip of units or a code for a blank, leave a column's distribution much as
it was, so the other doubts miss them. Real columns such as balances have long tails, though. So the
limit comes from a power law, the heaviest tail that is common in practice. Through a column's
median m and 90th percentile q, it leaves a share p of the values beyond

    q * (q / m) ** (log(0.1 / p) / log(5)).

The two quantiles hold steady when a twentieth of the background is itself at fault.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, Mask
from xplain_cli.core.feedback import Doubt, Verdict
from xplain_cli.core.text import names, number, option, quote
from xplain_cli.models.memory import MeanAndDeviation, Memory
from xplain_cli.models.model import Model
from xplain_cli.schema.doubts.background import BackgroundTable, NumberColumns, read_columns
from xplain_cli.schema.doubts.observation import Place, markers_of_blanks
from xplain_cli.schema.probing import Probe
from xplain_cli.schema.reader import Converted, Reader

_FEWEST_VALUES = 20  # Fewer that are not zero say too little of a column's tail.
_CHANCE = 1e-3  # that the power law puts any of a table's rows beyond the limit
_FEWEST_ROWS = 1000  # A row to explain is often picked as the most extreme of a larger table.
_HEAVIEST = 5  # q / m under Zipf's law. A column with more has a wide middle, not a heavier tail.
_TIMES_PERCENTILE = 30  # The limit's floor. Ames's largest lot is 15 times its 90th percentile.
_TIMES_LARGEST = 10  # An absurd value is also this many times any that is known to be real.
_FAR_SHARE = 1e-3  # Where the power law leaves only this share beyond a limit,
_CLUSTER_SHARE = 1e-2  # this share is a cluster in another unit,
_FEWEST_IN_CLUSTER = 5  # if it is at least so many values.
_MANY_VALUES = 500  # The largest of so many is near the end of any real tail,
_TIMES_MANY = 30  # so this multiple of it is absurd however wide the column's middle is.
_TIMES_FEW = 500  # Even Zipf's law seldom gives this multiple of the largest of a few values.
_TIMES_OUTPUTS = 30  # No model predicts this many spreads away for a value that it was trained on.
_MARGIN = 0.5  # A notice is for a value outside the background by this much of its range.
_ROWS_PREDICTED = 100  # to see how widely ordinary predictions spread
_CODE = re.compile("-99+")  # such as -9999


@dataclass(frozen=True, eq=False)
class _Spread:
    """How the background's values in one column lie."""

    low: float
    high: float
    sizes: FloatArray  # the absolute values, less zeros and any value that most rows share
    median_size: float
    upper_size: float  # their 90th percentile
    ratio: float  # q / m, which sets the weight of the tail

    @classmethod
    def of(cls, values: FloatArray) -> "_Spread | None":
        """The spread of a column's values, or None if too few of them show its tail."""
        values = values[np.isfinite(values)]
        if len(values) < _FEWEST_VALUES:
            return None
        # A value that most rows share stands for "none", as a zero does before it is standardised.
        middle = np.median(values)
        shared = middle if np.mean(values == middle) > 0.5 else 0.0
        sizes = np.abs(values[(values != 0) & (values != shared)])
        if len(sizes) < _FEWEST_VALUES:
            return None
        median_size, upper_size = np.quantile(sizes, [0.5, 0.9]).tolist()
        low = float(values.min())
        ratio = upper_size / median_size
        if low < middle < 0:  # Centring hides a long tail, which shows from the column's low end.
            ratio = max(ratio, (np.quantile(values, 0.9) - low) / (middle - low))
        return cls(low, float(values.max()), sizes, median_size, upper_size, min(ratio, _HEAVIEST))

    def is_outside(self, value: float) -> bool:
        margin = _MARGIN * (self.high - self.low)
        return not self.low - margin <= value <= self.high + margin

    def limit(self, share: float) -> float:
        """The size beyond which the power law leaves this share of the values."""
        factor = self.ratio ** (math.log(0.1 / share) / math.log(5))
        return float(self.upper_size * max(factor, _TIMES_PERCENTILE))

    def is_beyond_tail(self, value: float, rows: int) -> bool:
        """Whether the value is too large to be the largest of so many rows."""
        return abs(value) > self.limit(_CHANCE / max(rows, _FEWEST_ROWS))

    def is_past_gap(self, value: float) -> bool:
        """Whether the value is one of several that a wide gap sets above nine tenths of the rest.

        A tail thins out towards its end, so its gaps lie only among its last few values.
        """
        upper = np.unique(self.sizes[self.sizes >= self.upper_size])
        after_gaps = upper[1:][upper[1:] > _TIMES_LARGEST * upper[:-1]]
        if not len(after_gaps) or abs(value) < after_gaps[0]:
            return False
        return bool(np.sum(upper >= after_gaps[0]) >= _FEWEST_IN_CLUSTER)

    def is_in_far_cluster(self, value: float, slack: float = 1.0) -> bool:
        """Whether the value is one of far more than the power law allows at that distance."""
        limit = self.limit(_FAR_SHARE)
        if abs(value) <= limit:
            return False
        too_many = max(_FEWEST_IN_CLUSTER, _CLUSTER_SHARE * len(self.sizes))
        return bool(np.sum(self.sizes > limit) >= too_many / slack)


@dataclass(frozen=True)
class _Extreme:
    """The least or the greatest value of a column."""

    index: int  # of the column
    value: float
    row: int  # its number in the table


class OrdinaryValues:
    """What the background and the model show of each column's ordinary values."""

    def __init__(self, model: Model, places: Sequence[Place], background: BackgroundTable) -> None:
        self.model = model
        self.background = background
        first = next((place.columns for place in places if not place.steps), {})
        self.memories = {index: column.memory for index, column in first.items()}

    @cached_property
    def rough_spreads(self) -> dict[int, _Spread]:
        """By column, from the background's excerpt. Levels have none, even if they are numbers."""
        numbers = NumberColumns.of(self.background.excerpt)
        spreads = {}
        for index, values in zip(numbers.indexes, numbers.values, strict=True):
            column = self.model.columns[index]
            spread = _Spread.of(values) if column.is_feature and not column.levels else None
            if spread is not None:
                spreads[index] = spread
        return spreads


class OutlierCheck:
    """Keeps each column's least and greatest value as a table is scanned, and judges them."""

    def __init__(self, ordinary: OrdinaryValues, reader: Reader, good_row: pd.DataFrame) -> None:
        self._ordinary = ordinary
        self._reader = reader
        self._good_row = good_row
        self._is_background = reader.source is ordinary.background.reader.source
        self._rows = 0
        self._extremes: dict[tuple[int, bool], _Extreme] = {}  # by column, and whether the greatest

    def add(self, chunk: Converted, numbers: NumberColumns, used: Mask) -> None:
        """Note each column's least and greatest value in a chunk's `used` rows, if suspect."""
        self._rows += int(used.sum())
        is_counted = np.isfinite(numbers.values) & used
        spreads = self._ordinary.rough_spreads
        for sign in (-1, 1):
            signed = np.where(is_counted, sign * numbers.values, -np.inf)
            furthest = zip(numbers.indexes, signed.max(axis=1).tolist(), strict=True)
            for position, (index, size) in enumerate(furthest):
                if size == -np.inf or index not in spreads:
                    continue
                value = sign * size
                earlier = self._extremes.get((index, sign > 0))
                is_further = earlier is None or size > sign * earlier.value
                if is_further and self._is_suspect(value, spreads[index]):
                    row = int(chunk.frame.index[signed[position].argmax()])
                    self._extremes[index, sign > 0] = _Extreme(index, value, row)

    def _is_suspect(self, value: float, spread: _Spread) -> bool:
        """Whether a value is worth comparing with the background's whole column."""
        if self._is_background:
            # The excerpt may have few of a cluster's values by chance.
            is_in_cluster = spread.is_in_far_cluster(value, slack=2.5) or spread.is_past_gap(value)
            return is_in_cluster or spread.is_beyond_tail(value, self._rows)
        return spread.is_outside(value) or _is_code_below(value, spread)

    def verdict(self) -> Verdict:
        """A doubt about the absurd values, or else a notice of those that are merely outside."""
        if not self._extremes:
            return Verdict()
        markers = markers_of_blanks(self._ordinary.model)
        extremes = [extreme for extreme in self._extremes.values() if extreme.value not in markers]
        columns = self._ordinary.background.columns([extreme.index for extreme in extremes])
        absurd: dict[_Extreme, FloatArray] = {}
        outside: dict[_Extreme, FloatArray] = {}
        for extreme, cells in zip(extremes, columns, strict=True):
            values = cells.to_numpy(float)
            values = values[np.isfinite(values) & ~np.isin(values, markers)]
            spread = _Spread.of(values)
            if spread is None:
                continue
            if self._is_absurd(extreme, spread) and self._misleads(extreme, values):
                absurd[extreme] = values
            elif spread.is_outside(extreme.value) and not self._is_remembered(extreme):
                outside[extreme] = values
        if absurd:
            return Verdict(self._doubt(absurd))
        return Verdict(notices=[self._notice(outside)] if outside else [])

    def _is_absurd(self, extreme: _Extreme, spread: _Spread) -> bool:
        """Whether the value is a code, or far beyond both the known values and their tail."""
        memory = self._ordinary.memories.get(extreme.index)
        if _is_code_below(extreme.value, spread):
            # A scaler's range is only a guess from its deviation, so it cannot vouch for a code.
            return isinstance(memory, MeanAndDeviation) or not self._is_remembered(extreme)
        size = abs(extreme.value)
        largest_known = 0.0 if self._is_background else max(-spread.low, spread.high)
        largest_known = max(largest_known, memory.reach if memory else 0.0)
        if size <= _TIMES_LARGEST * largest_known:
            return False
        if memory is None and not self._is_background and self._may_be_segment(extreme, spread):
            return False
        if spread.is_beyond_tail(extreme.value, self._rows):
            return True
        if self._is_background:
            # Training may have had such a cluster too, which only a memory can rule out.
            is_new_cluster = memory is not None and spread.is_past_gap(extreme.value)
            return is_new_cluster or spread.is_in_far_cluster(extreme.value)
        shows_tail = len(spread.sizes) >= max(_MANY_VALUES, self._rows)
        return size > (_TIMES_MANY if shows_tail else _TIMES_FEW) * largest_known

    def _may_be_segment(self, extreme: _Extreme, background: _Spread) -> bool:
        """Whether the background may hold only the low end of a column that the data has whole."""
        cells = read_columns(self._reader, [extreme.index])[extreme.index]
        data = _Spread.of(cells.to_numpy(float))
        if data is None or data.median_size > background.limit(_FAR_SHARE):
            return False
        is_apart = data.is_beyond_tail(extreme.value, self._rows)
        return not is_apart and not data.is_in_far_cluster(extreme.value)

    def _is_remembered(self, extreme: _Extreme) -> bool:
        memory: Memory | None = self._ordinary.memories.get(extreme.index)
        return memory is not None and memory.low <= extreme.value <= memory.high

    def _misleads(self, extreme: _Extreme, values: FloatArray) -> bool:
        """Whether the value acts on predictions, and cannot be a code that training had too.

        Thresholds and coefficients do not show a code, so one in the background may well have been
        in training. But then it would give ordinary predictions.
        """
        probe = Probe(self._ordinary.model)
        rows = self._ordinary_rows(probe)
        usual = probe.scores(rows)
        changed = probe.scores(_with_extreme(rows, extreme))
        if usual is None or changed is None:
            return True
        effect = np.abs(changed - usual).max()
        # A code stands alone out there, unlike the largest of many values in another unit.
        as_far = np.sum(np.abs(values) > abs(extreme.value) / _TIMES_LARGEST)
        is_repeated = np.sum(values == extreme.value) > max(1, as_far / 2)
        is_code = is_repeated or _CODE.fullmatch(number(extreme.value))
        if self._is_background and is_code:
            spread = np.ptp(np.quantile(usual, [0.25, 0.75], axis=0), axis=0).max()
            return bool(effect > _TIMES_OUTPUTS * spread > 0)
        return bool(effect > 0)

    def _ordinary_rows(self, probe: Probe) -> pd.DataFrame:
        sample = probe.sample(self._ordinary.background.reader, _ROWS_PREDICTED)
        return self._good_row if sample is None else sample.frame

    def _example(self, extreme: _Extreme) -> str:
        return (
            f"Row {extreme.row} of {self._reader.source.name} has {number(extreme.value)} in "
            f"column {quote(self._reader.label(extreme.index))}"
        )

    def _others(self, extremes: Sequence[_Extreme]) -> str:
        """A sentence that names the columns after the first, if there are any."""
        _, *labels = dict.fromkeys(self._reader.label(extreme.index) for extreme in extremes)
        return f" There are such values in {names(labels, 5)} too." if labels else ""

    def _doubt(self, absurd: dict[_Extreme, FloatArray]) -> Doubt:
        """The doubt about these values, each of which comes with its column of the background."""
        first, values = next(iter(absurd.items()))
        low, high = np.quantile(values, [0.1, 0.9]).tolist()
        text = (
            f"{self._example(first)}, far outside the ordinary values: in "
            f"{self._ordinary.background.reader.source.name}, most run from "
            f"{number(low)} to {number(high)}.{self._others(list(absurd))} Check such cells for "
            "another unit, a typing error or a code for a blank."
        )
        memory = self._ordinary.memories.get(first.index)
        if not (_CODE.fullmatch(number(first.value)) and memory and memory.knew_blanks):
            return Doubt("outlier", text)
        code = number(first.value)
        text += f" To read it as a blank, add {option('missing', code)}."
        return Doubt("outlier", text, [{"missing": [*self._reader.source.missing, code]}])

    def _notice(self, outside: dict[_Extreme, FloatArray]) -> str:
        first, values = next(iter(outside.items()))
        return (
            f"{self._example(first)}, well outside the range of "
            f"{self._ordinary.background.reader.source.name}, which is {number(values.min())} to "
            f"{number(values.max())}.{self._others(list(outside))} The model may not have been "
            "trained on such values."
        )


def _is_code_below(value: float, spread: _Spread) -> bool:
    """Whether the value is a code such as -9999, in a column that never comes near it."""
    return value < 2 * min(spread.low, 0) and bool(_CODE.fullmatch(number(value)))


def _with_extreme(rows: pd.DataFrame, extreme: _Extreme) -> pd.DataFrame:
    """The rows with the extreme value throughout its column."""
    rows = rows.copy()
    rows[rows.columns[extreme.index]] = extreme.value
    return rows
