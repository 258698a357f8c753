"""The reference group of a gap, and the intervals of the whole gap and of a ratio of rates."""

import math
from functools import reduce
from operator import add

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import numbers
from scipy.special import expit
from scipy.stats import sem, t
from sklearn.linear_model import LogisticRegression

import xplain_cli
from xplain_cli.core.moments import RunningMean
from xplain_cli.games.metrics import Metric
from xplain_cli.questions.gap.rates import Rate, rate_ratio
from xplain_cli.questions.score_error import score_error
from xplain_cli.questions.scoring import Scores

Z = 1.959964
TABLE = numbers(300)[0][["x0", "x1"]]
OUTCOME = 1 * (TABLE.x0 + TABLE.x1 + np.random.default_rng(0).normal(size=300) > 0)
MODEL = LogisticRegression().fit(TABLE, OUTCOME)
RISK = MODEL.predict_proba(TABLE)[:, 1]
AREA = np.where(TABLE.x0 > 0.5, "north", np.where(TABLE.x1 > 0, "South", ""))


@pytest.fixture
def gap(xplain, save):
    files = save(
        MODEL, TABLE.assign(area=AREA, code=np.arange(300) % 3, age=np.arange(300), y=OUTCOME)
    )
    return lambda *flags: xplain("gap", *files, "--jobs", 1, *flags)


def group_names(records):
    return [[group["name"] for group in record["groups"]] for record in records]


def test_every_other_level_is_compared_with_the_named_one(gap):
    records = gap("--by", "area", "--against-level", "south", "--below", 0.5, "--json").records
    assert group_names(records) == [["South", "north"], ["South", "(blank)"]]
    north, south = RISK[AREA == "north"], RISK[AREA == "South"]
    assert_allclose(records[0]["gap"], north.mean() - south.mean())
    assert_allclose(records[0]["share_ratio"], (north < 0.5).mean() / (south < 0.5).mean())
    margins = [t.ppf(0.975, len(risks) - 1) * sem(risks) for risks in (north, south)]
    assert_allclose(Z * records[0]["gap_error"], math.hypot(*margins), 1e-6)


@pytest.mark.parametrize(
    ("column", "value", "level"), [("area", "", "(blank)"), ("code", "2.0", "2")]
)
def test_the_reference_is_read_as_the_columns_cells_are(gap, column, value, level):
    records = gap("--by", column, "--against-level", value, "--json").records
    assert [names[0] for names in group_names(records)] == [level, level]


def test_a_band_is_a_reference_by_its_name(gap):
    band = "120 to 179"
    records = gap("--by", "age", f"--against-level={band}", "--json").records
    assert [names[0] for names in group_names(records)] == [band] * 4


def test_python_takes_the_reference_as_the_column_holds_it():
    table = TABLE.assign(code=np.arange(300) % 2)
    result = xplain_cli.Explainer(MODEL, TABLE, raw=True).gap(table, by="code", against_level=1)
    assert group_names(result.to_records()) == [["1", "0"]]


def test_a_reference_that_cannot_be_used_is_an_error(gap):
    assert gap("--by", "area", "--against-level", "west").fails("no level 'west'", "'north'")
    assert gap("data.csv", "--against-level", "north").fails("--by COL", status=2)
    both = gap("--by", "area", "--against-level", "north", "--against", "first")
    assert both.fails("both name the reference", status=2)


def test_a_ratio_names_its_groups_and_is_given_both_ways_until_one_is_the_reference(gap):
    flags = ("--by", "area", "--where", "area!=", "--above", 0.7)
    record = gap(*flags, "--json").json
    ratio, low, high = (record[f"share_ratio{end}"] for end in ("", "_low", "_high"))
    shown = gap(*flags).out
    interval = f"95% confidence interval {low:.2f} to {high:.2f}"
    assert f"Ratio of South to north: {ratio:.2f} ({interval})" in shown
    assert f"Ratio of north to South: {1 / ratio:.2f}" in shown
    assert f"The gap from north to South is {record['gap']:+.3f}" in shown
    assert "Ratio of South" not in gap(*flags, "--against-level", "South").out


def test_a_gap_in_the_score_has_the_error_of_its_rows_losses(gap):
    flags = ("--by", "code", "--where", "code<2", "--target", "y", "--metric", "brier")
    record = gap(*flags, "--json").json
    losses = ((RISK - OUTCOME) ** 2).to_numpy()
    plain_error = math.hypot(sem(losses[0::3]), sem(losses[1::3]))
    assert plain_error < record["gap_error"] < 1.05 * plain_error
    assert "The gap in Brier score from 0 to 1 is" in gap(*flags).out


