import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import Formula, encoded, mixed, numbers, reading, thirds
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVR

from xplain_cli import explain
from xplain_cli.algorithms.sampling import sampler

FRAME, TARGET = numbers(1200, 12)


@pytest.fixture(scope="module")
def boosted():
    return GradientBoostingRegressor(max_depth=5, n_estimators=40, random_state=0).fit(
        FRAME, TARGET
    )


@pytest.fixture(scope="module")
def network():
    return MLPClassifier((16,), max_iter=80, random_state=0).fit(FRAME, thirds(TARGET))


def sample(model, rows, background, **options):
    return explain(model, rows, background, method="sample", jobs=1, **options)


def coverage(model, rows, background, seeds, truth_options=None, **options):
    """The share of true values that the 95% intervals hold."""
    truth = explain(model, rows, background, method="exact", **(truth_options or {}))
    held = []
    for seed in range(seeds):
        found = sample(model, rows, background, seed=seed, **options, **(truth_options or {}))
        assert_allclose(
            found.baseline + found.contributions.sum(axis=1), found.prediction, atol=1e-12
        )
        inside = (
            np.abs(found.contributions - truth.contributions) <= 1.96 * found.std_errors + 1e-12
        )
        held += inside[(found.std_errors > 0) | ~inside].tolist()  # Exact values do not count.
    assert len(held) > 900
    return np.mean(held)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("points", "options"),
    [
        (1, {"error": 0, "max_evals": 400}),
        (50, {}),
        (50, {"error": 0, "max_evals": 6000}),
        (1000, {}),
        (1000, {"error": 0, "max_evals": 1500}),
    ],
)
def test_intervals_hold_the_true_values(boosted, points, options):
    assert 0.93 <= coverage(boosted, FRAME[:20], FRAME[-points:], 6, **options) <= 0.985


@pytest.mark.slow
def test_intervals_hold_for_all_classes_with_early_stopping(network):
    assert 0.93 <= coverage(network, FRAME[:8], FRAME[-40:], 6, {"all_classes": True}) <= 0.98


@pytest.mark.slow
def test_intervals_hold_under_the_uniform_reference(boosted):
    assert coverage(boosted, FRAME[:10], FRAME[-200:], 10, {"reference": "uniform"}) >= 0.93


@pytest.mark.parametrize("width", [1, 2])
def test_drawn_points_of_the_feature_space_count_as_error(width):
    frame, target = numbers(400, 4, decimals=3)
    used = frame * (np.arange(4) < width)
    model = RandomForestRegressor(3, max_depth=7, random_state=0).fit(used, target)
    truth, found = (
        explain(model, frame[:5], frame, reference="uniform", method=m, error=0.5)
        for m in ("exact", "sample")
    )
    assert (np.abs(found.contributions - truth.contributions) <= 4 * found.std_errors).all()
    assert found.std_errors[:, :width].all()


@pytest.mark.slow
def test_the_mean_over_seeds_is_the_true_value(network):
    row, background = FRAME[:1], FRAME[-30:]
    truth = explain(network, row, background, method="exact").contributions[0]
    runs = np.array(
        [
            sample(network, row, background, error=0, max_evals=800, seed=s).contributions[0]
            for s in range(100)
        ]
    )
    assert (np.abs(runs.mean(axis=0) - truth) < 4 * runs.std(axis=0) / 10).all()


@pytest.mark.parametrize("reference", ["data", "uniform"])
def test_text_blanks_and_groups_against_brute_force(reference):
    frame, target = mixed()
    model = encoded(SVR(), frame).fit(frame, target)
    background = frame[5:200] if reference == "data" else frame[5:10]
    found = sample(model, frame[:2], background, group={"g": ["x0", "size"]}, reference=reference)
    players = [["x0", "size"], ["x1"], ["x2"], ["x3"], ["colour"]]
    background = background if reference == "data" else oracle.feature_space(background, players)
    expected = oracle.shapley(model.predict, frame[:2], background, players)
    assert (np.abs(found.contributions - expected) <= 4 * found.std_errors + 1e-9).all()


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_outputs_beyond_float32_give_the_same_values_scaled(network, scale):
    plain, scaled = (
        sample(Formula(lambda f, s=s: s * network.predict_proba(f)[:, 0]), FRAME[:1], FRAME)
        for s in (1, scale)
    )
    assert_allclose(scaled.contributions / scale, plain.contributions, atol=1e-6)
    assert_allclose(scaled.std_errors / scale, plain.std_errors, atol=1e-6)


