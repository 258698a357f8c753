"""Every format through the other commands: `inspect`, `compare`, `--resume` and Dask."""

import json
from pathlib import Path

import catboost
import distributed
import joblib
import lightgbm
import mlflow.pyfunc
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from samples import numbers
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from xplain_cli.engine import Engine
from xplain_cli.runtime.checkpoint import Checkpoint

FRAME, TARGET = numbers(30, 4)


def native(model, name):
    model.fit(FRAME, TARGET)
    getattr(model, "booster_", model).save_model(name)
    return [name], name, model.predict(FRAME)


def onnx():
    model = catboost.CatBoostRegressor(3, verbose=0, allow_writing_files=False)
    model.fit(FRAME, TARGET).save_model("model.onnx", format="onnx")
    return ["model.onnx"], "model.onnx", model.predict(FRAME)


def function():
    Path("slope_of_batches.py").write_text("def slope(): return 3")
    source = "from slope_of_batches import slope\ndef predict(rows): return slope() * rows.x0\n"
    Path("score.py").write_text(source)
    return ["score.py:predict"], "score.py", 3 * FRAME.x0


def pyfunc():
    class Product(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return model_input.x0 * model_input.x1

    mlflow.pyfunc.save_model("folder", python_model=Product(), pip_requirements=[])
    return ["folder"], "folder/MLmodel", FRAME.x0 * FRAME.x1


def prepared():
    scaler = StandardScaler().fit(FRAME)
    model = Ridge().fit(scaled := scaler.transform(FRAME), TARGET)
    joblib.dump(model, "model.pkl"), joblib.dump(scaler, "scaler.pkl")
    return ["model.pkl", "--prepare", "scaler.pkl"], "scaler.pkl", model.predict(scaled)


# Each saves a model, and returns its arguments, one of its files and its own predictions.
FORMATS = {
    "XGBoost": lambda: native(xgboost.XGBRegressor(n_estimators=3), "model.json"),
    "LightGBM": lambda: native(
        lightgbm.LGBMRegressor(n_estimators=3, min_child_samples=3, verbose=-1), "model.txt"
    ),
    "CatBoost": lambda: native(
        catboost.CatBoostRegressor(3, verbose=0, allow_writing_files=False), "model.cbm"
    ),
    "ONNX": onnx,
    "function": function,
    "MLflow": pyfunc,
    "prepared": prepared,
}


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """Its worker runs in a folder that has none of the models' files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("worker"))
        cluster = distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
    with cluster:
        yield cluster.scheduler_address


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_a_stopped_batch_is_finished_on_dask(xplain, monkeypatch, scheduler, name):
    (model, *flags), file, expected = FORMATS[name]()
    monkeypatch.setattr("xplain_cli.cli.guard.launch_for", lambda *arguments: None)  # Stay here.
    FRAME.to_csv("data.csv", index=False)
    flags += ["--method", "enumerate"]  # The worker need not compile.
    assert xplain("inspect", model, "data.csv", *flags).status == 0
    both = xplain("compare", model, model, "data.csv", "--row", 0, "--json", *flags)
    assert both.status == 0, both.err

    batch, append = ("batch", model, "data.csv", "-o", "out.csv", *flags), Checkpoint._append

    def append_and_stop(*arguments):
        append(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Engine, "rows_per_task", 10)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "_append", append_and_stop)
        assert xplain(*batch, "--jobs", 1).status == 130
    assert json.loads(Path("out.csv.partial/state.json").read_text())["rows"] == 10

    before = Path(file).read_bytes()
    if name != "ONNX":  # A space after it would make it no ONNX file.
        Path(file).write_bytes(before + b" ")
        assert xplain(*batch, "--resume").fails("file changed")
        Path(file).write_bytes(before)
    assert xplain(*batch, "--resume", "--scheduler", scheduler).status == 0
    assert_allclose(pd.read_csv("out.csv").prediction, expected, atol=1e-5)
