"""Steps that redo what was done to a table before `fit`, outside any pipeline."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.core.arrays import Array, FloatArray, IndexArray
from xplain_cli.core.errors import ModelError, RowsDropped, UsageError, describe
from xplain_cli.core.text import name_key, names, option, quote
from xplain_cli.models.chain.expressions import (
    QUOTED_NAME,
    InvalidExpression,
    in_formula,
    parse_expression,
    unquoted,
)
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.structure import is_a, pipeline_of

_JOINED = "step of the chain"  # its name in a pipeline
# The name ends at the first `=` that is neither in backticks nor part of a comparison.
_FORMULA = re.compile(
    rf"(?P<name>{QUOTED_NAME}\s*|[^`].*?)(?<![<>!=])=(?!=)(?P<expression>.+)", re.DOTALL
)


@dataclass(frozen=True, eq=False)
class Part:
    """A transformer of some of a table's columns, and the names of those that it makes."""

    transformer: Any
    inputs: Sequence[str]
    outputs: Sequence[str]


class Rebuild:
    """A step that gives the columns `outputs`. Its `parts` make some, and the rest pass through.

    `categories` has the levels of the outputs that must arrive as pandas categories.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        outputs: Sequence[str],
        as_array: bool,
        categories: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self.parts = parts
        self.outputs = outputs
        self.as_array = as_array
        self.categories = categories or {}
        # The inputs come in the order of the outputs that are made from them.
        made_from = {name: part.inputs for part in parts for name in part.outputs}
        inputs = [source for name in outputs for source in made_from.get(name, [name])]
        inputs += [name for part in parts for name in part.inputs]
        self.feature_names_in_ = list(dict.fromkeys(inputs))

    def transform(self, rows: Any) -> Any:
        """Make the `outputs` from rows that have the columns `feature_names_in_`, in that order."""
        rows = pd.DataFrame(rows).set_axis(self.feature_names_in_, axis=1).reset_index(drop=True)
        given = dict(rows.items())
        columns = dict(given)
        for part in self.parts:
            if isinstance(part.transformer, Dummies | Codes):  # A frame for each would be slow.
                coded = part.transformer.code(given[part.inputs[0]]).reshape(len(rows), -1)
                columns.update(zip(part.outputs, coded.T, strict=True))
                continue
            made = part.transformer.transform(rows[list(part.inputs)])
            made = pd.DataFrame(made.toarray() if sparse.issparse(made) else made)
            columns.update(made.set_axis(list(part.outputs), axis=1).items())
        for name, levels in self.categories.items():
            codes = _positions(columns[name], levels)
            columns[name] = pd.Categorical.from_codes(codes, list(levels))
        frame = pd.DataFrame({name: columns[name] for name in self.outputs})
        if self.as_array and all(dtype.kind in "fiub" for dtype in frame.dtypes):
            return frame.to_numpy(float, na_value=np.nan)
        return frame.to_numpy() if self.as_array else frame


def _positions(cells: Any, levels: Sequence[Any]) -> IndexArray:
    """Each cell's place among the levels, or -1."""
    return np.asarray(pd.Index(levels, object).get_indexer(pd.Index(cells, object)))


@dataclass(frozen=True, eq=False)
class Dummies:
    """One column as `pd.get_dummies` codes it, with a dummy for each of `levels`.

    `others` has the level that `drop_first` left with no dummy, if any. It gets only zeros, as does
    a blank.
    """

    levels: tuple[Any, ...]
    others: tuple[Any, ...]

    @property
    def column(self) -> Column:
        """What the column must hold before it is coded."""
        known = (*self.others, *self.levels)
        numeric = not any(isinstance(level, str) for level in known)
        return Column(Kind.LEVELS, known, numeric, filled=True)

    def code(self, cells: pd.Series) -> FloatArray:
        """A (rows, levels) array, with a 1 at each cell's level."""
        codes = _positions(cells, self.levels)
        return np.asarray(codes[:, None] == np.arange(len(self.levels)), float)


