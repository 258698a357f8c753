"""Schema inference: decide, before any row is explained, what each column holds for a model.

What the model stored comes first. Where it is silent, the table's cells suggest candidate types,
and the model is tried on them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from xplain_cli.errors import ModelError, XplainError
from xplain_cli.io.numbers import currency_of, find_decimal, is_number, without_currency
from xplain_cli.io.source import Source
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.lineage import complete_columns
from xplain_cli.models.model import Model
from xplain_cli.options import Options
from xplain_cli.schema.candidates import Profile, candidates, profile_columns
from xplain_cli.schema.categories import Tables
from xplain_cli.schema.dates import check_unambiguous
from xplain_cli.schema.matching import name_columns, positions
from xplain_cli.schema.probing import Columns, Probe
from xplain_cli.schema.reader import Reader, distinct_cells
from xplain_cli.text import option


@dataclass(frozen=True)
class Schema:
    model: Model  # its `columns` are the inferred ones
    readers: tuple[Reader, ...]  # of the tables that it was inferred from
    good_row: pd.DataFrame  # one row that the model takes

    def reader_for(self, source: Source, options: Options) -> Reader:
        """Read another table as these columns, with its own layout, decimal mark and dates."""
        columns = self.model.columns
        # A text file has no types to give, so it gets those of the typed table.
        wanted = [] if source.typed else [Kind.AS_GIVEN]
        columns = tuple(
            replace(column, kind=_kind_of(dtype)) if column.kind in wanted else column
            for column, dtype in zip(columns, self.good_row.dtypes, strict=True)
        )
        reader = _reader(columns, source, options, is_data=True)
        return _final(reader, columns, profile_columns([reader], Kind.DATE))


def _kind_of(dtype: object) -> Kind:
    kinds = {"f": Kind.NUMBER, "i": Kind.INTEGER, "u": Kind.INTEGER, "b": Kind.BOOLEAN}
    return (kinds | {"M": Kind.DATE}).get(getattr(dtype, "kind", ""), Kind.TEXT)


def infer_schema(model: Model, sources: Sequence[Source], options: Options) -> Schema:
    """`sources` is the data, and then the background if that is another table."""
    columns = name_columns(model, sources[0], options)
    readers = [_reader(columns, source, options, source is sources[0]) for source in sources]
    profiles = profile_columns(readers, Kind.UNKNOWN)
    choices = [
        candidates(column, profiles.get(index), model.levels_by_name.get(column.name, ()))
        for index, column in enumerate(columns)
    ]
    likeliest = [each[0] for each in choices]
    columns = complete_columns(model.estimator, likeliest, Tables(model, readers))
    probe, columns, good_row = _first_accepted(model, columns, choices, readers)
    columns, good_row = _prefer_dates(probe, columns, good_row, choices, readers)
    final = tuple(_final(reader, columns, profiles) for reader in readers)
    return Schema(model.with_columns(columns, probe.as_array), final, good_row)


def _reader(columns: Columns, source: Source, options: Options, is_data: bool) -> Reader:
    found = positions(columns, source)
    decimal = options.decimal if is_data or source.typed else None
    if decimal is None and not source.typed:
        try:
            decimal = find_decimal(source.name, source.sep, _number_cells(columns, source, found))
        except XplainError:
            if options.decimal is None:
                raise
            decimal = options.decimal  # The option also decides for a background that is in doubt.
    return Reader(source, columns, found, decimal)


def _number_cells(columns: Columns, source: Source, found: list[int | None]) -> Iterator[str]:
    """For each chunk, the cells of the number columns, one on a line."""

    def holds_numbers(column: Column, position: int | None) -> bool:
        if column.kind == Kind.UNKNOWN:
            cells = map(str, distinct_cells(source.first, position)[:50])
            return all(is_number(without_currency(cell)) for cell in cells)
        floats = any(isinstance(level, float) for level in column.levels[:1])
        return floats or column.kind in (Kind.NUMBER, Kind.INTEGER)

    wanted = [at for column, at in zip(columns, found, strict=True) if holds_numbers(column, at)]
    for raw in source.chunks():
        texts = [raw.cells[position].to_numpy() for position in wanted]
        amounts = [
            map(without_currency, each) if currency_of(each[:50]) else each for each in texts
        ]
        yield "\n".join(map("\n".join, amounts))


def _final(reader: Reader, columns: Columns, profiles: dict[int, Profile]) -> Reader:
    """The reader with the inferred columns, and with its own table's date formats."""
    dated = {}
    for index, profile in profiles.items():
        formats = profile.date_formats.get(reader.source.name)
        if columns[index].kind == Kind.DATE and formats:
            check_unambiguous(reader.label(index), profile.examples, formats)
            dated[index] = replace(columns[index], date_format=formats[0])
    return replace(reader, columns=_changed(columns, dated))


def _changed(columns: Columns, changes: dict[int, Column]) -> Columns:
    return tuple(changes.get(index, column) for index, column in enumerate(columns))


def _first_accepted(
    model: Model, columns: Columns, choices: list[list[Column]], readers: Sequence[Reader]
) -> tuple[Probe, Columns, pd.DataFrame]:
    """The likeliest columns for which the model takes a row, and that row."""
    seconds = {index: each[1] for index, each in enumerate(choices) if len(each) > 1}
    dates = {index: column for index, column in seconds.items() if column.kind == Kind.DATE}
    changes = [dates] if dates else []
    changes += [dates | {index: column} for index, column in seconds.items()][:100]
    changes += [seconds] if len(seconds) > 1 else []
    trials = [(Probe(model), _changed(columns, change)) for change in ({}, *changes)]
    if not model.named and not model.takes_array:
        trials.insert(1, (Probe(model, as_array=True), columns))
    stripped = tuple(replace(column, name=column.name.strip()) for column in columns)
    if not model.named and stripped != columns:  # a space after each separator
        trials.insert(1, (Probe(model), stripped))
    failures = []
    for probe, trial in trials:
        if not isinstance(outcome := probe.good_row(trial, readers), ModelError):
            return probe, trial, outcome
        failures.append(outcome)
    hint = failures[0].hint or (
        "check that the columns hold what it was trained on, with: xplain inspect MODEL"
        if model.named
        else f"if it was trained on fewer columns, drop the rest with {option('ignore', 'COL')}"
    )
    message = f"{failures[0].message} on the rows of {readers[0].source.name}"
    raise ModelError(message, hint) from failures[0]


def _prefer_dates(
    probe: Probe,
    columns: Columns,
    good_row: pd.DataFrame,
    choices: list[list[Column]],
    readers: Sequence[Reader],
) -> tuple[Columns, pd.DataFrame]:
    """A model that parses dates itself gets them parsed, so that it cannot swap day and month."""
    for index, each in enumerate(choices):
        column = columns[index]
        if column.kind != Kind.TEXT or len(each) < 2 or each[1].kind != Kind.DATE:
            continue
        if probe.scores(good_row.assign(**{column.name: "no date"}), columns) is None:
            trial = _changed(columns, {index: each[1]})
            if not isinstance(row := probe.good_row(trial, readers), ModelError):
                columns, good_row = trial, row
    return columns, good_row
