"""A dict, tuple or folder of saved objects is joined into the chain that training used."""

import json
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import xgboost
from numpy.testing import assert_allclose
from oracle import probability
from projects import (
    AMOUNTS,
    BAD,
    LOANS,
    LOSS,
    RISK,
    advice_is_right,
    command,
    dumped,
    folder,
    forest,
    is_right,
)
from samples import encoded
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import LabelEncoder, MinMaxScaler, StandardScaler

import xplain_cli

SCALER = StandardScaler().fit(AMOUNTS.to_numpy())
TOWNS = LabelEncoder().fit(LOANS.town)


def scaled(rows, scaler=SCALER):
    return scaler.transform(rows.to_numpy())


def coded(rows):
    return rows.assign(town=TOWNS.transform(rows.town))


def with_scaler(model):
    model.fit(scaled(AMOUNTS), RISK)
    return model, lambda rows: model.predict(scaled(rows))


def with_preprocessor():
    steps = encoded(None, LOANS)[0].fit(LOANS)
    model = Ridge().fit(steps.transform(LOANS), RISK)
    return {"preprocessor": steps}, model, LOANS, lambda f: model.predict(steps.transform(f))


def with_encoders():
    model = forest().fit(coded(LOANS), RISK)
    return {"encoders": {"town": TOWNS}}, model, LOANS, lambda f: model.predict(coded(f))


def with_a_scaler():
    model, predict = with_scaler(Ridge())
    return {"scaler": SCALER}, model, AMOUNTS, predict


def with_all_three():
    order = list(LOANS)[::-1]
    scaler = StandardScaler().fit(coded(LOANS)[order].to_numpy())

    def prepare(rows):
        return scaled(coded(rows)[order], scaler)

    model = forest().fit(prepare(LOANS), RISK)
    steps = {"scaler": scaler, "le_town": TOWNS, "columns": order}
    return steps, model, LOANS, lambda f: model.predict(prepare(f))


LAYOUTS = [with_a_scaler, with_preprocessor, with_encoders, with_all_three]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_needs_no_flags_and_keeps_the_fast_method(xplain, layout):
    steps, model, frame, predict = layout()
    found = xplain(*command(folder(model=model, **steps), frame))
    assert is_right(found, frame, predict, "additive" if isinstance(model, Ridge) else "tree")
    assert "The chain is" in found.err and all(repr(key) in found.err for key in steps)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_step_beside_the_model_stops_the_run_with_a_command_that_works(xplain, layout):
    steps, model, frame, predict = layout()
    stopped = xplain(*command(f"{folder(model=model, **steps)}/model.pkl", frame))
    assert stopped.fails(f"{next(iter(steps))}.pkl") and "as a blank" not in stopped.err
    assert advice_is_right(xplain, stopped, frame, predict)


class Announces:
    def __reduce__(self):
        return Path.touch, (Path("was loaded"),)


def test_a_file_beside_the_model_is_not_loaded(xplain):
    steps, model, frame, _ = with_a_scaler()
    folder(model=model, scaler=[steps["scaler"], Announces()])
    assert xplain(*command("artifacts/model.pkl", frame)).fails("scaler.pkl", "unused-step")
    assert xplain("inspect", "artifacts/model.pkl", "data.csv").status == 0
    assert not Path("was loaded").exists()


def test_a_step_beside_a_model_that_shows_that_the_file_fits(xplain):
    model = forest().fit(AMOUNTS, RISK)
    found = xplain(*command(f"{folder(model=model, scaler=SCALER)}/model.pkl", AMOUNTS))
    assert is_right(found, AMOUNTS, model.predict)
    assert is_right(xplain(*command("artifacts", AMOUNTS)), AMOUNTS, model.predict)


@pytest.mark.parametrize("model", [Ridge(), forest()], ids=["ridge", "forest"])
def test_a_file_that_is_prepared_already(xplain, model):
    model, _ = with_scaler(model)
    frame = pd.DataFrame(scaled(AMOUNTS), columns=AMOUNTS.columns)
    path = folder(model=model, scaler=SCALER)
    for arguments in [(path, frame), (f"{path}/model.pkl", frame, "--prepare", "none")]:
        assert is_right(xplain(*command(*arguments)), frame, lambda f: model.predict(f.to_numpy()))