@pytest.mark.parametrize(("rows", "limit"), [(30, 0.0011), (400, 0.003)])
def test_the_error_at_a_fixed_budget(network, rows, limit):
    """The surrogates matter most with a small background, and the control variate with a large."""
    truth = explain(network, FRAME[:3], FRAME[-rows:], method="exact", class_=0).contributions
    runs = [
        sample(network, FRAME[:3], FRAME[-rows:], class_=0, error=0, max_evals=6000, seed=seed)
        for seed in range(4)
    ]
    assert np.std([run.contributions - truth for run in runs]) < limit


def test_it_stops_at_the_error_asked_for(boosted):
    loose, tight, sure = (
        sample(boosted, FRAME[:1], FRAME, error=error, confidence=confidence)
        for error, confidence in ((0.05, 0.95), (0.01, 0.95), (0.01, 0.999))
    )
    assert 1.96 * tight.std_errors.max() <= 0.01 and 3.29 * sure.std_errors.max() <= 0.01
    assert loose.evaluations[0] < tight.evaluations[0] < sure.evaluations[0]
    assert tight.converged.all()


@pytest.mark.parametrize("budget", [1, 7, 60, 3000])
def test_max_evals_is_never_passed_and_is_reported(boosted, budget):
    with pytest.warns(UserWarning, match="max_evals"):
        found = sample(boosted, FRAME[:3], FRAME, error=1e-6, max_evals=budget)
    assert (found.evaluations <= budget).all() and not found.converged.any()
    assert (found.std_errors > 0).all()


def test_a_budget_that_covers_every_coalition_is_exact(boosted):
    found = sample(boosted, FRAME[:1], FRAME[-3:], error=0, max_evals=20_000)
    assert found.converged[0] and not found.std_errors.any()
    assert_allclose(
        found.contributions, oracle.shapley(boosted.predict, FRAME[:1], FRAME[-3:]), atol=1e-9
    )


@pytest.mark.parametrize("points", [1, 100, 100_000])
def test_an_additive_model_is_exact(points):
    frame = numbers(points + 1, 25)[0]
    model = Formula(lambda f: np.sin(f.to_numpy() * np.arange(25)).sum(axis=1))
    found = sample(model, frame[:1], frame[1:], background_size="all")
    terms = np.sin(frame.to_numpy() * np.arange(25))
    assert_allclose(found.contributions[0], terms[0] - terms[1:].mean(axis=0), atol=1e-9)
    assert not found.std_errors[:, 1:].any()  # The first term is 0, which no experiment proves.


def test_parity_does_not_pass_for_additive():
    frame = pd.DataFrame([np.ones(21), np.zeros(21)]).add_prefix("x")
    model = Formula(lambda f: (f.x0 + f.x1 + f.x2) % 2 + f.sum(axis=1))
    found = sample(model, frame[:1], frame[1:])
    assert_allclose(found.contributions[0], [4 / 3] * 3 + [1] * 18, atol=0.15)


@pytest.mark.parametrize("points", [1, 60, 1000])
def test_an_ignored_feature_gets_zero_and_a_rarely_used_one_does_not(points):
    frame = numbers(1200, 30)[0]
    frame.loc[0, "x29"] = 9.0
    model = Formula(
        reading(
            lambda f: np.tanh(f.iloc[:, :20].sum(axis=1) / 2) + (f.x29 > 8) * 0.02, frame.columns
        )
    )
    found = sample(model, frame[:2], frame[-points:])
    assert found.std_errors[:, :20].any()
    assert not found.contributions[:, 20:29].any()
    # Nothing proves these zeros, so each keeps an error where the row differs from the background.
    assert found.std_errors[:, 20:29].mean() > 0
    assert found.contributions[0, 29] != 0 and found.contributions[1, 29] == 0


def test_a_background_of_100000_rows():
    frame, target = numbers(100_000, 12, decimals=3)
    model = RandomForestRegressor(5, max_depth=6, random_state=0).fit(frame[:2000], target[:2000])
    truth, found = (
        explain(model, frame[:3], frame, background_size="all", method=m)
        for m in ("exact", "sample")
    )
    assert found.converged.all() and (found.evaluations < 50_000).all()
    assert (np.abs(found.contributions - truth.contributions) <= 4 * found.std_errors + 1e-3).all()


@pytest.mark.slow
def test_a_sample_too_large_to_hold_is_averaged_in_batches(boosted, monkeypatch):
    monkeypatch.setattr(sampler, "_CELLS_PER_BATCH", 1)
    assert coverage(boosted, FRAME[:20], FRAME[-200:], 4, error=0, max_evals=7000) >= 0.93


def test_results_depend_on_the_seed_and_not_on_the_other_rows(boosted):
    background = FRAME[-100:]
    batch, alone = sample(boosted, FRAME[:4], background), sample(boosted, FRAME[2:3], background)
    assert_array_equal(batch.contributions[2], alone.contributions[0])
    other = sample(boosted, FRAME[2:3], background, seed=1)
    assert not np.array_equal(other.contributions, alone.contributions)
