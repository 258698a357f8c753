"""A batch parses a CSV file once, and gets the same rows back from its temporary copy."""

import gc
import tempfile
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from xplain_cli.io import csv_file, source
from xplain_cli.runtime.spool import Spool

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"id": range(95), "x": RNG.normal(size=95), "n": RNG.integers(3, size=95)})


def test_every_kind_of_column_comes_back_as_it_was():
    frame = pd.DataFrame(
        {
            "text": pd.Series(["a", np.nan, None, 1], dtype=object),
            "float": [0.0, -0.0, np.nan, 0.1],
            "single": np.float32([0.1, 2, 3, 4]),
            "long": [2**60 + 1, 2**60, 0, 0],
            "nullable": pd.array([1, None, 1, 2]),
            "truth": [True, False, True, True],
            "level": pd.Categorical(list("abab"), list("bca"), ordered=True),
            "day": pd.to_datetime(["2024-01-02", None, "2024-01-02", "2020-02-29"]),
            "zoned": pd.date_range("2024-01-01", periods=4, tz="UTC"),
        }
    )
    spool, parts = Spool(), [frame.set_axis(range(at, at + 4)) for at in (0, 4, 8)]
    for part in parts:
        spool.add([part], np.array(["7", None, "", "7"], object))
    for part, ((found,), ids) in zip(parts[1:], spool.chunks(7), strict=True):
        pd.testing.assert_frame_equal(found, part, check_exact=True)
        assert found.text.iloc[1] is np.nan and found.text.iloc[2] is None
        assert np.signbit(found["float"].iloc[1]) and list(ids) == ["7", None, "", "7"]


@pytest.mark.parametrize("can_write", [True, False])
def test_a_batch_parses_each_line_once_if_it_can_keep_a_copy(xplain, save, monkeypatch, can_write):
    parsed, read = [], csv_file.read_regular
    monkeypatch.setattr(source, "CELLS_PER_CHUNK", 60)
    monkeypatch.setattr(csv_file, "read_regular", lambda *a: parsed.extend(a[0]) or read(*a))
    model = Ridge().fit(FRAME[["x", "n"]], FRAME.id)
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", None if can_write else "no such folder")
        found = xplain("batch", *save(model, FRAME), "--json", "--id-column", "id")
    assert_allclose(found.predictions, model.predict(FRAME[["x", "n"]]))
    assert [record["id"] for record in found.records] == list(map(str, FRAME.id))
    assert len(parsed) == (95 if can_write else 95 + 85)


def test_a_spool_holds_no_memory_for_each_row():
    spool, rows = Spool(), 50_000
    tracemalloc.start()
    for start in range(0, 10 * rows, rows):
        frame = pd.DataFrame({"x": 1.0}, pd.RangeIndex(start, start + rows))
        np.asarray(frame.index)  # The scan asks for this array, and pandas keeps it.
        spool.add([frame], np.full(rows, None, object))
    assert sum(len(np.asarray(frames[0].index)) for frames, _ in spool.chunks(0)) == 10 * rows
    del frame
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 10 * rows