CONTAINERS = {
    "dict": lambda model: {"model": model, "scaler": SCALER},
    "tuple": lambda model: (SCALER, model),
    "nested": lambda model: {"model": model, "preprocessing": {"numeric": {"step": SCALER}}},
    "misleading keys": lambda model: {"scaler": model, "model": SCALER},
    "statistics": lambda model: {"model": model, "mean": SCALER.mean_, "std": SCALER.scale_},
    "statistics by column": lambda model: {
        "model": model,
        "stats": {"means": dict(AMOUNTS.mean()), "stds": dict(AMOUNTS.std(ddof=0))},
    },
}


@pytest.mark.parametrize("rows", [400, 5])
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("model", [Ridge(), forest(), KNeighborsRegressor()], ids=type)
def test_a_scaler_in_the_same_file(xplain, model, container, rows):
    model, predict = with_scaler(model)
    frame = AMOUNTS[:rows]
    assert is_right(xplain(*command(dumped(CONTAINERS[container](model)), frame)), frame, predict)


def test_a_dict_in_memory():
    model, predict = with_scaler(Ridge())
    with pytest.warns(UserWarning, match="The chain is 'scaler', then the model 'model'"):
        found = xplain_cli.explain({"model": model, "scaler": SCALER}, AMOUNTS, jobs=1)
    assert_allclose(found.prediction, predict(AMOUNTS))


@pytest.mark.parametrize("model", [Ridge(), forest()], ids=type)
def test_label_encoders_on_a_column_of_whole_numbers(xplain, model):
    frame = AMOUNTS.assign(term=np.array([6, 12, 24, 60])[np.arange(400) % 4])
    terms = LabelEncoder().fit(frame.term)

    def prepare(rows):
        return rows.assign(term=terms.transform(rows.term))

    model.fit(prepare(frame), RISK + frame.term / 10)
    found = xplain(*command(dumped({"model": model, "encoders": {"term": terms}}), frame))
    assert is_right(found, frame, lambda f: model.predict(prepare(f)))


def test_the_order_of_two_steps_is_found(xplain):
    pca = PCA(3).fit(scaled(AMOUNTS))
    model = Ridge().fit(pca.transform(scaled(AMOUNTS)), RISK)
    found = xplain(*command(folder(a=pca, b=model, c=SCALER), AMOUNTS))
    assert is_right(found, AMOUNTS, lambda f: model.predict(pca.transform(scaled(f))), "additive")


def test_two_models_with_a_scaler_each(xplain):
    unit = MinMaxScaler().fit(AMOUNTS.to_numpy())
    regressor, predict = with_scaler(Ridge())
    classifier = LogisticRegression().fit(scaled(AMOUNTS, unit), BAD)
    path = dumped({"clf": classifier, "clf_scaler": unit, "reg": regressor, "reg_scaler": SCALER})
    assert is_right(xplain(*command(path, AMOUNTS, "--key", "reg")), AMOUNTS, predict)
    stopped = xplain(*command(path, AMOUNTS))
    assert stopped.fails("several models", "--key")
    truths = [lambda f: probability(classifier)(scaled(f, unit)), predict]
    for arguments, truth in zip(stopped.suggestions, truths, strict=True):
        assert is_right(xplain(*arguments), AMOUNTS, truth)


def test_evidence_outweighs_a_key(xplain):
    model, predict = with_scaler(forest())
    unit = MinMaxScaler().fit(AMOUNTS.to_numpy())
    found = xplain(*command(folder(model=model, scaler=unit, old=SCALER), AMOUNTS))
    assert is_right(found, AMOUNTS, predict)


def test_two_scalers_that_nothing_tells_apart(xplain):
    model, predict = with_scaler(Ridge())
    other = StandardScaler().fit(AMOUNTS[:200].to_numpy())
    stopped = xplain(*command(folder(model=model, a=SCALER, b=other), AMOUNTS))
    assert stopped.fails("several ways")
    truths = [predict, lambda f: model.predict(scaled(f, other))]
    for arguments, truth in zip(stopped.suggestions, truths, strict=True):
        assert is_right(xplain(*arguments), AMOUNTS, truth)


