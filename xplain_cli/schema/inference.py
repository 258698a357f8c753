"""Schema inference: decide, before any row is explained, what each column holds for a model.

What the model stored comes first. Where it is silent, the table's cells suggest candidate types,
and the model is tried on them.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import pandas as pd

from xplain_cli.core.errors import ModelError, XplainError
from xplain_cli.core.feedback import collecting, notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import quote
from xplain_cli.io.numbers import currency_of, find_decimal, is_number, without_currency
from xplain_cli.io.source import Source
from xplain_cli.models.chain.steps import AsPolars, steps_in_front
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.lineage import complete_columns
from xplain_cli.models.model import Model
from xplain_cli.schema.candidates import (
    Candidates,
    Profile,
    candidates,
    profile_columns,
    typed_like,
)
from xplain_cli.schema.consistency import (
    check_output_varies,
    check_row_independence,
)
from xplain_cli.schema.date_units import with_trained_unit
from xplain_cli.schema.dates import SERIALS, check_unambiguous
from xplain_cli.schema.doubts.background import BackgroundTable
from xplain_cli.schema.doubts.blanks import TrainedBlanks
from xplain_cli.schema.doubts.exposure import check_offsets
from xplain_cli.schema.doubts.observation import Memories, Place, places_with_memory
from xplain_cli.schema.doubts.outliers import OrdinaryValues
from xplain_cli.schema.doubts.zeros import zeros_step
from xplain_cli.schema.dummies import with_dummies
from xplain_cli.schema.experiments import check_category_codes, choose_readings
from xplain_cli.schema.first_row import Accepted, first_accepted
from xplain_cli.schema.matching import name_columns, positions
from xplain_cli.schema.offsets import with_offsets
from xplain_cli.schema.outputs import check_class_asked, check_own_labels
from xplain_cli.schema.probing import Columns, Probe, ProbeRows
from xplain_cli.schema.reader import Reader, distinct_cells
from xplain_cli.schema.table_view import ReaderView

_SAMPLE_ROWS = 100  # that the experiments and checks are made on
_CELLS_TO_JUDGE = 50  # So many of a column's first cells show if it holds numbers, or amounts.


@dataclass(frozen=True)
class Schema:
    """What each column holds for a model, and how to read the tables as those columns."""

    model: Model  # its `columns` are the inferred ones
    readers: tuple[Reader, ...]  # of the tables that it was inferred from
    good_row: pd.DataFrame  # one row that the model takes
    places: Sequence[Place]  # what the model remembers of its training table
    # The unread columns for which the evidence is only how custom code acted on some rows.
    presumed_unread: frozenset[int] = frozenset()

    @cached_property
    def ordinary_values(self) -> OrdinaryValues:
        """What the last table and the model show of each column, kept for every later table."""
        return OrdinaryValues(self.model, self.places, BackgroundTable(self.readers[-1]))

    @cached_property
    def trained_blanks(self) -> TrainedBlanks:
        """What the model shows of the blanks in its training table."""
        return TrainedBlanks(self.model, self.places, self.ordinary_values.background)

    def reader_for(self, source: Source, options: Options) -> Reader:
        """Read another table as these columns, with its own layout, decimal mark and dates."""
        columns = self.model.columns
        if not source.typed:  # It has no types to give, so it gets those of the typed table.
            columns = tuple(
                typed_like(column, dtype) if column.kind == Kind.AS_GIVEN else column
                for column, dtype in zip(columns, self.good_row.dtypes, strict=True)
            )
        reader = _reader(columns, source, options, is_data=True)
        profiles = profile_columns([reader])
        return _final(_with_date_formats(reader, profiles), columns, profiles)


class _Inferred(NamedTuple):
    columns: Columns
    good_row: pd.DataFrame  # one row that the model takes
    sample: ProbeRows | None  # None if the model takes no sample of any table's rows


def infer_schema(
    model: Model, sources: Sequence[Source], options: Options, known: Memories | None = None
) -> Schema:
    """Decide how to read each of the model's columns, and check the model on a sample of rows.

    `sources` is the data, and then the background if that is another table. `known` keeps the
    statistics that have been read from the model's parts, for the next chain that has those parts.
    """
    given = model
    model = with_dummies(model, sources)
    model = with_offsets(model, name_columns(model, sources[0], options), sources[0], options)
    readers = [_reader(model.columns, source, options, source is sources[0]) for source in sources]
    profiles = profile_columns(readers)
    readers = [_with_date_formats(reader, profiles) for reader in readers]

    # Start from each column's likeliest reading, and find one that the model takes.
    choices = [
        _choices(model, readers, index, profiles.get(index)) for index in range(len(model.columns))
    ]
    likeliest = [next(iter(readings.values())) for readings in choices]
    columns = complete_columns(model.estimator, likeliest, ReaderView(model, readers))
    try:
        accepted = first_accepted(model, columns, choices, readers)
    except ModelError:
        if _may_need_polars(given):
            with suppress(ModelError):
                names = [column.name for column in (given.columns if given.named else columns)]
                return infer_schema(given.behind(AsPolars(names)), sources, options, known)
        raise

    probe = accepted.probe
    columns, good_row, sample = _refined(accepted, readers, choices, profiles)
    final_readers = tuple(_final(reader, columns, profiles) for reader in readers)
    model = model.with_columns(columns, probe.as_array)
    known = {} if known is None else known
    missing_step = zeros_step(model, sample.reader, known) if sample else None
    if missing_step:
        return infer_schema(given.with_last_step(missing_step), sources, options, known)

    places = places_with_memory(model, good_row, known)
    check_offsets(model, final_readers, options)
    if sample:
        check_output_varies(probe, sample, readers, has_memory=bool(places))
        check_own_labels(model, sample)
        check_class_asked(model, sample, options.class_)
    return Schema(model, final_readers, good_row, places)


def _may_need_polars(model: Model) -> bool:
    """Whether the model's steps may use Polars' expressions, and have not had a Polars frame."""
    is_tried = any(isinstance(step, AsPolars) for step in steps_in_front(model.estimator)[0])
    return "polars" in sys.modules and not is_tried


def _refined(
    accepted: Accepted,
    readers: Sequence[Reader],
    choices: list[Candidates],
    profiles: dict[int, Profile],
) -> _Inferred:
    """Improve on the accepted columns by experiments on a sample of rows.

    This also refuses a model whose score for a row depends on the other rows.
    """
    probe, columns, good_row = accepted
    sample = _sample_of_longest(probe, columns, readers)
    if sample is None:
        return _Inferred(columns, good_row, None)

    # Experiments need a model that scores each row by itself. But it may do so only once its dates
    # are parsed for it, so that check comes after them, and their doubts wait for it.
    with collecting() as doubts:
        chosen = choose_readings(probe, sample, choices, profiles)
        row = probe.good_row(chosen, readers) if chosen != columns else None
        if isinstance(row, pd.DataFrame):
            columns = chosen
            good_row = row
            sample = probe.sample(replace(sample.reader, columns=columns), _SAMPLE_ROWS) or sample
        sample = with_trained_unit(probe, sample)
        if sample.columns != columns:
            columns = sample.columns
            good_row = sample.frame.iloc[:1]
    check_row_independence(probe, sample)
    doubts.replay()
    if not any(reader.source.typed for reader in readers):
        check_category_codes(probe, sample)
    return _Inferred(columns, good_row, sample)


def _sample_of_longest(
    probe: Probe, columns: Columns, readers: Sequence[Reader]
) -> ProbeRows | None:
    """A sample of the longest table that gives one. The data may be a single row."""
    for reader in sorted(readers, key=lambda reader: -len(reader.source.first.cells)):
        sample = probe.sample(replace(reader, columns=columns), _SAMPLE_ROWS)
        if sample is not None:
            return sample
    return None


def _choices(
    model: Model, readers: Sequence[Reader], index: int, profile: Profile | None
) -> Candidates:
    """The candidate readings of one of the model's columns, the likeliest first."""
    column = readers[0].columns[index]
    readings = candidates(column, profile, model.levels_by_name.get(column.name, ()))
    typed = next((reader for reader in readers if reader.source.typed), None)
    if typed is None or profile is None or column.kind != Kind.UNKNOWN:
        return readings
    # Beside a text file, a typed table shows what the column is meant to hold.
    like = typed_like(column, typed.source.first.cells[typed.positions[index]].dtype)
    if like.kind in (Kind.DATE, Kind.LEVELS) or (like.kind == Kind.TEXT and not profile.words):
        return {"typed": like} | readings
    return readings


