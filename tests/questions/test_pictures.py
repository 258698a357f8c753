"""Plots, and the report in a real browser."""

import base64
import hashlib
import html
import re
import shlex
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from browser import chromium, opened
from matplotlib.figure import Figure
from samples import TITANIC, ZOO, encoded, mixed, numbers
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge

from xplain_cli.core.text import shorten
from xplain_cli.render.axes import label

ATTACK = "<img src=x onerror=document.title='owned'>"
NAMES = ["$\\frac$ & $x$", "年齢", ATTACK, "a very long name " * 9, "\x1b[0m"]
COMMANDS = [
    "explain M --row 1",
    "interactions M --row 1",
    "compare M M --row 1",
    "compare M M",
    "summary M",
]


@pytest.fixture
def awkward(save):
    frame, target = numbers(40)
    frame = frame.set_axis(NAMES, axis=1).assign(level=["</td><script>1</script>", "b"] * 20)
    return save(encoded(Ridge(), frame).fit(frame, target + 9 * (frame.level == "b")), frame)


def words_in(svg):
    return " ".join(ElementTree.fromstring(svg).itertext())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_draws_names_as_they_are(xplain, awkward, tmp_path, command):
    model, data = awkward
    arguments = [model if word == "M" else word for word in command.split()]
    for name in ("plot.svg", "plot.png"):
        assert xplain(*arguments, data, "--plot", name, "--json").json
    words = words_in((tmp_path / "plot.svg").read_bytes())
    assert all(
        part in words for part in ("$\\frac$ & $x$", "年齢", "<img src=x", "a very long name")
    )
    picture = matplotlib.image.imread(tmp_path / "plot.png")
    assert picture.shape[1] == 1200 and picture[:, :, :3].std() > 0.03


def test_error_bars_appear_only_where_sampled(xplain, models, tmp_path):
    def lines(*flags):
        assert (
            xplain(
                "explain", models / "titanic.pkl", TITANIC, "--row", 5, "--plot", "p.svg", *flags
            ).status
            == 0
        )
        return (tmp_path / "p.svg").read_text("utf-8").count('id="LineCollection')

    assert lines("--method", "sample") == lines() + 1


def in_chromium(path):
    """What the browser made of the page. Its policy is off, so escaping alone must hold."""
    with chromium() as browser, opened(browser, path, 780, bypass_csp=True) as page:
        return page.evaluate("""({
            title: document.title, text: document.body.innerText, scripts: document.scripts.length,
            nameHeights: [...document.querySelectorAll("td:first-child bdi")]
                .filter(name => name.textContent.includes("_")).map(name => name.offsetHeight),
            widths: [...document.images].map(image => image.naturalWidth),
            overflows: document.documentElement.scrollWidth > innerWidth})""")


@pytest.mark.slow
def test_the_report_in_a_browser(xplain, awkward, tmp_path):
    assert xplain("report", *awkward, "-o", "report.html", "--row", 3, "--row", 8).status == 0
    page = tmp_path / "report.html"
    seen = in_chromium(page)
    assert "model.pkl" in seen["title"] and seen["scripts"] == 0 and not seen["overflows"]
    assert len(seen["widths"]) == 9 and all(seen["widths"])
    digest = hashlib.sha256(awkward[1].read_bytes()).hexdigest()
    for words in (ATTACK, "</td><script>", "How to read", "Row 3", "Row 8", digest, "--seed 0"):
        assert words in seen["text"]
    assert not re.search(r"""(src|href)=["'](?!data:)""", page.read_text("utf-8"))


@pytest.mark.slow
def test_the_report_breaks_no_name(xplain, save, tmp_path):
    levels = ["a level with a long description " * 2, "another one that is no shorter " * 2]
    frame = pd.DataFrame({"credit_history_status": levels * 5, "x_0": range(10)})
    files = save(encoded(Ridge(), frame).fit(frame, [0, 9] * 5), frame)
    assert xplain("report", *files, "-o", "r.html", "--row", 0).status == 0
    long, short = in_chromium(tmp_path / "r.html")["nameHeights"]
    assert long == short


