"""Walks along permutations on the model's own predict, for a wide table."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from xplain_cli.algorithms.table.rows import batch_of, game_against
from xplain_cli.algorithms.table.walks import Walks
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.players import Players
from xplain_cli.models.model import Model

COLUMNS = 500
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(128, COLUMNS))).add_prefix("x")
MODEL = Ridge().fit(TABLE, TABLE.x0)
ROWS = np.arange(len(TABLE))
# One call of the model takes about 10 MB. All the masks of either test would take over 120 MB.
MOST_BYTES = 60e6


@pytest.fixture
def walks():
    """Memory is traced from when they are made."""
    names = tuple(TABLE)
    players = Players(names, tuple((n,) for n in range(COLUMNS)), names, frozenset())
    encoder = Encoder(Model.wrap(MODEL, False), 0, players.of_column)
    game = game_against(encoder, players, TABLE[:1], None)
    made = Walks(batch_of(game, TABLE), None, False)
    tracemalloc.start()
    yield made
    tracemalloc.stop()


def test_a_walk_over_many_columns_takes_bounded_memory(walks):
    order = np.random.default_rng(1).permutation(COLUMNS)
    ((forward,), (reverse,)) = walks.levels(ROWS, np.zeros(1, int), order[None], [0])[0]
    assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    steps = ((TABLE - TABLE.iloc[0]) * MODEL.coef_).to_numpy().T
    assert_allclose(np.diff(forward, axis=0), steps[order], atol=1e-12)
    assert_allclose(np.diff(reverse, axis=0), steps[order[::-1]], atol=1e-12)


def test_a_mean_over_many_draws_takes_bounded_memory(walks):
    draws = 1000
    coalitions = np.random.default_rng(1).random((COLUMNS, len(ROWS))) < 0.5
    means = walks.mean_over(ROWS, coalitions, np.zeros(draws, int), np.full((1, draws), 1 / draws))
    assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    mixed = pd.DataFrame(np.where(coalitions.T, TABLE, TABLE.iloc[0]), columns=TABLE.columns)
    assert_allclose(means[0, 0], MODEL.predict(mixed), atol=1e-12)
