"""The unit of a date column, for a model that turns dates into whole numbers.

pandas 3 parses dates as microseconds, where earlier versions and many files have nanoseconds. A
step that calls `astype("int64")` then gives numbers a thousand times too small.
"""

from dataclasses import replace

import numpy as np

from xplain_cli.core.errors import ModelError
from xplain_cli.core.feedback import doubt
from xplain_cli.core.text import names
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.model import Model
from xplain_cli.models.structure import unroll
from xplain_cli.schema.doubts.observation import as_table, remembered_inputs
from xplain_cli.schema.probing import Probe, ProbeRows, tolerance

_UNITS = ("ns", "us", "ms", "s")


def with_trained_unit(probe: Probe, sample: ProbeRows) -> ProbeRows:
    """The sample with its dates in the unit that fits the training statistics, if units matter.

    If they matter and none clearly fits, this raises a doubt.
    """
    dates = _dates_in_other_units(sample)
    if not dates:
        return sample

    readings = []
    for unit in _UNITS:
        dtype = np.dtype(f"datetime64[{unit}]")
        changes = {index: replace(column, dtype=dtype) for index, column in dates.items()}
        reading = sample.read_as(probe, changes)
        if reading is not None:
            readings.append(reading)
    limit = tolerance(sample.scores)
    if all((abs(reading.scores - sample.scores) <= limit).all() for reading in readings):
        return sample

    misfits = [
        _misfit(probe.model.with_columns(reading.columns, probe.as_array), reading)
        for reading in readings
    ]
    best, second, *_ = [*sorted(misfits), np.inf]
    if second - best > 1:  # an order of magnitude
        return readings[int(np.argmin(misfits))]
    doubt(
        "column-type",
        f"The model turns the dates in {names(map(sample.reader.label, dates))} into numbers, and "
        "does not show whether it was trained on nanoseconds or microseconds. They are read as "
        "microseconds. Give the data as Parquet or a DataFrame, typed as it was for training.",
    )
    return sample


def _dates_in_other_units(sample: ProbeRows) -> dict[int, Column]:
    """By index, the columns of dates that were parsed from text, and not as nanoseconds."""
    if sample.reader.source.typed:
        return {}
    dates = {}
    for index, (column, dtype) in enumerate(zip(sample.columns, sample.frame.dtypes, strict=True)):
        if column.kind == Kind.DATE and isinstance(dtype, np.dtype) and dtype != "datetime64[ns]":
            dates[index] = column
    return dates


def _misfit(model: Model, sample: ProbeRows) -> float:
    """The orders of magnitude between the sample's columns and their training statistics, summed.

    They are compared after the first step whose output has such statistics. With none, it is 0.
    """
    final = unroll(model.estimator)[1]
    for done in range(1, len(model.steps) + 1):
        try:
            table = as_table(model.start(sample.frame, done))
            known = remembered_inputs(model.steps[done:], final, table.shape[1], {})
            sizes = table.iloc[:, list(known)].astype(float).abs().max().to_numpy()
        except (ModelError, TypeError, ValueError):
            continue
        if known:
            ratios = sizes / [column.memory.reach or np.nan for column in known.values()]
            return float(np.abs(np.log10(ratios[ratios > 0])).sum())
    return 0.0
