"""Native files, functions, MLflow folders and skops, written by the libraries themselves."""

import gzip
import pickle
import zipfile
from pathlib import Path

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from answers import check
from numpy.testing import assert_allclose
from oracle import probability
from samples import encoded, mixed, numbers, thirds, with_categories
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from xplain_cli import explain

TABLE, TARGET = mixed(200)
TABLE = TABLE.drop(columns="x2").replace("crème", "cream")
FRAME = with_categories(TABLE)
NUMBERS, VALUES = numbers(60, 4)
TARGETS = {
    "Classifier": (TARGET > 1).astype(int),
    "three classes": thirds(TARGET),
    "Regressor": TARGET,
    "Poisson": TARGET.abs().round(),
}
CATBOOST = {"iterations": 8, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def trained(library, task):
    kind = "Regressor" if task in ("Regressor", "Poisson") else "Classifier"
    poisson, target = task == "Poisson", TARGETS[task]
    if library == "xgboost":
        settings = {"objective": "count:poisson"} if poisson else {}
        model = getattr(xgboost, f"XGB{kind}")(
            n_estimators=30, enable_categorical=True, early_stopping_rounds=2, n_jobs=1, **settings
        )
        held_out = [(FRAME[150:], target[150:])]
        return model.fit(FRAME[:150], target[:150], eval_set=held_out, verbose=False)
    if library == "lightgbm":
        settings = {"objective": "poisson"} if poisson else {}
        model = getattr(lightgbm, f"LGBM{kind}")(n_estimators=8, verbose=-1, n_jobs=1, **settings)
        return model.fit(FRAME, target)
    settings = CATBOOST | ({"loss_function": "Poisson"} if poisson else {})
    model = getattr(catboost, f"CatBoost{kind}")(cat_features=["colour", "size"], **settings)
    return model.fit(TABLE, target)


def saved(model, name):
    if isinstance(model, catboost.CatBoost):
        model.save_model(name, "json" if name.endswith("json") else "cbm")
    else:
        getattr(model, "booster_", model).save_model(name)
    return Path(name)


def same_answers(xplain, name, model, *flags):
    joblib.dump(model, "model.pkl")
    TABLE.head(30).to_csv("data.csv", index=False)
    # So few rows cannot confirm the levels for an XGBoost that stores no labels.
    found, expected = (
        xplain("batch", each, "data.csv", "--json", "--jobs", 1, "--accept", "levels", *flags)
        for each in (name, "model.pkl")
    )
    assert found.records == expected.records and "general method" not in found.err.replace(
        expected.err, ""
    )


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize(
    ("library", "name"),
    [("xgboost", "m.json"), ("xgboost", "m.ubj"), ("lightgbm", "m.txt"), ("catboost", "m.cbm")],
)
def test_a_native_file_gives_what_the_pickle_does(xplain, library, name, task):
    saved(model := trained(library, task), name).rename("by content.pkl")
    same_answers(xplain, "by content.pkl", model, "--method", "exact")
    same_answers(xplain, "by content.pkl", model, "--raw")


def test_a_booster_and_catboost_json_against_brute_force(xplain):
    booster = xgboost.train({}, xgboost.DMatrix(NUMBERS, VALUES), 5)
    predict = booster.inplace_predict
    check(xplain, saved(booster, "m.json"), NUMBERS, predict, method="tree")
    model = catboost.CatBoostRegressor(**CATBOOST).fit(NUMBERS, VALUES)
    check(xplain, saved(model, "c.json"), NUMBERS, model.predict, method="tree")


def test_lightgbm_text_with_windows_line_ends(xplain):
    path = saved(model := trained("lightgbm", "Regressor"), "m.txt")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    same_answers(xplain, "m.txt", model)


@pytest.mark.parametrize(
    ("library", "name"),
    [("xgboost", "m.json"), ("xgboost", "m.ubj"), ("lightgbm", "m.txt"), ("catboost", "m.cbm")],
)
def test_a_cut_off_native_file(xplain, library, name):
    whole = saved(trained(library, "Classifier"), name).read_bytes()
    for length in (40, len(whole) // 3, len(whole) // 2, len(whole) - 30):
        Path(name).write_bytes(whole[:length])
        assert xplain("inspect", name).fails("damaged")


def archive(*members):
    def write(path):
        with zipfile.ZipFile(path, "w") as file:
            for member in members:
                file.writestr(member, "")

    return write


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'<?xml version="1.0"?>\n<PMML version="4.4">', ["PMML", "score.py:predict"]),
        (archive("net/data.pkl", "net/version"), ["PyTorch", "ONNX"]),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), ["PyTorch"]),
        (archive("config.json", "model.weights.h5"), ["Keras"]),
        (b"\x89HDF\r\n\x1a\n", ["Keras"]),
        (archive("model.ini"), ["H2O"]),
        (gzip.compress(b"X\n\0\0\0\x03\0\x04\x03\x01"), ["R format", "xgb.save"]),
        (gzip.compress(b"tree\nversion=v4\n"), ["compressed LightGBM", "unpack"]),
        (b"PK\x03\x04 and no more", ["damaged"]),
        (
            lambda path: trained("xgboost", "Regressor").get_booster().dump_model(path),
            ["save_model"],
        ),
        (b"cos\nmkdir\n(Vran\ntR", ["damaged"]),
    ],
    ids=lambda each: each[0] if isinstance(each, list) else "",
)
def test_a_format_that_is_not_read_is_named(xplain, content, words):
    content("model") if callable(content) else Path("model").write_bytes(content)
    assert xplain("inspect", "model").fails(*words)
    assert not Path("ran").exists()


