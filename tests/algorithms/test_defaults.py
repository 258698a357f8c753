"""The default background and error, and the errors of sums and means."""

import numpy as np
import oracle
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from samples import Formula, encoded, mixed, numbers
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from xplain_cli import Explainer, explain
from xplain_cli.algorithms import cost
from xplain_cli.io import source

FRAME, TARGET = numbers(1200, 7)
FITTED = {}


def fitted(kind):
    """A model, its own predict, the options that pick an algorithm, and 12 rows' true values."""
    if kind not in FITTED:
        if kind == "link":
            model = xgboost.XGBClassifier(n_estimators=20, max_depth=4, n_jobs=1)
            predict = oracle.probability(model.fit(FRAME, TARGET > 0))
        else:
            model = (
                Ridge()
                if kind == "additive"
                else GradientBoostingRegressor(n_estimators=30, max_depth=4)
            )
            predict = model.fit(FRAME, TARGET).predict
        method = {"link": "sample", "sample": "sample", "enumerate": "enumerate"}.get(kind, "auto")
        FITTED[kind] = (
            model,
            {"method": method, "jobs": 1},
            oracle.shapley(predict, FRAME[:12], FRAME),
        )
    return FITTED[kind]


def total_errors(found):
    return np.hypot(found.std_errors, found.background_errors)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tree", "additive", "enumerate", "link", "sample"])
def test_the_total_error_of_a_cut_background_holds_the_whole_tables_values(kind):
    model, options, truth = fitted(kind)
    runs = [
        explain(model, FRAME[:12], FRAME, background_size=80, seed=s, **options) for s in range(40)
    ]
    assert (runs[0].background_rows, runs[0].background_of) == (80, 1200)
    held = [np.abs(run.contributions - truth) <= 1.96 * total_errors(run) for run in runs]
    assert 0.93 <= np.mean(held) <= 0.98


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["link", "sample"])
def test_the_error_holds_with_no_cut(kind):
    model, options, truth = fitted(kind)
    runs = [explain(model, FRAME[:12], FRAME, seed=seed, **options) for seed in range(20)]
    assert runs[0].background_rows == 1200 and not runs[0].background_errors.any()
    held = [np.abs(run.contributions - truth) <= 1.96 * run.std_errors for run in runs]
    assert 0.93 <= np.mean(held) <= 0.98


@pytest.mark.parametrize("kind", ["tree", "additive", "enumerate"])
def test_the_default_background_is_the_whole_table(kind):
    model, options, truth = fitted(kind)
    found = explain(model, FRAME[:12], FRAME, **options)
    assert_allclose(found.contributions, truth, atol=1e-9)
    assert not total_errors(found).any()


@pytest.mark.parametrize("most", [100_000, 1000], ids=["whole", "cut"])
@pytest.mark.parametrize("estimator", [Ridge(), GradientBoostingRegressor(n_estimators=9)])
def test_shuffling_a_file_changes_no_value(xplain, save, monkeypatch, estimator, most):
    monkeypatch.setattr(cost, "LARGEST_BACKGROUND", most)
    monkeypatch.setattr(source, "CELLS_PER_CHUNK", 3500)
    frame, target = mixed(2000)
    model = encoded(estimator, frame).fit(frame, target)
    frame = pd.concat([frame, *[frame[:3]] * 300], ignore_index=True).reset_index(names="name")
    first, second = (
        xplain("explain", *save(model, table), "--id-column", "name", "--id", 7, "--json").json
        for table in (frame, frame.sample(frac=1, random_state=0))
    )
    assert first["background"] == {"reference": "data", "rows": min(most, 2900), "of": 2900}
    for key in ("contribution", "background_error"):
        one, two = ([line[key] for line in each["contributions"]] for each in (first, second))
        assert_allclose(one, two, rtol=1e-12)


def test_copies_of_a_row_are_drawn_one_by_one(monkeypatch):
    monkeypatch.setattr(cost, "LARGEST_BACKGROUND", 1000)
    frame = pd.concat([FRAME, *[FRAME[:1] + 10] * 1200], ignore_index=True)
    model = fitted("additive")[0]
    for seed in range(3):
        found = explain(model, frame[:1], frame, seed=seed)
        assert found.baseline[0] == pytest.approx(model.predict(frame).mean(), rel=0.1)


def test_a_stated_size_draws_the_rows_that_the_first_release_drew():
    frame = pd.DataFrame({"x": 2.0 ** np.arange(40)})
    found = explain(Formula(lambda f: f.x), frame[:1], frame, background_size=5, seed=3)
    assert [row for row in range(40) if round(5 * found.baseline[0]) >> row & 1] == [
        12,
        14,
        22,
        33,
        35,
    ]


@pytest.mark.slow
def test_a_slow_model_gets_a_cut_and_inspect_says_why(xplain, save):
    frame, target = numbers(40_000, 6)
    files = save(KNeighborsRegressor().fit(frame, target), frame)
    background = xplain("inspect", *files, "--json").json["background"]
    assert (
        1000 <= background["rows"] < background["of"] == 40_000 and "slow" in background["reason"]
    )


def test_a_csv_batch_gives_the_size_of_the_error_that_it_leaves_out(xplain, save):
    files = save(fitted("tree")[0], FRAME)
    assert "50 of 1,200 rows" in xplain("batch", *files, "--background-size", 50).err
    assert not xplain("batch", *files).err


def test_a_background_of_one_row_is_not_called_certain():
    found = explain(fitted("tree")[0], FRAME[:2], FRAME, background_size=1)
    assert (found.background_errors >= np.abs(found.contributions)).all()


