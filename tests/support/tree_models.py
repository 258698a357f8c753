"""Small tree models of every library and kind, and rows that are hard for them."""

from dataclasses import replace

import catboost
import lightgbm
import numpy as np
import xgboost
from samples import numbers, thirds
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeRegressor
from sklearn.tree._tree import Tree

from xplain_cli.models.adapters import adapter_for, scikit_learn_trees

FRAME, TARGET = numbers()
GAPPY = numbers(blanks=0.15)[0]
TARGETS = {
    "value": TARGET,
    "two": (TARGET > 0).astype(int),
    "three": thirds(TARGET),
    "count": np.exp(TARGET / 3),
}
TREES_TAKE_BLANKS = hasattr(Tree, "missing_go_to_left")
XGB = {"n_estimators": 8, "max_depth": 4, "n_jobs": 1}
LGB = {"n_estimators": 8, "min_child_samples": 5, "verbose": -1, "n_jobs": 1}
CAT = {"iterations": 8, "depth": 4, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def at_thresholds(model, frame, blanks):
    """Rows whose values lie on a threshold, or next to it in float32 or float64."""
    rng, rows = np.random.default_rng(0), frame[:14].copy()
    adapter = adapter_for(model)
    trees = adapter.decompose(adapter.scale(True)).components[0].body.trees
    for index, name in enumerate(frame):
        cuts = np.concatenate([t.threshold[(t.feature == index) & (t.left >= 0)] for t in trees])
        cuts = np.append(cuts[np.abs(cuts) < 1e30], 0.0).astype(float)
        near = [
            np.nextafter(cuts.astype(k), k(way))
            for k in (np.float32, np.float64)
            for way in (-1e38, 1e38)
        ]
        rows[name] = rng.choice(np.concatenate([cuts, cuts.astype(np.float32), *near]), len(rows))
    rows = rows.mask(rng.random(rows.shape) < 0.1, 0.0)
    return rows.mask(rng.random(rows.shape) < 0.15) if blanks else rows


MODELS = {
    "tree": (DecisionTreeRegressor(), "value", TREES_TAKE_BLANKS),
    "forest": (RandomForestClassifier(5), "three", TREES_TAKE_BLANKS),
    "extra trees": (ExtraTreesRegressor(4), "value", False),
    "boosting": (GradientBoostingRegressor(n_estimators=8), "value", False),
    "boosting from zero": (GradientBoostingRegressor(n_estimators=8, init="zero"), "value", False),
    "boosting, exponential": (
        GradientBoostingClassifier(n_estimators=8, loss="exponential"),
        "two",
        False,
    ),
    "boosting, stopped": (GradientBoostingClassifier(n_iter_no_change=1, tol=0.02), "three", False),
    "histogram": (HistGradientBoostingRegressor(max_iter=8), "value", True),
    "histogram, stopped": (
        HistGradientBoostingClassifier(max_iter=30, early_stopping=True, n_iter_no_change=2),
        "three",
        True,
    ),
    "xgboost": (xgboost.XGBRegressor(**XGB), "value", True),
    "xgboost, two": (xgboost.XGBClassifier(**XGB), "two", True),
    "xgboost, three": (xgboost.XGBClassifier(**XGB), "three", True),
    "xgboost, dart": (xgboost.XGBClassifier(booster="dart", rate_drop=0.4, **XGB), "two", True),
    "xgboost, pruned": (xgboost.XGBRegressor(tree_method="exact", gamma=5, **XGB), "value", True),
    "xgboost, forest": (xgboost.XGBRFRegressor(**XGB), "value", True),
    "xgboost, tweedie": (xgboost.XGBRegressor(objective="reg:tweedie", **XGB), "count", True),
    "xgboost, vector leaves": (
        xgboost.XGBClassifier(multi_strategy="multi_output_tree", **XGB),
        "three",
        True,
    ),
    "lightgbm": (lightgbm.LGBMRegressor(**LGB), "value", True),
    "lightgbm, three": (lightgbm.LGBMClassifier(**LGB), "three", True),
    "lightgbm, dart": (lightgbm.LGBMClassifier(boosting_type="dart", **LGB), "two", True),
    "lightgbm, zero as missing": (
        lightgbm.LGBMRegressor(zero_as_missing=True, **LGB),
        "value",
        True,
    ),
    "lightgbm, poisson": (lightgbm.LGBMRegressor(objective="poisson", **LGB), "count", True),
    "catboost": (catboost.CatBoostRegressor(**CAT), "value", True),
    "catboost, three": (catboost.CatBoostClassifier(**CAT), "three", True),
    "catboost, depthwise": (
        catboost.CatBoostClassifier(grow_policy="Depthwise", **CAT),
        "two",
        True,
    ),
    "catboost, lossguide": (
        catboost.CatBoostClassifier(grow_policy="Lossguide", **CAT),
        "three",
        True,
    ),
    "catboost, NaN is largest": (catboost.CatBoostRegressor(nan_mode="Max", **CAT), "value", True),
    "catboost, poisson": (
        catboost.CatBoostRegressor(loss_function="Poisson", **CAT),
        "count",
        True,
    ),
}


CATEGORICAL = {
    "xgboost": lambda: xgboost.XGBRegressor(
        enable_categorical=True, tree_method="hist", max_cat_to_onehot=1, **XGB
    ),
    "xgboost, one against the rest": lambda: xgboost.XGBRegressor(
        enable_categorical=True, tree_method="hist", max_cat_to_onehot=9, **XGB
    ),
    "lightgbm": lambda: lightgbm.LGBMRegressor(min_data_per_group=2, cat_smooth=1, **LGB),
    "histogram": lambda: HistGradientBoostingRegressor(
        max_iter=8, categorical_features="from_dtype"
    ),
    "forest": lambda: RandomForestRegressor(4, categorical_features="from_dtype"),
    "extra trees": lambda: ExtraTreesRegressor(4, categorical_features="from_dtype"),
}


def misread_trees(monkeypatch, fault):
    """Make the reader of scikit-learn's trees wrong "everywhere", or "only for blanks"."""
    read = scikit_learn_trees.read

    def misread(estimator):
        ensemble = read(estimator)
        trees = [
            replace(tree, threshold=tree.threshold + 0.2)
            if fault == "everywhere"
            else replace(tree, missing_left=1 - tree.missing_left)
            for tree in ensemble.trees
        ]
        return replace(ensemble, trees=trees)

    monkeypatch.setattr(scikit_learn_trees, "read", misread)
