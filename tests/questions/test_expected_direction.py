"""`effect --expect` and the curve's grid, against brute force on the model's own predict."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)
from sklearn.tree import DecisionTreeRegressor

from xplain_cli.algorithms import curves
from xplain_cli.runtime import sampling_rows

lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")

# A fallback would give the right answer, and hide a fault in the fast method.
pytestmark = pytest.mark.filterwarnings("error:.*(cannot be used|general method)")


@pytest.fixture(params=["by predict", "by form"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(curves, "_WORTH_COMPILING", 0 if request.param == "by form" else np.inf)


@pytest.fixture
def check(xplain, save):
    """Runs the check that the prediction rises with x, and returns its `violations`."""

    def call(model, rows, *flags):
        command = ("effect", *save(model, rows, by_value=True), "--feature", "x", "--json")
        outcome = xplain(*command, "--expect", "increasing", "--accept", "all", *flags)
        assert outcome.status in (0, 3), outcome.err
        violations = json.loads(outcome.out)["violations"]
        assert outcome.status == (3 if violations["rows"] else 0)
        return violations

    return call


def table_of(values, rows=600):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": np.resize(values, rows), "other": rng.normal(size=rows).round(2)})


def rows_that_fall(model, rows, values):
    predictions = np.column_stack([model.predict(rows.assign(x=value)) for value in values])
    return int((np.diff(predictions) < -1e-9).any(axis=1).sum())


def assert_the_worst_step_is_real(model, rows, worst):
    row = rows.iloc[[worst["row"]]]
    (before,), (after,) = (model.predict(row.assign(x=worst[end])) for end in ("from", "to"))
    assert after - before == pytest.approx(worst["change"], rel=1e-4)


def on_x(step, estimator):
    return make_pipeline(make_column_transformer((step, ["x"]), remainder="passthrough"), estimator)


TREES = {
    "forest": lambda: RandomForestRegressor(3, max_depth=4, random_state=0),
    "lightgbm": lambda: lightgbm.LGBMRegressor(n_estimators=8, num_leaves=6, verbose=-1),
    "scaled xgboost": lambda: on_x(StandardScaler(), xgboost.XGBRegressor(n_estimators=5)),
}


@pytest.mark.parametrize("constant", [0, 6])
@pytest.mark.parametrize("name", TREES)
def test_a_fall_is_found_though_every_row_has_one_value(check, name, constant):
    training = table_of(np.arange(7))
    model = TREES[name]().fit(training, training.x - 5 * (training.x >= 3))
    rows = training[training.x == constant].reset_index(drop=True)
    violations = check(model, rows)
    assert violations["rows"] == rows_that_fall(model, rows, range(7)) == len(rows)
    assert (violations["worst"]["from"], violations["worst"]["to"]) == (2, 3)
    assert_the_worst_step_is_real(model, rows, violations["worst"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [FunctionTransformer(np.log), PowerTransformer("box-cox"), RobustScaler()],
    ids=["log", "box-cox", "scaler"],
)
@pytest.mark.parametrize("dip", [1e-4, 1e11])
def test_a_fall_far_outside_the_table_is_found(check, step, dip):
    training = table_of(10.0 ** np.arange(-6, 14))
    y = np.log10(training.x) - 3 * np.isclose(training.x, dip)
    model = on_x(step, lightgbm.LGBMRegressor(n_estimators=20, min_child_samples=5, verbose=-1))
    model.fit(training, y)
    rows = table_of([100.5, 101.5], 20)
    violations = check(model, rows)
    assert violations["rows"] == rows_that_fall(model, rows, training.x[:20]) == 20
    assert_the_worst_step_is_real(model, rows, violations["worst"])


def test_a_fall_between_whole_numbers_is_never_called_a_proof(check):
    training = table_of(np.arange(21) / 10)
    y = training.x - 2 * training.x.between(0.3, 0.6)
    model = DecisionTreeRegressor(random_state=0).fit(training, y)
    assert check(model, table_of([0], 20))["rows"] == 20
    counts = check(model, table_of([0, 1, 2], 20))
    assert (counts["rows"], counts["proof"]) == (0, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        FunctionTransformer(lambda x: x.mask((x > 40.2) & (x < 40.3), 0)),
        KBinsDiscretizer(4, encode="onehot-dense", strategy="uniform"),
        FunctionTransformer(lambda x: np.sin(x / 100)),
    ],
    ids=["own code", "one-hot bins", "cycle"],
)
def test_there_is_no_proof_behind_a_step_that_may_turn_back(check, step):
    training = table_of(np.arange(100.0))
    model = on_x(step, DecisionTreeRegressor(random_state=0)).fit(training, training.x // 25)
    violations = check(model, training)
    assert (violations["rows"], violations["proof"]) == (0, False)


@pytest.mark.parametrize("flags", [(), ("--rows", 10)])
def test_the_check_covers_every_row_though_the_curve_is_a_sample(check, monkeypatch, flags):
    monkeypatch.setattr(sampling_rows, "_SECONDS_ALLOWED", 1e-9)
    training = table_of(np.arange(7)).assign(other=np.arange(600) % 2)
    y = training.x * (1 - 2 * training.other)
    model = DecisionTreeRegressor(random_state=0).fit(training, y)
    rows = table_of(np.arange(7), 5000).assign(other=0)
    rows.loc[[17, 2500, 4999], "other"] = 1
    violations = check(model, rows, *flags)
    assert violations["rows"] == rows_that_fall(model, rows, range(7)) == 3
    assert violations["share"] == 3 / 5000


@pytest.fixture(scope="module")
def calibrated():
    """A monotone model whose own predictions fall by float32 rounding, and its table."""
    rng = np.random.default_rng(9)  # One seed in ten gives such a fall.
    table = pd.DataFrame(rng.normal(size=(1500, 3)).round(1), columns=["x", "a", "b"])
    y = table.sum(axis=1) + rng.normal(size=len(table)) > 0
    booster = xgboost.XGBClassifier(n_estimators=30, monotone_constraints={"x": 1})
    model = CalibratedClassifierCV(booster, method="isotonic", cv=3).fit(table, y)
    return model, table[:30]


def test_float32_rounding_is_no_violation(either_way, check, calibrated):
    assert check(*calibrated) == {"rows": 0, "share": 0, "worst": None, "proof": True}


def test_float32_rounding_inside_a_function_is_no_violation(check):
    def averaged(table):
        x = table.x.to_numpy(np.float32)
        return ((x + np.float32(0.7)) - x).astype(float) / 3 + 0.1 * table.other.clip(-2, 2)

    rows = table_of(np.linspace(0, 1, 50), 50)
    assert 0 > np.diff(averaged(rows.assign(other=0))).min() > -1e-7
    assert check(averaged, rows)["rows"] == 0


def test_a_tiny_fall_of_a_float64_model_is_a_violation(either_way, check):
    training = table_of(np.arange(4))
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1)
    model.fit(training, 1 + np.array([0, 0.1, 0.1 - 5e-7, 0.2])[training.x])
    assert check(model, training[:20])["rows"] == rows_that_fall(model, training[:20], range(4))


ZERO_AS_BLANK = {
    "lightgbm": lambda: lightgbm.LGBMRegressor(
        n_estimators=10, zero_as_missing=True, monotone_constraints=[1, 0], verbose=-1
    ),
    "xgboost": lambda: xgboost.XGBRegressor(
        n_estimators=10, missing=0, monotone_constraints=(1, 0)
    ),
}


@pytest.mark.parametrize("keeps_zeros", [True, False])
@pytest.mark.parametrize("name", ZERO_AS_BLANK)
def test_a_zero_that_is_taken_for_a_blank_is_tried(either_way, check, name, keeps_zeros):
    values = np.arange(-8, 9) / 4
    training = table_of(values)
    model = ZERO_AS_BLANK[name]().fit(training, training.x + 5 * (training.x == 0))
    rows = training[keeps_zeros | (training.x != 0)][:40].reset_index(drop=True)
    violations = check(model, rows)
    assert violations["rows"] == rows_that_fall(model, rows, values) == 40
    assert_the_worst_step_is_real(model, rows, violations["worst"])


def test_a_blank_zero_outside_the_table_is_no_violation_and_no_proof(check):
    training = table_of(np.arange(20))
    model = ZERO_AS_BLANK["xgboost"]().fit(training, training.x + 50 * (training.x == 0))
    violations = check(model, training[training.x > 0][:40])
    assert (violations["rows"], violations["proof"]) == (0, False)


def test_the_value_that_a_scaler_turns_into_a_blank_is_tried(check):
    training = table_of(np.arange(11) * 1.5)
    model = on_x(RobustScaler(), ZERO_AS_BLANK["xgboost"]())
    model.fit(training, training.x + 50 * (training.x == 7.5))
    rows = training[training.x != 7.5][:40]
    assert check(model, rows)["rows"] == rows_that_fall(model, rows, training.x[:11]) == 40


def test_a_column_that_is_nearly_all_zero_gets_a_grid_over_its_other_values(xplain, save):
    table = table_of([0.0], 27_500)
    table.loc[::100, "x"] = np.arange(1.0, 276.0)
    model = DecisionTreeRegressor(random_state=0).fit(table, 4.76 * table.x.between(125, 131))
    command = ("effect", *save(model, table), "--feature", "x", "--rows", 100)
    points = pd.DataFrame(xplain(*command, "--json").json["points"])
    assert len(points) == 100 and points.value.diff().max() <= 3
    assert points.partial_dependence.max() == pytest.approx(4.76)
    assert "4.76" in xplain(*command).out


def test_a_code_for_a_blank_is_no_violation(check):
    training = table_of([-999, 1, 2, 3])
    model = xgboost.XGBRegressor(n_estimators=5, missing=-999, monotone_constraints=(1, 0))
    assert check(model.fit(training, training.x.abs()), training[:40])["rows"] == 0