@pytest.fixture(scope="module")
def rare():
    frame, target = numbers(12_000, 8)
    label = target + np.random.default_rng(0).normal(size=len(frame))
    return frame, label > label.quantile(0.995)


@pytest.mark.slow
@pytest.mark.parametrize("black_box", [False, True])
def test_ordinary_rows_of_a_rare_event_model_are_right_to_a_twentieth(rare, black_box):
    frame, label = rare
    model = xgboost.XGBClassifier(n_estimators=25, max_depth=4, n_jobs=1).fit(frame, label)
    predict, background = oracle.probability(model), frame[-600:]
    rows = frame[predict(frame) < 0.005][:30]
    truth = oracle.shapley(predict, rows, background)
    found = explain(
        Formula(predict) if black_box else model, rows, background, method="sample", jobs=1
    )
    worst = np.abs(found.contributions - truth).max(axis=1)
    assert np.mean(worst <= 0.05 * np.abs(truth).max(axis=1)) >= 0.9


@pytest.mark.slow
def test_a_zero_that_is_not_proved_has_an_error(rare):
    frame, label = rare
    frame = pd.concat([frame, numbers(12_000, 6, seed=1)[0].add_prefix("y")], axis=1)
    model = RandomForestClassifier(8, max_depth=6, random_state=0).fit(frame, label)
    truth, found = (explain(model, frame[:40], frame[-100:], method=m) for m in ("exact", "sample"))
    wrong = np.abs(found.contributions - truth.contributions)
    assert (wrong[found.std_errors == 0] < 1e-12).all()
    assert np.mean(wrong <= 1.96 * found.std_errors + 1e-12) >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["link", "sample"])
def test_the_error_of_the_other_features_is_that_of_their_sum(kind):
    model, options, truth = fitted(kind)
    runs = [explain(model, FRAME[:12], FRAME, seed=seed, **options) for seed in range(12)]
    errors = runs[0].to_frame("long", top=1).std_error.to_numpy()
    assert_allclose(errors[::2], errors[1::2], rtol=1e-5)
    scores = []
    for run in runs:
        rest = run.to_frame("long", top=3)[3::4]
        small = np.argsort(-np.abs(run.contributions), axis=1)[:, 3:]
        true_rest = np.take_along_axis(truth, small, axis=1).sum(axis=1)
        scores += ((rest.contribution - true_rest) / rest.std_error).tolist()
    assert 0.75 < np.std(scores) < 1.15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "flags"),
    [("link", ()), ("tree", ("--background-size", 60)), ("tree", ("--rows", 40))],
    ids=["shared draws", "a cut background", "a sample of rows"],
)
def test_the_errors_of_means_over_rows(xplain, save, tmp_path, kind, flags):
    model, options, _ = fitted(kind)
    FRAME[:300].to_csv(tmp_path / "all.csv", index=False)
    truth = np.abs(explain(model, FRAME[:100], FRAME[:300], method="exact").contributions).mean(
        axis=0
    )
    command = ("summary", *save(model, FRAME[:100]), "--background", "all.csv", "--json", *flags)
    scores = []
    for seed in range(20):
        for line in xplain(*command, "--method", options["method"], "--seed", seed).json[
            "features"
        ]:
            error = np.hypot(line["std_error"], line["background_error"])
            scores.append((line["mean_abs_contribution"] - truth[int(line["feature"][1])]) / error)
    assert 0.55 < np.sqrt(np.mean(np.square(scores))) < 1.2


def test_compare_cancels_the_error_of_a_shared_background(xplain, save):
    first, data = save(Ridge().fit(FRAME, TARGET), FRAME)
    second = save(Ridge(30).fit(FRAME, TARGET), name="second")
    found = xplain(
        "compare", first, second, data, "--row", 0, "--background-size", 50, "--json"
    ).json
    own = {
        line["feature"]: line["background_error"] for line in found["models"][0]["contributions"]
    }
    for line in found["differences"]:
        assert 0 < line["background_error"] < 0.3 * own[line["feature"]]


@pytest.mark.slow
def test_interactions_carry_the_error_of_a_cut(xplain, save):
    frame = FRAME.iloc[:, :4]
    model = GradientBoostingRegressor(n_estimators=30, max_depth=4).fit(frame, TARGET)
    truth, files, held = (
        oracle.interactions(model.predict, frame[:1], frame),
        save(model, frame),
        [],
    )
    for seed in range(20):
        found = xplain(
            "interactions", *files, "--row", 0, "--background-size", 100, "--seed", seed, "--json"
        )
        for line in found.json["interactions"]:
            held.append(
                abs(line["interaction"] - truth[frozenset(line["features"])])
                <= 1.96 * line["background_error"]
            )
    assert 0.9 <= np.mean(held) < 1


def test_an_explainer_gives_what_explain_gives_and_can_be_used_again(tmp_path):
    frame, target = mixed()
    model = encoded(GradientBoostingRegressor(n_estimators=9), frame).fit(frame, target)
    explainer, expected = Explainer(model, frame), explain(model, frame).contributions
    frame.iloc[:20, ::-1].to_csv(tmp_path / "rows.csv", sep=";", decimal=",", index=False)
    assert_array_equal(explainer.explain(frame[5:9]).contributions, expected[5:9])
    assert_array_equal(explainer.explain(tmp_path / "rows.csv").contributions, expected[:20])
    assert_array_equal(explainer.explain(frame, row=3).contributions, expected[3:4])
