"""Each kind of link over sums, against brute force on the model's own predict."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE
from sum_models import LINKED, PLAIN, TABLES, TARGETS, calibrated, fitted, forest

from xplain_cli import explain

# A model that fails its check falls back to a general method, which would pass too.
pytestmark = pytest.mark.filterwarnings("error:.*(as read|general method)")


def last_output(model, raw=False):
    def log_odds(frame):
        shares = model.predict_proba(frame).astype(float)
        return np.log(shares[:, 1] / shares[:, 0])

    if raw and hasattr(model, "transformer_"):
        score = model.regressor_.predict
    elif raw and hasattr(model, "decision_function"):
        score = model.decision_function
    elif raw and hasattr(model, "booster_"):
        return lambda frame: model.predict(frame, raw_score=True)
    elif raw and hasattr(model, "multilabel_"):
        return last_output(model.estimators_[-1], raw)
    else:
        score = log_odds if raw else getattr(model, "predict_proba", model.predict)
    return lambda frame: np.reshape(score(frame), (len(frame), -1))[:, -1]


def rows_and_background(frame):
    """Both hold blanks if the table does, and the background holds every level."""
    return frame.sort_values("x3").iloc[[100, -1]], frame[:24]


def of_features(expected, model):
    """The (rows, columns) values, less the zeros of the columns that `RFE` has eliminated."""
    if not isinstance(model, RFE):
        return expected
    assert_allclose(expected[:, ~model.support_], 0, atol=1e-12)
    return expected[:, model.support_]


@pytest.mark.slow
@pytest.mark.parametrize("name", LINKED)
def test_sampling_through_the_link_is_within_its_error(name):
    model, frame = fitted(name)
    rows, background = rows_and_background(frame)
    class_ = model.classes_[-1] if hasattr(model, "predict_proba") else None
    # A fifth of the default error, so that a small bias shows and few draws' long tails do not.
    error = 0.001 * np.ptp(last_output(model)(frame))
    found = explain(model, rows, background, method="sample", class_=class_, error=error)
    assert set(found.method) == {"sample"} and not (found.evaluations % 64).any()
    expected = oracle.shapley(last_output(model), rows, background)
    gap = found.contributions - of_features(expected, model)
    assert (np.abs(gap) <= 4 * found.std_errors + 1e-5).all()


@pytest.mark.parametrize("name", PLAIN)
def test_a_plain_sum_gets_exact_values(name):
    model, frame = fitted(name)
    rows, background = rows_and_background(frame)
    found = explain(model, rows, background, raw=True, all_classes=True)
    assert set(found.method) == {PLAIN[name][-1]}
    each = len(found) // len(rows)
    expected = oracle.shapley(last_output(model, found.scale == "raw"), rows, background)
    assert_allclose(found.contributions[each - 1 :: each], of_features(expected, model), atol=1e-5)


def test_a_calibrator_that_takes_the_log_of_a_forest_gets_a_general_method():
    pytest.importorskip("sklearn", "1.8")
    frame = TABLES["blanks"]
    model = calibrated(forest(), "temperature").fit(frame, TARGETS["three"])
    rows, background = rows_and_background(frame)
    with pytest.warns(UserWarning, match="can be exactly 0"):
        found = explain(model, rows, background, method="sample", class_=2)
    gap = found.contributions - oracle.shapley(last_output(model), rows, background)
    assert (np.abs(gap) <= 4 * found.std_errors + 1e-5).all()
