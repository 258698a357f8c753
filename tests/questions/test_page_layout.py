"""A report with long names, at each width, in print and in dark mode."""

import io
import re

import joblib
import numpy as np
import pandas as pd
import pytest
from browser import opened
from PIL import Image
from samples import encoded
from sklearn.linear_model import LogisticRegression

from xplain_cli.cli.main import run
from xplain_cli.games import metrics
from xplain_cli.questions.report import sections

BY = "preferredpaymentmethodofthecustomeratlastrenewaldt"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(300, 2)), columns=["installment", "tenure"])
    frame[BY] = [letter * 50 for letter in "ABC"] * 100
    odds = 2 * frame.installment + frame.tenure + 3 * (frame[BY] == "A" * 50)
    defaulted = odds > random.logistic(size=300)
    joblib.dump(encoded(LogisticRegression(), frame).fit(frame, defaulted), folder / "model.pkl")
    frame.assign(defaulted=defaulted).to_csv(folder / "data.csv", index=False)
    files = [str(folder / name) for name in ("model.pkl", "data.csv")]
    flags = f"--explore --background-size 40 --target defaulted --by {BY} --row 9 --jobs 1"
    flags += " --expect tenure=decreasing --expect installment=increasing"
    assert run(["report", *files, *flags.split(), "-o", str(folder / "page.html")]) == 3
    return folder / "page.html"


def follow(page, link):
    page.goto("about:blank")
    page.goto(link)
    page.wait_for_selector("#loading", state="detached")


def is_in_sight(page, selector):
    box = page.locator(selector).bounding_box()
    return 0 <= round(box["y"]) <= page.viewport_size["height"] - int(box["height"])


@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 600, 1024, 1366])
def test_a_segment_is_readable_and_its_conditions_stay_in_sight(browser, report, width):
    with opened(browser, report, width) as page:
        page.select_option("#field", "tenure")
        page.fill("#amount", "0")
        page.click("text=Add condition")
        assert is_in_sight(page, "#filter button") and is_in_sight(page, "#conditions")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        for table in ("#importance", "#waterfall"):
            name = page.locator(f"{table} bdi", has_text="installment")
            assert name.evaluate("name => name.getClientRects().length") == 1
            assert page.locator(f"{table} td").first.bounding_box()["width"] >= 110


@pytest.mark.slow
def test_on_a_phone_a_link_to_a_row_opens_on_that_row(browser, report):
    with opened(browser, report, 360) as page:
        assert not is_in_sight(page, "#waterfall")
        follow(page, f"{report.as_uri()}#row=4")
        assert page.text_content("#row-title").startswith("Row 4")
        assert is_in_sight(page, "#row-title") and is_in_sight(page, "#waterfall")


@pytest.mark.slow
def test_long_names_wrap_within_the_printed_page(browser, report):
    with opened(browser, report, 680) as page:  # A4's width, less its margins
        page.emulate_media(media="print")
        assert page.locator("table.lines td", has_text="C" * 50).count() >= 2
        assert page.evaluate("document.documentElement.scrollWidth") == 680


@pytest.mark.slow
def test_the_summary_calls_a_failure_so_and_terms_are_explained(browser, report):
    with opened(browser, report) as page:
        summary, _, rest = page.inner_text("main").partition("How to read this")
    assert re.search("Check failed: Raising tenure", summary)
    assert re.search("Check passed: Raising installment", summary)
    assert "Log loss measures" in summary and "“(base rate)” is no feature" in rest
    assert sections._METRIC_MEANINGS.keys() == metrics._TITLES.keys()


@pytest.mark.slow
@pytest.mark.parametrize(("media", "is_dark"), [("screen", True), ("print", False)])
def test_in_dark_mode_pictures_are_dark_except_in_print(browser, report, media, is_dark):
    with opened(browser, report, color_scheme="dark") as page:
        page.emulate_media(media=media)
        picture = Image.open(io.BytesIO(page.locator("img").first.screenshot())).convert("L")
    assert (np.median(picture) < 40) == is_dark and np.ptp(picture) > 150
