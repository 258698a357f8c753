"""Random frames and models, from the saved file to the prediction.

XPLAIN_ROUND_TRIPS sets the number of cases, for a longer run.
"""

import os
from pathlib import Path

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from samples import numbers
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

ROWS = 80
LEVELS = [
    ["red", "green", "blue"],
    ["01", "02", "10"],
    ["1", "2", "3"],
    ["1.0", "1.5", "1.50"],
    ["None", "Mild", "Bad"],
    ["NA", "EU", "null"],
    ["1", "2", "None"],
    ["True", "False"],
    ["yes", "Yes", "YES"],
    [" a", "b ", "c"],
    ["≤50K", "Zürich", "東京"],
    ["a,b", 'say "hi"', "x;y", "two\nlines"],
    ["1e3", "inf", "-0"],
    ["1,000", "2,500", "3"],
    ["$5", "$10", "$20"],
    ["01/02/2024", "03/04/2024"],
    ["Total", "Partial", "?"],
    [1, 2, 3],
    [45_000, 2, -200],
    [0.1, 0.5, 2.0],
    [True, False],
]
NUMBERS = [
    lambda rng: rng.normal(size=ROWS),
    lambda rng: rng.normal(size=ROWS).astype(np.float32),
    lambda rng: rng.uniform(1, 9, ROWS).round(3),
    lambda rng: rng.lognormal(8, 2, ROWS).round(2),
    lambda rng: rng.integers(30_000, 50_000, ROWS),
    lambda rng: pd.array(rng.integers(5, size=ROWS), "Int64"),
    lambda rng: rng.random(ROWS) < 0.5,
]


def random_table(rng):
    """A frame, a target that depends on every column, and the names of the columns of levels."""
    frame, target, coded = pd.DataFrame(index=range(ROWS)), np.zeros(ROWS), []
    for number in range(rng.integers(2, 5)):
        name = rng.choice(["c{}", "net pay {}", "größe_{}"]).format(number)
        if number == 0 or rng.random() < 0.5:
            levels = LEVELS[rng.integers(len(LEVELS))]
            places = rng.integers(len(levels), size=ROWS)
            frame[name] = [levels[place] for place in places]
            target += 3 * rng.permutation(len(levels))[places]
            coded.append(name)
        else:
            frame[name] = NUMBERS[rng.integers(len(NUMBERS))](rng)
            target += 3 * frame[name].rank(pct=True).to_numpy(float)
        if rng.random() < 0.3 and frame[name].dtype != bool:
            blank = rng.random(ROWS) < 0.15
            blank &= np.arange(ROWS) % 2 == min(number, 1)  # CSV skips a row of only blanks.
            frame[name], target = frame[name].mask(blank), target - 4 * blank
    return frame, target, coded


class MeanEncoder(TransformerMixin, BaseEstimator):
    def __init__(self, columns):
        self.columns = columns

    def fit(self, frame, target):
        self.means_ = {
            c: pd.Series(target).groupby(frame[c]).mean().to_dict() for c in self.columns
        }
        return self

    def transform(self, frame):
        known = self.means_.items()
        encoded = {name: [means.get(cell, -9) for cell in frame[name]] for name, means in known}
        return frame.assign(**encoded).astype(float)


def copied(frame):
    return frame.copy()


def random_model(rng, frame, coded):
    """An unfitted model, and the frame as that library wants it."""
    forest = RandomForestRegressor(3, random_state=0)
    last = [SimpleImputer(), StandardScaler(), Ridge() if rng.random() < 0.5 else forest]
    kind = int(rng.integers(10))
    if kind < 3:
        encoder = OneHotEncoder(handle_unknown="ignore") if rng.random() < 0.6 else OrdinalEncoder()
        columns = make_column_transformer(
            (encoder, coded), remainder="passthrough", sparse_threshold=0
        )
        return make_pipeline(*[FunctionTransformer(copied)] * (kind > 0), columns, *last), frame
    if kind == 3:
        return make_pipeline(MeanEncoder(coded), *last), frame
    if kind in (4, 5):
        encoders = pytest.importorskip("category_encoders")
        encoder = rng.choice(
            [encoders.TargetEncoder, encoders.OneHotEncoder, encoders.CountEncoder]
        )
        return make_pipeline(encoder(cols=coded), *last), frame
    if kind == 6:
        settings = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        text = [name for name in coded if not pd.api.types.is_numeric_dtype(frame[name])]
        model = catboost.CatBoostRegressor(20, cat_features=text, **settings)
        return model, frame.fillna(dict.fromkeys(text, "missing"))
    model = [
        xgboost.XGBRegressor(n_estimators=5, enable_categorical=True),
        lightgbm.LGBMRegressor(
            n_estimators=5, min_child_samples=3, min_data_per_group=2, verbose=-1
        ),
        HistGradientBoostingRegressor(
            max_iter=5, min_samples_leaf=3, categorical_features="from_dtype"
        ),
    ][kind - 7]
    return model, frame.astype(dict.fromkeys(coded, "category"))


