"""Models read as a link over sums: the form against predict, and its values against brute force."""

import pickle
from dataclasses import replace

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sum_models import LINKED, PLAIN, fitted

from xplain_cli.games.encoder import Encoder
from xplain_cli.models import links
from xplain_cli.models.decomposition import decompose
from xplain_cli.models.model import Model


def shuffled(frame):
    """Rows that mix the table's own, as the explanation's do."""
    rng = np.random.default_rng(0)
    return pd.DataFrame({n: c.iloc[rng.permutation(len(c))].array for n, c in frame.items()})


def features(part, block):
    """(rows, features), and the table's column behind each."""
    if part.recode is None:
        return block.numbers(np.arange(len(block.owners))).T, block.owners
    found = part.recode(block.whole())
    return found.toarray() if sparse.issparse(found) else found, block.owners[part.sources]


def leaves(tree, row):
    node = 0
    while tree.left[node] >= 0:
        value = float(row[tree.feature[node]])
        if np.isnan(value):
            left = tree.missing_left[node]
        elif node in tree.categories:
            left = value in tree.categories[node]
        else:
            left = value <= float(tree.threshold[node])
        node = tree.left[node] if left else tree.right[node]
    return tree.value[node]


def sums_of(form, block):
    """(sums, rows), by walking each tree."""
    sums = 0
    if form.trees:
        numbers = features(form.trees, block)[0]
        numbers = numbers.astype(np.float32) if form.trees.single_precision else numbers
        sums = np.tile(form.trees.intercept, (len(numbers), 1))
        for tree in form.trees.trees:
            outputs = slice(tree.first_output, tree.first_output + tree.value.shape[1])
            sums[:, outputs] += [leaves(tree, row) for row in numbers]
    if form.terms:
        sums = sums + features(form.terms, block)[0] @ form.terms.weights + form.terms.intercept
    return sums.T


@pytest.mark.parametrize("name", LINKED | PLAIN)
def test_the_sums_and_link_give_the_models_own_scores(name):
    estimator, frame = fitted(name)
    model, rows = Model.wrap(estimator, raw=name in PLAIN), shuffled(frame)[:60]
    columns = [  # Before 3.1, XGBoost's levels come from the table.
        replace(c, levels=tuple(frame[c.name].cat.categories)) if c.kind == "category" else c
        for c in model.columns
    ]
    model = replace(model, columns=tuple(columns))
    steps, owners = model.separable_steps()
    encoder = Encoder(model, steps, np.array(owners))
    form = pickle.loads(cloudpickle.dumps(decompose(model, encoder.steps)))
    assert (form.link is None) == (name in PLAIN)
    block, link = encoder.encode(rows), form.link or np.asarray
    sums, expected = sums_of(form, block), model.predict(rows)
    kept = sums.copy()
    assert_allclose(model.both_classes(link(sums).T), expected, rtol=1e-5, atol=2e-5)
    assert_array_equal(sums, kept)
    single = link(sums.astype(np.float32).reshape(len(sums), 6, 10))
    assert single.dtype == np.float32
    assert_allclose(single.reshape(-1, 60), link(sums), rtol=1e-4, atol=1e-4)
    for index, column in enumerate(rows):  # A column moves only the features said to be its own.
        other = encoder.encode(rows.assign(**{column: rows[column].array[::-1]}))
        for part in filter(None, (form.trees, form.terms)):
            (before, owners), (after, _) = features(part, block), features(part, other)
            assert_array_equal(before[:, owners != index], after[:, owners != index])


def test_the_isotonic_link_equals_interpolation():
    rng = np.random.default_rng(0)
    knots, values = np.sort(rng.normal(size=80)), np.sort(rng.random(40)).repeat(2)
    sums = np.concatenate([rng.normal(size=50_000) * 3, knots, [-1e30, 1e30]])[None]
    assert_array_equal(links.Isotonic(knots, values)(sums), np.interp(sums, knots, values))
    assert_array_equal(links.Isotonic(knots[:1], values[:1])(sums), values[0])
