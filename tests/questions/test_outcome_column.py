"""Without a target, a report names the one spare column that the predictions fit."""

from pathlib import Path

import numpy as np
import pytest
from samples import numbers
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from xplain_cli import Explainer
from xplain_cli.questions.report import page

FEATURES = numbers(200)[0][["x0", "x1"]]
SIGNAL = 3 * FEATURES.x0 + np.random.default_rng(1).normal(size=200)
IS_HIGH = SIGNAL > 0
LOGISTIC = LogisticRegression().fit(FEATURES, IS_HIGH)
WITH_OUTCOME = FEATURES.assign(y=IS_HIGH)
FIRST_COLUMNS = make_column_transformer(("passthrough", ["x0", "x1"]))
# The tree has not seen most of the rows, so it is certain and wrong about some of them.
TREE = DecisionTreeClassifier(random_state=0).fit(FEATURES[:50], IS_HIGH[:50])


@pytest.fixture
def opening(tmp_path, monkeypatch):
    """The page's first paragraph."""
    monkeypatch.setattr(page, "draw_all", lambda pictures: None)

    def call(model, table):
        Explainer(model, table, jobs=1).report(table, tmp_path / "r.html")
        brief = Path(tmp_path / "r.html").read_text("utf-8").partition("In brief")[2]
        return brief.partition("</p>")[0]

    return call


@pytest.mark.parametrize(
    ("model", "outcome"),
    [
        (LOGISTIC, np.where(IS_HIGH, "Yes", "No")),
        (LOGISTIC, np.where(IS_HIGH, "churned", "stayed")),
        (TREE, IS_HIGH),
        (make_pipeline(FIRST_COLUMNS, LogisticRegression()).fit(WITH_OUTCOME, IS_HIGH), IS_HIGH),
        (LinearRegression().fit(FEATURES, SIGNAL), SIGNAL),
        (LinearRegression().fit(FEATURES, 12 + SIGNAL), np.expm1(12 + SIGNAL)),
    ],
    ids=["yes or no", "other words", "certain", "dropped by the model", "number", "logarithm"],
)
def test_the_column_that_the_predictions_fit_is_named(opening, model, outcome):
    table = FEATURES.assign(y=outcome, noise=np.arange(200) % 2, constant=1)
    assert "appears to be the column y," in opening(model, table)


@pytest.mark.parametrize(
    "spare",
    [{"y": IS_HIGH, "copy": IS_HIGH}, {"y": IS_HIGH.astype(float).where(FEATURES.index < 60)}],
    ids=["two fit", "mostly blank"],
)
def test_no_column_is_named_when_the_evidence_is_unclear(opening, spare):
    assert "does not record what that outcome" in opening(LOGISTIC, FEATURES.assign(**spare))


def test_the_outcome_is_named_in_a_long_file_that_is_sorted_by_it(opening):
    features = numbers(2600)[0][["x0", "x1"]].sort_values("x0", ignore_index=True)
    grade = np.searchsorted([1200, 2300], features.index)
    model = DecisionTreeClassifier(max_depth=2).fit(features, grade)
    assert "appears to be the column y," in opening(model, features.assign(y=grade))


def test_the_outcome_is_named_in_a_table_that_lacks_a_rare_class(opening):
    grade = np.where(FEATURES.index == 0, "rare", np.where(IS_HIGH, "high", "low"))
    model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(FEATURES, grade)
    assert "appears to be the column y," in opening(model, FEATURES.assign(y=grade)[1:])
