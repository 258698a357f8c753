"""Which pairs are measured, and by which method."""

from itertools import combinations

import numpy as np

from xplain_cli.algorithms import kernels
from xplain_cli.algorithms.form import CheckedForm, used_players
from xplain_cli.algorithms.table.pairs.exact import ExactPairs
from xplain_cli.algorithms.table.pairs.screening import Screening
from xplain_cli.algorithms.table.pairs.terms import Evaluator
from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import Options
from xplain_cli.core.text import option
from xplain_cli.games.game import Game
from xplain_cli.models.sums import LinkedSum

_MOST_PAIRS = 50_000  # those of 316 features, which three rounds of screening can handle
_LARGEST_GRID = 20_000  # A uniform reference with more combinations is sampled.
_UNIFORM_DRAWS = 8192  # Their error is about a hundredth of the spread of the predictions.


def every_pair(players: int) -> Array:
    """(pairs, 2) players, if there are neither none nor too many."""
    if not 1 <= players * (players - 1) // 2 <= _MOST_PAIRS:
        raise XplainError(
            f"Over a table, interactions take from 1 to {_MOST_PAIRS:,} pairs, and the number of "
            f"features is {players:,}",
            f"change {option('group')}, or pick one row with {option('row', 'N')}",
        )
    return np.array(list(combinations(range(players), 2)))


def may_interact(pairs: Array, form: LinkedSum | None, game: Game) -> Array:
    """The places of the pairs of which the model reads both players, and at least one place."""
    places = np.flatnonzero(used_players(form, game)[pairs].all(axis=1))
    return places if len(places) else np.zeros(1, np.intp)


def choose_method(
    game: Game, form: LinkedSum | None, outputs: list[int], pairs: Array, options: Options
) -> ExactPairs | Screening:
    """Exact values for a plain sum of trees and terms, and screening for any other model."""
    assert game.masker.mixes_rows  # Every way of computing the terms mixes rows itself.
    game = game.listed(_UNIFORM_DRAWS, options.seed, _LARGEST_GRID).materialised()
    if form is None or form.heads:
        return Screening(Evaluator(game, outputs, None), pairs, options)
    may_be_exact = form.is_plain and options.method != "sample"
    if may_be_exact and (form.trees is None or kernels.in_use(np.inf)):
        return ExactPairs(CheckedForm(form, game), outputs, pairs, options)
    if form.link is not None and not options.wants_exact:
        return Screening(Evaluator(game, outputs, CheckedForm(form, game)), pairs, options)
    return Screening(Evaluator(game, outputs, None), pairs, options)
