"""A masker of the tests' own, which no shortcut knows, against brute force."""

from dataclasses import dataclass
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import numbers
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from xplain_cli import Explainer, explain
from xplain_cli.algorithms.interactions import find_interactions
from xplain_cli.engine import Engine, ModelView, Request
from xplain_cli.games.background import Background
from xplain_cli.games.blocks import NOBODY
from xplain_cli.games.masker import Masker
from xplain_cli.games.players import Players

# The pipelines drop `dropped`. They were fitted without `outside`, which they would refuse.
FEATURES = ["x0", "x1", "x2", "x3", "x4"]
INPUTS = ["dropped", *FEATURES]
TABLE, TARGET = numbers(102, 7)
TABLE = TABLE.rename(columns={"x5": "dropped", "x6": "outside"})[[*INPUTS, "outside"]]
ROWS = TABLE[-2:].assign(dropped=3.0, outside=-2.5)
NAMES = tuple(TABLE)
PLAYERS = Players(NAMES, tuple((column,) for column in range(7)), NAMES, frozenset())
PULL = 0.31
PREDICTORS = {
    "trees": RandomForestRegressor(4, max_depth=5, random_state=0),
    "trees and a link": GradientBoostingClassifier(n_estimators=8, random_state=0),
    "linear": Ridge(),
    "no form": KNeighborsRegressor(3, weights="distance", p=3),
}


@dataclass(frozen=True)
class Pulling(Masker):
    """An absent cell is the draw's, pulled along by how far the known cells are from the draw."""

    draws: np.ndarray

    @classmethod
    def of(cls, encoder, players, rows):
        pool, scores = encoder.encode_and_predict(rows.frame)
        sources = np.broadcast_to(np.arange(len(pool)), (len(players), len(pool)))
        return cls(encoder, Background(pool, sources, rows.weights, scores), rows.frame.to_numpy())

    def mask(self, batch, samples):
        explained = batch.frame.to_numpy()[samples.row]
        drawn = self.draws[samples.background_row]
        is_known = samples.coalition.T
        pull = PULL * np.where(is_known, explained - drawn, 0).sum(axis=1, keepdims=True)
        cells = np.where(is_known, explained, drawn + pull)
        return self.encoder.encode(pd.DataFrame(cells, columns=NAMES))


@cache
def fitted(name):
    target = TARGET > 0 if name == "trees and a link" else TARGET
    steps = make_column_transformer((StandardScaler(), FEATURES))
    return make_pipeline(steps, PREDICTORS[name]).fit(TABLE[INPUTS], target)


def weights_of(draws):
    return 1.0 + np.arange(draws) % 3


def engine_for(name, draws, **options):
    job = Explainer(fitted(name), TABLE[INPUTS], **options)._prepared[0][1]
    view = ModelView.of(job.schemas[0].model, PLAYERS, TABLE, job.options)
    assert (view.form is None) == (name == "no form")
    background = TABLE[:draws]
    return Engine.prepare(view, background, draws, ROWS, job.options, weights_of(draws), Pulling.of)


@cache
def coalition_value(name, draws, row, known):
    """By the definition, one column at a time."""
    model = fitted(name)
    explained = ROWS.iloc[row]
    background = TABLE[:draws]
    pull = sum(PULL * (explained[column] - background[column]) for column in sorted(known))
    filled = pd.DataFrame(
        {c: explained[c] if c in known else background[c] + pull for c in INPUTS}, background.index
    )
    is_classifier = name == "trees and a link"
    scores = model.predict_proba(filled)[:, 1] if is_classifier else model.predict(filled)
    return np.average(scores, weights=weights_of(draws))


@cache
def mean_step_over_all_orders(name, draws, row):
    steps = {column: [] for column in NAMES}
    for order in permutations(NAMES):
        values = [coalition_value(name, draws, row, frozenset(order[:size])) for size in range(8)]
        for size, column in enumerate(order):
            steps[column].append(values[size + 1] - values[size])
    return np.array([np.mean(steps[column]) for column in NAMES])


# The sampler would enumerate so small a game, if its budget allowed.
@pytest.mark.parametrize(
    ("options", "method"), [({}, "enumerate"), ({"method": "sample", "max_evals": 8000}, "sample")]
)
@pytest.mark.parametrize("name", PREDICTORS)
def test_a_new_maskers_values_equal_brute_force_and_reach_unread_columns(name, options, method):
    draws = 100
    engine = engine_for(name, draws, **options)
    records = engine.explain(ROWS, np.full(2, None), Request())[1:]
    expected = mean_step_over_all_orders(name, draws, row=1)

    assert records.features == NAMES and records.method[0] == method
    assert records.std_errors.all() == (method == "sample")
    assert (np.abs(records.contributions - expected) <= 4 * records.std_errors + 1e-9).all()
    assert_allclose(records.baseline, coalition_value(name, draws, 1, frozenset()))
    for unread in (NAMES.index("dropped"), NAMES.index("outside")):
        assert abs(records.contributions[0, unread]) > 4 * records.std_errors[0, unread] + 1e-3


def test_a_new_maskers_interactions_equal_brute_force():
    engine = engine_for("trees", 10)
    batch = engine.batch(ROWS[:1], Request())
    subsets, interactions = find_interactions(engine.plan, batch, np.array([0]), 2)

    def value(*known):
        return coalition_value("trees", 10, 0, frozenset(known))

    pair = subsets.number(np.array([[NAMES.index("dropped"), NAMES.index("x0")]]))
    expected = value("dropped", "x0") - value("dropped") - value("x0") + value()
    assert abs(expected) > 1e-3
    assert_allclose(interactions[0, pair, 0], expected)


def test_a_column_in_no_player_makes_no_player_differ():
    def total(rows):
        return rows["a"] * rows["b"] * rows["c"]

    # The first player is constant, so against each of the 3 other rows only 2 players differ.
    table = pd.DataFrame({"id": [*"wxyz"], "a": 2.0, "b": [1.0, 2, 3, 4], "c": [5.0, 6, 7, 8]})
    players = Explainer(total, table)._prepared[0][1].engine.game.players
    assert players.of_column.tolist() == [NOBODY, 0, 1, 2]
    assert explain(total, table, row=0).evaluations[0] == 3 * (2**2 - 2)
