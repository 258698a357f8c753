"""The plain report as a document: its opening, in print, and on a phone."""

import base64
import io
import re
from unicodedata import normalize

import numpy as np
import pandas as pd
import pytest
from browser import chromium, opened
from pypdf import PdfReader
from samples import TITANIC, encoded, numbers
from sklearn.linear_model import LogisticRegression, Ridge

LONG = "days_since_last_customer_support_contact"


@pytest.fixture
def wide_report(xplain, save, tmp_path):
    frame, y = numbers(120, 45)
    levels = [
        "a_level_with_a_rather_long_name_of_its_own",
        "AnotherLevelWhoseNameIsJustAsLongAsThat",
    ]
    frame = frame.rename(columns={"x0": LONG}).assign(kind=levels * 60)
    y += 3 * (frame.kind == levels[0])
    files = save(encoded(Ridge(), frame).fit(frame, y), frame.assign(y=y))
    flags = ("--top", 40, "--target", "y", "--by", "kind", "--row", 3, "--row", 50, "--row", 99)
    assert xplain("report", *files, "-o", "r.html", *flags).status == 0
    return tmp_path / "r.html"


@pytest.mark.slow
def test_in_print_and_on_a_phone_nothing_is_cut_or_stranded(wide_report):
    with chromium() as browser, opened(browser, wide_report, 360, color_scheme="dark") as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        # Text of 8.5 points in a picture must not shrink below 9 pixels.
        scales = page.evaluate("[...document.images].map(each => each.width / each.naturalWidth)")
        assert min(scales) * 8.5 * 4 / 3 >= 9
        headings = page.locator("h2, h3").all_inner_texts()
        pictures = page.locator("img").count()
        for paper in ("A4", "Letter"):
            sheets = [
                normalize("NFKC", each.extract_text())
                for each in PdfReader(io.BytesIO(page.pdf(format=paper))).pages
            ]
            for row in (3, 50, 99):
                (sheet,) = (each for each in sheets if re.search(rf"Row {row}\b", each))
                assert len(re.findall(rf"Row {row}\b", sheet)) == 2, (
                    "the heading, and the picture's title"
                )
                assert all(
                    words in sheet for words in ("Baseline", "Prediction", "background 120 rows")
                )
            for heading in (each for each in headings if not each.startswith("Row")):
                (sheet,) = (each for each in sheets if heading in each)
                assert len(sheet.partition(heading)[2]) > 200, heading
        page.set_viewport_size(
            {"width": 680, "height": 940}
        )  # A4's width and Letter's height, less margins
        page.emulate_media(media="print")
        boxes = page.eval_on_selector_all(
            "table, td, bdi, img, .together",
            "all => all.map(e => e.getBoundingClientRect().toJSON())",
        )
        assert max(box["right"] for box in boxes) <= 680 and pictures == 13
        assert (
            max(
                page.eval_on_selector_all(
                    "figure, .together", "all => all.map(e => e.offsetHeight)"
                )
            )
            <= 940
        )


@pytest.mark.slow
def test_it_opens_with_what_is_predicted_for_which_rows_and_has_flags_only_at_the_end(
    xplain, models, tmp_path, monkeypatch
):
    monkeypatch.setattr("xplain_cli.questions.report.page.draw_all", lambda pictures: None)

    def text(*flags):
        command = ("report", models / "titanic.pkl", TITANIC, "-o", "r.html", "--jobs", 1, *flags)
        assert xplain(*command).status == 0
        page = (tmp_path / "r.html").read_text("utf-8").partition("<main>")[2]
        return " ".join(re.sub("<.*?>", "", page).replace("&#39;", "'").split())

    page = text("--where", "pclass=3", "--target", "survived")
    opening = page.partition("How to read this")[0]
    for words in (
        "the probability that survived is “1”",
        "709 of the 1,309 rows of titanic.csv, those where 'pclass=3'",
        "log loss is",
        "sex moves the prediction by",
    ):
        assert words in opening
    assert "--" not in re.split("Notes|How this was made", page)[0] and not re.search(
        r"-0\.0+\b", page
    )
    without_target = text("--top", 2)
    assert "appears to be the column survived" in without_target
    assert "The 2 largest of 7 features" in without_target


def test_a_spare_column_that_the_predictions_do_not_fit_is_not_named(xplain, save, tmp_path):
    areas = [f"area {n}" for n in range(30) for _ in range(40 - n)]
    frame = pd.DataFrame({"area": areas})
    model = encoded(LogisticRegression(), frame).fit(frame, frame.area == "area 29")
    files = save(model, frame.assign(private=np.arange(len(frame)) % 2 == 0))
    assert xplain("report", *files, "-o", "r.html").status == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "private" not in page and "does not record what that outcome is called" in page
    pictures = (base64.b64decode(each).decode() for each in re.findall('base64,([^"]+)"', page))
    assert any("strongest of 30 values" in each and "area 29" in each for each in pictures)
