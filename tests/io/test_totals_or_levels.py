"""A level such as 'average' is data, and a row of totals is not."""

import io

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from xplain_cli.io import source

HEADER = "rating,rooms,area\n"
FOUR_ROWS = "good,1,45\npoor,2,70\ngood,3,80\npoor,4,105\n"


def trained_on(*levels):
    table = pd.DataFrame({"rating": levels * 20})
    table = table.assign(rooms=table.index % 5, area=40.0 + table.index)
    encoder = make_column_transformer((OrdinalEncoder(), ["rating"]), remainder="passthrough")
    trees = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=3)
    target = table.area + 9 * table.rooms + 20 * (table.index % len(levels))
    return make_pipeline(encoder, trees).fit(table, target)


MODEL = trained_on("good", "poor", "average", "total", "grade 1", "grade 2")


@pytest.mark.parametrize(
    "rows",
    [
        "good,1,45\npoor,2,70\naverage,3,95\n",
        "good,1,45\npoor,2,70\ntotal,3,115\n",
        "grade 1,1,45\ngrade 2,2,70\naverage,4,95\n",
        FOUR_ROWS + "average,3,\n",
        FOUR_ROWS * 3 + "average,3,\ngood,1,45\n",
    ],
    ids=["one sum", "two rows' sums", "among digits", "a blank", "a later chunk"],
)
def test_a_row_with_a_trained_level_is_data(xplain, save, monkeypatch, rows):
    monkeypatch.setattr(source, "CELLS_PER_CHUNK", 60)
    done = xplain("batch", *save(MODEL, HEADER + rows), "--jobs", 1, "--json")
    assert_allclose(done.predictions, MODEL.predict(pd.read_csv(io.StringIO(HEADER + rows))))


@pytest.mark.slow
def test_a_chance_sum_beside_the_word_average_is_data_for_any_model(xplain, save):
    def price(rows):
        return rows["area"] + 10 * (rows["rating"] == "average")

    files = save(price, HEADER + "good,1,45\npoor,2,70\naverage,3,95\n", by_value=True)
    assert xplain("batch", *files, "--json").predictions == [45, 70, 105]


@pytest.mark.parametrize(
    ("model", "last_row"),
    [
        (MODEL, "Total,10,300\n"),
        (trained_on("good", "poor"), "Total,10,75\n"),
        (trained_on("good", "poor"), "Average,,75\n"),
    ],
    ids=["every sum, though a level", "one sum", "means"],
)
def test_a_row_of_totals_is_still_refused(xplain, save, model, last_row):
    files = save(model, HEADER + FOUR_ROWS + last_row)
    assert xplain("batch", *files).fails("Row 4", "row of totals")
