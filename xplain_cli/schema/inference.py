"""Settle, before any row is explained, how each table will be read for a model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from xplain_cli.errors import ModelError, XplainError
from xplain_cli.io.numbers import find_decimal, is_number
from xplain_cli.io.source import RawChunk, Source
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.model import Model
from xplain_cli.options import Options
from xplain_cli.schema.categories import assume_levels, discover_labels, place_levels
from xplain_cli.schema.conversion import Style
from xplain_cli.schema.dates import check_unambiguous
from xplain_cli.schema.guessing import Profile, readings
from xplain_cli.schema.matching import bind, positions
from xplain_cli.schema.reader import Fitted, Reader, distinct_cells

_TRIAL_ROWS = 2000


@dataclass(frozen=True)
class Schema:
    model: Model  # with every column's name and kind settled
    readers: list[Reader]  # one per table
    good_row: pd.DataFrame  # one row that the model takes


def infer_schema(model: Model, sources: Sequence[Source], options: Options) -> Schema:
    """`sources` is the data, and then the background if that is another table."""
    model = bind(model, sources[0], options)
    readers = [_reader(model, source, options, source is sources[0]) for source in sources]
    # The data may be a single row, which shows little of a column's levels.
    fullest = max(readers, key=lambda reader: len(reader.source.first.cells))
    model = assume_levels(place_levels(model, fullest), readers)
    profiles = _profiles(model, readers)
    choices = [_choices(model, index, profiles.get(index)) for index in range(len(model.columns))]
    readers = [_with_date_spellings(reader, profiles) for reader in readers]
    model = replace(model, columns=tuple(each[0] for each in choices))
    model = discover_labels(model, replace(fullest, columns=model.columns))
    model, good_row = _first_that_works(model, choices, readers)
    model, good_row = _prefer_dates(model, good_row, choices, readers)
    for index, profile in profiles.items():
        if model.columns[index].kind == Kind.DATE:
            for spellings in profile.spellings.values():
                check_unambiguous(readers[0].label(index), profile.examples, spellings)
    return Schema(model, [replace(each, columns=model.columns) for each in readers], good_row)


def _reader(model: Model, source: Source, options: Options, is_data: bool) -> Reader:
    found = positions(model, source)
    decimal = options.decimal if is_data or source.typed else None
    if decimal is None and not source.typed:
        try:
            decimal = find_decimal(source.name, source.sep, _number_cells(model, source, found))
        except XplainError:
            if options.decimal is None:
                raise
            decimal = options.decimal  # The flag also settles a background that is in doubt.
    return Reader(source, model.columns, found, Style(source.typed, decimal))


def _number_cells(model: Model, source: Source, found: list[int | None]) -> Iterator[str]:
    def holds_numbers(column: Column, position: int | None) -> bool:
        if column.kind == Kind.UNKNOWN:
            return all(is_number(str(cell)) for cell in distinct_cells(source.first, position)[:50])
        return column.kind == Kind.NUMBER or any(isinstance(v, float) for v in column.levels[:1])

    pairs = zip(model.columns, found, strict=True)
    wanted = [position for column, position in pairs if holds_numbers(column, position)]
    for raw in source.chunks():
        yield "\n".join("\n".join(raw.cells[position].to_numpy()) for position in wanted)


def _profiles(model: Model, readers: Sequence[Reader]) -> dict[int, Profile]:
    """A whole pass, so that a column gets one type however late its first word or blank comes."""
    unknown = [index for index, column in enumerate(model.columns) if column.kind == Kind.UNKNOWN]
    profiles: dict[int, Profile] = {}
    for reader in readers:
        if unknown and not reader.source.typed:
            for raw in reader.source.chunks():
                for index in unknown:
                    cells = distinct_cells(raw, reader.positions[index])
                    profile = profiles.setdefault(index, Profile())
                    profile.add(reader.source.name, cells, reader.style.decimal)
    return profiles


def _choices(model: Model, index: int, profile: Profile | None) -> list[Column]:
    column = model.columns[index]
    if column.kind == Kind.TEXT:  # A vectorizer takes no blanks, and 'NA' is a word to it.
        return [column if column.filled else replace(column, blank="")]
    if column.kind != Kind.UNKNOWN:
        return [column]
    if profile is None:
        return [replace(column, kind=Kind.AS_GIVEN)]
    return readings(column, profile, model.levels_by_name.get(column.name, ()))


def _with_date_spellings(reader: Reader, profiles: dict[int, Profile]) -> Reader:
    dates = {
        reader.columns[index].name: profile.spellings[reader.source.name][0]
        for index, profile in profiles.items()
        if profile.dates and not reader.source.typed
    }
    return replace(reader, style=replace(reader.style, dates=dates))


def _with(model: Model, changes: dict[int, Column]) -> Model:
    columns = (changes.get(index, column) for index, column in enumerate(model.columns))
    return replace(model, columns=tuple(columns))


def _first_that_works(
    model: Model, choices: list[list[Column]], readers: Sequence[Reader]
) -> tuple[Model, pd.DataFrame]:
    """The likeliest reading that the model takes."""
    seconds = {index: each[1] for index, each in enumerate(choices) if len(each) > 1}
    dates = {index: column for index, column in seconds.items() if column.kind == Kind.DATE}
    trials = [model]
    if not model.named and not model.takes_array:
        trials.append(replace(model, takes_array=True))
    trials += [_with(model, dates)] if dates else []
    trials += [_with(model, dates | {index: column}) for index, column in seconds.items()][:100]
    trials += [_with(model, seconds)] if len(seconds) > 1 else []
    failures = []
    for trial in trials:
        try:
            return trial, _good_row(trial, readers)
        except ModelError as failure:
            failures.append(failure)
    hint = failures[0].hint or (
        "check that the columns hold what it was trained on, with: xplain inspect MODEL"
        if model.named
        else "if it was trained on fewer columns, leave the others out with --ignore COL"
    )
    message = f"{failures[0].message} on the rows of {readers[0].source.name}"
    raise ModelError(message, hint) from failures[0]


def _good_row(model: Model, readers: Sequence[Reader]) -> pd.DataFrame:
    failure = None
    for row in _likely_rows(model, readers):
        try:
            model.predict(row)
        except ModelError as error:
            failure = error
        else:
            return row
    assert failure is not None
    raise failure


def _likely_rows(model: Model, readers: Sequence[Reader]) -> Iterator[pd.DataFrame]:
    for reader in readers:
        cells = reader.source.first.cells
        reader = replace(reader, columns=model.columns)
        yield reader.fit(RawChunk(cells.iloc[:1])).frame
        fitted = reader.fit(RawChunk(cells.iloc[:_TRIAL_ROWS]))
        yield from (_ordinary_row(model, fitted, depth) for depth in (0, 0.3, 0.6))


def _ordinary_row(model: Model, fitted: Fitted, depth: float) -> pd.DataFrame:
    """From each column, a cell that is no blank and no surprise, `depth` of the way down."""
    row = {}
    for column, converted in zip(model.columns, fitted.columns, strict=True):
        cells = fitted.frame[column.name]
        odd = cells.isna().to_numpy() | cells.isin([np.inf, -np.inf]).to_numpy()
        for mask in (converted.unreadable, converted.unseen):
            odd = odd if mask is None else odd | mask
        ordinary = np.flatnonzero(~odd)
        if len(ordinary):
            row[column.name] = cells.iloc[[ordinary[int(depth * len(ordinary))]]]
        elif column.kind in (Kind.NUMBER, Kind.LEVELS, Kind.CATEGORY, Kind.LABEL):
            stand_in = "a" if column.kind == Kind.LABEL else 1.0
            levels = column.levels if column.kind != Kind.NUMBER else ()
            row[column.name] = pd.Series([next(iter(levels), stand_in)], dtype=cells.dtype)
        else:
            row[column.name] = cells.iloc[:1]
    return pd.DataFrame({name: cell.reset_index(drop=True) for name, cell in row.items()})


def _prefer_dates(
    model: Model, good_row: pd.DataFrame, choices: list[list[Column]], readers: Sequence[Reader]
) -> tuple[Model, pd.DataFrame]:
    """A model that parses dates itself gets them parsed, so that it cannot swap day and month."""
    for index, each in enumerate(choices):
        column = model.columns[index]
        if column.kind != Kind.TEXT or len(each) < 2 or each[1].kind != Kind.DATE:
            continue
        try:
            model.predict(good_row.assign(**{column.name: "no date"}))
        except ModelError:
            trial = _with(model, {index: each[1]})
            with suppress(ModelError):
                good_row, model = _good_row(trial, readers), trial
    return model, good_row
