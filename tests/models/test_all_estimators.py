"""Every classifier and regressor in scikit-learn is explained, or clearly refused."""

import inspect

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from samples import numbers, thirds
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils import all_estimators

from xplain_cli import XplainError, explain

FRAME, TARGET = numbers(90, 4, decimals=3)
FRAME, TARGET = FRAME + 4, np.exp(TARGET / 4)
SEVERAL_TARGETS = (
    "MultiTask",
    "MultiOutput",
    "RegressorChain",
    "ClassifierChain",
    "CCA",
    "PLSCanonical",
)
REFUSED = {"MultiOutputClassifier"}  # given three classes for each target
SETTINGS = {"n_estimators": 5, "random_state": 0, "radius": 50.0}
ESTIMATORS = dict(all_estimators(["classifier", "regressor"]))


def build(name):
    parameters = inspect.signature(ESTIMATORS[name]).parameters
    settings = {key: value for key, value in SETTINGS.items() if key in parameters}
    inner = Ridge() if "Regressor" in name else LogisticRegression()
    if "estimators" in parameters:
        return ESTIMATORS[name]([("inner", inner)])
    first = next(iter(parameters.values()), None)
    needs_inner = name.endswith("Chain") or name == "SelfTrainingClassifier"
    if needs_inner or (first and first.default is first.empty):
        return ESTIMATORS[name](inner, **settings)
    return ESTIMATORS[name](**settings)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_it_is_explained_or_refused(name, raw):
    model, frame = build(name), FRAME
    target = TARGET
    if is_classifier(model):
        target = TARGET > 1 if "Threshold" in name or name == "ClassifierChain" else thirds(TARGET)
    if name.startswith(SEVERAL_TARGETS):
        target = np.c_[target, target[::-1]]
    if name == "IsotonicRegression":
        frame = FRAME[["x0"]]
    model.fit(frame, target)
    rows, background = frame[:2], frame[2:8]
    if name in REFUSED:
        with pytest.raises(XplainError, match="several targets"):
            explain(model, rows, background, raw=raw)
        return
    found = explain(model, rows, background, raw=raw, all_classes=True)
    each = len(found) // 2
    assert_allclose(found.baseline + found.contributions.sum(axis=1), found.prediction, atol=1e-9)
    method = {"probability": "predict_proba", "raw": "decision_function", "value": "predict"}
    if hasattr(model, method[found.scale]):
        score = getattr(model, method[found.scale])
        expected = oracle.shapley(lambda f: score(f).reshape(len(f), -1)[:, -1], rows, background)
        assert_allclose(found.contributions[each - 1 :: each], expected, atol=1e-8)
