"""The help is Typer's. These check that what xplain gives it comes through whole."""

import subprocess
import sys

import pytest

from xplain_cli.cli.flags import flags_of
from xplain_cli.cli.main import QUESTIONS


@pytest.mark.parametrize("name", QUESTIONS)
def test_each_example_is_one_line_of_a_narrow_terminal(xplain, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    shown = xplain(name, "-h").out
    lines = [line.strip() for line in shown.splitlines()]
    for example in QUESTIONS[name].examples:
        assert f"xplain {name} {example}" in lines
    assert "…" not in shown and "[[" not in shown


@pytest.mark.parametrize("name", QUESTIONS)
def test_no_text_of_a_flag_is_taken_for_markup(xplain, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "300")
    shown = xplain(name, "--help").out
    for field in flags_of(QUESTIONS[name]).values():
        declared = field.metadata["flag"]
        assert declared.help in shown
        assert (declared.metavar or "") in shown


@pytest.mark.parametrize("name", QUESTIONS)
def test_the_first_panel_holds_a_handful_of_flags(xplain, name):
    first_panel = xplain(name, "--help").out.partition("─ Options ─")[2].partition("╰")[0]
    assert 3 <= first_panel.count("│ --") <= 7


@pytest.mark.parametrize("command", [(), ("explain",), ("compile",)])
def test_a_switch_shows_no_value(xplain, command):
    assert "<bool>" not in xplain(*command, "--help").out


def test_the_default_class_is_the_commands_own(xplain, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    assert "Of more, it is the predicted one." in xplain("explain", "--help").out
    assert "Of more, every class is shown." in xplain("gap", "--help").out


def test_with_no_command_the_help_goes_to_standard_error(xplain):
    done = xplain()
    assert (done.status, done.out) == (2, "")
    assert done.err.split() == xplain("-h").out.split()
    assert all(name in done.err for name in QUESTIONS)


def test_the_help_of_a_command_imports_nothing_heavy():
    code = (
        "import sys; from xplain_cli.cli.main import run;"
        "run(['explain', '-h']); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "typer" in modules
    assert not {"numpy", "pandas", "sklearn", "numba"} & set(modules)
