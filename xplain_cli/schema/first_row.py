"""Find a reading of the columns under which the model takes a row at all.

This comes before any experiment, since those need a call that works to compare with.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from xplain_cli.core.errors import ModelError
from xplain_cli.core.text import option
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.model import Model
from xplain_cli.schema.candidates import Candidates
from xplain_cli.schema.consistency import check_needs_no_batch
from xplain_cli.schema.probing import Columns, Probe, changed
from xplain_cli.schema.reader import Reader

# A wide table has many single columns to read another way. This bounds the changes that are tried.
_MOST_CHANGES = 100


class Accepted(NamedTuple):
    """A way to call the model that works."""

    probe: Probe
    columns: Columns
    good_row: pd.DataFrame  # one row that the model takes


def first_accepted(
    model: Model, columns: Columns, choices: list[Candidates], readers: Sequence[Reader]
) -> Accepted:
    """The likeliest way to call the model in which it takes a row. Raises if there is none.

    `columns` are tried first, and then other readings from each column's `choices`.
    """
    failures = []
    for probe, trial in _ways_to_call(model, columns, choices):
        row = probe.good_row(trial, readers)
        if not isinstance(row, ModelError):
            return Accepted(probe, trial, row)
        failures.append(row)
    check_needs_no_batch(Probe(model), replace(readers[-1], columns=columns), failures[0])
    hint = failures[0].hint or (
        "check that the columns hold what it was trained on, with: xplain inspect MODEL"
        if model.named
        else f"if it was trained on fewer columns, drop the rest with {option('ignore', 'COL')}"
    )
    message = f"{failures[0].message} on the rows of {readers[0].source.name}"
    raise ModelError(message, hint) from failures[0]


def _ways_to_call(
    model: Model, columns: Columns, choices: list[Candidates]
) -> Iterator[tuple[Probe, Columns]]:
    """Yield each way to call the model once, the likeliest first."""
    probe = Probe(model)
    yield probe, columns
    stripped = tuple(replace(column, name=column.name.strip()) for column in columns)
    if not model.named and stripped != columns:  # a space after each separator
        yield probe, stripped
    if not model.named and not model.takes_array:
        yield Probe(model, as_array=True), columns
    tried = [columns]
    for change in _other_readings(columns, choices):
        trial = changed(columns, change)
        if trial not in tried:
            tried.append(trial)
            yield probe, trial


def _other_readings(columns: Columns, choices: list[Candidates]) -> list[dict[int, Column]]:
    """Changes to try, each a new reading of some columns by index, the likeliest first."""

    def every(name: str) -> dict[int, Column]:
        """The reading of this name, for every column that has one."""
        return {index: named[name] for index, named in enumerate(choices) if name in named}

    dates = every("date")
    amounts = {
        index: column
        for index, column in every("number").items()
        if columns[index].kind == Kind.TEXT
    }
    changes = [dates, amounts, dates | amounts, every("object") | dates]
    # An encoder further in knows these columns by their texts.
    worded = {index: column for index, column in every("text").items() if column.levels}
    changes += [worded, dates | worded]
    changes += [every("category") | dates, every("category") | every("coded category") | dates]
    for name in ("serial date", "text", "number", "integer", "coded category"):
        changes += [dates | {index: column} for index, column in every(name).items()]
    return [*changes[:_MOST_CHANGES], dates | every("serial date"), every("text") | dates]
