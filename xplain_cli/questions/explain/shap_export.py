"""An explanation in shap's own class. Import this module only where shap is installed."""

from typing import Any

import numpy as np
import pandas as pd
import shap
from sklearn.tree import DecisionTreeRegressor

from xplain_cli.core.errors import XplainError
from xplain_cli.core.records import Records, as_text, plain
from xplain_cli.core.text import number, option


def as_shap(found: Records) -> "Explanation":
    if len(set(found.class_)) > 1 and found._every_class is not None:
        found = found._every_class(found.row)
    classes = list(dict.fromkeys(found.class_))
    size = len(classes) or 1
    is_whole = list(found.class_) == classes * (len(found) // size)
    if not is_whole or (found.row != found.row[::size].repeat(size)).any():
        raise XplainError(
            "shap needs the same classes for every row",
            f"explain them with {option('all_classes')}, or with one {option('class_')}",
        )
    values, bases, cells = found.contributions.copy(), found.baseline.copy(), found.values
    if size > 1:
        values = values.reshape(-1, size, values.shape[1]).swapaxes(1, 2)
        bases, cells = bases.reshape(-1, size), cells.iloc[::size]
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
        feature_names=list(found.features),
        output_names=list(map(str, classes)) if size > 1 else None,
    )


def _as_cell(value: Any) -> Any:
    return as_text(plain(value)) if isinstance(value, dict | pd.Timestamp) else value


def _codes(cells: Any) -> Any:
    return np.where(pd.isna(cells), np.nan, pd.factorize(cells.astype(str), sort=True)[0])


class Explanation(shap.Explanation):  # type: ignore[misc]
    """shap's, with `cohorts(n)` for data that holds text. shap's plots look for this class name."""

    def __copy__(self) -> "Explanation":
        copied: Explanation = super().__copy__()  # Slices are copies, and shap makes them plain.
        copied.__class__ = Explanation
        return copied

    def cohorts(self, cohorts: Any) -> Any:
        """Split as shap does, by a small tree on the data, in which each level can be tested."""
        if not isinstance(cohorts, int) or np.ndim(self.display_data) != 2:
            return super().cohorts(cohorts)
        columns, tests = [], []
        for name, (_, cells) in zip(
            self.feature_names, pd.DataFrame(self.display_data).items(), strict=True
        ):
            if (cells := cells.infer_objects()).dtype.kind in "fiu":
                columns.append(cells.to_numpy(float))
                tests.append((name, None))
                continue
            cells = cells.map(str).mask(cells.isna(), "(blank)")
            for level in cells.value_counts().index[:50]:
                columns.append((cells == level).to_numpy(float))
                tests.append((name, level))
        table = np.column_stack(columns)
        tree = DecisionTreeRegressor(max_leaf_nodes=cohorts, random_state=0)
        nodes, paths = tree.fit(table, self.values).tree_, {0: ""}
        for node in np.flatnonzero(nodes.children_left >= 0).tolist():
            (name, level), cut = tests[nodes.feature[node]], nodes.threshold[node]
            sides = [f"{name} != {level}", f"{name} = {level}"]
            if level is None and np.isinf(cut):
                sides = [f"{name} is not blank", f"{name} is blank"]
            elif level is None:
                sides = [f"{name} <= {number(cut)}", f"{name} > {number(cut)}"]
                if np.isnan(table[:, nodes.feature[node]]).any():
                    sides[1 - nodes.missing_go_to_left[node]] += " or blank"
            children = (nodes.children_left[node], nodes.children_right[node])
            for child, side in zip(children, sides, strict=True):
                paths[child] = f"{paths[node]} & {side}".removeprefix(" & ")
        return super().cohorts(np.array([paths[leaf] for leaf in tree.apply(table).tolist()]))
