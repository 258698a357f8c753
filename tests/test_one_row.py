"""A prepared Explainer as a service uses it: one row at a time, from threads, and from a pickle."""

import http.client
import json
import pickle
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import threadpoolctl
import xgboost
from numba.core import event
from numpy.testing import assert_allclose, assert_array_equal
from samples import ROOT, TITANIC, encoded, mixed, thirds, with_categories
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression

from xplain_cli import Explainer, XplainError
from xplain_cli.algorithms import compiling  # noqa: F401 - It starts the kernels.
from xplain_cli.algorithms.treeshap.one_row import LeafClasses, RowSets

TABLE, TARGET = mixed(900)
TABLE = pd.concat([TABLE, TABLE[:200], TABLE[:50]], ignore_index=True)  # Equal rows get weights.
TARGET = np.concatenate([TARGET, TARGET[:200], TARGET[:50]])
CODED = with_categories(TABLE)
BOOSTED = encoded(xgboost.XGBClassifier(n_estimators=20, n_jobs=1), TABLE).fit(TABLE, TARGET > 1)
FOREST = encoded(RandomForestRegressor(4, random_state=0), TABLE).fit(TABLE, TARGET)
THREE = lightgbm.LGBMClassifier(n_estimators=8, min_data_per_group=2, n_jobs=1, verbose=-1).fit(
    CODED, thirds(TARGET)
)


@pytest.mark.parametrize(
    ("model", "table", "options", "way"),
    [
        (BOOSTED, TABLE, {"raw": True}, LeafClasses),
        (BOOSTED, TABLE, {"method": "sample"}, LeafClasses),
        (BOOSTED, TABLE, {"method": "sample", "background_size": 300}, LeafClasses),
        (THREE, CODED, {"method": "sample", "all_classes": True}, LeafClasses),
        (FOREST, TABLE, {}, RowSets),
        (FOREST, TABLE, {"background_size": 300}, RowSets),
    ],
)
def test_a_row_has_the_same_digits_alone_and_no_call_compiles(
    monkeypatch, model, table, options, way
):
    explainer, add, calls = Explainer(model, table, **options), way.add, []
    monkeypatch.setattr(way, "add", lambda *given: calls.append(add(*given)))
    with event.install_recorder("numba:compile") as compilations:
        batch = explainer.explain(table[:70])
        assert not calls
        for row in range(0, 70, 7):
            alone, own = explainer.explain(table[row : row + 1]), batch[batch.row == row]
            for name in ("contributions", "std_errors", "background_errors", "evaluations"):
                assert_array_equal(getattr(alone, name), getattr(own, name))
    assert calls and not compilations.buffer


def test_a_row_may_be_a_dict():
    explainer = Explainer(BOOSTED, TABLE)
    blank = int(TABLE.x3.isna().argmax())
    rows = json.loads(TABLE.iloc[[0, blank]].to_json(orient="records"))
    expected = explainer.explain(TABLE.iloc[[0, blank]]).contributions
    assert rows[1]["x3"] is None
    assert_array_equal(explainer.explain(rows).contributions, expected)
    assert_array_equal([explainer.explain(row).contributions[0] for row in rows], expected)
    with pytest.raises(XplainError, match="'tall' in column 'x0'"):
        explainer.explain(rows[0] | {"x0": "tall"})


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [BOOSTED, FOREST, encoded(LogisticRegression(), TABLE).fit(TABLE, TARGET > 1)]
)
def test_calls_from_several_threads(model):
    explainer = Explainer(model, TABLE, method="auto" if model is FOREST else "sample")
    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(6) as pool:
        before = threadpoolctl.threadpool_info()
        found = list(pool.map(explainer.explain, TABLE[:36].to_dict("records")))
        assert threadpoolctl.threadpool_info() == before
    expected = explainer.explain(TABLE[:36]).contributions
    assert_allclose([each.contributions[0] for each in found], expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("from_files", [False, True])
def test_a_pickled_explainer_needs_no_files(save, monkeypatch, from_files):
    monkeypatch.setattr("xplain_cli.io.source.CELLS_PER_CHUNK", 3000)
    files = save(BOOSTED, TABLE)
    explainer = Explainer(*(files if from_files else (BOOSTED, TABLE)), method="sample")
    content = pickle.dumps(explainer)
    for file in files:
        file.unlink()
    assert (
        pickle.loads(content).explain(TABLE[:1]).to_dict() == explainer.explain(TABLE[:1]).to_dict()
    )


def test_the_example_service(models):
    make_server = runpy.run_path(str(ROOT / "examples/service.py"))["make_server"]
    passengers = pd.read_csv(TITANIC)

    def post(content):
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request("POST", "/", content)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    with make_server(Explainer(models / "titanic.pkl", TITANIC), 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        status, body = post(passengers.iloc[0].to_json())
        refusals = [post(each) for each in ('{"age": 3}', json.dumps(str(TITANIC)), "{")]
        server.shutdown()
    expected = joblib.load(models / "titanic.pkl").predict_proba(passengers[:1])[0, 1]
    assert (status, body["score"]) == (200, pytest.approx(expected))
    assert [each["feature"] for each in body["reasons"]][:2] == ["sex", "pclass"]
    assert [status for status, _ in refusals] == [400] * 3 and "sex" in refusals[0][1]["error"]
