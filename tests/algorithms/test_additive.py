import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import encoded, mixed, numbers, thirds
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import SVR, LinearSVC

from xplain_cli import explain

FRAME, TARGET = mixed()
ROWS, BACKGROUND = FRAME[:3], FRAME[10:13]


def last(scores):
    return scores if scores.ndim == 1 else scores[:, -1]


@pytest.mark.parametrize("reference", ["data", "uniform"])
@pytest.mark.parametrize(
    ("estimator", "target", "threshold"),
    [
        (Ridge(), TARGET, 1),
        (SVR(kernel="linear"), TARGET, 0),
        (LinearSVC(), TARGET > 0, 0),
        (LogisticRegression(), thirds(TARGET), 1),
        (make_pipeline(SplineTransformer(), Ridge()), TARGET, 0),
        (make_pipeline(PCA(4), StandardScaler(), LogisticRegression()), TARGET > 0, 0),
    ],
)
def test_the_closed_form_equals_brute_force(estimator, target, threshold, reference):
    model = encoded(estimator, FRAME, sparse_threshold=threshold).fit(FRAME, target)
    score = getattr(model, "decision_function", model.predict)
    class_ = model.classes_[-1] if hasattr(model, "classes_") else None
    found = explain(model, ROWS, BACKGROUND, raw=True, class_=class_, reference=reference)
    background = oracle.feature_space(BACKGROUND) if reference == "uniform" else BACKGROUND
    assert set(found.method) == {"additive"} and not found.evaluations.any()
    assert_allclose(
        found.contributions, oracle.shapley(lambda f: last(score(f)), ROWS, background), atol=1e-9
    )


@pytest.mark.parametrize(
    "selection",
    ["x0", ["x1", "x0"], slice("x0", "x1"), slice(1, 3), [-4, 0], np.arange(6) == 1, []],
)
@pytest.mark.parametrize(
    "settings", [{"drop": "first"}, {"max_categories": 3, "drop": "if_binary"}]
)
def test_every_way_to_select_and_encode_columns_keeps_the_closed_form(selection, settings):
    steps = make_column_transformer(
        (
            FunctionTransformer(pd.DataFrame) if isinstance(selection, str) else StandardScaler(),
            selection,
        ),
        (OneHotEncoder(**settings), make_column_selector(dtype_exclude="number")),
        remainder=SimpleImputer(),
    )
    model = make_pipeline(steps, Ridge()).fit(FRAME, TARGET)
    found = explain(model, ROWS, BACKGROUND)
    assert set(found.method) == {"additive"}
    assert_allclose(found.contributions, oracle.shapley(model.predict, ROWS, BACKGROUND), atol=1e-9)


def test_it_is_exact_only_before_the_link_function():
    model = encoded(PoissonRegressor(), FRAME).fit(FRAME, np.exp(TARGET / 4))
    for raw, method, score in ((True, "additive", np.log), (False, "enumerate", np.asarray)):
        found = explain(model, ROWS, BACKGROUND, raw=raw)
        expected = oracle.shapley(lambda f, score=score: score(model.predict(f)), ROWS, BACKGROUND)
        assert found.method[0] == method
        assert_allclose(found.contributions, expected, atol=1e-9)


def test_products_of_columns_are_not_additive():
    model = encoded(make_pipeline(PolynomialFeatures(), Ridge()), FRAME).fit(FRAME, TARGET)
    with pytest.warns(UserWarning, match="PolynomialFeatures step mixes"):
        found = explain(model, ROWS, BACKGROUND)
    assert_allclose(found.contributions, oracle.shapley(model.predict, ROWS, BACKGROUND), atol=1e-9)


@pytest.mark.parametrize("change", [lambda f: f.astype("float32"), lambda f: f + 1.7e9])
def test_a_models_own_rounding_does_not_lose_the_closed_form(change):
    frame, target = numbers(600, 500)
    frame = change(frame)
    model = LinearRegression().fit(frame, target)
    found = explain(model, frame)
    assert set(found.method) == {"additive"}
    assert_allclose(found.contributions, (frame - frame.mean()) * model.coef_, atol=1e-4)