def _reader(columns: Columns, source: Source, options: Options, is_data: bool) -> Reader:
    """A reader that knows where these columns are in the table, and the table's decimal mark."""
    in_table = positions(columns, source)
    source.expect_levels(
        {
            position: column.levels
            for column, position in zip(columns, in_table, strict=True)
            if position is not None
        }
    )
    decimal = options.decimal if is_data or source.typed else None
    if decimal is None and not source.typed:
        try:
            cells = _number_cells(columns, source, in_table)
            decimal = find_decimal(source.sep, cells, partial(_place_of, source))
        except XplainError:
            if options.decimal is None:
                raise
            decimal = options.decimal  # The option also decides for a background that is in doubt.
    return Reader(source, columns, in_table, decimal)


def _place_of(source: Source, text: str) -> str:
    """For a message, the first column that holds this text, or else the table."""
    for position, cells in source.first.cells.items():
        if any(without_currency(cell).strip() == text for cell in cells.unique()):
            return f"column {quote(source.header[position].strip())} of {source.name}"
    return source.name


def _number_cells(columns: Columns, source: Source, in_table: list[int | None]) -> Iterator[str]:
    """Yield a text for each chunk: the cells of its number columns, a line each, less currency."""

    def holds_numbers(column: Column, position: int | None) -> bool:
        if column.kind == Kind.UNKNOWN:
            cells = map(str, distinct_cells(source.first, position)[:_CELLS_TO_JUDGE])
            return all(is_number(without_currency(cell)) for cell in cells)
        floats = any(isinstance(level, float) for level in column.levels[:1])
        return floats or column.kind in (Kind.NUMBER, Kind.INTEGER)

    wanted = [
        position
        for column, position in zip(columns, in_table, strict=True)
        if holds_numbers(column, position)
    ]
    for raw in source.chunks():
        texts = [raw.cells[position].to_numpy() for position in wanted]
        amounts = [
            map(without_currency, cells) if currency_of(cells[:_CELLS_TO_JUDGE]) else cells
            for cells in texts
        ]
        yield "\n".join(map("\n".join, amounts))


def _with_date_formats(reader: Reader, profiles: dict[int, Profile]) -> Reader:
    """The reader, with the first date format that fits each column in its table."""
    fitting = {
        index: profile.date_formats.get(reader.source.name) for index, profile in profiles.items()
    }
    return replace(
        reader, date_formats={index: formats[0] for index, formats in fitting.items() if formats}
    )


def _final(reader: Reader, columns: Columns, profiles: dict[int, Profile]) -> Reader:
    """The reader with the inferred columns. Raises if its dates can be read in two ways."""
    for index, date_format in reader.date_formats.items():
        if columns[index].kind == Kind.DATE:
            label = reader.label(index)
            profile = profiles[index]
            check_unambiguous(
                label, list(profile.examples), profile.date_formats[reader.source.name]
            )
            if date_format in SERIALS:
                where = f"Column {quote(label)} of {reader.source.name}"
                notice(f"{where} is read as dates, from {date_format}.")
    return replace(reader, columns=columns)
