"""A model runs on the library versions that saved it. Some of these use the package index."""

import http.server
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
import xgboost
from numpy.testing import assert_allclose
from samples import ROOT, TITANIC, numbers
from sklearn.linear_model import Ridge

import xplain_cli
from xplain_cli.environments import uv
from xplain_cli.environments.versions import specifiers
from xplain_cli.models.loaders.needs import ENDS, Requirements, needs_of

FRAME, TARGET = numbers(30)
HOMES = {
    "scikit-learn 1.2": ["scikit-learn==1.2.2", "numpy==1.24.4", "pandas==1.5.3", "scipy==1.10.1"],
    "LightGBM 3.3": ["lightgbm==3.3.5", "scikit-learn==1.3.2", "numpy<2", "pandas<2.2"],
}


def trained_at_home(name, folder):
    """Trains the models in an environment of their own, and returns that."""
    if not (python := uv.find_python("3.11", folder) or uv.find_python("3.10", folder)):
        pytest.skip("These versions need Python 3.10 or 3.11")
    packages = uv.resolve(folder, ["--python", python], requirements=HOMES[name])
    uv.create(folder, python)
    uv.install(folder, packages, "--python", "env")
    script = [
        folder / "env/bin/python",
        "-B",
        ROOT / "tests/support/train_at_home.py",
        TITANIC,
        folder,
    ]
    subprocess.run(script, check=True)
    return folder / "env"


def at_home(name):
    return json.loads(Path(f"{name}.out").read_text())


