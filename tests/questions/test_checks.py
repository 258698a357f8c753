"""A result lists its checks, and the exit status, the messages and the report come from them."""

import pickle
import re
from dataclasses import FrozenInstanceError
from pathlib import Path

import numpy as np
import pytest
from samples import numbers
from scipy.stats import wasserstein_distance
from sklearn.linear_model import LinearRegression, LogisticRegression

from xplain_cli import Check, Explainer

TABLE = numbers(240)[0][["x0", "x1"]]
MODEL = LinearRegression().fit(TABLE, 3 * TABLE.x0 - TABLE.x1)
MONTHS = np.repeat(["Jan", "Feb", "Mar"], 80)
# Only in March has a feature moved by more than chance would move it.
BY_MONTH = TABLE.assign(month=MONTHS, x0=TABLE.x0 + 2 * (MONTHS == "Mar"))
EXPLAINER = Explainer(MODEL, TABLE, jobs=1)


def failures(done):
    lines = done.err.splitlines()
    return [line.removeprefix("Failed: ") for line in lines if line.startswith("Failed: ")]


def drift(limit):
    return EXPLAINER.gap(BY_MONTH, by="month", against_level="Jan", fail_above=limit)


def test_each_comparison_has_its_own_check_of_the_largest_shift():
    result = drift(1)
    february, march = result.checks
    assert (february.status, march.status) == ("passed", "failed")
    assert [line["passed"] for line in result.to_dict()] == [True, False]
    assert result[0].checks == (february,)
    assert result[1:].checks == (march,)

    before = BY_MONTH[MONTHS == "Jan"]
    after = BY_MONTH[MONTHS == "Mar"]
    spread = MODEL.predict(before[["x0", "x1"]]).std()
    expected = wasserstein_distance(3 * before.x0, 3 * after.x0) / spread
    assert (march.name, march.subject, march.limit) == ("drift", "x0", 1)
    assert march.value == pytest.approx(expected)
    assert march.low <= march.value <= march.high
    assert march.message == (
        f"From Jan to Mar, 'x0' has a shift of {expected:.3f}, past the limit of 1."
    )
    assert february.message.endswith("within the limit of 1.")


@pytest.mark.parametrize(("limit", "failed"), [(9, 0), (1, 1), (0, 2)])
def test_the_command_reports_each_check_that_fails(xplain, save, limit, failed):
    flags = ("--by", "month", "--against-level", "Jan", "--fail-above", limit, "--jobs", 1)
    done = xplain("gap", *save(MODEL, BY_MONTH), *flags)
    messages = [check.message for check in drift(limit).checks if check.status == "failed"]
    assert len(messages) == failed
    assert failures(done) == messages
    assert done.status == (3 if failed else 0)


def test_the_checks_of_several_classes_each_name_their_class():
    labels = np.array(["low", "middle", "high"])[np.digitize(TABLE.x0, [-0.5, 0.5])]
    explainer = Explainer(LogisticRegression().fit(TABLE, labels), TABLE, jobs=1)
    result = explainer.gap(TABLE, TABLE.assign(x0=0.0), fail_above=0.1)
    assert len(result.checks) == 3
    for line, check in zip(result.to_dict(), result.checks, strict=True):
        assert f"for class {line['class']}," in check.message


@pytest.mark.parametrize(
    ("expect", "rows", "status"), [("increasing", 0, "passed"), ("decreasing", 240, "failed")]
)
def test_an_expected_direction_is_a_check_of_a_count_of_rows(xplain, save, expect, rows, status):
    (check,) = EXPLAINER.effect(TABLE, feature="x0", expect=expect).checks
    assert check == Check("monotone", "x0", rows, None, None, 0, status, check.message)
    done = xplain("effect", *save(MODEL, TABLE), "--feature", "x0", "--expect", expect)
    assert check.message in done.out
    assert failures(done) == ([check.message] if rows else [])
    assert done.status == (3 if rows else 0)


def test_a_report_has_the_checks_that_its_page_shows(tmp_path, monkeypatch):
    monkeypatch.setattr("xplain_cli.questions.report.page.draw_all", lambda pictures: None)
    path = tmp_path / "report.html"
    result = EXPLAINER.report(TABLE, path, expect=["x0=increasing", "x1=increasing"], top=1)
    verdicts = [(check.subject, check.status) for check in result.checks]
    assert verdicts == [("x0", "passed"), ("x1", "failed")]
    assert result[0].checks == result.checks
    assert pickle.loads(pickle.dumps(result)).checks == result.checks
    page = Path(path).read_text("utf-8").replace("&#39;", "'")
    assert page.count("Check passed:") == page.count("Check failed:") == 1
    assert all(check.message in page for check in result.checks)


def test_a_result_has_no_checks_unless_they_were_asked_for():
    assert EXPLAINER.gap(BY_MONTH, by="month").checks == ()
    assert EXPLAINER.effect(TABLE, feature="x0").checks == ()
    assert EXPLAINER.summary(TABLE).checks == ()


def test_a_verdict_cannot_be_changed():
    with pytest.raises(FrozenInstanceError):
        drift(1).checks[1].status = "passed"


def test_a_shift_just_past_the_limit_is_shown_with_enough_digits_to_see_that():
    shift = drift(1).checks[1].value
    message = drift(float(f"{shift - 1e-5:.5f}")).checks[1].message
    shown, limit = map(float, re.findall(r"\d+\.\d+", message))
    assert shown > limit
