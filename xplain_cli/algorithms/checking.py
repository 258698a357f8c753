"""Compare a formula read out of a model with the model's own predict."""

from typing import Protocol

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.games.blocks import Block
from xplain_cli.games.game import Batch, Game
from xplain_cli.models.trees import UnsupportedModel

_MIXES = 256
_POINTS = 4096


class Formula(Protocol):
    game: Game
    tolerance: float

    def formula(self, block: Block) -> Array:
        """(rows, outputs), without calling the model."""


def check_formula(method: Formula, play: Batch, with_background: bool = False) -> None:
    """On mixes of these rows with the background. The rows themselves are checked by their sum."""
    game, rng = method.game, np.random.default_rng(0)
    background = game.background
    if with_background:
        # The mean over all of its rows is checked too, as the baseline in every sum.
        some = np.arange(0, len(background), 1 + len(background) // _POINTS)
        points = game.pool.mix(background.points[:, some].__getitem__, len(some))
        compare(method, method.formula(points), background.scores[some], "the background")
    size = min(_MIXES, game.rows_per_call)
    own = play.rows.rows(rng.integers(len(play), size=size))
    drawn = background.points[:, rng.integers(len(background), size=size)]
    both = own.then(game.pool.mix(drawn.__getitem__, size))
    sides = rng.random((len(game.players), size)) < rng.random(size)
    sources = np.arange(size) + size * sides[game.players.of_column]
    mixed = both.mix(sources.__getitem__, size)
    compare(method, method.formula(mixed), game.predict(mixed), "mixed rows")


def allowance(game: Game, tolerance: float, scores: Array) -> Array:
    """How far from these scores the model's own rounding may take a sum."""
    return np.asarray(tolerance * np.maximum(np.abs(scores), np.abs(game.background.scores).max()))


def compare(method: Formula, found: Array, scores: Array, what: str) -> None:
    if found.shape != scores.shape:
        raise UnsupportedModel("as read, it has other outputs than its own predict")
    gap = np.abs(found - scores)
    if not (gap <= allowance(method.game, method.tolerance, scores)).all():
        raise UnsupportedModel(
            f"as read, it differs from its own predict by {gap.max():.2g} on {what}"
        )