@dataclass(frozen=True, eq=False)
class Codes:
    """One column as a `LabelEncoder` with these classes codes it, or as a mapping to `values`."""

    levels: tuple[Any, ...]
    values: tuple[Any, ...] | None = None

    @property
    def column(self) -> Column:
        """What the column must hold before it is coded."""
        numeric = not any(isinstance(level, str) for level in self.levels)
        return Column(Kind.LEVELS, self.levels, numeric, filled=self.values is not None)

    def code(self, cells: pd.Series) -> Array:
        """Each cell's place among the levels, or its value in the mapping: (rows,)."""
        codes = _positions(cells, self.levels)
        # As in `Series.map`, a mapping leaves a blank as it is.
        if (codes < 0).any() and (self.values is None or cells[codes < 0].notna().any()):
            raise ModelError("The model takes only the levels that its encoder knows")
        if self.values is None:
            return codes
        return np.asarray(pd.Series([*self.values, np.nan]).to_numpy()[codes])


@dataclass(frozen=True)
class Fill:
    """One column with `value` in place of its blanks."""

    value: Any

    def transform(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.mask(rows.isna(), self.value)


@dataclass(frozen=True)
class Zeros:
    """A step that makes a sparse matrix dense and, if `as_blanks`, turns every zero into a blank.

    XGBoost takes the zeros that a sparse matrix leaves out for blanks.
    """

    as_blanks: bool

    def transform(self, rows: Any) -> Any:
        rows = rows.toarray() if sparse.issparse(rows) else rows
        if not self.as_blanks:
            return rows
        numbers = pd.DataFrame(rows).astype(float).replace(0, np.nan)
        return numbers if isinstance(rows, pd.DataFrame) else numbers.to_numpy()


@dataclass(frozen=True)
class AsPolars:
    """Hands the table on as a Polars frame, with its blanks as nulls."""

    feature_names_in_: Sequence[str]

    def transform(self, rows: pd.DataFrame) -> Any:
        return import_module("polars").from_pandas(rows)


@dataclass(frozen=True)
class Formula:
    """A column that is computed from others, as `DataFrame.eval` would compute it."""

    name: str
    expression: str
    inputs: tuple[str, ...]
    # By input, what gives it back the type that it has in the user's table.
    conversions: Mapping[str, Callable[[pd.Series], pd.Series]] = field(
        default_factory=dict, compare=False
    )

    @classmethod
    def parse(cls, text: str) -> "Formula":
        """Read `COL=EXPRESSION`. One that could do more than compute a column is refused."""
        problem = f"{option('derive')} cannot be {quote(text)}"
        hint = (
            "write it as 'ratio=loan/income', with backticks around a name that is not one plain "
            "word, as in 'ratio=loan/`net pay`'"
        )
        sides = _FORMULA.fullmatch(text.strip())
        if sides is None:
            raise UsageError(problem, hint)
        expression = sides["expression"].strip()
        try:
            inputs = parse_expression(expression).columns
        except InvalidExpression as error:
            hint += f", or compute it in a function, with {option('prepare', 'FILE.py:NAME')}"
            raise UsageError(f"{problem}, since {error}", hint) from None
        return cls(unquoted(sides["name"].strip()), expression, inputs)

    def __str__(self) -> str:
        return f"{in_formula(self.name)}={self.expression}"

    def transform(self, rows: pd.DataFrame) -> pd.Series:
        """Compute the column.

        `rows` has the `inputs` in order, under the names by which the model knows them.
        """
        columns = {}
        for name, (_, cells) in zip(self.inputs, rows.items(), strict=True):
            convert = self.conversions.get(name, pd.Series)
            # A copy, since an argument such as `inplace` or `out` would change the model's column.
            columns[name] = convert(cells).copy()
        try:
            with np.errstate(all="ignore"):
                values = parse_expression(self.expression).compute(columns)
            if isinstance(values, pd.DataFrame):  # as from `str.extract`
                values = values.squeeze(axis="columns")
            if values is None or isinstance(values, pd.DataFrame | list | tuple | dict):
                raise TypeError("it does not give one value for each row")
            return pd.Series(values, rows.index)
        except Exception as error:  # pandas and NumPy raise many kinds.
            flag = f"{option('derive')} {quote(self)}"
            raise ModelError(f"{flag} raised {describe(error)}") from error


@dataclass(frozen=True, eq=False)
class TableFunction:
    """The user's function from a DataFrame to a DataFrame.

    It is given the columns `feature_names_in_` and, as blanks, the rest of `given`, which it needs
    to find but never reads.
    """

    function: Callable[[pd.DataFrame], Any]
    feature_names_in_: Sequence[str] | None = None
    given: Sequence[str] | None = None

    def transform(self, rows: Any) -> Any:
        """Call the function on a copy of the rows, and undo any sorting that it did to them."""
        rows = pd.DataFrame(rows).set_axis(self.feature_names_in_, axis=1)
        made = self.function(rows.reindex(columns=self.given or rows.columns).copy())
        if np.shape(made)[:1] != (len(rows),):
            raise RowsDropped(
                f"The function of {option('prepare')} does not return a row for each row",
                "have it return the whole DataFrame, with no row dropped",
            )
        if isinstance(made, pd.DataFrame) and not made.index.equals(rows.index):
            return made.sort_index() if made.index.sort_values().equals(rows.index) else made
        return made


@dataclass(frozen=True, eq=False)
class Select:
    """Picks `outputs` from computed columns, whose names are not known until they are made.

    A dummy is built if its column is still there. If the column was one of the `coded` and is gone,
    `get_dummies` has replaced it, and leaves out the levels that these rows lack.
    """

    outputs: Sequence[str]
    coded: Sequence[str]
    optional: frozenset[str] = field(default_factory=frozenset)

    def transform(self, rows: Any) -> pd.DataFrame:
        """A DataFrame of the `outputs`. One that is `optional` is blank if it cannot be found."""
        if not isinstance(rows, pd.DataFrame):
            return pd.DataFrame(rows).set_axis(list(self.outputs), axis=1)
        made = {name_key(str(name)): cells for name, cells in rows.items()}
        columns = {name: self._column(name, rows, made) for name in self.outputs}
        lacking = [name for name, cells in columns.items() if cells is None]
        if lacking:
            raise ModelError(
                f"The model needs {names(lacking)}, which its steps do not make",
                f"have the function of {option('prepare')} return every column that it needs",
            )
        return pd.DataFrame(columns, rows.index)

    def _column(self, name: str, rows: pd.DataFrame, made: dict[str, pd.Series]) -> Any:
        """One output's cells, or one value for all of them, or None if it cannot be made.

        `made` has the columns of `rows` by their `name_key`.
        """
        if name in rows:
            return rows[name]
        if name_key(name) in made:
            return made[name_key(name)]
        # It may be a dummy, named COLUMN_LEVEL. The longest name for the column is tried first.
        underscores = [match.start() for match in re.finditer("_", name)]
        for cut in reversed(underscores):
            stem = name_key(name[:cut])
            level = name_key(name[cut + 1 :])
            if stem in made and (made[stem].dtype.kind == "O" or level.isdecimal()):
                codes, values = pd.factorize(made[stem])
                hits = [name_key(str(value)).removesuffix(".0") == level for value in values]
                return np.array([*hits, level == "nan"], float)[codes]  # A blank's code is -1.
            if stem not in made and stem in map(name_key, self.coded):
                return 0.0
        return np.nan if name in self.optional else None


def in_front(step: Any, estimator: Any) -> Any:
    """A pipeline of the step and then the estimator, which `steps_in_front` can take apart."""
    return pipeline_of([(_JOINED, step), ("model", estimator)])


def steps_in_front(estimator: Any) -> tuple[list[Any], Any]:
    """The steps that `in_front` has added, and the estimator as it was saved."""
    steps = []
    while is_a(estimator, "Pipeline") and estimator.steps[0][0] == _JOINED:
        (_, step), (_, estimator) = estimator.steps
        steps.append(step)
    return steps, estimator
