"""Plots, and the report in a real browser."""

import base64
import hashlib
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from samples import TITANIC, ZOO, encoded, numbers
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge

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


def in_chromium(page, tmp_path):
    """What the browser made of the page."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("Chromium is not installed")
    # The page's policy forbids scripts, so a copy without it is probed. Escaping alone must hold.
    probe = """<script>onload = () => document.body.textContent = JSON.stringify({
        title: document.title, text: document.body.innerText, scripts: document.scripts.length,
        widths: [...document.images].map(image => image.naturalWidth),
        overflows: document.documentElement.scrollWidth > innerWidth})</script>"""
    copy = tmp_path / "probed.html"
    copy.write_text(re.sub("<meta http-equiv.*>", "", page.read_text("utf-8")) + probe, "utf-8")
    unwanted = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--headless", "--dump-dom", "--no-first-run", *(f"--disable-{n}" for n in unwanted)]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    dom = subprocess.run([browser, *flags, copy.as_uri()], capture_output=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom.decode(), re.DOTALL)[1]))


def test_the_report_in_a_browser(xplain, awkward, tmp_path):
    assert xplain("report", *awkward, "-o", "report.html", "--row", 3, "--row", 8).status == 0
    page = tmp_path / "report.html"
    seen = in_chromium(page, tmp_path)
    assert "model.pkl" in seen["title"] and seen["scripts"] == 1 and not seen["overflows"]
    assert len(seen["widths"]) == 4 and all(seen["widths"])
    digest = hashlib.sha256(awkward[1].read_bytes()).hexdigest()
    for words in (ATTACK, "</td><script>", "How to read", "Row 3", "Row 8", digest, "--seed 0"):
        assert words in seen["text"]
    assert not re.search(r"""(src|href)=["'](?!data:)""", page.read_text("utf-8"))


def test_notable_rows_and_several_classes(xplain, models, tmp_path):
    assert (
        xplain(
            "report", models / "zoo_tree.pkl", ZOO, "-o", "r.html", "--id-column", "animal"
        ).status
        == 0
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.count("What matters most for class") == 7
    last = re.findall('base64,([^"]+)"', page)[-1]
    assert re.search(r"Row \d+: [a-z]+", words_in(base64.b64decode(last)))


def test_a_wide_report_of_many_classes_stays_under_2_mb(xplain, save, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1600, 60))).add_prefix("x")
    model = RandomForestClassifier(3, max_depth=5).fit(frame, np.arange(len(frame)) % 14)
    flags = ("-o", "r.html", "--top", 500, "--background-size", 10)
    assert xplain("report", *save(model, frame), *flags).status == 0
    assert 100_000 < (tmp_path / "r.html").stat().st_size < 2_000_000
