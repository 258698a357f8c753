"""`report --explore`, in a real browser with the network off."""

import html
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from browser import opened
from samples import ZOO, encoded, mixed, numbers
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

from xplain_cli.questions.report import explore


@pytest.fixture
def customers(save):
    frame, target = mixed(120)
    model = encoded(DecisionTreeRegressor(max_depth=5, random_state=0), frame).fit(frame, target)
    frame["who"] = [f"C{119 - row:03}" for row in range(120)]
    return frame, (*save(model, frame), "--id-column", "who")


@pytest.fixture
def page_of(xplain, tmp_path):
    def call(*arguments):
        found = xplain("report", *arguments, "--explore", "-o", "page.html")
        assert found.status == 0, found.err
        return tmp_path / "page.html"

    return call


def lines(page, table):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.eval_on_selector_all(f"#{table} tbody tr", cells)


def shows(text, value):
    """Whether the text is this value, to its last digit."""
    text = text.replace(",", "").removeprefix("±")
    return abs(float(text) - value) <= 0.5001 * 10 ** -len(text.partition(".")[2])


def check_row(page, record, z=1.959964):
    assert re.match(rf"Row {record['row']}\b", page.text_content("#row-title"))
    first, *features, last = lines(page, "figures")
    assert shows(first[2], record["baseline"]) and shows(last[2], record["prediction"])
    expected = {each["feature"]: each for each in record["contributions"]}
    assert len(features) == len(expected)
    for name, value, size, *margin in features:
        each = expected[name]
        assert shows(size, each["contribution"])
        assert shows(
            "".join(margin) or "0.000000", z * np.hypot(each["std_error"], each["background_error"])
        )
        assert isinstance(each["value"], dict) or value == str(each["value"]).replace(
            "None", "(blank)"
        )


def steps_of(page):
    """The waterfall's figures and their ±, between the baseline and the prediction."""
    return [line[2:] for line in lines(page, "waterfall")[1:-1]]


def dots(page):
    found = """all => all.map(dot => [+dot.dataset.place, dot.cx.baseVal.value,
        dot.cy.baseVal.value, dot.getAttribute("fill")])"""
    table = page.eval_on_selector_all("#scatter circle", found)
    return pd.DataFrame(table, columns=["row", "x", "y", "colour"]).set_index("row")


def find(page, text):
    page.fill("#search", text)
    page.press("#search", "Enter")


def keep(page, field, test, value=None):
    page.select_option("#field", label=field)
    page.select_option("#test", test)
    if page.is_visible("#level"):
        page.select_option("#level", label=value)
    elif value is not None:
        page.fill("#amount", value)
    page.click("text=Add condition")


@pytest.mark.slow
def test_rows_and_segments_equal_batch(xplain, customers, page_of, browser):
    frame, files = customers
    flags = (*files, "--background-size", 40)
    records = xplain("batch", *flags, "--json").records
    cut = xplain("batch", *flags, "--json", "--top", 4).records
    table = pd.DataFrame(
        {e["feature"]: e["contribution"] for e in r["contributions"]} for r in records
    )
    predictions = np.array([record["prediction"] for record in records])
    with opened(browser, page_of(*flags, "--top", 4)) as page:
        assert "holds the data" in page.inner_text("body").partition("How to read")[0]
        for text, row in (("C100", 19), ("7", 7), (" c000 ", 119), ("0", 0)):
            find(page, text)
            check_row(page, records[row])
            for (size, margin), each in zip(steps_of(page), cut[row]["contributions"], strict=True):
                assert shows(size, each["contribution"])
                assert shows(margin, 1.959964 * each["background_error"])
        find(page, "nobody")
        assert page.text_content("#found") == "No row found."
        assert not page.is_visible("#waterfall") and "Row" not in page.text_content("#row-title")
        page.fill("#search", "")
        for order, sign in (("high", -1), ("low", 1)):
            page.select_option("#order", order)
            page.click("#later")
            listed = [line[1] for line in lines(page, "rows")]
            assert len(listed) == 10
            assert all(map(shows, listed, sign * np.sort(sign * predictions)[10:]))

        kept = np.ones(len(frame), bool)
        for *condition, holds in (
            ("colour", "is not", "red", frame.colour != "red"),
            ("x0", "is at least", "-0.5", frame.x0 >= -0.5),
            ("(prediction)", "is below", "2.5", predictions < 2.5),
            ("x3", "is at most", "0", frame.x3 <= 0),
        ):
            keep(page, *condition)
            kept &= np.asarray(holds)
            assert page.text_content("#segment").startswith(f"{kept.sum()} of the 120 rows")
            sizes, (*found, rest) = table[kept].abs().mean(), lines(page, "importance")
            assert rest[0] == "(2 other features)" and shows(rest[1], sizes.nsmallest(2).sum())
            assert [line[0] for line in found] == list(sizes.nlargest(4).index)
            for name, size, _, in_all, mean, _ in found:
                assert shows(size, sizes[name]) and shows(in_all, table[name].abs().mean())
                assert shows(mean, table[name][kept].mean())
        keep(page, "x3", "is blank")
        assert "No row" in page.text_content("#segment")
        for _ in range(5):
            page.click("#conditions button >> nth=0")

        page.select_option("#feature", label="x3")
        page.select_option("#colour", label="size")
        drawn, is_blank = dots(page).sort_index(), frame.x3.isna()
        assert drawn.x[is_blank].min() > drawn.x[~is_blank].max()
        assert drawn.x.corr(frame.x3) == pytest.approx(1)
        assert drawn.y.corr(table.x3) == pytest.approx(-1)
        assert (
            len(set(zip(drawn.colour, frame["size"], strict=True))) == drawn.colour.nunique() == 3
        )
        row = frame.x3.argmax()
        page.dispatch_event(f"#scatter circle[data-place='{row}']", "click")
        check_row(page, records[row])


