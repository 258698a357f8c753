"""Steps that redo what was done to a table before `fit`, outside any pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.arrays import Array
from xplain_cli.errors import ModelError
from xplain_cli.models.column import Column, Kind


@dataclass(frozen=True, eq=False)
class Part:
    transformer: Any
    inputs: Sequence[str]
    outputs: Sequence[str]


class Rebuild:
    """Gives the columns `outputs`. Its `parts` make some of them, and the rest pass through."""

    def __init__(self, parts: Sequence[Part], outputs: Sequence[str], as_array: bool) -> None:
        self.parts, self.outputs, self.as_array = parts, outputs, as_array
        behind = {name: part.inputs for part in parts for name in part.outputs}
        inputs = [each for name in outputs for each in behind.get(name, [name])]
        inputs += [name for part in parts for name in part.inputs]
        self.feature_names_in_ = list(dict.fromkeys(inputs))

    def transform(self, rows: Any) -> Any:
        rows = pd.DataFrame(rows).set_axis(self.feature_names_in_, axis=1).reset_index(drop=True)
        columns = dict(rows.items())
        for part in self.parts:
            made = part.transformer.transform(rows[list(part.inputs)])
            made = pd.DataFrame(made.toarray() if sparse.issparse(made) else made)
            columns.update(made.set_axis(list(part.outputs), axis=1).items())
        frame = pd.DataFrame({name: columns[name] for name in self.outputs})
        return frame.to_numpy() if self.as_array else frame


@dataclass(frozen=True, eq=False)
class Dummies:
    """One column as `pd.get_dummies` codes it. The `others`, and blanks, get only zeros."""

    levels: tuple[Any, ...]
    others: tuple[Any, ...]

    @property
    def column(self) -> Column:
        known = (*self.others, *self.levels)
        numeric = not any(isinstance(level, str) for level in known)
        return Column(Kind.LEVELS, known, numeric, filled=True)

    def transform(self, rows: pd.DataFrame) -> Array:
        codes = pd.Index(self.levels, object).get_indexer(rows.iloc[:, 0].astype(object))
        return np.asarray(codes[:, None] == np.arange(len(self.levels)), float)


@dataclass(frozen=True, eq=False)
class Codes:
    """One column as a `LabelEncoder` with these classes codes it."""

    levels: tuple[Any, ...]

    @property
    def column(self) -> Column:
        numeric = not any(isinstance(level, str) for level in self.levels)
        return Column(Kind.LEVELS, self.levels, numeric)

    def transform(self, rows: pd.DataFrame) -> Array:
        codes = pd.Index(self.levels, object).get_indexer(rows.iloc[:, 0].astype(object))
        if (codes < 0).any():
            raise ModelError("The model takes only the levels that its LabelEncoder knows")
        return np.asarray(codes)


def in_front(step: Any, estimator: Any) -> Any:
    from sklearn.pipeline import Pipeline  # A booster alone does not need it.

    return Pipeline([("prepare", step), ("model", estimator)])
