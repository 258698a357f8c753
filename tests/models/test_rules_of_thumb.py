"""The case that each of some small rules in `models/` is there for."""

import ast
import io
import tarfile
import urllib.error

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import LabelEncoder

from xplain_cli.core.errors import ModelError, XplainError
from xplain_cli.models.chain.kinds import as_step, from_statistics
from xplain_cli.models.chain.preparing import prepared
from xplain_cli.models.chain.steps import Fill, TableFunction
from xplain_cli.models.loaders.needs import needs_of
from xplain_cli.models.loaders.recognition import recognise
from xplain_cli.models.loaders.slicing import Program
from xplain_cli.models.memory import failed_in_training
from xplain_cli.models.model_code import call_model


@pytest.mark.parametrize(
    ("key", "stored"), [("sex", "sex_encoded"), ("sex", "le_sex"), ("le_sex", "sex")]
)
def test_an_encoder_finds_its_column_when_either_name_has_a_mark(key, stored):
    model = LinearRegression().fit(pd.DataFrame({stored: [0, 1]}), [10, 20])
    step = as_step("encoders", {key: LabelEncoder().fit(["f", "m"])})

    _, coding = prepared(model, [step], None).steps[0]

    assert coding.feature_names_in_ == ["sex"]
    assert coding.transform(pd.DataFrame({"sex": ["m", "f"]}))[stored].tolist() == [1, 0]


def test_a_mapping_that_is_named_for_medians_fills_blanks():
    assert as_step("train_medians", {"age": 40.0}).action == {"age": Fill(40.0)}


@pytest.mark.parametrize(
    "saved",
    [
        {"x_mean": [10, 20], "x_std": [1, 2], "y_std": [5, 5]},
        {"age": {"mean": 10, "std": 1}, "pay": {"mean": 20, "std": 2}},
        {"age": (10, 1), "pay": (20, 2)},
        (np.array([10, 20]), np.array([1, 2])),
        pd.DataFrame({"age": [10, 1], "pay": [20, 2]}, ["mean", "std"]),
    ],
)
def test_means_and_deviations_make_a_scaler_however_they_are_laid_out(saved):
    (scaler,) = from_statistics(saved).values()
    assert scaler.mean_.tolist() == [10, 20]
    assert scaler.scale_.tolist() == [1, 2]


def test_rows_that_a_function_has_sorted_are_put_back():
    step = TableFunction(lambda rows: rows.sort_values("age"), ["age"])
    assert step.transform(pd.DataFrame({"age": [3, 1, 2]}))["age"].tolist() == [3, 1, 2]


@pytest.mark.parametrize(
    ("script", "lines"),
    [
        ("import sys\nsys.path.append('lib')\nother = 2\nwanted = 1", [1, 2, 4]),
        ("import random\nrandom.seed(0)\nother = 2\nwanted = random.random()", [1, 2, 4]),
        ("wanted = make()\nwanted.to_csv('a')\nwanted.sort()", [1, 3]),
        ("wanted = make()\nscaled = wanted.fit_transform([])\nwanted.predict", [1, 2]),
        ("def fill(items): items.append(1)\nwanted = []\nfill(wanted)\nfill([])", [1, 2, 3]),
        ("wanted = 1\nif __name__ == '__main__':\n    wanted = 2", [1]),
        ("wanted = {}\ndef add(f): wanted[f] = 1\n@add\ndef step(): ...", [1, 2, 4]),
    ],
    ids=["setting", "seed", "output", "fitting", "argument", "guard", "registry"],
)
def test_the_lines_of_a_script_that_a_name_needs(script, lines):
    program = Program(ast.parse(script))
    needed = program.needed_for(["wanted"])
    assert sorted(program.statements[index].lineno for index in needed) == lines


@pytest.mark.parametrize(("status", "blames_rows"), [(422, True), (408, False), (429, False)])
def test_a_service_that_asks_for_another_try_has_refused_no_row(monkeypatch, status, blames_rows):
    monkeypatch.setattr("xplain_cli.models.model_code._SECONDS_BEFORE_RETRY", 0)

    def service(rows):
        raise urllib.error.HTTPError("", status, "", {}, None)

    with pytest.raises(XplainError) as raised:
        call_model(service, np.zeros((1, 1)), may_fail_by_chance=True)
    assert isinstance(raised.value, ModelError) == blames_rows


def test_a_compressed_tar_archive_is_named(tmp_path):
    path = tmp_path / "model.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("model.pkl"), io.BytesIO())
    with pytest.raises(XplainError, match="is a tar archive"):
        recognise(path)


@pytest.mark.parametrize(
    ("modules", "floors", "caps"),
    [
        (b"numpy._core.multiarray", {"numpy": "1.26.1"}, {}),
        (b"numpy._core.multiarray numpy.random._pickle", {"numpy": "2"}, {}),
        (b"pandas.core.indexes.numeric", {}, {"pandas": "2"}),
    ],
)
def test_a_module_that_was_renamed_dates_a_pickle(tmp_path, modules, floors, caps):
    path = tmp_path / "model.pkl"
    path.write_bytes(b"\x80\x04" + modules)
    needs = needs_of([path])
    assert needs.floors == floors
    assert needs.caps == caps


@pytest.mark.parametrize(("loss", "has_failed"), [(0.4, False), (5.0, True)])
def test_a_network_whose_loss_is_worse_than_guessing_has_failed(loss, has_failed):
    network = MLPClassifier()
    network.classes_ = np.array([0, 1])
    network.loss_ = loss
    assert failed_in_training(network) == has_failed
