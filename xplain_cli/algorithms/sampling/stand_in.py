"""A quicker way to the model's scores, for the models that xplain can read.

The sampler plays its game on the stand-in, once that has been seen to agree with the model itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from xplain_cli.algorithms.checking import check_formula, compare
from xplain_cli.algorithms.treeshap.bitsets import BitsetTrees
from xplain_cli.arrays import Array
from xplain_cli.games.blocks import Block
from xplain_cli.games.game import Batch, Game
from xplain_cli.models.adapters.base import PROBABILITY, RAW

_MOST_CODES = 200_000_000
_RAW_SIZE = 20  # A link turns the rounding of a sum about this large into a relative error.


@dataclass(frozen=True)
class CodedGame(Game):
    """Its pool holds the trees' codes, in which a feature that no tree tests never differs."""

    trees: BitsetTrees
    link: Callable[[Array], Array]

    @cached_property
    def rows_per_call(self) -> int:
        return 8192

    @cached_property
    def seconds_per_evaluation(self) -> float:
        return self.trees.seconds_per_row

    def predict(self, mixed: Block) -> Array:
        return self.encoder.model.both_classes(self.link(self.trees.predict(mixed)))


class StandIn:
    """Whatever differs from the model's own predict raises `Unreadable`."""

    def __init__(self, game: Game, quick: Game, tolerance: float) -> None:
        self.game, self.tolerance = game, tolerance
        scores = quick.score(game.background.points)
        compare(self, scores, game.background.scores, "the background")
        self.quick = replace(quick, background=replace(game.background, scores=scores))

    def _encode(self, block: Block) -> Block:
        return self.quick.trees.codes.encode(block) if isinstance(self.quick, CodedGame) else block

    def formula(self, block: Block) -> Array:
        return self.quick.predict(self._encode(block))

    def play(self, play: Batch) -> Batch:
        """The same rows, in the quick game."""
        check_formula(self, play)
        rows = self._encode(play.rows)
        predictions = self.quick.predict(rows)
        compare(self, predictions, play.predictions, "the explained rows")
        return replace(play, game=self.quick, rows=rows, predictions=predictions)


def find_stand_in(game: Game) -> StandIn | None:
    """Without one, sampling is only slower, so there is no notice."""
    model = game.encoder.model
    try:
        if (adapter := model.adapter.quicker()) is not None:
            encoder = replace(game.encoder, model=replace(model, adapter=adapter))
            return StandIn(game, replace(game, encoder=encoder), 1e-9)
        if model.adapter.uses_bits or not game.encoder.reaches_predictor:
            return None
        return _from_trees(game)
    except Exception:  # Copying or reading a model runs code that is not ours.
        return None


def _from_trees(game: Game) -> StandIn | None:
    model = game.encoder.model
    linked = model.scale != RAW and model.adapter.has_link()
    ensemble = model.adapter.trees(RAW if linked else model.scale)
    if ensemble is None or not ensemble.trees:
        return None
    trees = BitsetTrees(ensemble)
    if not 0 < trees.codes.columns * len(game.pool) <= _MOST_CODES:
        return None
    link = np.asarray if not linked else _probabilities if model.scale == PROBABILITY else np.exp
    pool = trees.codes.encode(game.pool)
    quick = CodedGame(game.encoder, game.players, pool, game.background, game.levels, trees, link)
    return StandIn(game, quick, _RAW_SIZE * ensemble.tolerance)


def _probabilities(sums: Array) -> Array:
    return np.asarray(expit(sums) if sums.shape[1] == 1 else softmax(sums, axis=1))
