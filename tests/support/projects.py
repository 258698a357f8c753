"""A table of loans on real scales, and ways to save and check the projects that are built on it."""

import json
from pathlib import Path

import joblib
import numpy as np
import oracle
import pandas as pd
from answers import contributions
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestRegressor


def _loans(rows=400):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.integers(19, 76, rows),
            "income": rng.lognormal(10.7, 0.5, rows).round(-1),
            "town": rng.choice(["east", "north", "south"], rows),
            "loan": rng.gamma(3, 900, rows).round(),
            "rate": rng.uniform(3, 14, rows).round(2),
        }
    )
    risk = 12 * table.loan / table.income - (table.age - 45) / 20 + (table.rate - 8) / 4
    return table, risk + (table.town == "north") + rng.normal(0, 0.5, rows)


LOANS, RISK = _loans()
AMOUNTS = LOANS.drop(columns="town")
BAD = (RISK > 1.5).astype(int)
LOSS = 4000 + 900 * RISK


def forest(seed=0):
    return RandomForestRegressor(6, max_depth=5, random_state=seed)


def dumped(thing, name="model.pkl"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(thing)) if path.suffix == ".json" else joblib.dump(thing, path)
    return name


def folder(name="artifacts", **things):
    for key, thing in things.items():
        dumped(thing, f"{name}/{key}.pkl")
    return name


def command(model, table, *flags):
    """The arguments that explain a table's rows against a background of its first twelve."""
    table.to_csv("data.csv", index=False)
    table.head(12).to_csv("few.csv", index=False)
    return ["batch", model, "data.csv", "--background", "few.csv", "--json", "--jobs", 1, *flags]


def is_right(found, frame, predict, method=None):
    """Compares that command's outcome with brute force on the user's own code."""
    atol = 1e-5 * max(1, np.abs(predict(frame)).max())
    assert_allclose(found.predictions, predict(frame), atol=atol)
    expected = oracle.shapley(predict, frame.head(2), frame.head(12))
    assert_allclose(contributions(found, list(frame))[:2], expected, atol=atol)
    assert method is None or {each["method"] for each in found.records} == {method}, found.err
    assert "Warning" not in found.err
    return True


def advice_is_right(xplain, stopped, frame, predict):
    """The error offers one command, which gives the right answer."""
    (arguments,) = stopped.suggestions
    return is_right(xplain(*arguments), frame, predict)
