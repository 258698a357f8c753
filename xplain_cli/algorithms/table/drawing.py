"""The random draws that passes are made of."""

import numpy as np

from xplain_cli.core.arrays import Array, stratified_sample
from xplain_cli.games.background import Background


class BackgroundDraws:
    """Draws background rows by weight, stratified by the model's score."""

    def __init__(self, background: Background) -> None:
        self._by_score = background.scores[:, -1].argsort(kind="stable")
        self._shares = background.shares[self._by_score]

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Places in the background. Each line along the last axis is an independent sample."""
        return np.asarray(self._by_score[stratified_sample(self._shares, shape, rng)])


def draw_orders(count: int, players: int, rng: np.random.Generator) -> Array:
    """(count, players): independent permutations, each listing the players as they join."""
    return rng.random((count, players)).argsort(axis=1).astype(np.int32)
