"""A segment of the explorable page, the flags that it offers and pandas all keep the same rows."""

import shlex

import numpy as np
import pandas as pd
import pytest
from browser import opened
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

STEPS = np.arange(60)
NORTH, SOUTH = (f"{'long ' * 60}{side}{' level' * 30}" for side in ("north", "south"))
TIMES = pd.date_range("2024-03-26 01:00", periods=60, freq=pd.Timedelta(hours=7))
FRAME = pd.DataFrame(
    {
        "rate": (STEPS % 10 / 10).astype("float32"),
        "owner's pay": STEPS % 7 + 1.125,
        "age>=30": STEPS % 2,
        "at": TIMES.tz_localize("Europe/Berlin"),
        "clause": np.where(STEPS % 3, NORTH, SOUTH),
        "class": np.resize(np.array([">50K", "=low", "None", "'it'", None], object), 60),
        "area": [f"area {step % 20}" for step in STEPS],
    }
)
DAYS = FRAME["at"].dt.strftime("%Y-%m-%d")


def hours(frame):
    return frame["at"].dt.hour.to_frame()


def trained(frame):
    levels = [name for name in ("clause", "class", "area") if name in frame]
    steps = [(OneHotEncoder(), levels)]
    if "at" in frame:
        steps.append((FunctionTransformer(hours), ["at"]))
    columns = make_column_transformer(*steps, remainder="passthrough")
    return make_pipeline(columns, Ridge()).fit(frame, np.sin(STEPS))


def add(page, field, test, value=None):
    page.select_option("#field", field)
    page.select_option("#test", test)
    if page.is_visible("#level"):
        page.select_option("#level", value)
    elif value is not None:
        page.fill("#amount", value)
    page.click("text=Add condition")


def check_segment(xplain, page, files, conditions, holds):
    page.evaluate("history.pushState(null, '', '#'), dispatchEvent(new Event('hashchange'))")
    for condition in conditions:
        add(page, *condition)
    assert page.text_content("#segment").startswith(f"{holds.sum()} of the"), conditions
    flags = shlex.split(page.inner_text("#flags"))
    records = xplain("batch", *files, *flags, "--json", "--jobs", 1).records
    assert [record["row"] for record in records] == list(np.flatnonzero(holds)), flags


@pytest.mark.slow
def test_the_page_and_its_flags_keep_the_rows_that_pandas_does(xplain, save, browser, tmp_path):
    model = trained(FRAME)
    FRAME.to_parquet("data.parquet")
    files = (save(model), "data.parquet")
    assert xplain("report", *files, "--explore", "--top", 1, "-o", "page.html").status == 0
    band = FRAME["class"]
    segments = [
        ([("rate", "is at most", "0.3")], STEPS % 10 <= 3),
        ([("rate", "is", "0.7"), ("rate", "is", "0.1")], np.isin(STEPS % 10, [1, 7])),
        ([("at", "is at most", "2024-04-02")], DAYS <= "2024-04-02"),
        ([("at", "is", "2024-04-02")], DAYS == "2024-04-02"),
        ([("clause", "is", SOUTH), ("age>=30", "is", "1")], STEPS % 6 == 3),
        ([("class", "is", "=low"), ("class", "is", "'it'")], band.isin(["=low", "'it'"])),
        ([("class", "is not", ">50K"), ("class", "is not blank")], STEPS % 5 % 4 != 0),
        ([("class", "is blank")], band.isna()),
        (
            [("(prediction)", "is above", "0"), ("owner's pay", "is below", "4.125")],
            (model.predict(FRAME) > 0) & (STEPS % 7 < 3),
        ),
    ]
    with opened(browser, tmp_path / "page.html") as page:
        for conditions, holds in segments:
            check_segment(xplain, page, files, conditions, holds)
        page.fill("#search", "3")
        assert "rate0.3+" in page.text_content("#figures").replace("-", "+")

        page.select_option("#field", "clause")
        north, south = page.locator("#level option").all_inner_texts()
        assert "north" in north and "south" in south and len(north) <= 70
        page.select_option("#field", "area")
        assert page.locator("#level option").all_inner_texts() == [f"area {n}" for n in range(20)]
        page.fill("#level-search", "9")
        assert page.locator("#level option").all_inner_texts() == ["area 9", "area 19"]


@pytest.mark.slow
def test_flags_follow_the_files_decimal_mark_and_the_reports_own_conditions(
    xplain, save, browser, tmp_path
):
    frame = FRAME[["owner's pay", "class", "area"]].astype({"class": object}).fillna(np.nan)
    files = save(trained(frame), frame.to_csv(index=False, sep=";", decimal=","))
    files = (*files, "--decimal", ",")
    flags = ("--where", "area=area 2", "--where", "area=area 4", "--top", 1)
    assert xplain("report", *files, *flags, "--explore", "-o", "page.html").status == 0
    is_reported = frame["area"].isin(["area 2", "area 4"])
    segments = [
        ([("owner's pay", "is at most", "3.125")], is_reported & (STEPS % 7 <= 2)),
        ([("area", "is", "area 4")], frame["area"] == "area 4"),
        ([("class", "is blank")], is_reported & frame["class"].isna()),
    ]
    with opened(browser, tmp_path / "page.html") as page:
        for conditions, holds in segments:
            check_segment(xplain, page, files, conditions, holds)


def test_the_report_writes_a_32_bit_float_as_it_prints(xplain, save, tmp_path):
    frame = pd.DataFrame({"rate": np.float32([0.1, 0.3] * 30)})
    frame.to_parquet("data.parquet")
    model = save(Ridge().fit(frame, frame["rate"]))
    assert xplain("report", model, "data.parquet", "-o", "page.html").status == 0
    assert "pushed up most by “0.3”" in (tmp_path / "page.html").read_text("utf-8")


def test_a_level_named_none_is_no_blank(xplain, save):
    frame = FRAME[["class", "age>=30"]].astype(object).fillna(np.nan)
    records = xplain("batch", *save(trained(frame), frame), "--where", "class=", "--json").records
    assert [record["row"] for record in records] == list(range(4, 60, 5))
