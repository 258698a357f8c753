"""Flags that are given twice, and settings that a script passes to every command."""

import pytest
from samples import numbers
from sklearn.linear_model import LinearRegression

from xplain_cli.cli.flags import flags_of, spellings
from xplain_cli.cli.main import QUESTIONS
from xplain_cli.cli.suggestions import Typed

TABLE, TARGET = numbers(40)
MODEL = LinearRegression().fit(TABLE, TARGET)


@pytest.fixture
def files(save):
    return save(MODEL, TABLE.assign(side=["left", "right"] * 20, y=TARGET))


def test_two_rows_for_explain_are_a_usage_error(xplain, files):
    done = xplain("explain", *files, "--row", 5, "--row=6")
    assert done.fails("--row is given more than once", "'5', '6'", "once for each row", status=2)


def test_the_same_value_twice_is_taken_once(xplain, files):
    assert xplain("explain", *files, "--row", 5, "--row", 5, "--json", "--json").json["row"] == 5


@pytest.mark.parametrize("name", ["reasons", "gap"])
def test_no_flag_of_one_value_takes_two(xplain, name):
    for keyword, field in flags_of(QUESTIONS[name]).items():
        declared = field.metadata["flag"]
        if declared.metavar and not declared.repeatable:
            first, last = spellings(keyword)[0], spellings(keyword)[-1]
            done = xplain(name, "model.pkl", "data.csv", first, 1, last, 2)
            assert done.fails(f"{last} is given more than once", status=2)


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        ("inspect", "--jobs 1"),
        ("reasons --above 0 --json", "--all-classes"),
        ("gap --by side", "--background absent.csv --background-size 5 --reference uniform"),
        ("gap --by side", "--background-where x0>0 --against-row 1"),
        ("whatif --row 1 --set x0=1", "--method exact --error 0.1 --confidence 0.9 --all-classes"),
        ("effect --feature x0", "--method sample --max-evals 10 --background-size 5"),
        ("accuracy --target y", "--reference uniform"),
    ],
)
def test_a_setting_that_cannot_act_changes_nothing_and_gets_a_notice(
    xplain, files, command, settings
):
    name, *flags = command.split()
    plain = xplain(name, *files, *flags)
    done = xplain(name, *files, *flags, *settings.split(), "--strict")
    assert (done.status, done.out) == (0, plain.out), done.err
    notice = done.err.splitlines()[0]
    assert notice.startswith("Notice:") and f"because {name} does not use" in notice
    shown = xplain(name, "--help").out
    for flag in (word for word in settings.split() if word.startswith("--")):
        assert flag in notice and f"│ {flag} " not in shown


def test_an_offered_command_keeps_such_a_setting_with_its_value(xplain, files):
    words = ["whatif", "--method", "exact", "model.pkl", "data.csv", "--row", "1", "--set", "x0=1"]
    offered = Typed(words, QUESTIONS["whatif"]).with_fix({"row": 2})
    assert xplain(*offered.split()[1:], "--json").json["row"] == 2