def files_of(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def started(*arguments):
    command = [sys.executable, "-m", "xplain_cli", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def saved_as(version, model, name="model.pkl"):
    """A pickle that says that another scikit-learn saved it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", version)
        Path(name).write_bytes(pickle.dumps(model))
    FRAME.to_csv("data.csv", index=False)
    return name, "data.csv"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XPLAIN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def index(monkeypatch, tmp_path):
    """A package index with nothing on it, which pip is set to use. Gives the paths asked for."""
    asked = []

    class Empty(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        def log_message(self, *arguments):
            pass

    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Empty) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = f"[global]\nindex-url = http://127.0.0.1:{server.server_port}/simple\n"
        (tmp_path / "pip.conf").write_text(settings + "extra-index-url =\nfind-links =\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        server.asked = asked
        yield server
        server.shutdown()


@pytest.mark.slow
def test_old_pickles_give_the_predictions_that_they_gave_at_home(
    xplain, fresh_xplain, tmp_path, cache
):
    trained_at_home("scikit-learn 1.2", tmp_path)
    killed = started("inspect", "forest.pkl")
    assert "Fetching an environment with scikit-learn 1.2.2" in killed.stderr.readline()
    time.sleep(0.5)
    killed.kill()
    together = [started("batch", "forest.pkl", TITANIC, "--json") for _ in range(2)]
    for run in together:
        records = list(map(json.loads, run.communicate()[0].splitlines()))
        assert_allclose([each["prediction"] for each in records], at_home("forest"), atol=1e-12)
        assert records[0]["method"] == "tree"
    assert len(list(cache.glob("scikit-learn-*"))) == 1

    for name, method in (("boosting", "tree"), ("logistic", "additive")):
        piped = fresh_xplain("batch", f"{name}.pkl", "-", "--json", input=TITANIC.read_bytes())
        assert_allclose(piped.predictions, at_home(name), atol=1e-12)
        raw = xplain("explain", f"{name}.pkl", TITANIC, "--row", 5, "--raw", "--json")
        assert raw.json["method"] == method and "Fetching" not in raw.err
    assert xplain("explain", "forest.pkl", TITANIC, "--row", 5000).fails("no row 5000")
    assert xplain("explain", "forest.pkl", TITANIC, "--row", 1, "--error", 0).status == 2
    assert xplain("report", "forest.pkl", TITANIC, "-o", "report.html").status == 0
    assert "sklearn 1.2.2" in Path("report.html").read_text("utf-8")

    copies = 12  # They take some seconds, which leaves time to stop the run twice.
    pd.concat([pd.read_csv(TITANIC)] * copies).to_csv("long.csv", index=False)
    long = ["batch", "logistic.pkl", "long.csv", "--background", TITANIC, "-o", "out.csv"]
    for stop, status in ((signal.SIGINT, 130), (signal.SIGTERM, 143)):
        run = started(*long, "--resume")
        while not Path("out.csv.partial/state.json").exists() and run.poll() is None:
            time.sleep(0.02)
        time.sleep(1.5 * (stop == signal.SIGTERM))
        run.send_signal(stop)
        assert (run.communicate()[1].count("Traceback"), run.returncode) in ((0, status), (0, 0))
    assert Path("out.csv").exists() or xplain(*long, "--resume").status == 0
    assert_allclose(pd.read_csv("out.csv").prediction, at_home("logistic") * copies, atol=1e-12)


@pytest.mark.slow
def test_an_environment_that_is_named_or_active_is_used_and_not_changed(
    xplain, tmp_path, cache, monkeypatch
):
    home = trained_at_home("LightGBM 3.3", tmp_path)
    before, command = files_of(home), ["batch", "lightgbm.pkl", TITANIC, "--json"]
    found = xplain(*command, "--python", home)
    assert_allclose(found.predictions, at_home("lightgbm"), atol=1e-12)
    assert "general method" not in found.err
    monkeypatch.setenv("VIRTUAL_ENV", str(home))
    environment = xplain("inspect", "lightgbm.pkl", "--json").json["environment"]
    assert environment["executable"] == str(home / "bin/python")
    assert files_of(home) == before and not list(cache.glob("scikit-learn-*"))
    monkeypatch.delenv("VIRTUAL_ENV")

    assert_allclose(xplain(*command).predictions, at_home("lightgbm"), atol=1e-12)
    Path("requirements.txt").write_text("scikit-learn==1.3.1  # a comment\ntyper==0.4.2\nidna\n")
    flags = ["--requirements", "requirements.txt", "--save", "model.toml"]
    assert xplain("inspect", "lightgbm.pkl", *flags).status == 0
    versions = xplain("inspect", "model.toml", "--json").json["environment"]["versions"]
    assert (versions["scikit-learn"], versions["lightgbm"][:3]) == ("1.3.1", "3.3")
    assert versions["numpy"] < "2"


def test_the_index_that_pip_uses_is_asked_only_for_known_packages(xplain, index, cache):
    Path("mlflow").mkdir()
    Path("mlflow/MLmodel").write_text("flavors:\n  sklearn:\n    pickled_model: model.pkl\n")
    Path("mlflow/requirements.txt").write_text("scikit-learn==1.3.2\nstrangers-package==1.0\n")
    saved_as("1.3.2", Ridge().fit(FRAME, TARGET), "mlflow/model.pkl")
    assert xplain("inspect", "mlflow").fails("no wheels of", "scikit-learn 1.3.2", "--python PATH")
    assert index.asked and not any("stranger" in path for path in index.asked)
    assert not any(cache.iterdir())


def test_no_network(xplain, index, cache):
    index.shutdown()
    index.server_close()
    found = xplain("batch", *saved_as("1.3.2", Ridge().fit(FRAME, TARGET)))
    assert found.fails("could not be fetched", "--python PATH")


@pytest.mark.slow
def test_no_fitting_python(xplain, cache, monkeypatch):
    if sys.version_info < (3, 11):
        pytest.skip("This Python fits")
    monkeypatch.setattr(uv, "find_python", lambda version, folder: None)
    found = xplain("batch", *saved_as("1.0.2", Ridge().fit(FRAME, TARGET)))
    assert found.fails("Python 3.10 is needed")
    assert found.suggestions == [["python", "install", "3.10"]]


def test_what_needs_no_download(xplain, index, cache):
    model = Ridge().fit(FRAME, TARGET)
    files = saved_as(sklearn.__version__, model)
    assert xplain("batch", *files).err == "" and not cache.exists()
    assert xplain("batch", *saved_as("0.24.2", model)).fails("scikit-learn 0.24.2", "1.0 or later")
    refused = xplain("batch", *saved_as("1.3.2", model), "--python", "current")
    assert refused.fails("1.3.2", sklearn.__version__) and refused.suggestions == [
        ["batch", *files]
    ]
    assert xplain("batch", *files, "--python", "data.csv").fails("not a Python interpreter")
    assert xplain("batch", *files, "--requirements", "none.txt").fails("no file none.txt")
    assert xplain("compare", files[0], *saved_as("1.4.2", model, "b.pkl")).fails("1.3.2 and 1.4.2")
    assert not index.asked


def test_in_python_the_error_gives_a_command(xplain):
    files = saved_as("1.3.2", Ridge().fit(FRAME, TARGET))
    with pytest.raises(xplain_cli.XplainError, match=r"\n  xplain inspect model\.pkl$"):
        xplain_cli.explain(*files)
    with pytest.raises(xplain_cli.XplainError, match=r"xplain inspect model\.pkl --python \.venv"):
        xplain_cli.explain(*files, python=".venv")


def test_a_version_deep_in_a_large_file_is_found(xplain, index, cache):
    padding = np.zeros(ENDS)
    files = saved_as("1.3.2", {"a": padding, "model": Ridge().fit(FRAME, TARGET), "b": padding + 1})
    assert needs_of([Path(files[0])]).saved == {}
    assert xplain("batch", *files).fails("no wheels of scikit-learn 1.3.2")


@pytest.mark.parametrize(
    "save",
    [
        lambda model, path: path.write_bytes(pickle.dumps(model, 0)),
        lambda model, path: path.write_bytes(pickle.dumps(model, 3)),
        joblib.dump,
        lambda model, path: joblib.dump(model, path, compress=3),
        lambda model, path: joblib.dump(model, path, compress=("xz", 1)),
        skops.io.dump,
    ],
    ids=["protocol 0", "protocol 3", "joblib", "zlib", "xz", "skops"],
)
def test_the_version_is_read_from_every_way_of_saving(tmp_path, save):
    save(Ridge().fit(FRAME, TARGET), tmp_path / "model")
    assert needs_of([tmp_path / "model"]).saved["scikit-learn"] == sklearn.__version__


def test_the_versions_of_boosters(tmp_path):
    trees = xgboost.XGBRegressor(n_estimators=2).fit(FRAME, TARGET)
    joblib.dump([trees, lightgbm.LGBMRegressor(verbose=-1).fit(FRAME, TARGET)], tmp_path / "both")
    needs = needs_of([tmp_path / "both"])
    assert (needs.saved["xgboost"], needs.floors["lightgbm"]) == (xgboost.__version__, "4")
    for name in ("model.json", "model.ubj"):
        trees.get_booster().save_model(tmp_path / name)
        needs = needs_of([tmp_path / name])
        assert needs.saved == {"xgboost": ""}
        assert xgboost.__version__.startswith(needs.floors["xgboost"])


def test_a_file_from_a_later_xgboost_is_not_misread(xplain):
    xgboost.XGBRegressor(n_estimators=2).fit(FRAME, TARGET).get_booster().save_model("model.json")
    saved = json.loads(Path("model.json").read_text())
    Path("model.json").write_text(json.dumps(saved | {"version": [99, 0, 0]}))
    assert xplain("inspect", "model.json", "--python", "current").fails("XGBoost 99.0")


def test_companions_are_of_their_time():
    found = specifiers(Requirements({"xgboost": "1.7.6"}), exactly=True)
    assert [found[name] for name in ("xgboost", "scikit-learn", "numpy")] == [
        "==1.7.6",
        "<1.6",
        "<2",
    ]
    found = specifiers(Requirements({"scikit-learn": "1.6.1"}, {"pandas": "3"}), exactly=False)
    assert (found["scikit-learn"], found["pandas"]) == ("==1.6.*", ">=3")
