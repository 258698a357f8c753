"""Recover the levels of category columns where a booster stored too little."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.errors import XplainError
from xplain_cli.explanation import plain
from xplain_cli.feedback import notice
from xplain_cli.io.numbers import MISSING, parse_number
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.model import Model
from xplain_cli.schema.probing import Columns, Probe
from xplain_cli.schema.reader import Reader, distinct_cells
from xplain_cli.text import loose, names, quote

_FILLERS = ("nan", "missing", "unknown", "none", "na", "n/a", "null", "other", "?", "-1", "-999")
_NEVER_SEEN = "\x01 no such label"
_TRIAL_ROWS = 32
_TRIAL_LABELS = 100


def place_levels(model: Model, reader: Reader) -> Columns:
    """LightGBM keeps its lists of levels in column order, with no names: find their columns."""
    if not model.unplaced_levels:
        return reader.columns
    columns, start = list(reader.columns), 0
    seen = [
        {loose(str(plain(cell))) for cell in distinct_cells(reader.source.first, position)}
        - set(map(loose, MISSING))
        for position in reader.positions
    ]
    fitting = []
    for levels in model.unplaced_levels:
        known = {loose(str(plain(level))) for level in levels}
        fitting.append([i for i, cells in enumerate(seen) if 2 * len(cells & known) > len(cells)])
    latest, end = [], len(columns)
    for fits in reversed(fitting):
        end = max((index for index in fits if index < end), default=-1)
        latest.append(end)
    for levels, fits, last in zip(model.unplaced_levels, fitting, reversed(latest), strict=True):
        if last < 0 or min(index for index in fits if index >= start) != last:
            raise XplainError(
                f"LightGBM did not store which column has the levels {names(levels, 6)}, "
                f"and {reader.source.name} does not settle it",
                "train with unordered categories, or with their codes as numbers",
            )
        columns[last] = Column(Kind.CATEGORY, tuple(levels), filled=True, name=columns[last].name)
        start = last + 1
    return tuple(columns)


def assume_levels(model: Model, given: Columns, readers: Sequence[Reader]) -> Columns:
    """Before 3.1, XGBoost stored codes but no labels. pandas would have sorted the values."""
    columns = list(given)
    unlabelled = [i for i, c in enumerate(columns) if c.kind == Kind.CATEGORY and not c.levels]
    needed = model.adapter.codes_used() if unlabelled and not model.steps else {}
    for index in unlabelled:
        levels = _sorted_levels(readers, index)
        if len(levels) < needed.get(index, 0):
            raise XplainError(
                f"This XGBoost model stored no category labels, and column "
                f"{quote(readers[0].label(index))} holds only {len(levels)} of the "
                f"{needed[index]} or more levels that it was trained on",
                "give the training data as --background, or train with XGBoost 3.1 or later",
            )
        columns[index] = replace(columns[index], levels=levels)
    if unlabelled:
        notice(
            f"This XGBoost model stored no category labels for "
            f"{names(map(readers[0].label, unlabelled), 5)}. Their sorted values are taken as the "
            "training levels, which is right only if the data and background hold just those."
        )
    return tuple(columns)


def _sorted_levels(readers: Sequence[Reader], index: int) -> tuple[Any, ...]:
    values: set[Any] = set()
    for reader in readers:
        dtype = reader.source.first.cells[reader.positions[index]].dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return tuple(dtype.categories)
        for cells in reader.distinct(index):
            values.update(plain(cell) for cell in cells if cell not in MISSING)
    numbers = [parse_number(str(value), readers[0].decimal) for value in values]
    if None in numbers:
        return tuple(sorted(map(str, values)))
    return tuple(sorted({plain(number) for number in numbers if number == number}))


def _as_integer(text: str) -> str:
    number = parse_number(text, ".")
    is_code = number is not None and number.is_integer() and not text.strip().isalpha()
    return str(plain(number)) if is_code else text


_SPELLERS: tuple[Callable[[str], str], ...] = (
    str,
    _as_integer,
    str.strip,
    lambda text: text.strip().lower(),
    lambda text: text.strip().upper(),
    lambda text: text.strip().capitalize(),
)


def discover_labels(model: Model, reader: Reader) -> Columns:
    """CatBoost stores labels as hashes, so ask it: a label it knows acts unlike a made-up one."""
    labelled = [i for i, column in enumerate(reader.columns) if column.kind == Kind.LABEL]
    if not labelled:
        return reader.columns
    columns = list(reader.columns)
    frame = reader.convert(reader.source.first).frame
    frame = frame.iloc[:: max(1, len(frame) // _TRIAL_ROWS)].copy()
    for index in labelled:
        frame[columns[index].name] = frame[columns[index].name].fillna(_NEVER_SEEN)
    fillers, with_blanks = set(), []
    for index in labelled:
        cells = reader.source.first.cells[reader.positions[index]]
        texts = [str(plain(cell)) for cell in cells.dropna().unique()]
        trials = {spell(text) for text in texts[:_TRIAL_LABELS] for spell in _SPELLERS}
        if cells.isna().any() or not MISSING.isdisjoint(texts):
            with_blanks.append(index)
            trials |= {spell(word) for word in _FILLERS for spell in _SPELLERS}
        known = _recognised(model, reader, frame, columns[index].name, sorted(trials))
        spell = max(_SPELLERS, key=lambda spell: len(known.intersection(map(spell, texts))))
        spelled = {text if text in known else spell(text) for text in texts}
        fillers |= {word for word in known if loose(word) in _FILLERS and word not in spelled}
        fillers |= {"" for word in known if word in MISSING and word in texts and word != "nan"}
        levels = (spelled - MISSING) | (known & spelled)
        columns[index] = replace(columns[index], levels=tuple(sorted(levels)))
    if len(fillers) == 1:
        blank = fillers.pop()
        if blank:
            notice(f"Blank categories are read as {quote(blank)}, a label that the model knows.")
        for index in labelled:
            columns[index] = replace(columns[index], blank=blank)
    elif with_blanks:
        notice(
            f"CatBoost did not store how blanks in {names(map(reader.label, with_blanks), 5)} were "
            "filled for training. Fill them the same way: words such as NA are passed as they are."
        )
    return tuple(columns)


def _recognised(
    model: Model, reader: Reader, frame: pd.DataFrame, name: str, labels: list[str]
) -> set[str]:
    trial = frame.iloc[np.tile(np.arange(len(frame)), len(labels) + 1)].copy()
    trial[name] = np.repeat(np.array([_NEVER_SEEN, *labels], object), len(frame))
    if (scores := Probe(model).scores(trial, reader.columns)) is None:
        return set()  # Validation will say why.
    scores = scores.reshape(len(labels) + 1, -1)
    return {
        label for label, row in zip(labels, scores[1:], strict=True) if (row != scores[0]).any()
    }
