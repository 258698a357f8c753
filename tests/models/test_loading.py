import pickle
import subprocess
import sys

import cloudpickle
import joblib
import pytest
import skops.io
from numpy.testing import assert_allclose
from samples import Formula, numbers
from sklearn.cluster import Birch
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder, StandardScaler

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
        (Birch().fit(FRAME), ["clusters"]),
        (b"cmy_features\nClip\n.", ["--import my_features.py", "--python PATH"]),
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


@pytest.mark.slow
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


SCRIPTS = {
    "its function is imported": "from features import shift",
    "it trains before it defines": """
early = SVR().fit(frame, frame.x0)
joblib.dump(early, "model.pkl")
frame.to_csv("data.csv", index=False)
def shift(frame):
    return frame + 1
""",
    "a table is built in steps": """
import numpy as np
rng = np.random.default_rng(0)
noise = rng.normal(size=3)
SHIFTS = {"x0": rng.normal()}
for name in ("x1", "x2"):
    SHIFTS[name] = frame[name].mean()
SHIFTS.update(x3=4)
def complete(table):
    table["x4"] = 5
complete(SHIFTS)
def choose():
    global SIGN
    SIGN = -1
choose()
def shift(frame):
    return frame + SIGN * pd.Series(SHIFTS)
""",
    "it defines under a guard": """
if __name__ == "__main__":
    STEP = 2
    def shift(frame):
        return frame + STEP
    joblib.dump(None, "model.pkl")
""",
}


def train(folder, definitions):
    """Runs a script that defines `shift` and saves a model, and returns its predictions."""
    FRAME.to_csv(folder / "data.csv", index=False)
    (folder / "code").mkdir()
    (folder / "code/features.py").write_text("def shift(frame):\n    return frame + 1\n")
    (folder / "code/train.py").write_text(f"""
import joblib, pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVR
frame = pd.read_csv("data.csv")
{definitions}
model = make_pipeline(FunctionTransformer(shift), SVR()).fit(frame, frame.x0 * frame.x2)
joblib.dump(model, "model.pkl")
print(*model.predict(frame))
""")
    printed = subprocess.check_output([sys.executable, "code/train.py"], cwd=folder)
    return list(map(float, printed.split()))


def stamps(folder):
    return [(folder / name).stat().st_mtime_ns for name in ("model.pkl", "data.csv")]


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_import_runs_only_what_the_model_needs(fresh_xplain, tmp_path, name):
    expected, before = train(tmp_path, SCRIPTS[name]), stamps(tmp_path)
    found = fresh_xplain("batch", "model.pkl", "data.csv", "--import", "code/train.py", "--json")
    assert_allclose(found.predictions, expected)
    assert stamps(tmp_path) == before and "needs nothing" not in found.err


@pytest.mark.slow
def test_import_stops_before_needed_code_overwrites_a_file(fresh_xplain, tmp_path):
    definitions = """
def main():
    joblib.dump(None, "model.pkl")
    return 2
STEP = main()
def shift(frame):
    return frame + STEP
"""
    train(tmp_path, definitions)
    before = stamps(tmp_path)
    found = fresh_xplain("batch", "model.pkl", "data.csv", "--import", "code/train.py")
    assert found.fails("line 11", "overwrite model.pkl") and stamps(tmp_path) == before


def test_an_import_that_is_not_needed_is_not_run(load, tmp_path):
    (tmp_path / "unneeded.py").write_text("raise SystemExit")
    found = load(MODEL, "--import", "unneeded.py")
    assert found.status == 0 and "needs nothing from --import unneeded.py" in found.err


def leave(frame):
    sys.exit(0)


def test_a_model_that_exits_is_an_error(load):
    assert load(Formula(leave)).fails("sys.exit(0)")


def test_steps_that_the_model_holds_or_cannot_need_are_left_alone(load):
    harmless = {"model": MODEL, "scaler": MODEL[0], "labels": LabelEncoder(), "means": FRAME.mean()}
    assert_allclose(load(harmless).predictions, MODEL.predict(FRAME))


@pytest.mark.slow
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
