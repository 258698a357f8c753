"""`whatif` and `effect` stop at a column that others determine, and at no other."""

import numpy as np
import pandas as pd
import pytest
from projects import LOANS, RISK
from samples import encoded
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import xplain_cli
from xplain_cli.games.determined.search import find_relations

RANDOM = np.random.default_rng(1)
TABLE = LOANS.assign(debt=RANDOM.gamma(2, 2000, len(LOANS)).round())
NOISE = RANDOM.normal(size=len(TABLE))
RATIO = TABLE.loan / TABLE.income


def computed(expression):
    return eval(expression, {"log1p": np.log1p}, dict(TABLE.items())).to_numpy()


def relations_in(table):
    return find_relations(table, list(table))


@pytest.mark.parametrize(
    "expression",
    [
        "loan/(income+1)",
        "(loan+debt)/income",
        "((loan+debt)/income).round(3)",
        "income+loan+debt+100*age-5*rate",
        "0.01*loan*rate/age",
        "log1p(debt)",
    ],
)
def test_a_common_formula_is_found_as_it_was_written(expression):
    (relation,) = relations_in(TABLE.assign(made=computed(expression)))
    assert relation.result == "made"
    assert sorted(relation.expression) == sorted(expression)
    assert computed(relation.expression) == pytest.approx(computed(expression))


@pytest.mark.parametrize(
    ("values", "sources"),
    [
        (TABLE.eval("loan*rate/1200/(1-(1+rate/1200)**-36)").round(2), {"loan", "rate"}),
        (np.minimum(TABLE.loan, TABLE.debt), {"loan", "debt"}),
        (RATIO.clip(upper=0.1), {"loan", "income"}),
        (np.log(TABLE.loan) / np.sqrt(TABLE.age), {"loan", "age"}),
        ((TABLE.age - 45) * (TABLE.rate - 8), {"age", "rate"}),
        (pd.cut(TABLE.age, [0, 30, 60, 99]).astype(str), {"age"}),
        ((TABLE.age > 40) & (TABLE.rate < 9), {"age", "rate"}),
        (RATIO > 0.06, {"loan", "income"}),
        (TABLE.town.map({"east": 1.5, "north": 4, "south": 4}), {"town"}),
    ],
)
def test_a_determined_column_is_found_whatever_its_formula(values, sources):
    (relation,) = relations_in(TABLE.assign(made=values))
    assert set(relation.columns) == {"made", *sources}


@pytest.mark.parametrize(
    "values",
    [
        RATIO * (1 + 0.02 * NOISE),
        TABLE.income + 0.02 * TABLE.income.std() * NOISE,
        (TABLE.age + NOISE).round(),
        (TABLE.age * TABLE.rate * (1 + 0.03 * NOISE)).round(2),
        TABLE.age + 2 * NOISE > 40,
        TABLE.loan.where(NOISE > 0, 0),
        TABLE.town.where(NOISE < 1.8, "east"),
    ],
)
def test_a_closely_related_column_is_not_determined(values):
    assert relations_in(TABLE.assign(near=values)) == []


def test_copies_of_rows_determine_nothing():
    assert relations_in(pd.concat([TABLE.head(60)] * 8)) == []


@pytest.mark.filterwarnings("error")
def test_odd_columns_hide_no_relation():
    odd = TABLE.assign(
        blank=np.nan,
        sparse=TABLE.rate.where(NOISE > 2),
        huge=1e200 * NOISE,
        tiny=1e-200 * RANDOM.normal(size=len(TABLE)),
        infinite=np.where(RANDOM.random(len(TABLE)) < 0.1, np.inf, RANDOM.random(len(TABLE))),
        day=pd.to_datetime(RANDOM.integers(0, 900, len(TABLE)), unit="D", utc=True),
        nullable=pd.array(RANDOM.choice([1, 2, None], len(TABLE)), "Int64"),
        lists=[[value] for value in RANDOM.integers(0, 3, len(TABLE))],
        ratio=RATIO,
    )
    assert [relation.expression for relation in relations_in(odd)] == ["loan/income"]


def fitted(table):
    return encoded(Ridge(), table).fit(table, RISK)


@pytest.mark.slow
@pytest.mark.parametrize("expression", ["loan/(income+1)", "(loan+debt)/income"])
def test_a_way_that_is_offered_gives_what_it_promises(xplain, save, expression):
    table = TABLE.assign(ratio=TABLE.eval(expression))
    model = encoded(LogisticRegression(), table).fit(table, table.ratio > table.ratio.median())
    row = int(table.ratio.argsort().iloc[-40])
    stopped = xplain("whatif", *save(model, table), "--row", row, "--below", 0.5, "--json")
    assert stopped.fails(f"ratio={expression}", "--accept derived")
    ways = xplain(*stopped.suggestions[0]).json["options"]
    assert ways
    for way in ways:
        changed = table.iloc[[row]].assign(**{c["feature"]: c["to"] for c in way["changes"]})
        changed = changed.assign(ratio=changed.eval(expression))
        assert way["prediction"] == pytest.approx(model.predict_proba(changed)[0, 1])


