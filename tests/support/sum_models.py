"""Small models of every kind that is a link over sums, fitted as practitioners fit them."""

import copy
from functools import cache

import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from samples import encoded, mixed, thirds, with_categories
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_selection import RFE
from sklearn.linear_model import (
    GammaRegressor,
    LogisticRegression,
    PoissonRegressor,
    RANSACRegressor,
    Ridge,
    SGDClassifier,
    TweedieRegressor,
)
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler
from sklearn.svm import LinearSVC
from tree_models import CAT, LGB, XGB
from xgboost import XGBClassifier, XGBRegressor

TEXT, VALUE = mixed()
TEXT = TEXT.drop(columns="x2").replace("crème", "cream")
TABLES = {"text": TEXT, "categories": with_categories(TEXT), "blanks": TEXT[["x0", "x1", "x3"]]}
TABLES["numbers"] = TABLES["blanks"].fillna(0)
TARGETS = {
    "value": VALUE,
    "two": (VALUE > 1).astype(int),
    "three": thirds(VALUE),
    "count": np.exp(VALUE / 3),
    "share": 1 / (1 + np.exp(-VALUE)),
    "pair": np.c_[VALUE, TEXT.x0 * TEXT.x1],
}


class OwnPipeline(Pipeline):
    def describe(self):
        return "a subclass that predicts as its parent does"


class OwnSearch(GridSearchCV):
    pass


def dummies(estimator, sparse=False):
    return encoded(estimator, TEXT, sparse_threshold=int(sparse))


def xgb(**settings):
    return XGBClassifier(**XGB, **settings)


def lgb(**settings):
    return LGBMClassifier(**LGB, **settings)


def cat(kind=CatBoostClassifier, **settings):
    return kind(cat_features=["colour", "size"], **{**CAT, "max_ctr_complexity": 1, **settings})


def forest():
    return RandomForestClassifier(4, max_depth=5, random_state=0)


def named(*members):
    return [(str(index), member) for index, member in enumerate(members)]


def calibrated(estimator, method="sigmoid"):
    return CalibratedClassifierCV(estimator, method=method, cv=3)


def target(regressor, transformer=None, **functions):
    return TransformedTargetRegressor(regressor, transformer=transformer, **functions)


def from_hundredths(column):
    assert column.shape[1:] == (1,)
    return (column / 100) ** 3