@pytest.mark.slow
def test_notable_rows_and_several_classes(xplain, models, tmp_path):
    assert (
        xplain(
            "report", models / "zoo_tree.pkl", ZOO, "-o", "r.html", "--id-column", "animal"
        ).status
        == 0
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.count("What matters most for class") == 7
    assert len(re.findall(r"<h3>A .*Row \d+: [a-z]+ · class [a-z]+</h3>", page)) == 3
    last = re.findall('base64,([^"]+)"', page)[-1]
    assert re.search(r"Row \d+: [a-z]+ · class", words_in(base64.b64decode(last)))


def test_the_report_names_no_folder_and_its_command_makes_it_again(xplain, save, tmp_path):
    frame, target = mixed(40)
    frame = frame.rename(columns={"x1": "x, 1"})
    data, model = (
        tmp_path / "data.csv",
        save(encoded(LogisticRegression(), frame).fit(frame, target > 0)),
    )
    frame.replace("red", "pink").rename(columns={"x0": "X0"}).to_csv(data, sep="\t", index=False)
    flags = ("--raw", "--row", 3, "--row", 4, "--group", 'my g=x2,"x, 1"', "--sep", "tab")
    found = xplain("report", model, data, "-o", "first.html", "--top", 1, *flags)
    page = (tmp_path / "first.html").read_text("utf-8")
    assert str(data) in found.err and "pink" in page and str(tmp_path) not in page
    command = html.unescape(re.sub("<.*?>", "", re.search("xplain</bdi>(.*)</code>", page)[1]))
    assert xplain(*shlex.split(command)).status == 0
    assert (tmp_path / "report.html").read_text("utf-8") == page


def test_a_doubt_stops_every_command_and_once_accepted_comes_first(xplain, save, tmp_path):
    frame, target = numbers(30)
    files = save(Ridge().fit(frame, 0 * target), frame)
    for command in (["batch"], ["inspect", "--strict"], ["explain", "--row", 0]):
        assert xplain(*command, *files).fails("--accept constant")
    assert xplain("report", *files, "-o", "r.html").fails("--accept constant")
    assert not (tmp_path / "r.html").exists()
    accepted = xplain("report", *files, "-o", "r.html", "--quiet", "--accept", "constant")
    assert accepted.err.startswith("Warning: ")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.index("Warning:") < page.index("<h2>")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_plot_shows_the_error_of_a_cut_background(xplain, awkward, tmp_path, command):
    def plot(*flags):
        arguments = [awkward[0] if word == "M" else word for word in command.split()]
        assert xplain(*arguments, awkward[1], "--plot", "p.svg", *flags).status == 0
        return (tmp_path / "p.svg").read_text("utf-8")

    whole, cut = plot(), plot("--background-size", 20)
    assert "exact" in whole and "±" not in whole
    assert "exact" not in cut and "± at 95% · background 20 of 40 rows" in cut
    bars = cut.count('id="LineCollection') - whole.count('id="LineCollection')
    assert bars > 0 or len(re.findall(r"±\d", cut)) == 6


def test_labels_break_between_words_and_never_inside_a_number():
    assert label("days_since_the_last_missed_payment", 26) == "days_since_the_last_\nmissed_payment"
    assert label("-0.11153 to -0.021912", 14) == "-0.11153 to\n-0.021912"
    assert shorten("0.1115 to 0.2191", 14) == "0.1115 to…"


def test_no_label_of_the_beeswarm_lies_over_a_dot(xplain, save, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    frame, target = mixed(400)
    files = save(encoded(Ridge(), frame).fit(frame, target), frame)
    assert xplain("summary", *files, "--plot", "p.png").status == 0
    figures[0].draw_without_rendering()
    axes = figures[0].axes[0]
    dots = axes.transData.transform(np.vstack([each.get_offsets() for each in axes.collections]))
    assert len(axes.texts) >= 2
    assert not any(text.get_window_extent().padded(1).count_contains(dots) for text in axes.texts)


@pytest.mark.slow
def test_a_wide_report_of_many_classes_stays_under_2_mb(xplain, save, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1600, 60))).add_prefix("x")
    model = RandomForestClassifier(3, max_depth=5).fit(frame, np.arange(len(frame)) % 14)
    flags = ("-o", "r.html", "--top", 500, "--background-size", 10)
    assert xplain("report", *save(model, frame), *flags).status == 0
    assert 100_000 < (tmp_path / "r.html").stat().st_size < 2_000_000