def test_without_a_formula_the_columns_are_offered_as_a_group(xplain, save):
    table = TABLE.assign(least=np.minimum(TABLE.loan, TABLE.debt))
    row = int(RISK.argmax())
    flags = ["--row", row, "--below", RISK.max() - 2, "--fix", "income", "--json"]
    stopped = xplain("whatif", *save(fitted(table), table), *flags, "--group", "who=age,town")
    assert stopped.fails("'least' is determined by 'loan', 'debt'", "--derive")
    (arguments,) = stopped.suggestions
    assert "who=age,town" in arguments
    ways = xplain(*arguments).json["options"]
    changes = [change for way in ways for change in way["changes"]]
    together = [change["to"] for change in changes if change["feature"] == "loan etc."]
    assert together and not {"loan", "debt", "least"} & {change["feature"] for change in changes}
    assert all(after["least"] == min(after["loan"], after["debt"]) for after in together)


def test_a_lookup_is_moved_as_a_group_or_set_on_both_sides(xplain, save):
    table = TABLE.assign(tax=TABLE.town.map({"east": 1, "north": 4, "south": 9}))
    files = save(fitted(table), table)
    stopped = xplain("effect", *files, "--feature", "town", "--json")
    assert stopped.fails("'tax' is determined by 'town'")
    assert len(xplain(*stopped.suggestions[0]).json["points"]) == 3
    assert xplain("effect", *files, "--feature", "age").status == 0

    setting = ["whatif", *files, "--row", 0, "--set", "town=south"]
    assert xplain(*setting).fails("Give 'tax' its matching value with --set")
    assert xplain(*setting, "--group", "place=town,tax").fails("'tax'")
    assert xplain(*setting, "--set", "tax=9").status == 0


def test_the_effect_of_a_computed_column_is_offered_through_its_sources(xplain, save):
    table = TABLE.assign(ratio=RATIO)
    stopped = xplain("effect", *save(fitted(table), table), "--feature", "ratio", "--json")
    features = {xplain(*arguments).json["feature"] for arguments in stopped.suggestions}
    assert features == {"loan", "income"}


def test_dummies_are_offered_as_a_group_and_not_as_a_formula(xplain, save):
    table = pd.get_dummies(TABLE, dtype=int)
    files = save(Ridge().fit(table, RISK), table)
    stopped = xplain("whatif", *files, "--row", int(RISK.argmax()), "--below", 1)
    (arguments,) = stopped.suggestions
    assert arguments[-1].endswith("=town_east,town_north,town_south")
    assert xplain(*arguments).status == 0


def test_an_offered_formula_spells_awkward_names_and_keeps_the_users_own(xplain, save):
    table = TABLE.rename(columns={"loan": "class", "income": "owner's pay"})
    table["age>=30"] = RATIO
    model = fitted(table.assign(rate=np.log(table.rate)))
    flags = ["--row", 0, "--set", "class=100", "--derive", "rate=log(rate)", "--json"]
    stopped = xplain("whatif", *save(model, table), *flags)
    (way,) = xplain(*stopped.suggestions[0]).json["options"]
    changed = table.head(1).assign(rate=np.log(table.rate))
    changed[["class", "age>=30"]] = [100, 100 / TABLE.income[0]]
    assert way["prediction"] == pytest.approx(model.predict(changed)[0])


def with_a_sum_of_flags():
    flags = {name: NOISE[::step] > cut for name, step, cut in [("u", 1, 0), ("has v", -1, 0.3)]}
    table = TABLE[["loan"]].assign(**flags)
    return table.assign(made=1 * table.u + table["has v"])


def with_a_product_of_small_integers():
    table = TABLE[["loan", "age", "rate"]].astype({"age": np.int8, "rate": np.int8})
    return table.assign(made=table.age.astype(int) * table.rate)


def with_blanks_for_a_division_by_zero():
    table = TABLE[["loan", "income"]].assign(income=TABLE.income.where(NOISE < 1, 0))
    return table.assign(made=(table.loan / table.income).replace(np.inf, np.nan))


@pytest.mark.parametrize(
    "make",
    [with_a_sum_of_flags, with_a_product_of_small_integers, with_blanks_for_a_division_by_zero],
)
def test_an_offered_formula_gives_the_column_that_the_table_has(make):
    table = make()
    model = make_pipeline(SimpleImputer(), Ridge()).fit(table, table.made.fillna(-1))
    with pytest.raises(xplain_cli.XplainError, match="the formula") as stopped:
        xplain_cli.Explainer(model, table, jobs=1).effect(table, feature=table.columns[1])
    (fix,) = stopped.value.fixes
    result = xplain_cli.explain(model, table[:60], table[:5], jobs=1, **fix)
    assert result.prediction == pytest.approx(model.predict(table[:60]))