@pytest.mark.parametrize("keys", [("scaler_x", "scaler_y"), ("b", "a")])
def test_the_targets_scaler_is_inverted(xplain, keys):
    target = StandardScaler().fit(LOSS.to_numpy()[:, None])
    model = forest().fit(scaled(AMOUNTS), scaled(LOSS.to_frame(), target)[:, 0])

    def predict(rows):
        return target.inverse_transform(model.predict(scaled(rows))[:, None])[:, 0]

    path = dumped({"model": model, **dict(zip(keys, (SCALER, target), strict=True))})
    found = xplain(*command(path, AMOUNTS.assign(loss=LOSS)))
    assert is_right(found, AMOUNTS, predict, "tree")
    raw = xplain(*command(path, AMOUNTS, "--raw"))
    assert is_right(raw, AMOUNTS, lambda f: model.predict(scaled(f)), "tree")


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize("kind", ["isotonic", "platt", "platt on log-odds"])
def test_a_calibrator_is_applied(xplain, kind, beside):
    model = xgboost.XGBClassifier(n_estimators=8, max_depth=2).fit(AMOUNTS[:200], BAD[:200])

    def score(rows):
        return (
            model.predict(rows, output_margin=True) if "log" in kind else probability(model)(rows)
        )

    if kind == "isotonic":
        step = IsotonicRegression(out_of_bounds="clip").fit(score(AMOUNTS[200:]), BAD[200:])
    else:
        step = LogisticRegression().fit(score(AMOUNTS[200:])[:, None], BAD[200:])

    def predict(rows):
        return (step.predict if kind == "isotonic" else probability(step))(score(rows)[:, None])

    path = folder(model=model, step=step)
    found = xplain(*command(f"{path}/model.pkl" if beside else path, AMOUNTS))
    if beside:
        assert found.fails("step.pkl") and advice_is_right(xplain, found, AMOUNTS, predict)
    else:
        assert is_right(found, AMOUNTS, predict)
    plain = xplain(*command(path, AMOUNTS, "--finish", "none"))
    assert is_right(plain, AMOUNTS, probability(model))


def test_the_targets_encoder_names_the_classes(xplain):
    grades = pd.qcut(RISK, 3, ["low", "mid", "high"]).astype(str)
    labels = LabelEncoder().fit(grades)
    model = RandomForestClassifier(5, max_depth=4, random_state=0)
    model.fit(coded(LOANS), labels.transform(grades))
    path = dumped({"model": model, "encoders": {"town": TOWNS, "grade": labels}})
    found = xplain(*command(path, LOANS.assign(grade=grades), "--class", "low"))
    assert is_right(found, LOANS, lambda f: model.predict_proba(coded(f))[:, 1], "tree")
    assert found.records[0]["class"] == "low"


@pytest.mark.parametrize("key", ["le", "encoders"])
def test_a_features_encoder_is_not_taken_for_the_targets(xplain, key):
    frame = AMOUNTS.assign(HomeOwner=np.where(LOANS.town == "east", "no", "yes"))
    owner = LabelEncoder().fit(frame.HomeOwner)
    model = RandomForestClassifier(5, max_depth=4, random_state=0)
    model.fit(frame.assign(HomeOwner=owner.transform(frame.HomeOwner)), BAD)
    path = dumped({"model": model, key: owner if key == "le" else {"HomeOwner": owner}})
    assert xplain(*command(path, frame)).records[0]["class"] == "1"


def test_dummies_with_no_prefix(xplain):
    def prepare(rows):
        return rows.drop(columns="town").assign(
            north=rows.town == "north", south=rows.town == "south"
        )

    model = Ridge().fit(prepare(LOANS), RISK)
    found = xplain(*command(dumped(model), LOANS))
    assert is_right(found, LOANS, lambda f: model.predict(prepare(f)), "additive")


FOLDS = [train for train, _ in KFold(3).split(LOANS)]


