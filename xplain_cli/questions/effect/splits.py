"""Find a value of one feature between each two neighbouring splits of a model's trees.

Between two neighbouring splits on a feature, no prediction changes. So one value from each such
interval shows all that the feature can do, and a check on those values is a proof.

The splits are on preprocessed values, and the preprocessing need not have an inverse. They are
found by bisection instead: a gap between two raw values is halved while it holds several splits.
That misses none if the preprocessing is monotone.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms.forest import Forest
from xplain_cli.algorithms.form import CheckedForm
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.core.errors import ModelError
from xplain_cli.games.blocks import Block
from xplain_cli.games.encoder import Encoder
from xplain_cli.models.column import Kind
from xplain_cli.models.monotone import keeps_order

# The search starts from these as well as from the table's values. float32 ends at 3e38.
_POWERS_OF_TEN = 10.0 ** np.arange(39)
# Near 0 floats are so dense that halving would hardly end. It stops at this share of the column's
# smallest magnitude, far below the seven digits to which most libraries keep a split.
_RESOLUTION = 1e-12
# A value that people type has no more digits than this, and the mean of a column nearly always has.
_TYPED_DIGITS = 6
_ROWS_AT_ONCE = 10_000  # Each value is encoded in a whole row, so this bounds the memory.
_UNREAD = -1  # in place of an interval's number, for a value that is refused or taken for a blank


class TrialValues(NamedTuple):
    """The values, in rising order, at which each row's curve is checked."""

    rows: pd.DataFrame  # real rows, of which only the feature's cells count
    # False for a value that the column is not seen to take, such as a fraction among counts.
    # A wrong step at such a value is no violation, but it rules out a proof.
    is_plausible: Mask
    is_complete: bool  # Every other value gives the same predictions as one of these.


def values_between_splits(form: CheckedForm, player: int, rows: pd.DataFrame) -> TrialValues | None:
    """One value from each interval between the trees' splits, also beyond the range of `rows`.

    The result is None unless the model has trees that read the feature as a number, or if its
    preprocessing is seen to turn back.
    """
    encoder = form.game.encoder
    (column,) = form.game.players.members[player]
    cells = rows.iloc[:, column]
    has_levels = encoder.model.columns[column].kind in (Kind.LEVELS, Kind.CATEGORY, Kind.LABEL)
    if form.forest is None or has_levels or cells.dtype.kind not in "fiu":
        return None
    nodes = form.forest.nodes
    splits = nodes[(nodes["player"] == player) & (form.forest.heights > 0)]
    # The table's own distinct values, in rising order.
    seen = np.unique(cells.to_numpy(float, na_value=np.nan))
    seen = seen[np.isfinite(seen)]
    if splits["codes"].any() or not len(seen):
        return None

    probe = _Probe(encoder, form.forest, splits, rows.iloc[:1], column)
    zeros = probe.values_encoded_as_zero(seen, player)
    # A gap between whole numbers is halved at a whole number, so no interval's is passed over.
    beside_zeros = np.append(np.floor(zeros), np.ceil(zeros))
    starts = np.concatenate([seen, zeros, beside_zeros, _POWERS_OF_TEN, -_POWERS_OF_TEN])
    bisected = _bisect(probe, np.unique(probe.representable(starts)), seen)
    if bisected is None:
        return None
    values, intervals = bisected

    # Some models take a 0 for a blank. It is a value all the same, and has a prediction of its own.
    is_read = (intervals != _UNREAD).all(axis=0)
    is_zero = np.isin(values, zeros) & ~is_read
    is_zero[is_zero] = [probe.is_predicted(value) for value in values[is_zero]]
    is_tried = is_read | is_zero | np.isin(values, seen)
    chosen = np.flatnonzero(is_tried)
    chosen = chosen[_representatives(values[chosen], intervals[:, chosen], seen)]
    tried = values[chosen]

    # A code for a blank, such as -999, has no place in the order. A 0 among the table's values has.
    is_inside = (seen[0] <= tried) & (tried <= seen[-1])
    is_plausible = is_read[chosen] | (is_zero[chosen] & is_inside)
    if len(seen) > 1 and _are_whole(seen).all():  # A constant says nothing of the column's kind.
        is_plausible &= _are_whole(tried)
    is_complete = form.stated.terms is None and keeps_order(encoder.model, column)
    return TrialValues(probe.as_rows(tried), is_plausible, is_complete)


