"""A model that takes only so many rows in a call is told apart from one that refuses a row."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from projects import AMOUNTS, LOANS, RISK, advice_is_right, command, dumped, is_right
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import xplain_cli

LIMIT = 50
SERVER = f"""
def check(rows):
    if len(rows) > {LIMIT}:
        raise RuntimeError(f"413: {{len(rows)}} instances, and the limit is {LIMIT}")

def predict(rows):
    check(rows)
    return rows.loan / rows.income * rows.rate + rows.age / 50

def prepare(rows):
    check(rows)
    return rows.assign(age=rows.age / 10)

def finish(outputs):
    check(outputs)
    return outputs**2
"""


def truth(rows):
    return (rows.loan / rows.income * rows.rate + rows.age / 50).to_numpy()


@pytest.fixture
def server(xplain):
    Path("server.py").write_text(SERVER)
    return "server.py"


@pytest.mark.parametrize("rows", [12, 120], ids=["only mixed rows are too many", "the file is"])
def test_a_refusal_of_many_rows_is_quoted_with_a_command_that_works(xplain, server, rows):
    frame = AMOUNTS[:rows]
    stopped = xplain(*command(f"{server}:predict", frame, "--skip-invalid"))
    assert stopped.fails("413", f"the limit is {LIMIT}", "--chunk-rows")
    assert "--group" not in stopped.err
    assert stopped.suggestions[0][-2:] == ["--chunk-rows", str(LIMIT)]
    assert advice_is_right(xplain, stopped, frame, truth)


def test_a_function_of_a_single_row_is_offered_calls_of_one_row(xplain):
    Path("score.py").write_text(
        "def predict(rows):\n    return [rows.age.item() * rows.rate.item()]\n"
    )
    frame = AMOUNTS[["age", "rate"]][:12]
    stopped = xplain(*command("score.py:predict", frame))
    assert stopped.fails("ValueError", "--chunk-rows")
    assert advice_is_right(xplain, stopped, frame, lambda rows: (rows.age * rows.rate).to_numpy())


def test_a_refusal_of_a_mixed_row_is_not_blamed_on_the_number_of_rows():
    def consistent_only(rows):
        if (rows.twice != 2 * rows.age).any():
            raise ValueError("inconsistent")
        return rows.age + rows.twice

    frame = AMOUNTS[["age"]].assign(twice=2 * AMOUNTS.age)[:30]
    with pytest.raises(xplain_cli.XplainError, match="mixes the values of real rows"):
        xplain_cli.explain(consistent_only, frame, row=0)


@pytest.mark.parametrize("step", ["prepare", "finish"])
def test_functions_before_and_after_the_model_are_capped_too(xplain, server, step):
    frame = AMOUNTS[:120]
    model = Ridge().fit(AMOUNTS, RISK)

    def predict(rows):
        if step == "prepare":
            return model.predict(rows.assign(age=rows.age / 10))
        return model.predict(rows) ** 2

    stopped = xplain(*command(dumped(model), frame, f"--{step}", f"{server}:{step}"))
    assert stopped.fails("413", "--chunk-rows")
    assert advice_is_right(xplain, stopped, frame, predict)


def test_the_cap_is_saved_in_a_models_file(xplain, server):
    frame = AMOUNTS[:120]
    arguments = command("model.toml", frame)
    flags = ["--chunk-rows", LIMIT, "--save", "model.toml"]
    assert xplain("inspect", f"{server}:predict", "data.csv", *flags).status == 0
    assert f"chunk_rows = {LIMIT}" in Path("model.toml").read_text()
    assert is_right(xplain(*arguments), frame, truth)


def test_the_cap_holds_in_workers(xplain, server):
    distributed = pytest.importorskip("distributed")
    frame = AMOUNTS[:20]
    settings = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(protocol="tcp://", host="127.0.0.1", **settings) as cluster:
        flags = ["--chunk-rows", LIMIT, "--scheduler", cluster.scheduler_address]
        assert is_right(xplain(*command(f"{server}:predict", frame, *flags)), frame, truth)


class CountingNeighbours(KNeighborsRegressor):
    most_rows = 0

    def predict(self, rows):
        CountingNeighbours.most_rows = max(CountingNeighbours.most_rows, rows.shape[0])
        return super().predict(rows)


@pytest.mark.slow
@pytest.mark.parametrize("sparse_threshold", [0, 1], ids=["dense", "sparse"])
def test_the_cap_changes_no_value_of_a_pipeline_in_python(sparse_threshold):
    encode = make_column_transformer(
        (OneHotEncoder(), ["town"]), remainder="passthrough", sparse_threshold=sparse_threshold
    )
    frame = LOANS[["town", "age", "rate"]][:40]
    model = make_pipeline(encode, CountingNeighbours(40, weights=lambda d: np.exp(-d / 20)))
    model.fit(frame, RISK[:40])
    whole = xplain_cli.explain(model, frame, row=3, jobs=1)
    CountingNeighbours.most_rows = 0
    capped = xplain_cli.explain(model, frame, row=3, jobs=1, chunk_rows=7)
    assert CountingNeighbours.most_rows == 7
    assert_allclose(capped.contributions, whole.contributions, atol=1e-9)
