"""An explanation in shap's own class. Import this module only where shap is installed."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shap
from sklearn.tree import DecisionTreeRegressor

from xplain_cli.core.arrays import Array, FloatArray
from xplain_cli.core.errors import XplainError
from xplain_cli.core.records import Records, as_text, plain
from xplain_cli.core.text import number, option

_MOST_LEVELS = 50  # `cohorts` may split on so many of a text column's commonest values.


def as_shap(records: Records) -> "Explanation":
    """The records as shap's (rows, features) values, or (rows, features, classes) for several.

    If the rows were explained for different predicted classes, they are explained again for all.
    """
    if len(set(records.class_)) > 1 and records._every_class is not None:
        records = records._every_class(records.row)
    classes = list(dict.fromkeys(records.class_))
    per_row = len(classes) or 1
    classes_repeat = list(records.class_) == classes * (len(records) // per_row)
    if not classes_repeat or (records.row != records.row[::per_row].repeat(per_row)).any():
        raise XplainError(
            "shap needs the same classes for every row",
            f"explain them with {option('all_classes')}, or with one {option('class_')}",
        )

    values = records.contributions.copy()
    bases = records.baseline.copy()
    cells = records.values
    if per_row > 1:
        values = values.reshape(-1, per_row, values.shape[1]).swapaxes(1, 2)
        bases = bases.reshape(-1, per_row)
        cells = cells.iloc[::per_row]

    # Some of shap's plots take only numbers, so texts go as codes, and are shown as they are.
    is_number = [dtype.kind in "fiub" for dtype in cells.dtypes]
    shown = np.frompyfunc(_as_cell, 1, 1)(cells.to_numpy(object))
    codes = [
        column.to_numpy(float, na_value=np.nan) if numeric else _codes(texts)
        for (_, column), texts, numeric in zip(cells.items(), shown.T, is_number, strict=True)
    ]
    return Explanation(
        values=values,
        base_values=bases,
        data=np.column_stack(codes),
        display_data=None if all(is_number) else shown,
        feature_names=list(records.features),
        output_names=list(map(str, classes)) if per_row > 1 else None,
    )


def _as_cell(value: Any) -> Any:
    return as_text(plain(value)) if isinstance(value, dict | pd.Timestamp) else value


def _codes(cells: Array) -> FloatArray:
    """Each cell's place among the sorted distinct texts, or NaN if it is missing."""
    return np.where(pd.isna(cells), np.nan, pd.factorize(cells.astype(str), sort=True)[0])


class _Candidate(NamedTuple):
    """What a column of the cohorts' tree holds: a feature's number, or whether it has one level."""

    feature: str
    level: str | None  # None for a number


class Explanation(shap.Explanation):  # type: ignore[misc]
    """shap's, with `cohorts(n)` for data that holds text. shap's plots look for this class name."""

    def __copy__(self) -> "Explanation":
        copied: Explanation = super().__copy__()  # Slices are copies, and shap makes them plain.
        copied.__class__ = Explanation
        return copied

    def cohorts(self, cohorts: Any) -> Any:
        """Split the rows into so many cohorts by a small tree, as shap does.

        Unlike shap's, the tree tests a text column for its levels, not for their codes.
        """
        if not isinstance(cohorts, int) or np.ndim(self.display_data) != 2:
            return super().cohorts(cohorts)
        table, candidates = self._one_hot()
        tree = DecisionTreeRegressor(max_leaf_nodes=cohorts, random_state=0).fit(table, self.values)
        paths = _path_names(tree.tree_, table, candidates)
        return super().cohorts(np.array([paths[leaf] for leaf in tree.apply(table).tolist()]))

    def _one_hot(self) -> tuple[FloatArray, list[_Candidate]]:
        """The data as (rows, candidates) numbers, with a 0/1 column for each common level."""
        columns = []
        candidates = []
        data = pd.DataFrame(self.display_data)
        for name, (_, cells) in zip(self.feature_names, data.items(), strict=True):
            cells = cells.infer_objects()
            if cells.dtype.kind in "fiu":
                columns.append(cells.to_numpy(float))
                candidates.append(_Candidate(name, None))
                continue
            cells = cells.map(str).mask(cells.isna(), "(blank)")
            for level in cells.value_counts().index[:_MOST_LEVELS]:
                columns.append((cells == level).to_numpy(float))
                candidates.append(_Candidate(name, level))
        return np.column_stack(columns), candidates


def _path_names(nodes: Any, table: FloatArray, candidates: list[_Candidate]) -> dict[int, str]:
    """For each node of a fitted tree, the tests that lead to it, as "sex = male & age > 9"."""
    paths = {0: ""}
    for node in np.flatnonzero(nodes.children_left >= 0).tolist():
        name, level = candidates[nodes.feature[node]]
        cut = nodes.threshold[node]
        if level is not None:
            sides = [f"{name} != {level}", f"{name} = {level}"]
        elif np.isinf(cut):  # how scikit-learn splits the missing values from all others
            sides = [f"{name} is not blank", f"{name} is blank"]
        else:
            sides = [f"{name} <= {number(cut)}", f"{name} > {number(cut)}"]
            if np.isnan(table[:, nodes.feature[node]]).any():
                blank_side = 0 if nodes.missing_go_to_left[node] else 1
                sides[blank_side] += " or blank"
        children = (nodes.children_left[node], nodes.children_right[node])
        for child, side in zip(children, sides, strict=True):
            paths[child] = f"{paths[node]} & {side}".removeprefix(" & ")
    return paths
