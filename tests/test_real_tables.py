"""Public tables, trained on as users do and explained untouched. docs/development.md lists them."""

import os
from pathlib import Path

import catboost
import lightgbm
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from samples import ROOT, with_categories
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

FOLDER = Path(os.environ.get("XPLAIN_TABLES") or ROOT / "sample_data").resolve()
# The target first, and then other columns to leave out.
TABLES = {
    "monks1": ["class"],
    "zoo": ["type", "animal"],
    "titanic": ["survived", "name", "ticket", "cabin", "boat", "body", "home.dest"],
    "adult": ["income"],
    "german_credit": ["credit_risk"],
    "california_housing": ["median_house_value"],
    "ames_housing": ["SalePrice", "Order", "PID"],
    "penguins": ["species"],
    "telco_churn": ["Churn", "customerID"],
    "winequality-red": ["quality"],
    "winequality-white": ["quality"],
    "bank": ["y"],
}


def train(kind, frame, target):
    """Returns the model, and the frame as it was trained on."""
    text = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    if kind in ("linear", "forest"):
        linear = kind == "linear"
        encoder = OneHotEncoder() if linear else OrdinalEncoder(encoded_missing_value=-1)
        numbers = make_pipeline(SimpleImputer(), StandardScaler())
        columns = make_column_transformer((encoder, text), remainder=numbers)
        model = make_pipeline(columns, Ridge() if linear else RandomForestRegressor(5, max_depth=8))
    elif kind == "catboost":
        frame = frame.fillna(dict.fromkeys(text, "missing"))
        model = catboost.CatBoostRegressor(
            40, cat_features=text, verbose=0, allow_writing_files=False
        )
    else:
        frame = with_categories(frame)
        model = {
            "xgboost": xgboost.XGBRegressor(n_estimators=20, enable_categorical=True),
            "lightgbm": lightgbm.LGBMRegressor(n_estimators=20, verbose=-1),
            "histogram": HistGradientBoostingRegressor(
                max_iter=20, categorical_features="from_dtype"
            ),
        }[kind]
    return model.fit(frame, target), frame


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["linear", "forest", "xgboost", "lightgbm", "histogram", "catboost"]
)
@pytest.mark.parametrize("name", TABLES)
def test_every_prediction_is_the_models_own(xplain, save, name, kind):
    if not (path := FOLDER / f"{name}.csv").exists():
        pytest.skip("set XPLAIN_TABLES to a folder with the public tables")
    table = pd.read_csv(path, sep=";" if name.startswith(("wine", "bank")) else ",")
    if name == "telco_churn" and kind != "linear":  # The linear one keeps pandas' reading, as text.
        table["TotalCharges"] = pd.to_numeric(table.TotalCharges, errors="coerce")
    target = pd.factorize(table[TABLES[name][0]], sort=True)[0]
    model, frame = train(kind, table.drop(columns=TABLES[name]), target)
    # CatBoost's categories need a general method. One feature is enough to see its predictions.
    flags = ["--group", f"all={','.join(frame)}", "--background-size", 2] * (kind == "catboost")
    assert xplain("batch", save(model), path, "-o", "out.csv", "--strict", *flags).status == 0
    found = pd.read_csv("out.csv", float_precision="round_trip")
    assert_allclose(found.prediction, model.predict(frame), rtol=1e-12, atol=1e-9)
    assert not found.max_std_error.any()