@pytest.mark.parametrize("container", [list, lambda models: dict(zip("abc", models, strict=True))])
def test_the_mean_of_folds(xplain, container):
    models = [forest().fit(AMOUNTS.iloc[rows], RISK[rows]) for rows in FOLDS]

    def predict(rows):
        return np.mean([model.predict(rows) for model in models], axis=0)

    flags = [] if container is list else ["--key", "all"]
    assert is_right(
        xplain(*command(dumped(container(models)), AMOUNTS, *flags)), AMOUNTS, predict, "tree"
    )


@pytest.mark.slow
def test_numbered_models_are_offered_together_and_alone(xplain):
    models = [forest().fit(coded(LOANS).iloc[rows], RISK[rows]) for rows in FOLDS]
    path = folder(town=TOWNS, **{f"model_{n}": model for n, model in enumerate(models)})
    stopped = xplain(*command(path, LOANS))
    for arguments, chosen in zip(stopped.suggestions, [models, *zip(models)], strict=True):
        expected = np.mean([model.predict(coded(LOANS)) for model in chosen], axis=0)
        assert_allclose(xplain(*arguments).predictions, expected)
    stopped = xplain(*command(f"{folder('listed', town=TOWNS, folds=models)}/folds.pkl", LOANS))
    assert stopped.fails("town.pkl")
    assert advice_is_right(
        xplain, stopped, LOANS, lambda f: np.mean([m.predict(coded(f)) for m in models], axis=0)
    )


def test_folds_with_a_scaler_each(xplain):
    things = {}
    for number, rows in enumerate(FOLDS):
        scaler = things[f"scaler_fold{number}"] = StandardScaler().fit(
            AMOUNTS.iloc[rows].to_numpy()
        )
        things[f"model_fold{number}"] = Ridge().fit(scaled(AMOUNTS.iloc[rows], scaler), RISK[rows])

    def predict(rows):
        pairs = [(things[f"model_fold{n}"], things[f"scaler_fold{n}"]) for n in range(3)]
        return np.mean([model.predict(scaled(rows, scaler)) for model, scaler in pairs], axis=0)

    assert is_right(xplain(*command(folder(**things), AMOUNTS)), AMOUNTS, predict, "additive")


def test_lightgbms_cross_validation(xplain):
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
    result = lightgbm.cv(
        settings, lightgbm.Dataset(AMOUNTS, BAD), 8, nfold=3, return_cvbooster=True
    )
    folds = result["cvbooster"]
    found = xplain(*command(dumped(folds), AMOUNTS))
    assert is_right(found, AMOUNTS, lambda f: np.mean(folds.predict(f), axis=0))


def test_models_of_different_targets_are_not_taken_for_folds(xplain):
    models = [forest().fit(AMOUNTS, target) for target in (RISK, LOSS)]
    stopped = xplain(*command(dumped(models), AMOUNTS))
    assert stopped.fails("several models")
    for arguments, model in zip(stopped.suggestions, models, strict=True):
        assert is_right(xplain(*arguments), AMOUNTS, model.predict)


def test_a_note_that_the_target_was_logged(xplain):
    model = forest().fit(AMOUNTS, np.log1p(LOANS.income))
    dumped({"target_transform": "log1p"}, f"{folder(model=model)}/meta.json")
    stopped = xplain(*command("artifacts", AMOUNTS))
    assert stopped.fails("log of its target")
    assert advice_is_right(xplain, stopped, AMOUNTS, lambda f: np.expm1(model.predict(f)))


@pytest.mark.slow
def test_every_saved_file_of_a_folder_is_an_input(xplain):
    steps, model, frame, _ = with_all_three()
    frame.to_csv(f"{folder(model=model, **steps)}/data.csv", index=False)

    def recorded_hash(output):
        assert xplain("batch", "artifacts", "artifacts/data.csv", "-o", output).status == 0
        origin = json.loads(pyarrow.parquet.read_schema(output).metadata[b"xplain"])
        return origin["files"]["model"]["sha256"]

    first = recorded_hash("artifacts/why.parquet")
    assert recorded_hash("again.parquet") == first
    steps["scaler"].mean_[0] += 0.01
    folder(scaler=steps["scaler"])
    assert recorded_hash("changed.parquet") != first