@pytest.mark.parametrize("protocol", range(6))
def test_every_pickle_protocol(xplain, protocol):
    Path("model").write_bytes(pickle.dumps(model := Ridge().fit(NUMBERS, VALUES), protocol))
    check(xplain, "model", NUMBERS, model.predict, method="additive")


def test_trust_takes_the_flags_that_the_refusal_prints(xplain):
    model = RandomForestRegressor(3, max_depth=3).fit(NUMBERS, VALUES)
    skops.io.dump(model, "model.bin")
    refusal = xplain("inspect", "model.bin", "--trust", "another.Type")
    assert refusal.fails("--trust sklearn.tree._tree.Tree")
    flags = refusal.err.rpartition(" add ")[2].strip(".\n").split()
    check(xplain, "model.bin", NUMBERS, model.predict, *flags, method="tree")
    assert xplain("inspect", "model.bin", "--trust", "all").status == 0


def test_a_function_in_a_script(xplain):
    Path("code").mkdir()
    Path("code/weights_of_score.py").write_text("SLOPE = 3")
    Path("code/score.py").write_text(
        "from weights_of_score import SLOPE\nprint('loading')\n"
        "def predict(rows):\n    return SLOPE * rows.x0 * rows.x1 + (rows.colour == 'red')\n"
        "if __name__ == '__main__':\n    raise SystemExit\n"
    )
    read = TABLE[["x0", "x1", "colour"]]
    check(
        xplain,
        "code/score.py:predict",
        read,
        lambda f: 3 * f.x0 * f.x1 + (f.colour == "red"),
        file=TABLE,
    )
    assert xplain("inspect", "code/score.py:score").fails("no 'score'", "'predict'")
    assert xplain("inspect", "code/score.py").fails("score.py:predict")
    assert xplain("inspect", "score.py:predict").fails("no file score.py")
    Path("broken.py").write_text("open('weights.pt')")
    assert xplain("inspect", "broken.py:predict").fails("broken.py raised", "weights.pt")


def test_a_script_may_not_overwrite_a_file(xplain):
    Path("model.pkl").write_text("precious")
    Path("train.py").write_text("open('model.pkl', 'w')\ndef predict(rows): ...")
    assert xplain("inspect", "train.py:predict").fails("overwrite model.pkl")
    assert Path("model.pkl").read_text() == "precious"


