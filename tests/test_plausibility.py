"""Runs that are probably not what the user means get a warning, and ordinary ones do not."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import TITANIC, Formula
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import xplain_cli

PASSENGERS = pd.read_csv(TITANIC).sample(frac=1, random_state=0)
FRAME, TARGET = PASSENGERS[["age", "fare", "sibsp"]], PASSENGERS.survived
SCALED = (FRAME - FRAME.mean()) / FRAME.std()
MODELS = {
    "forest": lambda: RandomForestRegressor(5, max_depth=6, random_state=0),
    "lightgbm": lambda: lightgbm.LGBMRegressor(n_estimators=10, verbose=-1),
    "scaler": lambda: make_pipeline(SimpleImputer(), StandardScaler(), Ridge()),
}


@pytest.fixture
def batch(xplain, save):
    return lambda model, table, *flags: xplain("batch", *save(model, table), "--json", *flags)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_of_scaled_columns_given_the_raw_file(batch, name):
    model = MODELS[name]().fit(SCALED, TARGET)
    found = batch(model, FRAME[:200], "--quiet")
    assert found.status == 0 and "Warning: The values of 'age'" in found.err
    assert batch(model, FRAME[:200], "--strict").fails("'age'", "Pipeline")


@pytest.mark.parametrize("name", MODELS)
def test_one_column_in_another_unit(batch, name):
    model = MODELS[name]().fit(FRAME, TARGET)
    assert batch(model, FRAME.assign(age=FRAME.age * 365), "--strict").fails("values of 'age' in")


@pytest.mark.parametrize("code", [-200, 9999])
@pytest.mark.parametrize("name", MODELS)
def test_a_code_where_the_model_knew_blanks(batch, name, code):
    model, rows = MODELS[name]().fit(FRAME, TARGET), FRAME[:200]
    assert batch(model, rows.fillna(code), "--strict").fails("'age'", f"--missing {code}")
    found = batch(model, rows.fillna(code), "--strict", "--missing", code)
    assert_allclose(found.predictions, model.predict(rows))
    assert batch(
        MODELS[name]().fit(FRAME.fillna(code), TARGET), rows.fillna(code), "--strict"
    ).records


@pytest.mark.parametrize("name", MODELS)
def test_an_ordinary_test_set_gets_no_warning(batch, name):
    model = MODELS[name]().fit(FRAME[:900], TARGET[:900])
    for rows in (FRAME[900:], FRAME[900:920], FRAME[900:].nlargest(30, "fare")):
        assert batch(model, rows, "--strict").records


def test_a_constant_output_gets_a_warning_and_a_rare_event_does_not():
    frame = pd.DataFrame({"n": np.arange(5000.0)})
    with pytest.warns(xplain_cli.XplainWarning, match="same output, 1, for all 5,000 rows"):
        xplain_cli.explain(Formula(lambda f: f.n >= 0), frame, row=0)
    rare = xplain_cli.explain(Formula(lambda f: f.n == 4321), frame, row=4321, strict=True)
    assert rare.prediction.tolist() == [1]
