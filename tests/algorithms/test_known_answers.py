"""The answers worked out in the paper, and the Shapley axioms."""

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from samples import MONKS, Formula, reading
from sklearn.naive_bayes import CategoricalNB
from sklearn.tree import DecisionTreeClassifier

from xplain_cli import explain

BITS = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
SPACE = pd.read_csv(MONKS)
CLASS = SPACE.pop("class")


@pytest.mark.parametrize("method", ["auto", "enumerate", "sample"])
def test_a_or_b(method):
    model = DecisionTreeClassifier().fit(BITS, BITS.a | BITS.b)
    found = explain(model, BITS, row=3, reference="uniform", method=method)
    assert_allclose(found.baseline, 3 / 4)
    assert_allclose(found.contributions, [[1 / 8, 1 / 8]])


@pytest.mark.parametrize("method", ["auto", "enumerate"])
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ((1, 1, 1, 1, 1, 1), (1 / 12, 1 / 12, 0, 0, 1 / 3, 0)),
        ((2, 2, 1, 1, 3, 1), (11 / 36, 11 / 36, 0, 0, -1 / 9, 0)),
        ((1, 2, 1, 1, 3, 1), (-11 / 72, -11 / 72, 0, 0, -7 / 36, 0)),
    ],
)
def test_monks_1(row, expected, method):
    model = DecisionTreeClassifier(random_state=0).fit(SPACE, CLASS)
    frame = pd.DataFrame([row], columns=SPACE.columns)
    # A few rows that hold every value are enough: the reference is all their combinations.
    found = explain(model, frame, SPACE.iloc[::7], reference="uniform", method=method)
    assert found.method[0] == ("tree" if method == "auto" else "enumerate")
    assert_allclose(found.baseline, 1 / 2)
    assert_allclose(found.contributions[0], expected, atol=1e-12)


def test_naive_bayes_never_learned_that_a1_equals_a2():
    found = explain(CategoricalNB().fit(SPACE, CLASS), SPACE, row=0, reference="uniform")
    assert_allclose(found.baseline, 1 / 2, atol=1e-3)
    assert_allclose(found.contributions[0], [0, 0, 0, 0, 0.490909, 0], atol=1e-6)


def polynomial(seed):
    """Terms of one to three of the features a to d. It ignores e."""
    rng = np.random.default_rng(seed)
    terms = [(rng.normal(), rng.choice(list("abcd"), size, replace=False)) for size in (1, 2, 3, 3)]
    return reading(
        lambda f: sum(weight * f[names].prod(axis=1) for weight, names in terms), "abcde"
    )


def table(seed):
    cells = np.random.default_rng(seed).integers(-2, 3, (8, 5))
    return pd.DataFrame(cells, columns=list("abcde"))


seeds = st.integers(0, 2**32)
references = st.sampled_from(["data", "uniform"])


@given(seeds, references)
def test_values_equal_brute_force_add_up_and_give_an_unused_feature_zero(seed, reference):
    function, frame = polynomial(seed), table(seed)
    found = explain(Formula(function), frame[:2], frame[3:], reference=reference)
    background = frame[3:] if reference == "data" else oracle.feature_space(frame[3:])
    assert_allclose(found.contributions, oracle.shapley(function, frame[:2], background), atol=1e-9)
    assert_allclose(
        found.baseline + found.contributions.sum(axis=1), function(frame[:2]), atol=1e-9
    )
    assert not found.contributions[:, 4].any()


@pytest.mark.slow
@given(seeds, references)
def test_features_that_act_alike_get_equal_values(seed, reference):
    function, frame = polynomial(seed), table(seed)
    mirrored = frame.rename(columns={"a": "b", "b": "a"})
    model = Formula(lambda f: function(f) + function(f.assign(a=f.b, b=f.a)))
    row = frame[:1].assign(b=frame.a[0])
    found = explain(model, row, pd.concat([frame, mirrored]), reference=reference)
    assert_allclose(found.contributions[0, 0], found.contributions[0, 1], atol=1e-9)


@pytest.mark.slow
@given(seeds, references)
def test_the_values_of_a_sum_are_the_sum_of_the_values(seed, reference):
    first, second, frame = polynomial(seed), polynomial(seed + 1), table(seed)
    one, two, both = (
        explain(Formula(function), frame, row=0, reference=reference).contributions
        for function in (first, second, lambda f: first(f) + 3 * second(f))
    )
    assert_allclose(one + 3 * two, both, atol=1e-9)
