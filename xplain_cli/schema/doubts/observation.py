"""Put a table's columns beside the model's memory of them.

A `Memory` is what a fitted part stores of one training column, such as a scaler's mean and
deviation, or the shares of the rows on each side of the trees' splits.

A part of the model remembers its own input, not the file. So the rows are followed through the
chain, and are looked at before it and after each step that was saved apart from the predictor.
Inside a saved pipeline, only the columns that reach a part unchanged are looked at: the later parts
were fitted on the earlier ones' output, and say nothing new.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import ModelError
from xplain_cli.models.adapters.base import Adapter
from xplain_cli.models.chain.steps import steps_in_front
from xplain_cli.models.lineage import MIXED, LineageTracer
from xplain_cli.models.memory import Memory, memories, merged
from xplain_cli.models.model import Model
from xplain_cli.models.parts import parts
from xplain_cli.models.structure import unroll
from xplain_cli.schema.reader import Reader

# An ensemble may have hundreds of parts that read one column, and a few of them say enough.
_MOST_READERS = 20
# Wider inputs are counts of words or the like, and would take much memory as a dense table.
_WIDEST = 5000
# By the id of a part. The part is kept too, so that no other takes its id.
Memories = dict[int, tuple[Any, dict[int, Memory]]]


@dataclass(frozen=True)
class Remembered:
    """A memory of one column, and where it belongs in the model."""

    memory: Memory
    key: tuple[int, int]  # the part that remembers it, and which of its inputs it is
    source: int = MIXED  # the model's column that it comes from


@dataclass(frozen=True)
class Place:
    """What is remembered of the columns that leave the model's first `steps` steps."""

    steps: int
    columns: dict[int, Remembered]
    by_position: bool  # What takes them stored no names.


@dataclass(frozen=True, eq=False)
class Observed:
    """Some rows' values in one remembered column."""

    label: str
    remembered: Remembered
    values: FloatArray  # sorted, without the blanks
    blanks: int  # Infinities and the model's own markers, such as -999, count too.

    @property
    def memory(self) -> Memory:
        return self.remembered.memory

    @cached_property
    def misfit(self) -> float:
        """How far the values are from the training column. Near 0 is a good fit, and 0.5 is far."""
        return self.memory.misfit(self.values, self.blanks)


def are_whole(values: FloatArray) -> bool:
    return bool((values == values.round()).all())


def remembered_inputs(
    steps: Sequence[Any], final: Any, width: int, known: Memories
) -> dict[int, Remembered]:
    """The memory of each input column that reaches, unchanged, a part that has one.

    `known` is a cache of the parts' memories, which this adds to.
    """
    tracer = LineageTracer(width)
    tracer.into_estimator(final, tracer.through_all(steps, tracer.inputs))
    by_column: dict[int, list[Remembered]] = defaultdict(list)
    for reader, lineages in tracer.readers:
        wanted = [
            (index, lineage)
            for index, lineage in enumerate(lineages)
            if lineage.unchanged and len(by_column[lineage.source]) < _MOST_READERS
        ]
        if not wanted:
            continue
        part = reader.estimator if isinstance(reader, Adapter) else reader
        if id(part) not in known:
            known[id(part)] = part, memories(reader)
        _, by_input = known[id(part)]
        for index, lineage in wanted:
            memory = by_input.get(index)
            if memory is None:
                continue
            if lineage.filled:
                memory = replace(memory, knew_blanks=True)
            by_column[lineage.source].append(Remembered(memory, (id(part), index)))
    return {
        column: Remembered(merged([reading.memory for reading in readings]), readings[0].key)
        for column, readings in sorted(by_column.items())
        if readings
    }


def places_with_memory(model: Model, row: pd.DataFrame, known: Memories) -> list[Place]:
    """The places along the chain at which some column is remembered.

    `row` is one that the model takes. It shows how many columns each step gives.
    """
    final = unroll(model.estimator)[1]
    added = steps_in_front(model.estimator)[0]
    names = [column.name for column in model.columns]
    tracer = LineageTracer(len(names), names)
    seen: set[tuple[int, int]] = set()
    places = []
    for done in range(len(added) + 1):
        shape = np.shape(model.start(row, done)) if done else row.shape
        if len(shape) != 2 or shape[1] > _WIDEST:
            continue
        columns = remembered_inputs(model.steps[done:], final, shape[1], known)
        by_position = getattr(added[done - 1], "as_array", False) if done else not model.named
        # A column that passes by a step has been looked at already. Only its place may be new.
        if not by_position:
            columns = {index: column for index, column in columns.items() if column.key not in seen}
        if not columns:
            continue
        seen |= {column.key for column in columns.values()}
        lineages = tracer.through_all(model.steps[:done], tracer.inputs)
        if isinstance(lineages, list) and len(lineages) == shape[1]:
            columns = {
                index: replace(column, source=lineages[index].source)
                for index, column in columns.items()
            }
        places.append(Place(done, columns, by_position))
    return places


def observe(model: Model, place: Place, reader: Reader, frame: pd.DataFrame) -> list[Observed]:
    """The rows' values in each column that is remembered at this place.

    A column that is categorical, is not numeric or has only blanks is left out. There are no
    columns if a step refuses the rows. That is reported where the row can be named.
    """
    try:
        rows = model.start(frame, place.steps) if place.steps else frame
    except ModelError:
        return []
    absent = model.adapter.absent_value() if place.steps == len(model.steps) else None
    table = as_table(rows, absent or 0.0)
    markers = markers_of_blanks(model)
    observed = []
    for index, remembered in place.columns.items():
        cells = table.iloc[:, index]
        if isinstance(cells.dtype, pd.CategoricalDtype):
            continue
        try:
            numbers = cells.to_numpy(float, na_value=np.nan)
        except (ValueError, TypeError):
            continue
        values = np.sort(numbers[np.isfinite(numbers) & ~np.isin(numbers, markers)])
        source = remembered.source
        label = f"input {index + 1}" if source == MIXED else reader.label(source)
        if len(values):
            observed.append(Observed(label, remembered, values, len(numbers) - len(values)))
    return observed


def spare_values(model: Model, place: Place, frame: pd.DataFrame) -> list[FloatArray]:
    """The sorted numbers of the columns at this place of which nothing is remembered."""
    columns = []
    with suppress(ModelError):
        table = as_table(model.start(frame, place.steps) if place.steps else frame)
        for index, (_, cells) in enumerate(table.items()):
            if index not in place.columns and cells.dtype.kind in "fiu" and cells.notna().any():
                columns.append(np.sort(cells.dropna().to_numpy(float)))
    return columns


def as_table(rows: Any, absent: float = 0.0) -> pd.DataFrame:
    """A step's output as a table, with `absent` for the entries that a sparse matrix omits."""
    if not sparse.issparse(rows):
        return pd.DataFrame(rows)
    entries = sparse.coo_matrix(rows)
    numbers = np.full(rows.shape, absent)
    numbers[entries.row, entries.col] = entries.data
    return pd.DataFrame(numbers)


def markers_of_blanks(model: Model) -> list[float]:
    """The numbers that the model itself takes for blanks, as `XGBRegressor(missing=-999)` does."""
    markers = []
    for part in parts(model.estimator):
        for setting in ("missing", "missing_values"):
            value = getattr(part, "__dict__", {}).get(setting)
            if isinstance(value, int | float) and not np.isnan(value):
                markers.append(float(value))
    return markers