SEEDS = {*range(int(os.environ.get("XPLAIN_ROUND_TRIPS", 15))), 60, 393, 587}  # Those once failed.


@pytest.mark.slow
@pytest.mark.parametrize("seed", sorted(SEEDS))
def test_the_models_own_predictions_or_a_message_that_names_the_column(xplain, save, seed):
    rng = np.random.default_rng(seed)
    while True:
        frame, target, coded = random_table(rng)
        model, frame = random_model(rng, frame, coded)
        try:
            expected = model.fit(frame, target).predict(frame)
            break
        except (TypeError, ValueError, catboost.CatBoostError):  # It does not take such a frame.
            continue
    path, _ = save(model, frame)
    frame.to_parquet("data.parquet")
    for table in ("data.csv", "data.parquet"):
        found = xplain("batch", path, table, "--json", "--background-size", 2)
        if found.status == 0 and np.allclose(found.predictions, expected, rtol=1e-5, atol=1e-5):
            assert "Warning:" not in found.err or "Parquet" in found.err
            continue
        said = [line for line in found.err.splitlines() if line.startswith(("Warning:", "Error:"))]
        about = f"{table}, {model}\n{frame.dtypes}\n{frame[:6]}\n{found.err}"
        assert "Unexpected" not in found.err, about
        assert any(f"'{name}'" in line for line in said for name in frame), about


LABELS = [[0, 1], [1, 2], ["good", "bad"], [False, True], [0, 1, 2], [3, 1, 2], ["b", "c", "a"]]
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def random_outputs(rng, frame, target):
    """A fitted model, and its own scores by the label of each output."""
    library = rng.choice(["scikit-learn", "xgboost", "lightgbm", "catboost"])
    if rng.random() < 0.6:
        labels = LABELS[rng.integers(len(LABELS))]
        labels = list(range(len(labels))) if library == "xgboost" else labels
        model = {
            "scikit-learn": [LogisticRegression(), RandomForestClassifier(3)][rng.integers(2)],
            "xgboost": xgboost.XGBClassifier(n_estimators=3),
            "lightgbm": lightgbm.LGBMClassifier(n_estimators=3, verbose=-1),
            "catboost": catboost.CatBoostClassifier(5, **QUIET),
        }[library].fit(frame, np.array(labels)[pd.qcut(target, len(labels), labels=False)])
        return model, dict(zip(map(str, model.classes_), model.predict_proba(frame).T, strict=True))
    counts, two = np.exp(target / 4), np.c_[target, frame.x0]
    loss = rng.choice(["RMSE", "Poisson", "RMSEWithUncertainty"])
    model, wanted = {
        "scikit-learn": (Ridge(), [target, two][rng.integers(2)]),
        "xgboost": (xgboost.XGBRegressor(n_estimators=3, objective="count:poisson"), counts),
        "lightgbm": (lightgbm.LGBMRegressor(n_estimators=3, objective="gamma", verbose=-1), counts),
        "catboost": (catboost.CatBoostRegressor(5, loss_function=str(loss), **QUIET), counts),
    }[library]
    scores = model.fit(frame, wanted).predict(frame)
    return model, {None: scores} if scores.ndim == 1 else dict(zip("01", scores.T, strict=True))


def in_a_random_format(rng, model, frame):
    library = type(model).__module__.partition(".")[0]
    form = rng.choice(["pickle", "own", "own"])
    if form == "pickle":
        joblib.dump(model, "model.bin")
    elif library == "sklearn":
        to_onnx = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx
        graph = to_onnx(model, frame[:1].to_numpy(np.float32))
        Path("model.bin").write_bytes(graph.SerializeToString())
    else:
        name = {"xgboost": "model.json", "lightgbm": "model.txt", "catboost": "model.cbm"}[library]
        getattr(model, "booster_", model).save_model(name)
        return name
    return "model.bin"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("XPLAIN_ROUND_TRIPS", 24))))
def test_each_output_under_its_own_label_or_a_message_that_asks_for_the_labels(xplain, seed):
    rng = np.random.default_rng(seed)
    frame, target = numbers(60, 4, seed)
    model, expected = random_outputs(rng, frame, target)
    frame.to_csv("data.csv", index=False)
    command = ["batch", in_a_random_format(rng, model, frame), "data.csv", "--json"]
    command += ["--background-size", 2]
    is_unlabelled = command[1] == "model.txt" and None not in expected
    if is_unlabelled and list(expected) != ["0", "1"]:
        assert xplain(*command, "--class", list(expected)[-1]).fails("--classes")
        command += ["--classes", ",".join(expected)]
    for label, scores in expected.items():
        found = xplain(*command, *["--class", label] * (label is not None))
        assert np.allclose(found.predictions, scores, rtol=1e-4, atol=1e-5), (model, label)
