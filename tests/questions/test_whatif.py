"""`whatif`, against a search of the whole space."""

from pathlib import Path

import joblib
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import MONKS, ZOO, Formula, encoded, mixed, numbers
from sklearn.ensemble import GradientBoostingClassifier, RandomForestRegressor

import xplain_cli

TABLE, TARGET = mixed(200)
BOOSTED = GradientBoostingClassifier(n_estimators=20, random_state=0)
BOOSTED = encoded(BOOSTED, TABLE).fit(TABLE, TARGET > 1)
PREDICT = oracle.probability(BOOSTED)
LOW = int(PREDICT(TABLE).argmin())


def changed(row, option):
    cells = {}
    for change in option["changes"]:
        new = change["to"]
        cells |= new if isinstance(new, dict) else {change["feature"]: new}
    return row.assign(**cells)


def distances(rows, row, background):
    """The sum of the moves in the background's quantiles, or 1 for a change of level."""

    def move(name):
        if not pd.api.types.is_numeric_dtype(background[name]):
            return (rows[name] != row[name].iloc[0]).to_numpy(float)
        values = np.append(row[name], rows[name])[:, None]
        cells = background[name].to_numpy()
        quantiles = ((cells < values).mean(axis=1) + (cells <= values).mean(axis=1)) / 2
        return abs(quantiles[1:] - quantiles[0])

    return sum(map(move, background))


def best_ways(space, crosses, row, background, top):
    """(changes, distance) of the best sets of features, none of which holds an earlier one."""
    rows = space[crosses]
    differs, far = rows.to_numpy() != row.to_numpy(), distances(rows, row, background)
    chosen, ways = [], []
    for index in np.lexsort((far, differs.sum(axis=1))):
        features = set(np.flatnonzero(differs[index]))
        if len(ways) < top and not any(earlier <= features for earlier in chosen):
            chosen.append(features)
            ways.append((len(features), far[index]))
    return ways


def check_against_the_whole_space(found, space, crosses, row, background, predict):
    expected = best_ways(space, crosses, row, background, 3)
    assert found["status"] == ("found" if expected else "none_exists")
    assert len(found["options"]) == len(expected)
    for option, (changes, distance) in zip(found["options"], expected, strict=True):
        after = changed(row, option)
        (place,) = np.flatnonzero((space.to_numpy() == after.to_numpy()).all(axis=1))
        assert crosses[place] and option["prediction"] == pytest.approx(predict[place])
        assert len(option["changes"]) == changes
        assert distances(after, row, background)[0] == pytest.approx(distance)


@pytest.mark.slow
def test_every_row_of_monks_1_equals_a_search_of_the_whole_space():
    space = pd.read_csv(MONKS).drop(columns="class")
    rule = Formula(lambda t: (t.a1 == t.a2) | (t.a5 == 1))
    scores, explainer = rule.predict(space), xplain_cli.Explainer(rule, space, jobs=1)
    for index, score in enumerate(scores):
        row, side = space.iloc[[index]], "below" if score else "above"
        found = explainer.whatif(row, **{side: 0.5}).to_dict()
        check_against_the_whole_space(found, space, scores != score, row, space, scores)


@pytest.mark.parametrize("fix", [[], ["a1", "a5"], ["a1", "a2", "a5"]])
def test_a_saved_model_of_monks_1_under_constraints(xplain, models, fix):
    space, path = pd.read_csv(MONKS).drop(columns="class"), models / "monks_boosted.pkl"
    scores = oracle.probability(joblib.load(path))(space)
    flags = [word for name in fix for word in ("--fix", name)] + ["--allow", "a2<3", "--json"]
    for index in np.flatnonzero(scores < 0.5)[::45]:
        row = space.iloc[[index]]
        found = xplain("whatif", path, MONKS, "--row", index, "--above", 0.5, *flags).json
        allowed = (space[fix] == row[fix].iloc[0]).all(axis=1)
        allowed &= (space.a2 < 3) | (space.a2 == row.a2.iloc[0])
        crosses = (scores > 0.5) & allowed.to_numpy()
        check_against_the_whole_space(found, space, crosses, row, space, scores)


def test_values_that_trees_cannot_tell_apart_lose_no_answer():
    table = TABLE[["x0", "x1", "colour"]][:60]
    model = encoded(RandomForestRegressor(3, max_depth=4, random_state=0), table)
    space = oracle.feature_space(table)
    scores = model.fit(table, TARGET[:60]).predict(space)
    explainer = xplain_cli.Explainer(model, table, jobs=1)
    for index, quantile in enumerate([0.7, 0.8, 0.9, 0.97, 0.999, 1]):
        cut, row = np.quantile(scores, quantile) + 1e-9, table.iloc[[index]]
        found = explainer.whatif(row, above=cut).to_dict()
        check_against_the_whole_space(found, space, scores > cut, row, table, scores)


@pytest.mark.parametrize("flags", [(), ("--raw",)])
def test_set_gives_shapley_values_against_the_original_row(xplain, save, flags):
    predict = BOOSTED.decision_function if flags else PREDICT
    row = TABLE.iloc[[LOW]]
    after = row.assign(x0=2.5, colour="crème", x3=np.nan)
    settings = ("--set", "x0=2.5", "--set", "Colour = crème", "--set", "x3=")
    found = xplain("whatif", *save(BOOSTED, TABLE), "--row", LOW, *settings, "--json", *flags).json
    (option,) = found["options"]
    assert_allclose([found["prediction"], option["prediction"]], [*predict(row), *predict(after)])
    expected = dict(zip(TABLE, oracle.shapley(predict, after, row)[0], strict=True))
    assert {c["feature"]: (c["from"], c["to"]) for c in option["changes"]} == {
        "x0": (row.x0.item(), 2.5),
        "colour": (row.colour.item(), "crème"),
        "x3": (row.x3.item(), None),
    }
    for change in option["changes"]:
        assert change["contribution"] == pytest.approx(expected[change["feature"]], abs=1e-9)


