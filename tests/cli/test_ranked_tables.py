"""One description of a ranked table gives the terminal's text and the plots."""

import pytest
from matplotlib.container import BarContainer

from xplain_cli.render.figures import draw
from xplain_cli.render.layout import BARS, as_page, figures, words
from xplain_cli.render.notebook import as_html
from xplain_cli.render.ranked import MARKS, Line, RankedTable, Total, margin_column, size_column
from xplain_cli.render.wording import Digits

MARKUP = "[red]<b>$x$"
TABLE = RankedTable(
    [
        words("Feature"),
        words("Value"),
        size_column("Share"),
        margin_column("Error"),
        margin_column("Chance"),
        margin_column("Unused"),
        MARKS,
        BARS,
        figures("Shift"),
    ],
    [
        Line("age", 0.4, [0.03, 0.04, 0], cells=["31", "0.20"], label="age = 31"),
        Line(MARKUP, -0.2, [0, 0.25, 0], mark="~", cells=[MARKUP]),
        Line("(baseline)", 0.1, mark="leak?"),
    ],
    Digits(".2f"),
    title="From A to B",
    caption="exact",
    totals_above=[Total("A", 1.0, cells=["9 rows"])],
    totals_below=[Total("B", 1.3), Total("Gap", 0.3, [None, 0.5], is_difference=True)],
    bar_width=7,
)


def test_each_field_goes_to_its_column_and_an_error_that_no_line_has_is_left_out():
    assert as_page(TABLE.as_blocks(["A note."]), None).splitlines() == [
        "From A to B",
        "",
        "Feature      Value        Share  Error  Chance                  Shift",
        "A            9 rows        1.00",
        "age          31           +0.40  ±0.03   ±0.04           │████   0.20",
        "[red]<b>$x$  [red]<b>$x$  -0.20  ±0.00   ±0.25      ~  ██│",
        "(baseline)                +0.10                 leak?    │█",
        "B                          1.30",
        "Gap                       +0.30          ±0.50",
        "",
        "A note.",
        "exact",
    ]


def test_a_name_stays_text_in_html():
    html = as_html(TABLE.as_blocks())
    assert html.count("[red]&lt;b&gt;$x$") == 2
    assert "<b>" not in html


@pytest.mark.parametrize("is_waterfall", [False, True])
def test_a_plot_has_the_tables_lines_with_their_errors_combined(is_waterfall):
    labels = ["age = 31", f"{MARKUP} ~", "(baseline) (leak?)"]
    if is_waterfall:
        panel = TABLE.waterfall([TABLE.caption])
        labels = ["A", *labels, "B"]
        starts = [1.0, 1.4, 1.2]
    else:
        panel = TABLE.bar_chart([TABLE.caption])
        starts = [0, 0, 0]
    (axes,) = draw([panel]).axes
    (bars,) = (drawn for drawn in axes.containers if isinstance(drawn, BarContainer))
    error_bars = bars.errorbar.lines[2][0].get_segments()

    assert [label.get_text() for label in axes.get_yticklabels()] == labels
    assert (axes.get_title("left"), axes.get_xlabel()) == ("From A to B", "exact")
    assert [bar.get_x() for bar in bars] == pytest.approx(starts)
    assert [bar.get_width() for bar in bars] == pytest.approx([0.4, -0.2, 0.1])
    margins = [(right[0] - left[0]) / 2 for left, right in error_bars]
    assert margins == pytest.approx([0.05, 0.25, 0])
