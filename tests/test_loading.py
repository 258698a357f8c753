import pickle
import subprocess
import sys

import cloudpickle
import joblib
import pytest
import sklearn
import skops.io
from numpy.testing import assert_allclose
from samples import Formula, numbers
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

FRAME, TARGET = numbers(20)
MODEL = make_pipeline(StandardScaler(), Ridge()).fit(FRAME, TARGET)
PICKLED = pickle.dumps(MODEL)

TRAINING_SCRIPT = """
import joblib, pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVR

def add_product(frame):
    return frame.assign(product=frame.x0 * frame.x1 * FACTOR)

class Clip(TransformerMixin, BaseEstimator):
    def fit(self, frame, target=None):
        return self
    def transform(self, frame):
        return frame.clip(-2, 2)

FACTOR = 3
frame = pd.read_csv("data.csv")
model = make_pipeline(FunctionTransformer(add_product), Clip(), SVR())
model.fit(frame, frame.x0 * frame.x2)
joblib.dump(model, "model.pkl")
print(*model.predict(frame))
"""


@pytest.fixture
def load(xplain, tmp_path):
    def call(content, *flags, name="model.pkl"):
        FRAME.to_csv(tmp_path / "data.csv", index=False)
        if callable(content):
            content(tmp_path / name)
        else:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else pickle.dumps(content)
            )
        return xplain("batch", name, "data.csv", "--json", *flags)

    return call


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.pkl", PICKLED),
        ("model.bin", cloudpickle.dumps(MODEL)),
        ("model.joblib", lambda path: joblib.dump(MODEL, path)),
        ("model.pkl", lambda path: joblib.dump(MODEL, path, compress=3)),
        ("model.pkl.xz", lambda path: joblib.dump(MODEL, path)),
        ("model.skops", lambda path: skops.io.dump(MODEL, path)),
    ],
    ids=["pickle", "cloudpickle", "joblib", "compressed", "xz", "skops"],
)
def test_every_way_of_saving(load, name, content):
    assert_allclose(load(content, name=name).predictions, MODEL.predict(FRAME))


def test_skops_with_untrusted_types_is_refused(load):
    found = load(lambda path: skops.io.dump(Formula(None), path), name="model.skops")
    assert found.fails("samples.Formula", "trust")


def test_a_dict_that_holds_the_model(load):
    assert_allclose(load({"model": MODEL, "score": 0.9}).predictions, MODEL.predict(FRAME))
    assert "'scaler'" in load({"model": MODEL[-1], "scaler": MODEL[0]}).err
    both = {"old": Ridge().fit(FRAME, -TARGET), "new": MODEL}
    assert load(both).fails("--key", "'old', 'new'")
    assert load(both, "--key", "newest").fails("'newest'", "'old', 'new'")
    assert_allclose(load(both, "--key", "new").predictions, MODEL.predict(FRAME))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n", ["git lfs pull"]),
        (b"", ["empty"]),
        (b"hello there", ["does not load"]),
        (Ridge(), ["not been fitted"]),
        (make_pipeline(StandardScaler(), Ridge()), ["not been fitted"]),
        (GridSearchCV(Ridge(), {}), ["not been fitted"]),
        (MODEL[0], ["StandardScaler", "no predict"]),
        (KMeans(2).fit(FRAME), ["clusters"]),
        (b"cimblearn\nPipeline\n.", ["pip install imbalanced-learn"]),
        (b"cmy_features\nClip\n.", ["--import my_features.py"]),
    ],
)
def test_a_file_that_is_no_usable_model_says_why(load, content, words):
    assert load(content).fails(*words)


@pytest.mark.parametrize("compress", [0, 3])
def test_a_cut_off_file(load, compress, tmp_path):
    joblib.dump(MODEL, tmp_path / "whole", compress=compress)
    whole = (tmp_path / "whole").read_bytes()
    for length in range(30, len(whole) - 30, 37):
        assert load(whole[:length]).fails("cut off")


def test_swapped_arguments(xplain, save):
    model, data = save(MODEL, FRAME)
    assert xplain("batch", data, model).fails("swapped")


def test_another_scikit_learn_is_named_with_the_command_that_mends_it(load, monkeypatch):
    monkeypatch.setattr(sklearn.base, "__version__", "1.3.2")
    older = pickle.dumps(MODEL)
    monkeypatch.setattr(sklearn.base, "__version__", sklearn.__version__)
    assert load(older).fails(sklearn.__version__, "pip install scikit-learn==1.3.2")


def test_code_from_the_training_script(fresh_xplain, tmp_path):
    numbers(150, 9)[0].to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "train.py").write_text(TRAINING_SCRIPT)
    expected = subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path).split()
    saved = (tmp_path / "model.pkl").stat().st_mtime_ns
    assert fresh_xplain("batch", "model.pkl", "data.csv").fails("'add_product'", "--import")
    found = fresh_xplain(
        "batch", "model.pkl", "data.csv", "--import", "train.py", "--json", "--background-size", 3
    )
    assert_allclose(found.predictions, list(map(float, expected)))
    assert (tmp_path / "model.pkl").stat().st_mtime_ns == saved, "it must not train again"


def test_a_cloudpickle_that_crashes_the_interpreter(fresh_xplain, save, tmp_path):
    def crash(frame):
        import os
        import signal

        os.kill(os.getpid(), signal.SIGSEGV)

    class Model:
        def __init__(self, function):
            self.predict = function

    found = fresh_xplain("batch", *save(Model(crash), FRAME, by_value=True), "-o", "out.csv")
    assert found.fails("crashed", "another version of Python")
    assert not (tmp_path / "out.csv").exists()
    sound = save(Model(lambda frame: print("noise") or frame.x0), FRAME, by_value=True)
    assert_allclose(fresh_xplain("batch", *sound, "--json").predictions, FRAME.x0)
