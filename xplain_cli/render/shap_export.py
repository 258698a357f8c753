"""An explanation in shap's own class. Import this module only where shap is installed."""

from typing import Any

import numpy as np
import pandas as pd
import shap
from sklearn.tree import DecisionTreeRegressor

from xplain_cli.text import number


class Explanation(shap.Explanation):  # type: ignore[misc]
    """shap's, with `cohorts(n)` for data that holds text. shap's plots look for this class name."""

    def __copy__(self) -> "Explanation":
        copied: Explanation = super().__copy__()  # Slices are copies, and shap makes them plain.
        copied.__class__ = Explanation
        return copied

    def cohorts(self, cohorts: Any) -> Any:
        """Split as shap does, by a small tree on the data, in which each level can be tested."""
        if not isinstance(cohorts, int) or np.ndim(self.data) != 2 or self.data.dtype != object:
            return super().cohorts(cohorts)
        columns, tests = [], []
        for name, (_, cells) in zip(
            self.feature_names, pd.DataFrame(self.data).items(), strict=True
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
