"""Columns that are on another scale than in training.

The table may be raw where the training values were scaled, or the reverse, which no drift gives.
A single column in another unit is the subject of `units`. The limits were chosen on the tuning set
of `scripts/benchmarks/bench_doubts.py`.
"""

from collections.abc import Sequence

import numpy as np

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.feedback import Doubt
from xplain_cli.core.text import names, number, option, quote
from xplain_cli.models.memory import MeanAndDeviation, Memory
from xplain_cli.schema.doubts.observation import Observed, are_whole
from xplain_cli.schema.doubts.units import POOR_FIT, ROWS_FOR_SHAPE, in_other_units, looks_logged


def off_scale(columns: Sequence[Observed]) -> list[Observed]:
    """The columns, if any, that are on another scale than the model remembers."""
    return _scaled_for_training(columns) or scaled_already(columns) or in_other_units(columns)


def scale_doubt(columns: Sequence[Observed], table: str, after_steps: bool) -> Doubt:
    """The doubt about these columns, with the worst of them as its example."""
    worst = max(columns, key=lambda column: column.misfit)
    memory = worst.memory
    labels = dict.fromkeys(column.label for column in columns)
    when = ", after the steps," if after_steps else ""
    remembered = f"{memory.origin} from {span(memory.low, memory.high)}"
    if isinstance(memory, MeanAndDeviation):  # Its range is only an estimate.
        average = "median" if memory.robust else "mean"
        remembered = f"training's {average} was {number(float(f'{memory.mean:.4g}'))}"
    example = f"{quote(worst.label)} runs from {span(*worst.values[[0, -1]])}, and {remembered}"
    cause = "Check their units and any formula applied to them"
    if all(looks_logged(column) for column in columns):
        cause = "Their logarithms would fit. Check whether training took them"
    return Doubt(
        "scale",
        f"The values of {names(labels, 8)} in {table} are{when} far from those that the model was "
        f"trained on: {example}. {cause}, and give each step of training once, with "
        f"{option('prepare', 'STEP')} or {option('derive', 'COL=FORMULA')}.",
    )


def span(low: float, high: float) -> str:
    """Two numbers as "1.5 to 12", with four digits each."""
    return f"{number(float(f'{low:.4g}'))} to {number(float(f'{high:.4g}'))}"


def _median_size(column: Observed) -> float:
    return float(np.median(np.abs(column.values)))


def _scaled_for_training(columns: Sequence[Observed]) -> list[Observed]:
    """The columns that are raw, where the model remembers scaled ones."""
    scaled = [column for column in columns if column.memory.looks_scaled]
    standardised = [column for column in scaled if column.memory.low < -0.05]
    if standardised:
        # About half of a standardised column lies a little below zero, and no raw one does.
        values = np.concatenate([column.values for column in standardised])
        if np.mean((values < 0) & (values > -4) & (values != values.round())) > 0.05:
            return []
    raw = [column for column in scaled if _is_raw(column, bool(standardised))]
    unscaled = [column for column in columns if column not in scaled and column.memory.is_detailed]
    if len(scaled) > len(unscaled):
        return raw or _small_and_raw(scaled, standardised)

    # Among unscaled columns, some look scaled by chance. A count that is mostly zero may have a
    # mean near 0 and a deviation near 1, and a ratio between 0 and 1 may have a long tail.
    if not any(_median_size(column) > column.memory.reach for column in raw):
        return []
    is_clear = standardised or len(raw) > 1 or any(_median_size(column) > 20 for column in raw)
    return raw if is_clear else []


def _is_raw(column: Observed, was_standardised: bool) -> bool:
    """Whether a column has whole numbers or large ones, neither of which scaling leaves."""
    memory = column.memory
    if are_whole(column.values):
        return bool(column.values[-1] > max(1, memory.high) and column.misfit > 0.15)
    if not was_standardised:
        return _median_size(column) > (2.5 if memory.is_detailed else 8)
    return _median_size(column) > max(20 if memory.low > 0 else 8, 2 * memory.reach)


def _small_and_raw(scaled: Sequence[Observed], standardised: Sequence[Observed]) -> list[Observed]:
    """The raw columns of a table of small measurements, such as 5.1 cm.

    One could be a high segment of a standardised column. Several, with no negative value in any
    column, could not.
    """
    if not standardised:
        return []
    if any(column.values[0] < 0 or len(column.values) < ROWS_FOR_SHAPE for column in scaled):
        return []
    raw = []
    for column in scaled:
        # Standardising leaves long fractions. The tolerance is that of single precision.
        has_two_decimals = np.allclose(column.values, column.values.round(2), rtol=1e-6, atol=0)
        if _median_size(column) > max(2 if has_two_decimals else 5, column.memory.reach):
            raw.append(column)
    return raw if len(raw) > 1 else []


def scaled_already(columns: Sequence[Observed]) -> list[Observed]:
    """The columns that are scaled, where the model remembers large or whole numbers."""
    standardised = [
        column for column in columns if column.memory.looks_scaled and column.memory.low < 0
    ]
    off = [
        column
        for column in columns
        if column not in standardised and _was_raw(column.memory) and column.misfit > 0.1
    ]
    small = [
        column for column in off if _median_size(column) < 2.5 and not are_whole(column.values)
    ]
    if not small or len(small) < 0.7 * len(off) or len(standardised) > len(small) / 3:
        return []

    shrunk = [
        column for column in small if abs(column.memory.centre) > max(5, 6 * _median_size(column))
    ]
    # One column may be a segment, such as the infants among the passengers, but not a negative one.
    if len(shrunk) > 1 or any(column.values[0] < 0 for column in shrunk):
        return small

    pooled = np.concatenate([column.values for column in small])
    if len(small) <= max(1, len(columns) / 3) or len(pooled) < 15:
        return []
    is_centred = abs(pooled.mean()) < 0.1 + 2 / np.sqrt(len(pooled))
    if is_centred and 0.7 < pooled.std() < 1.4:
        return small
    were_above_one = all(column.memory.high > 1 for column in small)
    return small if were_above_one and pooled.min() >= 0 and pooled.max() <= 1 else []


def _was_raw(memory: Memory) -> bool:
    """Whether training had large or whole numbers. A lone threshold at zero shows neither."""
    return memory.reach > 5 or (not memory.has_fractions and memory.reach > 1e-9)


def is_standardised(values: FloatArray) -> bool:
    """Whether there are enough values to show a mean of 0 and a deviation of 1."""
    slack = 0.1 + 3 / np.sqrt(len(values))
    return bool(abs(values.mean()) < slack and abs(values.std() - 1) < slack < 0.8)


def changed_by_steps(
    later: Sequence[Observed], earlier_misfits: dict[int, float]
) -> list[Observed]:
    """The columns that fit their statistics before the steps and not after, if most are so.

    `later` has the columns after the steps, and `earlier_misfits` the misfit of each of the model's
    columns before them.
    """
    sound = [
        column
        for column in later
        if len(column.values) >= ROWS_FOR_SHAPE
        and column.memory.is_detailed
        and earlier_misfits[column.remembered.source] < 0.08
    ]
    off = [column for column in sound if column.misfit > POOR_FIT]
    return off if len(off) > len(sound) / 2 else []