@pytest.mark.slow
def test_back_reload_and_a_link_keep_the_view(customers, page_of, browser):
    def seen():
        parts = ("#row-title", "#conditions", "#found", "#rows", "#scatter-title", "#key")
        return [
            *map(page.inner_text, parts),
            page.input_value("#order"),
            page.input_value("#search"),
        ]

    with opened(browser, page_of(*customers[1])) as page:
        assert page.locator("#search").bounding_box()["y"] < 250
        assert page.locator("#waterfall").bounding_box()["y"] < 300
        views = [seen()]
        for step in (
            lambda: keep(page, "colour", "is not", "red"),
            lambda: keep(page, "x0", "is at least", "-0.5"),
            lambda: page.select_option("#order", "low"),
            lambda: page.click("#later"),
            lambda: page.click("#rows button >> nth=3"),
            lambda: page.click("#rows button >> nth=5"),
            lambda: page.select_option("#feature", label="x2"),
            lambda: page.type("#search", "C01"),
        ):
            step()
            assert seen() != views[-1]
            views.append(seen())
        keep(page, "x0", "is at least", "-.50")
        assert page.locator("#conditions button").count() == 2
        for expected in views[-2::-1]:
            page.evaluate("new Promise(done => (onhashchange = () => done(), history.back()))")
            assert seen() == expected
        for _ in range(6):
            page.go_forward()
        page.reload()
        page.wait_for_selector("#loading", state="detached")
        link = page.url
        assert seen() == views[6] and "row=" in link
        page = page.context.new_page()
        page.goto(link)
        page.wait_for_selector("#loading", state="detached")
        assert seen() == views[6]
        page.goto(f"{link.partition('#')[0]}#row=999&where=nothing|is|1")
        page.wait_for_selector("#row-title:has-text('Row 999 is not on this page')")
        assert page.is_visible("#unknown") and not page.is_visible("#waterfall")


@pytest.mark.slow
def test_values_are_shown_whole_and_the_strongest_levels_show(save, page_of, browser):
    areas = [f"area {n}" for n in range(30) for _ in range(40 - n)]
    frame = pd.DataFrame({"area": areas, "الدخل": 1547.79 + np.arange(len(areas)) % 9})
    target = 9.0 * (frame.area == "area 29") + frame["الدخل"]
    with opened(browser, page_of(*save(encoded(Ridge(), frame).fit(frame, target), frame))) as page:
        find(page, "0")
        assert ["الدخل", "1547.79"] in [line[:2] for line in lines(page, "figures")]
        name, figure = (
            page.locator(f"#rows td.optional :is({each}) >> nth=0") for each in ("bdi", ".figure")
        )
        assert name.bounding_box()["x"] < figure.bounding_box()["x"]
        page.select_option("#feature", label="area")
        assert "area 29" in page.text_content("#scatter")
        keep(page, "الدخل", "is", "1547.79")
        assert page.text_content("#segment").startswith("85 of")
        assert "does not follow the segment" in page.inner_text("body").partition("In brief")[0]


@pytest.mark.slow
def test_by_keyboard_at_a_phones_width_with_seven_classes(xplain, models, page_of, browser):
    flags = (models / "zoo_tree.pkl", ZOO, "--id-column", "animal", "--group", "coat=hair,feathers")
    with opened(browser, page_of(*flags), width=360) as page:
        press = page.keyboard.press
        press("Tab")
        page.keyboard.type("dolphin")
        press("Enter")
        record = xplain("explain", *flags, "--id", "dolphin", "--json").json
        title = page.evaluate("document.activeElement.textContent")
        assert title.endswith(f"dolphin · class {record['class']}")
        assert lines(page, "rows")[0][1].startswith(record["class"])
        check_row(page, record)
        press("Tab")
        press("Enter")
        assert page.is_visible("#figures")
        page.select_option("#class", "fish")
        check_row(
            page, xplain("explain", *flags, "--id", "dolphin", "--class", "fish", "--json").json
        )

        zoo = pd.read_csv(ZOO)
        keep(page, "feathers", "is", "True")
        assert page.text_content("#segment").startswith(f"{zoo.feathers.sum()} of")
        keep(page, "(predicted class)", "is", "fish")
        assert "No row" in page.text_content("#segment")
        page.click("#conditions button >> nth=1")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        outside = """texts => texts.filter(text => {
            const own = text.getBoundingClientRect();
            const all = text.closest("svg").getBoundingClientRect();
            return own.left < all.left || own.right > all.right}).map(text => text.textContent)"""
        assert page.eval_on_selector_all("#explore svg text", outside) == []


