"""Find the columns that the user's function reads, so that no other column becomes a feature."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.errors import ModelError
from xplain_cli.models.chain.steps import TableFunction
from xplain_cli.models.chunks import in_chunks
from xplain_cli.models.model import Model
from xplain_cli.models.model_code import model_code
from xplain_cli.schema.doubts.observation import as_table
from xplain_cli.schema.unread import Untouchable

_MOST_COLUMNS = 300  # Each column takes several calls, so a wider table is not narrowed.


def narrowed(
    model: Model, function: Any, frame: pd.DataFrame, tables: Iterable[pd.DataFrame]
) -> TableFunction | None:
    """The model's step that calls `function`, with only the columns that it needs.

    It is None if the function refuses the sample or reads no column, or if the table is too wide.

    The function may want to find a column only to drop it. Then the predictor gets the same rows
    for the sample `frame` when the column is blank, and when its cells cannot be touched. That also
    holds for the values that the sample lacks.

    Or the predictor gets the same rows without the column. That may hold only for the sample, as
    with `rows.get("promo", 0)`, so it is tried on every row of the `tables` too.
    """
    functions = [getattr(step, "function", None) for step in model.steps]
    place = next(index for index, candidate in enumerate(functions) if candidate is function)
    step: TableFunction = model.steps[place]

    def input_of_function(table: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(model.start(table, place)).set_axis(step.feature_names_in_, axis=1)

    def prepared(table: pd.DataFrame) -> Any:
        made = TableFunction(function, list(table)).transform(table)
        for later in model.steps[place + 1 :]:
            made = later.transform(made)
        return made

    def outcome(table: pd.DataFrame) -> pd.DataFrame | None:
        """What the predictor gets when the function is given `table`, or None if a step fails."""
        try:
            with model_code():
                return as_table(in_chunks(prepared, table, model.chunk_rows))
        except ModelError:
            return None

    def needed_in(table: pd.DataFrame, columns: list[str]) -> list[str]:
        """Those of the columns that cannot be withheld: all, if the function refuses a row."""
        try:
            given = input_of_function(table)
        except ModelError:
            return columns
        whole = outcome(given)
        if whole is None:
            return columns
        if whole.equals(outcome(given.drop(columns=columns))):
            return []
        needed = [name for name in columns if not whole.equals(outcome(given.drop(columns=name)))]
        return needed or columns

    rows = input_of_function(frame)
    offered = list(rows)
    expected = outcome(rows)
    if expected is None or len(offered) > _MOST_COLUMNS:
        return None
    untouched: list[str] = []  # The function must find these, but does not read their cells.
    withheld: list[str] = []  # It does without these.
    for name in offered:
        if any(str(made).startswith(f"{name}_") for made in expected):
            continue  # Its dummies reach the predictor.
        blank = rows.assign(**{name: np.nan})
        guarded = rows.assign(**{name: Untouchable()})
        if expected.equals(outcome(blank)) and expected.equals(outcome(guarded)):
            rows = blank
            untouched.append(name)
        elif expected.equals(outcome(rows.drop(columns=name))):
            rows = rows.drop(columns=name)
            withheld.append(name)
    for table in tables if withheld else ():
        needed = needed_in(table, withheld)
        withheld = [name for name in withheld if name not in needed]

    given = [name for name in offered if name not in withheld]
    read = [name for name in given if name not in untouched]
    return replace(step, feature_names_in_=read, given=given) if read else None