class _Probe:
    """Puts values into one column of a real row, and sees what the trees are given.

    `splits` are the forest's nodes that test that column, or inputs that are made from it.
    """

    def __init__(
        self, encoder: Encoder, forest: Forest, splits: Array, row: pd.DataFrame, column: int
    ) -> None:
        self._encoder = encoder
        self._forest = forest
        self._row = row
        self._column = column
        self._type = np.float32 if row.dtypes.iloc[column] == np.float32 else np.float64
        # Preprocessing may make several of the trees' inputs from the one column.
        self._thresholds = {
            tested: np.unique(splits["threshold"][splits["column"] == tested])
            for tested in np.unique(splits["column"]).tolist()
        }

    def representable(self, values: FloatArray) -> FloatArray:
        """The values, rounded as the column holds them."""
        return values.astype(self._type).astype(float)

    def as_rows(self, values: FloatArray) -> pd.DataFrame:
        """A copy of the row for each value, with that value in the column."""
        rows = self._row.iloc[np.zeros(len(values), np.intp)].reset_index(drop=True)
        rows[rows.columns[self._column]] = values.astype(self._type)
        return rows

    def is_predicted(self, value: float) -> bool:
        """Whether the model accepts this value."""
        try:
            self._encoder.model.predict(self.as_rows(np.array([value])))
        except ModelError:
            return False
        return True

    def intervals(self, values: FloatArray) -> IndexArray:
        """(inputs of the trees, values): how many splits lie below each value, or `_UNREAD`."""
        if len(values) <= _ROWS_AT_ONCE:
            try:
                return self._intervals_of(self._encoder.encode(self.as_rows(values)))
            except ModelError:
                if len(values) == 1:
                    return np.full((len(self._thresholds), 1), _UNREAD)
        # There are too many at once, or one of them is refused.
        return np.hstack([self.intervals(half) for half in np.array_split(values, 2)])

    def _intervals_of(self, block: Block) -> IndexArray:
        table = self._forest.table(block)
        intervals = np.empty((len(self._thresholds), len(block)), np.intp)
        for place, (tested, thresholds) in enumerate(self._thresholds.items()):
            cells = table[tested]
            intervals[place] = np.where(np.isfinite(cells), thresholds.searchsorted(cells), _UNREAD)
        return intervals

    def values_encoded_as_zero(self, seen: FloatArray, player: int) -> FloatArray:
        """0 itself, and the plain numbers that a linear scaler turns into 0, such as its median."""
        ends = np.array([seen[0], max(seen[-1], seen[0] + 1)])
        try:
            block = self._encoder.encode(self.as_rows(ends))
            encoded_ends = block.numbers(np.flatnonzero(block.owners == player))
        except (ModelError, TypeError, ValueError):  # The steps are no scaler: they may make text.
            encoded_ends = np.empty((0, 2))
        zeros = [0.0]
        for low, high in encoded_ends:
            if np.isfinite([low, high]).all() and low != high:
                crossing = ends[0] - low * (ends[1] - ends[0]) / (high - low)
                zeros.append(float(f"{crossing:.{_TYPED_DIGITS}g}"))
        return self.representable(np.array(zeros))


def _bisect(
    probe: _Probe, values: FloatArray, seen: FloatArray
) -> tuple[FloatArray, IndexArray] | None:
    """Add to the rising `values` until no interval can lie between two neighbours.

    `seen` has the table's own distinct values. The result is the values, and their intervals as
    `_Probe.intervals` gives them. It is None if an input of the trees both rises and falls, as the
    sine of an hour does: that would never end.
    """
    intervals = probe.intervals(values)
    narrowest = _RESOLUTION * np.abs(seen[seen != 0]).min(initial=1)
    is_whole = _are_whole(seen).all()
    while True:
        is_read = (intervals != _UNREAD).all(axis=0)
        steps = np.diff(intervals[:, is_read])
        if ((steps > 0).any(axis=1) & (steps < 0).any(axis=1)).any():
            return None
        widths = np.diff(values)
        splits_between = np.abs(np.diff(intervals)).sum(axis=0)
        is_open = splits_between > 1  # the gaps that are still to be halved
        if is_whole:  # The worst step can then name the very number at which it happens.
            is_open |= (splits_between == 1) & (widths > 1)
        # A value that is not read hides how many splits lie beside it.
        is_open = np.where(is_read[:-1] & is_read[1:], is_open, is_read[:-1] | is_read[1:])
        gaps = np.flatnonzero(is_open & (widths > narrowest))
        middles = probe.representable(_round_middles(values[gaps], values[gaps + 1]))
        is_new = (values[gaps] < middles) & (middles < values[gaps + 1])
        if not is_new.any():
            return values, intervals
        places = gaps[is_new] + 1
        values = np.insert(values, places, middles[is_new])
        intervals = np.insert(intervals, places, probe.intervals(middles[is_new]), axis=1)


def _round_middles(lows: FloatArray, highs: FloatArray) -> FloatArray:
    """A number with few digits from the middle half of each gap. It is whole in a gap of 2."""
    half_widths = (highs - lows) / 2
    middles = lows + half_widths
    decimals = np.ceil(-np.log10(half_widths)).astype(int)
    for places in np.unique(decimals).tolist():
        middles[decimals == places] = middles[decimals == places].round(places)
    return np.asarray(middles)


def _representatives(values: FloatArray, intervals: IndexArray, seen: FloatArray) -> IndexArray:
    """The place of one value from each run of equal intervals.

    One that the table holds comes first, then a whole number, then the nearest to the table's.
    """
    runs = np.append(0, np.diff(intervals).any(axis=0).cumsum())
    distances = np.abs(values - np.median(seen))
    order = np.lexsort((distances, ~_are_whole(values), ~np.isin(values, seen), runs))
    return np.asarray(order[np.unique(runs[order], return_index=True)[1]])


def _are_whole(values: FloatArray) -> Mask:
    return np.asarray(values % 1 == 0)