def test_a_callable_in_python():
    found = explain(lambda rows: 2 * rows.x0, NUMBERS, row=0, jobs=1)
    assert found.features == ("x0",)
    assert_allclose(found.contributions[0], [2 * (NUMBERS.x0[0] - NUMBERS.x0.mean())])
    model = Ridge().fit(NUMBERS, VALUES)
    by_method = explain(model.predict, NUMBERS.assign(target=VALUES), row=0, jobs=1)
    assert_allclose(by_method.contributions, explain(model, NUMBERS, row=0).contributions)


def test_a_function_may_name_its_columns():
    def predict(rows):
        return rows.to_numpy() @ [1, 2]

    predict.feature_names_in_ = ["x3", "x1"]
    found = explain(predict, NUMBERS, row=0, jobs=1).to_frame("long").set_index("feature")
    expected = (NUMBERS.iloc[0] - NUMBERS.mean())[["x3", "x1"]] * [1, 2]
    assert found.contribution.to_dict() == pytest.approx(expected.to_dict())


def test_clusterers(xplain):
    means = make_pipeline(StandardScaler(), KMeans(3, random_state=0)).fit(NUMBERS)
    joblib.dump(means, "means.pkl")
    check(xplain, "means.pkl", NUMBERS, lambda f: -means.transform(f)[:, 2], "--class", 2)
    found = xplain("batch", "means.pkl", "few.csv", "--json")
    assert [int(each["class"]) for each in found.records] == list(means.predict(NUMBERS[:12]))
    joblib.dump(mixture := GaussianMixture(3, random_state=0).fit(NUMBERS), "mixture.pkl")
    check(xplain, "mixture.pkl", NUMBERS, probability(mixture), "--class", 1)


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    return mlflow


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_an_mlflow_booster_gives_what_the_pickle_does(xplain, mlflow, library):
    model = trained(library, "Classifier")
    getattr(mlflow, library).save_model(model, "folder", pip_requirements=[])
    same_answers(xplain, "folder", model, "--method", "exact")


@pytest.mark.parametrize("form", ["cloudpickle", "skops"])
def test_an_mlflow_pipeline_gives_probabilities(xplain, mlflow, form):
    model = encoded(RandomForestClassifier(3, max_depth=3), TABLE).fit(TABLE, TARGET > 1)
    trusted = skops.io.get_untrusted_types(data=skops.io.dumps(model))
    mlflow.sklearn.save_model(
        model, "folder", serialization_format=form, skops_trusted_types=trusted, pip_requirements=[]
    )
    check(xplain, "folder", TABLE, probability(model), method="tree")
    assert form != "skops" or xplain("inspect", "folder/MLmodel").status == 0
    assert xplain("inspect", ".").fails("give folder")
    assert xplain("batch", "folder", "few.csv", "-o", "folder/out.csv").fails("input folder")
    Path("folder/MLmodel").write_text("flavors: [")
    assert xplain("inspect", "folder").fails("damaged")


def test_an_mlflow_signature_names_the_columns(xplain, mlflow):
    model = Ridge().fit(NUMBERS.to_numpy(), VALUES)
    signature = mlflow.models.infer_signature(NUMBERS)
    mlflow.sklearn.save_model(model, "folder", signature=signature, pip_requirements=[])
    file = NUMBERS.assign(target=VALUES).iloc[:, ::-1]
    check(xplain, "folder", NUMBERS, lambda f: model.predict(f.to_numpy()), file=file)


@pytest.mark.slow
def test_a_custom_mlflow_model_gets_its_signatures_types(xplain, mlflow):
    def score(rows):
        return rows.n * rows.x + (rows.zip == "007") + rows.flag

    class Custom(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return score(model_input)

    frame = pd.DataFrame(
        {"n": np.arange(12, dtype="int32"), "x": NUMBERS.x0[:12].astype("float32")}
    )
    frame = frame.assign(zip=["007", "7", "12"] * 4, flag=frame.x > 0).astype({"zip": object})
    signature = mlflow.models.infer_signature(frame)
    mlflow.pyfunc.save_model(
        "folder", python_model=Custom(), signature=signature, pip_requirements=[]
    )
    check(xplain, "folder", frame, score, file=frame.assign(extra=1))


def test_a_model_elsewhere_is_not_fetched(xplain):
    assert xplain("inspect", "models:/churn/3").fails("download")