@pytest.mark.slow
def test_hostile_names_values_and_ids_stay_text(save, page_of, browser):
    attacks = [
        "</script><script>owned=1</script>",
        "<img src=x onerror=owned=1>",
        '<a href="x">b</a>',
        "&amp; %{x} $y$ <!--",
        "__proto__",
    ]
    frame, target = numbers(40)
    frame = frame.set_axis(attacks, axis=1).assign(level=attacks * 8)
    labels = np.where(target > 0, "<b>1</b>", "</p>")
    files = save(encoded(LogisticRegression(), frame).fit(frame, labels), frame)
    path = page_of(*files, "--id-column", "level", "--raw")
    # With the page's policy off, so that escaping alone must hold.
    with opened(browser, path, bypass_csp=True) as page:
        for row, attack in enumerate(attacks):
            find(page, str(row + 20))
            assert page.text_content("#row-title") == f"Row {row + 20}: {attack} · class <b>1</b>"
            assert attack in page.text_content("#waterfall")
            values = dict(line[:2] for line in lines(page, "figures"))
            assert attack in values and values["level"] == attack
            page.select_option("#feature", label=attack)
            page.select_option("#colour", label="level")
            assert attack in page.text_content("#scatter-title") and attack in page.text_content(
                "#key"
            )
        page.select_option("#feature", label="level")
        assert all(attack in page.text_content("#scatter") for attack in attacks)
        page.dispatch_event("#scatter circle[data-place='2']", "mouseover")
        assert attacks[2] in page.text_content("#scatter title")
        keep(page, "level", "is", attacks[1])
        assert page.text_content("#segment").startswith("8 of")
        assert page.evaluate("[typeof owned, document.scripts.length]") == ["undefined", 2]
        assert page.locator("#explore :is(a, img), img[onerror]").count() == 0


def days_and_size(frame):
    return np.column_stack([frame.day.dt.day_of_year, frame["size"] + frame["empty"].fillna(0)])


@pytest.mark.slow
def test_dates_blank_columns_and_huge_figures(page_of, browser, save, tmp_path):
    days = pd.date_range("2024-01-01 09:30", periods=30)
    frame = pd.DataFrame({"day": days, "size": np.arange(30.0) % 7, "empty": np.nan})
    model = make_pipeline(FunctionTransformer(days_and_size), Ridge())
    frame.to_parquet(tmp_path / "data.parquet")
    path = page_of(save(model.fit(frame, 1e60 * np.arange(30))), "data.parquet")
    with opened(browser, path) as page:
        assert "2024-01-" in page.text_content("#scatter") and dots(page).x.nunique() == 30
        assert float(steps_of(page)[0][0]) == pytest.approx(14.5e60, rel=0.01)
        keep(page, "day", "is at most", "2024-01-10")
        assert page.text_content("#segment").startswith("10 of")
        page.select_option("#feature", label="empty")
        assert "(blank)" in page.text_content("#scatter")


@pytest.mark.slow
def test_past_its_limit_the_page_samples_and_says_so(
    xplain, customers, page_of, browser, monkeypatch
):
    monkeypatch.setattr(explore, "MOST_ROWS", 25)
    _, files = customers
    records = xplain("batch", *files, "--json").records
    with opened(browser, page_of(*files)) as page:
        top, _, rest = page.inner_text("body").partition("How to read")
        assert "a random 25 of 120 rows" in top and "limits are 25 rows" in rest
        assert "holds only a random 25 of 120 rows" in top
        page.select_option("#order", "row")
        page.click("#rows button >> nth=9")
        row = int(re.search(r"\d+", page.text_content("#row-title"))[0])
        assert row > 9
        check_row(page, records[row])
    with opened(browser, page_of(*files, "--rows", 30, "--id", "C117")) as page:
        check_row(page, records[2])
        assert "and 1 more by name" in page.inner_text("body")


def test_only_the_flag_adds_rows_and_the_command_makes_the_page_again(
    xplain, customers, page_of, tmp_path
):
    _, files = customers
    assert xplain("report", *files, "-o", "plain.html").status == 0
    plain = (tmp_path / "plain.html").read_text("utf-8")
    assert "<script" not in plain and "script-src" not in plain and "holds the data" not in plain
    flags = ("--where", "x0>=-1", "--group", "auto", "--group", "g=x1*,x2", "--rows", 50)
    page = page_of(*files, *flags).read_text("utf-8")
    command = html.unescape(re.sub("<.*?>", "", re.search("xplain</bdi>(.*)</code>", page)[1]))
    assert xplain(*shlex.split(command)).status == 0
    assert (tmp_path / "report.html").read_text("utf-8") == page
