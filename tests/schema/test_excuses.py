"""A chain may leave out a saved step only for a reason. Each reason has its case here."""

import numpy as np
import pandas as pd
import pytest
from projects import AMOUNTS, BAD, LOANS, LOSS, RISK, command, dumped, forest, is_right
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

SCALER = StandardScaler().fit(AMOUNTS.to_numpy())
UNIT = MinMaxScaler().fit(AMOUNTS.to_numpy())
SHOPS = pd.DataFrame({"floor": np.arange(50.0), "staff": np.arange(50.0) % 7})

# A linear model keeps no training statistics, so only the step's kind can excuse it.
HARMLESS = {
    "a record of training": {"mean": SHOPS.mean().to_numpy(), "std": SHOPS.std().to_numpy()},
    "the target's scaler": {"scaler_y": StandardScaler().fit(LOSS.to_numpy()[:, None])},
    "an encoder of words": {"encoder": OneHotEncoder().fit(LOANS[["town"]].to_numpy())},
    "a step for other columns": {"scaler": StandardScaler().fit(SHOPS)},
    "an imputer with no blank to fill": {"imputer": SimpleImputer().fit(SHOPS.to_numpy())},
}


@pytest.mark.parametrize("case", HARMLESS)
def test_a_harmless_step_is_left_out(xplain, case):
    model = Ridge().fit(AMOUNTS, LOSS)
    found = xplain(*command(dumped({"model": model, **HARMLESS[case]}), AMOUNTS))
    assert is_right(found, AMOUNTS, model.predict)


def test_the_step_of_another_model_is_left_out(xplain):
    regressor = Ridge().fit(AMOUNTS, RISK)
    classifier = LogisticRegression().fit(UNIT.transform(AMOUNTS.to_numpy()), BAD)
    path = dumped({"reg": regressor, "clf": classifier, "clf_scaler": UNIT})
    assert is_right(xplain(*command(path, AMOUNTS, "--key", "reg")), AMOUNTS, regressor.predict)


def test_the_rival_of_a_named_scaler_is_left_out(xplain):
    def scaled(rows):
        return SCALER.transform(rows.to_numpy())

    model = Ridge().fit(scaled(AMOUNTS), RISK)
    path = dumped({"model": model, "new": SCALER, "old": UNIT})
    found = xplain(*command(path, AMOUNTS, "--prepare", "new"))
    assert is_right(found, AMOUNTS, lambda rows: model.predict(scaled(rows)))


def in_thousands(rows):
    return rows / 1000


def test_a_function_is_left_out_if_the_trees_fit_without_it(xplain):
    model = forest().fit(AMOUNTS, RISK)
    found = xplain(*command(dumped({"model": model, "convert": in_thousands}), AMOUNTS))
    assert is_right(found, AMOUNTS, model.predict)