def test_a_group_with_no_row_past_the_threshold_still_has_an_interval():
    ratio = rate_ratio(Rate(0.0, 40), Rate(0.5, 1e12), Z)
    assert_allclose(ratio, [0, 0, Z**2 / (40 + Z**2) / 0.5], 1e-5)  # Wilson's limit, over a half
    assert rate_ratio(Rate(0.5, 40), Rate(0.0, 40), Z) is None


def test_a_mean_gathered_in_chunks_equals_one_gathered_at_once():
    rng = np.random.default_rng(0)
    offsets, weights = rng.normal(0, 60, 90), rng.lognormal(size=90)
    chunks = np.split(np.arange(90), [1, 30])
    mean = reduce(add, (RunningMean.of(1.7e9 + offsets[c, None], weights[c]) for c in chunks))
    centred = offsets - np.average(offsets, weights=weights)
    assert_allclose(mean.weighted.variance, np.average(centred**2, weights=weights), 1e-7)
    assert_allclose(mean.sampling_variance, weights**2 @ centred**2 / weights.sum() ** 2, 1e-7)


def figures_of_a_group(rng, rows, centre, is_weighted):
    """A group's rate, and its mean and scores with their errors. Heavy rows are the risky ones."""
    risk = expit(rng.normal(centre, 1.5, rows))
    truth = 1.0 * (rng.random(rows) < risk)
    truth[:2] = 0, 1  # An AUC needs both.
    weights = 1 + 3.0 * is_weighted * (risk > 0.4)
    mean = RunningMean.of(risk[:, None], weights)
    figures = {"mean": (mean.weighted.mean[0], mean.std_error[0])}
    for name in ("log-loss", "auc"):
        scores = Scores(Metric(name, (1,), True), np.arange(rows), risk[None], truth[None], weights)
        figures[name] = (scores.score, score_error(scores))
    return Rate.of(RunningMean.of(risk[:, None] > 0.3, weights)), figures


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("rows", [50, 400])
def test_intervals_hold_the_truth_about_nineteen_times_in_twenty(rows, is_weighted):
    rng = np.random.default_rng(1)
    centres = (-1.0, -2.5)
    (rate_a, true_a), (rate_b, true_b) = (
        figures_of_a_group(rng, 200_000, centre, is_weighted) for centre in centres
    )
    hits = {name: [] for name in ("ratio", *true_a)}
    for _ in range(400):
        drawn_a, a = figures_of_a_group(rng, 400, centres[0], is_weighted)
        drawn_b, b = figures_of_a_group(rng, rows, centres[1], is_weighted)
        ratio = rate_ratio(drawn_b, drawn_a, Z)
        hits["ratio"].append(ratio.low <= rate_b.share / rate_a.share <= ratio.high)
        for name in a:
            miss = (b[name][0] - a[name][0]) - (true_b[name][0] - true_a[name][0])
            hits[name].append(abs(miss) <= Z * math.hypot(a[name][1], b[name][1]))
    coverage = {name: np.mean(held) for name, held in hits.items()}
    assert min(coverage.values()) >= 0.9, coverage
    assert max(coverage["mean"], coverage["ratio"]) <= 0.98, coverage


@pytest.mark.parametrize("name", ["log-loss", "brier"])
@pytest.mark.parametrize("rows", [5, 12])
def test_a_few_rows_that_happen_to_hold_no_mistake_get_no_narrow_interval(rows, name):
    rng = np.random.default_rng(0)

    def scores_of(size):
        risk = expit(rng.normal(-2.5, 1, size))
        truth = 1.0 * (rng.random(size) < risk)
        metric = Metric(name, (1,), True)
        return Scores(metric, np.arange(size), risk[None], truth[None], np.ones(size))

    true_score = scores_of(200_000).score
    groups = [scores_of(rows) for _ in range(400)]
    held = [abs(group.score - true_score) <= Z * score_error(group) for group in groups]
    assert np.mean(held) >= 0.93


def test_a_trend_with_a_threshold_fits_eighty_columns(in_a_terminal, save):
    files = save(MODEL, TABLE.assign(age=np.arange(300)))
    flags = ("--by", "age", "--against", "first", "--above", 0.5, "--jobs", 1)
    lines = in_a_terminal("gap", *files, *flags).splitlines()
    gap_line, rate_line = (line for line in lines if line.startswith("60 to 119"))
    assert "±" in gap_line
    assert f"{(RISK[60:120] > 0.5).mean():.1%}" in rate_line


def test_none_and_na_are_levels_and_long_ids_stay_apart(xplain, save):
    levels = ["9007199254740992", "9007199254740993", "NA", "None"]
    files = save(MODEL, TABLE.assign(plan=levels * 75))
    records = xplain("gap", *files, "--by", "plan", "--jobs", 1, "--json").records
    assert [names[1] for names in group_names(records)] == levels
