"""Give formulas their columns in the types that pandas reads from the file.

A column that the model takes too is read as the model needs it: whole numbers and flags as floats,
or words as a category. But training computed its formulas on the table as it was loaded, where
`str(12)` is not '12.0' and `~flag` is defined. So each formula converts such a column back.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.io.source import Source
from xplain_cli.models.chain.kinds import Step
from xplain_cli.schema.candidates import Profile
from xplain_cli.schema.matching import match
from xplain_cli.schema.reader import distinct_cells

Conversion = Callable[[pd.Series], pd.Series]


def with_file_types(formulas: Sequence[Step], sources: Sequence[Source]) -> list[Step]:
    """The same steps, each with a conversion for the columns that it reads from the tables."""
    if not formulas:
        return []
    columns = list(dict.fromkeys(name for step in formulas for name in step.action.inputs))
    conversions = to_file_types(columns, sources)
    steps = []
    for step in formulas:
        steps.append(replace(step, action=replace(step.action, conversions=dict(conversions))))
        conversions.pop(step.action.name, None)  # Later formulas read the computed column.
    return steps


def to_file_types(columns: Sequence[str], sources: Sequence[Source]) -> dict[str, Conversion]:
    """For each of the columns that the tables have, what gives it the type that it has there.

    Beside a text file, a typed table shows what a column is meant to hold.
    """
    of_typed: dict[str, Conversion] = {}
    profiles: dict[str, Profile] = {}
    for source in sources:
        matches = zip(columns, match(columns, source.header), strict=True)
        positions = {name: hits[0] for name, hits in matches if hits}
        if source.typed:
            for name, position in positions.items():
                of_typed.setdefault(name, _like_typed(source.first.cells[position]))
            continue
        for chunk in source.chunks():
            for name, position in list(positions.items()):
                profile = profiles.setdefault(name, Profile())
                profile.add(source.name, distinct_cells(chunk, position), ".")
                if not profile.integers and not profile.booleans:  # No later cell can change that.
                    del positions[name]
            if not positions:
                break
    return {name: _like_text(profile) for name, profile in profiles.items()} | of_typed


def _like_typed(cells: pd.Series) -> Conversion:
    """The conversion to the type that these cells of a typed table have."""
    if cells.dtype == object and pd.api.types.infer_dtype(cells) == "boolean":
        return _as_flags_with_blanks
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return _unchanged
    return partial(_as_numbers, cells.dtype) if cells.dtype.kind in "fiub" else _without_categories


def _like_text(profile: Profile) -> Conversion:
    """The conversion to the type that `read_csv` gives a column with these cells."""
    if profile.numbers and profile.booleans:
        return _as_flags_with_blanks if profile.blanks else partial(_as_numbers, np.dtype(bool))
    if profile.numbers and profile.integers:
        return partial(_as_numbers, np.dtype(float if profile.blanks else np.int64))
    return _without_categories


def _unchanged(cells: pd.Series) -> pd.Series:
    return cells


def _without_categories(cells: pd.Series) -> pd.Series:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return pd.Series(np.asarray(cells), cells.index)
    return cells


def _as_numbers(dtype: Any, cells: pd.Series) -> pd.Series:
    """Convert to `dtype` if no value changes.

    So codes stay text where the model shows that training read them as text, and a fraction that
    is tried in a column of whole numbers stays a fraction.
    """
    cells = _without_categories(cells)
    if cells.dtype == dtype:
        return cells
    with suppress(ValueError, TypeError, OverflowError):
        converted = cells.astype(dtype)
        if converted.isna().equals(cells.isna()) and (converted.dropna() == cells.dropna()).all():
            return converted
    return cells


def _as_flags_with_blanks(cells: pd.Series) -> pd.Series:
    cells = _without_categories(cells).astype(object)
    return cells.mask(cells == 1, True).mask(cells == 0, False)
