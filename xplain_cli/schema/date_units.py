"""The unit of a date column, for a model that turns dates into whole numbers.

pandas 3 parses dates as microseconds, where earlier versions and many files have nanoseconds. A
step that calls `astype("int64")` then gives numbers a thousand times too small.
"""

from dataclasses import replace

import numpy as np

from xplain_cli.core.errors import ModelError
from xplain_cli.core.feedback import doubt
from xplain_cli.core.text import names
from xplain_cli.models.column import Kind
from xplain_cli.models.model import Model
from xplain_cli.models.structure import unroll
from xplain_cli.schema.doubts.observation import as_table, remembered_inputs
from xplain_cli.schema.probing import Probe, ProbeRows, tolerance

_UNITS = ("ns", "us", "ms", "s")


def with_trained_unit(probe: Probe, sample: ProbeRows) -> ProbeRows:
    """The sample with its dates in the unit that the model remembers, if the unit matters."""
    dates = {
        index: column
        for index, (column, dtype) in enumerate(
            zip(sample.columns, sample.frame.dtypes, strict=True)
        )
        if column.kind == Kind.DATE and not sample.reader.source.typed
        if isinstance(dtype, np.dtype) and dtype != "datetime64[ns]"
    }

    def read_in(unit: str) -> ProbeRows | None:
        dtype = np.dtype(f"datetime64[{unit}]")
        return sample.read_as(probe, {i: replace(each, dtype=dtype) for i, each in dates.items()})

    if not dates:
        return sample
    readings = [each for each in map(read_in, _UNITS) if each]
    if all((abs(e.scores - sample.scores) <= tolerance(sample.scores)).all() for e in readings):
        return sample
    misfits = [_misfit(probe.model.with_columns(e.columns, probe.as_array), e) for e in readings]
    best, second, *_ = [*sorted(misfits), np.inf]
    if second - best > 1:
        return readings[int(np.argmin(misfits))]
    doubt(
        "column-type",
        f"The model turns the dates in {names(map(sample.reader.label, dates))} into numbers, and "
        "does not show whether it was trained on nanoseconds or microseconds. They are read as "
        "microseconds. Give the data as Parquet or a DataFrame, typed as it was for training.",
    )
    return sample


def _misfit(model: Model, sample: ProbeRows) -> float:
    """Orders of magnitude from what is remembered, after the first step at which anything is."""
    final = unroll(model.estimator)[1]
    for done in range(1, len(model.steps) + 1):
        try:
            table = as_table(model.start(sample.frame, done))
            known = remembered_inputs(model.steps[done:], final, table.shape[1], {})
            sizes = table.iloc[:, list(known)].astype(float).abs().max().to_numpy()
        except (ModelError, TypeError, ValueError):
            continue
        if known:
            ratios = sizes / [each.memory.reach or np.nan for each in known.values()]
            return float(np.abs(np.log10(ratios[ratios > 0])).sum())
    return 0.0
