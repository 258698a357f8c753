"""Checks of a command's whole answer against brute force on the model's own predict."""

import numpy as np
import oracle
import pandas as pd
from numpy.testing import assert_allclose


def contributions(found, names):
    """(records, names), from JSON Lines."""
    records = [{c["feature"]: c["contribution"] for c in r["contributions"]} for r in found.records]
    assert set(records[0]) == set(names)
    return pd.DataFrame(records)[list(names)].to_numpy()


def check(xplain, model, frame, predict, *flags, method=None, atol=1e-5, file=None, mixes=False):
    """Explains the first rows, from `frame` or the wider table `file`, and returns the outcome.

    `mixes` says that a step mixes columns, so that the model needs a general method.
    """
    (frame if file is None else file).to_csv("all.csv", index=False)
    (frame if file is None else file).head(12).to_csv("few.csv", index=False)
    found = xplain(
        *("batch", model, "few.csv", "--json", "--jobs", 1),
        *(("--method", "exact") if method is None else ()),
        *flags,
    )
    few = frame.head(12)
    scale = max(1, np.abs(predict(few)).max())
    assert_allclose(found.predictions, predict(few), atol=atol * scale)
    expected = oracle.shapley(predict, few.head(2), few)
    assert_allclose(contributions(found, list(frame))[:2], expected, atol=atol * scale)
    assert method is None or {r["method"] for r in found.records} == {method}, found.err
    assert mixes or "general method" not in found.err
    return found