def test_constraints_and_groups_are_kept(xplain, save):
    flags = ("--fix", "x2", "--allow", "x0<=0.5", "--allow", "colour!=blue", "--top", 5, "--json")
    flags += ("--group", "look=colour,size", "--above", 0.6, "--plot", "ways.svg")
    found, row = (
        xplain("whatif", *save(BOOSTED, TABLE), "--row", LOW, *flags).json,
        TABLE.iloc[[LOW]],
    )
    assert found["options"] and "option 1" in Path("ways.svg").read_text("utf-8")
    for option in found["options"]:
        after, moved = changed(row, option), [change["feature"] for change in option["changes"]]
        assert PREDICT(after)[0] == pytest.approx(option["prediction"]) and PREDICT(after) > 0.6
        assert "x2" not in moved and ("x0" not in moved or after.x0.item() <= 0.5)
        assert after.colour.item() in {"red", "green", "crème", row.colour.item()}
        assert len(after[["colour", "size"]].merge(TABLE))
        assert all(after[name].isin(TABLE[name]).all() for name in TABLE)


def test_a_guided_search_keeps_its_budget_and_has_no_needless_change(xplain, save):
    table, seen = numbers(200, 30)[0], []

    def total(frame):
        seen.append(len(frame))
        return frame.to_numpy().sum(axis=1)

    explainer, row = xplain_cli.Explainer(Formula(total), table, max_evals=20_000), table[:1]
    cut = total(row)[0] + 16
    seen.clear()
    found = explainer.whatif(row, above=cut).to_dict()
    assert found["status"] == "found" and sum(seen) < 20_000 + 2_000  # checks and contributions
    fewest = np.searchsorted(np.sort(table.max() - row.iloc[0])[::-1].cumsum(), 16, "right") + 1
    assert len(found["options"][0]["changes"]) == fewest > 3
    for option in found["options"]:
        steps = [change["to"] - change["from"] for change in option["changes"]]
        assert sum(steps) > 16 - 1e-9 and sum(steps) - min(steps) <= 16 + 1e-9
    assert explainer.whatif(row, above=1000).to_dict()["status"] == "none_found"


def test_none_exists_only_after_a_complete_search(xplain, models):
    command = ("whatif", models / "monks_boosted.pkl", MONKS, "--row", 50, "--above", 0.5)
    command += ("--fix", "a1", "--fix", "a2", "--fix", "a5")
    assert "No way exists" in xplain(*command).out
    for flags in (("--max-evals", 3), ("--background-size", 20)):
        assert xplain(*command, *flags, "--json").json["status"] == "none_found"


def test_a_row_that_is_there_already_needs_no_change(xplain, save):
    found = xplain("whatif", *save(BOOSTED, TABLE), "--row", LOW, "--below", 0.5, "--json")
    assert [option["changes"] for option in found.json["options"]] == [[]]
    assert "already below 0.5" in found.err


def test_of_many_classes_a_threshold_needs_one(xplain, models):
    command = ("whatif", models / "zoo_tree.pkl", ZOO, "--row", 0, "--above", 0.5, "--json")
    assert xplain(*command).fails("--class")
    found = xplain(*command, "--class", "bird").json
    assert found["class"] == "bird" and found["options"][0]["prediction"] == 1


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        ("", ["--set COL=VALUE", "--above T"], 2),
        ("--above 1.5", ["between 0 and 1"], 1),
        ("--set x0", ["x0"], 2),
        ("--set x0>1", ["COLUMN=VALUE"], 1),
        ("--set x0=many", ["'many' is not a number"], 1),
        ("--set color=red", ["'colour'"], 1),
        ("--set colour=pink", ["never saw 'pink'", "'red'"], 1),
        ("--set x0=1 --set x0=2", ["only one value"], 1),
        ("--set x0=1 --fix x0", ["breaks --fix"], 1),
        ("--set x0=1 --allow x0<0", ["breaks --allow"], 1),
        ("--above 0.5 --fix color", ["'colour'"], 1),
        ("--above 0.5 --allow colour>red", ["= or !="], 1),
        ("--above 0.5 --allow colour!=rde --strict", ["rde"], 1),
    ],
)
def test_a_bad_option_gets_its_fix(xplain, save, flags, words, status):
    found = xplain("whatif", *save(BOOSTED, TABLE), "--row", LOW, *flags.split())
    assert found.fails(*words, status=status)


def test_the_method_equals_the_command(xplain, save):
    explainer = xplain_cli.Explainer(BOOSTED, TABLE)
    found = explainer.whatif(TABLE, row=LOW, set={"x1": 0.5}, above=0.6, fix="x2", allow="x0<1")
    flags = ("--set", "x1=0.5", "--above", 0.6, "--fix", "x2", "--allow", "x0<1", "--json")
    assert found.to_dict() == xplain("whatif", *save(BOOSTED, TABLE), "--row", LOW, *flags).json
    ways = found.to_frame().groupby("option")
    assert_allclose(ways.contribution.sum(), ways.prediction.first() - PREDICT(TABLE)[LOW])
    assert len(found.plot().axes) == len(ways) and "not causes" in repr(found)
    one = explainer.whatif(TABLE.iloc[LOW], above=0.6, fix="x2", allow="x0<1", set={"x1": 0.5})
    assert one.to_dict()["options"] == found.to_dict()["options"]
