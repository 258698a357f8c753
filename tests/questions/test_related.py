"""Related columns, wildcards in groups, and one feature up close."""

import shlex

import numpy as np
import oracle
import pandas as pd
import pytest
from answers import contributions
from numpy.testing import assert_allclose
from samples import MONKS, encoded, mixed
from scipy.stats import spearmanr
from scipy.stats.contingency import association
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from xplain_cli.games.related import associations, related_groups


def houses():
    rng = np.random.default_rng(0)
    cars = rng.integers(0, 4, 300)
    table = pd.DataFrame(
        {"Garage Cars": cars, "Garage Area": 200 * cars + rng.integers(0, 90, 300)}
    )
    table["Lot [m]*"], table["Lot Area"] = rng.integers(1, 99, (2, 300))
    table["Street"] = rng.choice(["a", "b", "c"], 300)
    table["Zone"] = table.Street.map({"a": "north", "b": "south", "c": "south"})
    target = table.iloc[:, :4].sum(axis=1) + 300 * (table.Street == "a")
    return encoded(Ridge(), table).fit(table, target), table


def test_the_measure_is_spearmans_for_numbers_and_cramers_for_levels():
    table, target = mixed(3000)
    table = table.assign(target=target, band=pd.cut(target, [-99, 0, 2, 99]).astype(str))
    found = pd.DataFrame(associations(table), table.columns, table.columns)
    assert found.x1.target == pytest.approx(spearmanr(table.x1, target)[0], abs=0.005)
    assert found.colour.band == pytest.approx(
        association(pd.crosstab(table.colour, table.band)), abs=0.005
    )
    assert not related_groups(pd.read_csv(MONKS).drop(columns="class"))


def test_the_flags_of_a_notice_give_what_auto_gives(xplain, save):
    files = save(*houses())
    found = xplain("summary", *files, "--group", "auto", "--json")
    names = {each["feature"] for each in found.json["features"]}
    assert names == {"Garage Cars + Garage Area", "Street + Zone", "Lot [m]*", "Lot Area"}
    assert "may split one effect" not in found.err
    flags = shlex.split(found.err.partition("count as one feature: ")[2].splitlines()[0])
    assert xplain("summary", *files, *flags, "--json").json == found.json
    hint = xplain("summary", *files).err
    flags = shlex.split(hint.partition("as one, add ")[2].partition(" or --group auto")[0])
    assert xplain("summary", *files, *flags, "--json").json == found.json


def test_wildcards_apply_only_where_no_column_has_that_name(xplain, save):
    model, table = houses()
    files, flags = save(model, table), ("--group", "garage=garage*", "--group", "lot=Lot [m]*")
    found = xplain("explain", *files, "--row", 0, "--json", *flags)
    players = [["Garage Cars", "Garage Area"], ["Lot [m]*"], ["Lot Area"], ["Street"], ["Zone"]]
    sizes = contributions(found, ["garage", "lot", "Lot Area", "Street", "Zone"])
    assert_allclose(sizes, oracle.shapley(model.predict, table[:1], table, players))
    assert xplain("summary", *files, "--group", "g=Pool*").fails("'Pool*'", "'Street'")
    assert xplain("summary", *files, "--group", "g=*Area", *flags).fails("two groups")


def test_one_feature_by_value_is_coloured_by_what_it_interacts_with(xplain, save):
    table, _ = mixed(400)
    target = table.x3.fillna(3) * np.where(table["size"] == "large", 2, -1) + table.x0
    files = save(encoded(DecisionTreeRegressor(max_depth=6), table).fit(table, target), table)
    found = xplain("summary", *files, "--feature", "x3", "--json").json
    assert found["color"] == "size" and sum(each["rows"] for each in found["by_value"]) == 400
    sizes = pd.DataFrame(
        contributions(xplain("batch", *files, "--json"), table), columns=table.columns
    )
    (blank,) = (each for each in found["by_value"] if each["value"] == "(blank)")
    assert blank["mean_contribution"] == pytest.approx(sizes.x3[table.x3.isna()].mean())
    found = xplain("summary", *files, "--feature", "size", "--color", "x1", "--json").json
    means = {each["value"]: each["mean_contribution"] for each in found["by_value"]}
    assert means == pytest.approx(sizes["size"].groupby(table["size"]).mean().to_dict())
    assert xplain("summary", *files, "--feature", "color").fails("'colour'")
    assert xplain("summary", *files, "--color", "x1").fails("--feature", status=2)
