"""The docs' commands run, and print what the docs say."""

import re
import shlex

import pytest
from samples import ROOT

from xplain_cli.cli.flags import flags_of, spellings
from xplain_cli.cli.main import QUESTIONS
from xplain_cli.core.feedback import DOUBTS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
NUMBER = r"[+-]?\d+\.\d+"


def blocks(kind):
    pattern = re.compile(rf"^```{kind}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for block in pattern.findall(page.read_text("utf-8"))]


def figures_by_label(table):
    """Each line's figures, under its words up to the first figure."""
    lines = (re.split(f"({NUMBER})", line) for line in table.splitlines())
    return {tuple(words.split()): list(map(float, rest[::2])) for words, *rest in lines if rest}


@pytest.fixture
def checkout(xplain, models, tmp_path):
    (tmp_path / "models").symlink_to(models)
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    return lambda command: xplain(*shlex.split(command)[1:])


@pytest.mark.parametrize("command", [line for block in blocks("sh") for line in block.splitlines()])
def test_a_command_runs(checkout, command, tmp_path):
    found, last = checkout(command), command.split()[-1]
    assert found.status == 0, found.err
    assert found.out or (tmp_path / last).stat().st_size


@pytest.mark.parametrize("block", blocks("console"), ids=lambda block: block.split()[2])
def test_a_command_prints_the_figures_shown(checkout, block):
    command, _, shown = block.removeprefix("$ ").partition("\n")
    printed = checkout(command).out
    assert printed.splitlines()[-1] == shown.splitlines()[-1]
    # Other library versions train slightly different models, which may swap two close lines.
    expected, found = figures_by_label(shown), figures_by_label(printed)
    large = [label for label, sizes in expected.items() if abs(sizes[-1]) > 0.07]
    for label in large:
        assert found[label] == pytest.approx(expected[label], abs=0.02), label
    assert large


def test_the_python_example(checkout, capfd):
    (example,) = blocks("python")
    exec(example, {})
    printed = capfd.readouterr().out
    assert all(words in printed for words in ("10 rows", "is adverse", "wanted: above 0.5"))


def test_every_command_and_flag_is_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    for name, question in QUESTIONS.items():
        assert re.search(f"`xplain {name}[` ]", reference), name
        for flag in (flag for keyword in flags_of(question) for flag in spellings(keyword)):
            assert re.search(f"`{flag}[` ]", reference), flag


def test_every_doubt_is_described():
    page = (ROOT / "docs/doubts.md").read_text("utf-8")
    assert sorted(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)) == sorted(DOUBTS)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), target