RF_MODE = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}
HIST = {"max_iter": 8, "categorical_features": "from_dtype"}
# Each is an estimator, its table and its target.
LINKED = {
    "xgboost": (xgb(), "blanks", "two"),
    "xgboost, three": (xgb(enable_categorical=True), "categories", "three"),
    "xgboost, softmax": (xgb(objective="multi:softmax"), "blanks", "three"),
    "xgboost, sparse": (dummies(xgb(), sparse=True), "text", "two"),
    "xgboost, gamma": (XGBRegressor(objective="reg:gamma", **XGB), "blanks", "count"),
    "gblinear, three": (XGBClassifier(booster="gblinear", n_estimators=5), "blanks", "three"),
    "gblinear, two": (XGBClassifier(booster="gblinear", n_estimators=5), "blanks", "two"),
    "lightgbm, slope": (lgb(sigmoid=0.6), "categories", "two"),
    "lightgbm, three": (lgb(), "blanks", "three"),
    "lightgbm, one-vs-all": (lgb(objective="multiclassova", sigmoid=2), "blanks", "three"),
    "lightgbm, rf": (lgb(**RF_MODE), "blanks", "two"),
    "lightgbm, sqrt": (LGBMRegressor(reg_sqrt=True, **LGB), "blanks", "value"),
    "lightgbm, tweedie": (LGBMRegressor(objective="tweedie", **LGB), "blanks", "count"),
    "lightgbm, binary": (LGBMRegressor(objective="binary", **LGB), "blanks", "two"),
    "lightgbm, entropy": (LGBMRegressor(objective="cross_entropy", **LGB), "blanks", "share"),
    "lightgbm, lambda": (LGBMRegressor(objective="xentlambda", **LGB), "blanks", "share"),
    "catboost, counters": (cat(), "text", "two"),
    "catboost, three": (cat(one_hot_max_size=3), "categories", "three"),
    "catboost, depthwise": (cat(grow_policy="Depthwise"), "text", "two"),
    "catboost, one-vs-all": (cat(loss_function="MultiClassOneVsAll"), "text", "three"),
    "catboost, poisson": (cat(CatBoostRegressor, loss_function="Poisson"), "text", "count"),
    "boosting, three": (GradientBoostingClassifier(n_estimators=5), "numbers", "three"),
    "boosting, exponential": (
        GradientBoostingClassifier(n_estimators=5, loss="exponential"),
        "numbers",
        "two",
    ),
    "histogram": (HistGradientBoostingClassifier(**HIST), "categories", "two"),
    "histogram, three": (HistGradientBoostingClassifier(**HIST), "blanks", "three"),
    "histogram, gamma": (HistGradientBoostingRegressor(loss="gamma", **HIST), "blanks", "count"),
    "logistic": (dummies(LogisticRegression(), sparse=True), "text", "two"),
    "logistic, three": (dummies(LogisticRegression(solver="newton-cholesky")), "text", "three"),
    "logistic, PCA": (dummies(make_pipeline(PCA(4), LogisticRegression())), "text", "two"),
    "sgd": (SGDClassifier("log_loss", alpha=0.1, random_state=0), "numbers", "three"),
    "sgd, huber": (SGDClassifier("modified_huber", alpha=0.1, random_state=0), "numbers", "three"),
    "lda": (LinearDiscriminantAnalysis(), "numbers", "three"),
    "poisson": (dummies(PoissonRegressor()), "text", "count"),
    "gamma": (GammaRegressor(), "numbers", "count"),
    "tweedie": (TweedieRegressor(power=1.5), "numbers", "count"),
    "log target": (
        target(XGBRegressor(**XGB), func=np.log1p, inverse_func=np.expm1),
        "blanks",
        "count",
    ),
    "power target": (target(dummies(Ridge()), PowerTransformer()), "text", "count"),
    "own target": (
        target(Ridge(), func=lambda y: np.cbrt(y) * 100, inverse_func=from_hundredths),
        "numbers",
        "count",
    ),
    "platt": (calibrated(xgb(enable_categorical=True)), "categories", "two"),
    "platt, sparse": (dummies(calibrated(xgb()), sparse=True), "text", "two"),
    "platt, pipeline": (calibrated(dummies(LinearSVC(), sparse=True)), "text", "three"),
    "isotonic, forest": (calibrated(forest(), "isotonic"), "blanks", "three"),
    "platt, three": (calibrated(lgb()), "blanks", "three"),
    "isotonic": (calibrated(lgb(), "isotonic"), "categories", "two"),
    "isotonic, three": (calibrated(dummies(xgb()), "isotonic"), "text", "three"),
    "temperature": (calibrated(xgb(), "temperature"), "blanks", "two"),
    "temperature, three": (calibrated(xgb(), "temperature"), "blanks", "three"),
    "temperature, scores": (calibrated(LinearSVC(), "temperature"), "numbers", "two"),
    "frozen": (calibrated(dummies(lgb()), "isotonic"), "text", "two"),
    "voting": (
        VotingClassifier(
            named(
                dummies(xgb(), sparse=True),
                "drop",
                dummies(LogisticRegression()),
                dummies(forest()),
            ),
            voting="soft",
            weights=[2, 5, 1, 3],
        ),
        "text",
        "two",
    ),
    "voting, three": (
        VotingClassifier(named(xgb(), lgb(zero_as_missing=True), forest()), voting="soft"),
        "blanks",
        "three",
    ),
    "bagged logistic": (
        BaggingClassifier(LogisticRegression(), 3, max_features=2),
        "numbers",
        "two",
    ),
    "stack": (
        StackingClassifier(named(lgb(), forest(), LinearSVC()), cv=2, passthrough=True),
        "numbers",
        "three",
    ),
    "one-vs-rest": (OneVsRestClassifier(xgb()), "blanks", "three"),
    "threshold": (FixedThresholdClassifier(dummies(xgb()), threshold=0.3), "text", "two"),
    "rfe, logistic": (RFE(LogisticRegression(), n_features_to_select=2), "numbers", "two"),
}
SMALL_FOREST = RandomForestRegressor(3, max_depth=5)
# Each also has the method that it gets. All are explained with raw=True.
PLAIN = {
    "threshold, forest": (TunedThresholdClassifierCV(forest(), cv=2), "blanks", "two", "tree"),
    "threshold, raw": (*LINKED["threshold"], "tree"),
    "rfe": (RFE(SMALL_FOREST, n_features_to_select=2), "numbers", "value", "tree"),
    "rfe, raw": (*LINKED["rfe, logistic"], "additive"),
    "rfe, xgboost": (RFE(xgb(), n_features_to_select=2), "numbers", "two", "tree"),
    "ransac": (
        dummies(RANSACRegressor(min_samples=50, random_state=0)),
        "text",
        "value",
        "additive",
    ),
    "bagged trees": (
        BaggingRegressor(max_features=2, bootstrap_features=True),
        "blanks",
        "value",
        "tree",
    ),
    "bagged classes": (
        BaggingClassifier(n_estimators=4, max_features=2),
        "blanks",
        "three",
        "tree",
    ),
    "voting forests": (
        VotingClassifier(named(forest(), forest()), voting="soft"),
        "blanks",
        "two",
        "tree",
    ),
    "voting boosters": (
        VotingRegressor(
            named(XGBRegressor(**XGB), LGBMRegressor(**LGB), SMALL_FOREST), weights=[1, 2, 3]
        ),
        "blanks",
        "value",
        "tree",
    ),
    "voting pipelines": (
        VotingRegressor(named(dummies(SMALL_FOREST), dummies(Ridge()))),
        "text",
        "value",
        "tree",
    ),
    "stacked regressors": (
        StackingRegressor(named(SMALL_FOREST, Ridge()), cv=2, passthrough=True),
        "numbers",
        "value",
        "tree",
    ),
    "several targets": (MultiOutputRegressor(LGBMRegressor(**LGB)), "categories", "pair", "tree"),
    "one-vs-rest, linear": (
        OneVsRestClassifier(LogisticRegression()),
        "numbers",
        "three",
        "additive",
    ),
    "one-vs-rest, raw": (*LINKED["one-vs-rest"], "tree"),
    "gblinear": (XGBRegressor(booster="gblinear", n_estimators=5), "blanks", "value", "additive"),
    "scaled target": (target(SMALL_FOREST, StandardScaler()), "blanks", "value", "tree"),
    "log target, raw": (*LINKED["log target"], "tree"),
    "lightgbm, binary, raw": (*LINKED["lightgbm, binary"], "tree"),
    "pls": (PLSRegression(), "numbers", "pair", "additive"),
    "catboost, one-hot": (cat(CatBoostRegressor, one_hot_max_size=9), "text", "value", "tree"),
    "catboost, raw": (*LINKED["catboost, counters"], "tree"),
    "subclasses": (
        OwnSearch(OwnPipeline(dummies(SMALL_FOREST).steps), {}, cv=2),
        "text",
        "value",
        "tree",
    ),
}


@cache
def fitted(name):
    """The model and its table."""
    estimator, table, wanted = (LINKED | PLAIN)[name][:3]
    frame, values = TABLES[table], TARGETS[wanted]
    if name.startswith("temperature"):
        pytest.importorskip("sklearn", "1.8")
    model = copy.deepcopy(estimator) if "catboost" in name else clone(estimator)
    if name == "frozen":
        frozen = pytest.importorskip("sklearn.frozen").FrozenEstimator
        model.set_params(estimator=frozen(model.estimator.fit(frame, values)))
    np.random.seed(0)
    return model.fit(frame, values), frame
