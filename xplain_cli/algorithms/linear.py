"""The closed form for linear models: a feature's term, less that term's mean."""

import numpy as np
from scipy import sparse

from xplain_cli.algorithms.checking import check_formula
from xplain_cli.algorithms.method import Answer, Method
from xplain_cli.arrays import Array
from xplain_cli.games.blocks import Block, Sparse
from xplain_cli.games.game import Batch, Game
from xplain_cli.models.linear import coefficients_after
from xplain_cli.models.trees import UnsupportedModel


def read_additive(game: Game, samples: Batch) -> "Additive | None":
    model, steps = game.encoder.model, game.encoder.steps
    weights = model.adapter.coefficients(model.scale)
    if weights is None:
        return None
    if steps is None and model.steps:
        raise UnsupportedModel("its steps cannot be run one column at a time")
    weights = coefficients_after(model.steps[steps:], weights)
    if len(weights) != len(game.pool.owners):
        raise UnsupportedModel("its coefficients do not match its columns")
    if weights.shape[1] == 1 and model.two_classes:
        weights = np.hstack([-weights, weights])
    method = Additive(game, weights)
    check_formula(method, samples, with_background=True)
    return method


class Additive(Method):
    name = "additive"

    def __init__(self, game: Game, weights: Array) -> None:
        """`weights` is (encoded columns, outputs)."""
        self.game, self._weights = game, weights
        self.seconds = game.seconds_per_evaluation + 1e-8 * weights.size
        background = game.background
        terms = self._terms(game.pool)
        at_points = np.take_along_axis(terms, background.points[:, :, None], axis=1).sum(axis=0)
        self._intercept = background.shares @ (background.scores - at_points)
        # Measured from the first row, so that a constant column's mean is exactly its value.
        rises = terms - terms[:, :1]
        if game.levels is None:
            self._means = terms[:, 0] + np.einsum("r,cro->co", background.shares, rises)
            self.baseline = background.baseline
        else:
            means = [
                each[:size].mean(axis=0) for each, size in zip(rises, game.levels, strict=True)
            ]
            self._means = terms[:, 0] + np.array(means)
            self.baseline = self._intercept + self._means.sum(axis=0)
        # Large terms may cancel, and the model's rounding is then large beside its scores.
        single = np.float32 in (getattr(game.pool.data, "dtype", None), weights.dtype)
        cancelling = np.abs(terms).sum(axis=0).max() / (np.abs(background.scores).max() or 1.0)
        self.tolerance = max(1e-9, (2e-6 if single else 1e-14) * max(cancelling, 1.0))

    def _terms(self, block: Block) -> Array:
        """(input columns, rows, outputs)."""
        columns, outputs = len(self.game.players.labels), self._weights.shape[1]
        encoded = np.arange(len(block.owners))
        numbers = block.data.T if isinstance(block, Sparse) else block.numbers(encoded)
        terms = np.empty((columns, len(block), outputs))
        for output in range(outputs):
            entries = (self._weights[:, output], (block.owners, encoded))
            summed = sparse.csr_matrix(entries, (columns, len(encoded)), float) @ numbers
            terms[:, :, output] = summed.toarray() if sparse.issparse(summed) else summed
        return terms

    def formula(self, block: Block) -> Array:
        return np.asarray(self._intercept + self._terms(block).sum(axis=0))

    def explain(self, play: Batch, outputs: Array) -> Answer:
        check_formula(self, play)
        by_column = self._terms(play.rows) - self._means[:, None]
        by_player = [by_column[list(member)].sum(axis=0) for member in self.game.players.members]
        return Answer.exact(np.take_along_axis(np.stack(by_player, 2), outputs[:, :, None], 1))
