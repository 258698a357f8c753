"""The game of a model's loss, whose Shapley values are SAGE (Covert, Lundberg and Lee, 2020).

Let f_S(x) be the mean prediction over the background, with the row x's values on the coalition S.
The game's value is minus the loss of f_S against the outcomes. The mean is inside the loss.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.table.rows import SampleSizes
from xplain_cli.algorithms.table.walks import Walks
from xplain_cli.core.arrays import Array, by_priority
from xplain_cli.games.metrics import Metric

# The rows that a player is tried alone on, and the background rows for each. They set the cost.
_ROWS_TRIED_ALONE = 2000
_DRAWS_TRIED_ALONE = 16


class LossTargets(NamedTuple):
    """What a batch's predictions are scored against. Its rows may be a sample of a table."""

    metric: Metric
    truth: Array  # (outputs, rows)
    shares: Array  # (rows,) their weights, which add up to 1
    sizes: SampleSizes
    total_gain: float  # the fall in the whole table's loss, from the baseline to the model


class KnownAlone(NamedTuple):
    """Mean predictions for a sample of rows, when only one player is known."""

    rows: Array  # (n,) places among the game's rows
    weights: Array  # (n,)
    predictions: Array  # (players tried, outputs, n)


@dataclass(frozen=True)
class LossGame:
    """Its rows and players are those of `walks`."""

    walks: Walks
    outcomes: LossTargets

    @property
    def outputs(self) -> list[int]:
        return list(self.outcomes.metric.outputs)

    @cached_property
    def ends(self) -> Array:
        """(outputs, 2, rows): the predictions for the empty coalition and the full one."""
        batch = self.walks.batch
        baselines = np.broadcast_to(batch.game.background.baseline, batch.predictions.shape)
        return np.stack([baselines.T, batch.predictions.T], axis=1)[self.outputs]

    def losses(self, predictions: Array) -> Array:
        """(..., rows), for (outputs, ..., rows) predictions of every row."""
        outcomes = self.outcomes
        return outcomes.metric.losses(predictions, outcomes.truth, outcomes.shares)

    def known_alone(self, players: Sequence[int], classes: Array, seed: int) -> KnownAlone:
        """Try each of these players alone. They are numbered among all the model's players.

        The (rows,) `classes` are drawn equally, so that a rare one has enough rows.
        """
        walks = self.walks
        rng = np.random.default_rng(seed)
        class_shares = np.bincount(classes, self.outcomes.shares)[classes]
        rows, weights = by_priority(self.outcomes.shares / class_shares, _ROWS_TRIED_ALONE, rng)
        others = walks.background_draws.draw((_DRAWS_TRIED_ALONE,), rng)
        equal_shares = np.full((1, len(others)), 1 / len(others))

        predictions = []
        for player in players:
            coalition = np.flatnonzero(walks.used) == player
            coalitions = np.tile(coalition[:, None], len(rows))
            means = walks.mean_over(rows, coalitions, others, equal_shares)
            predictions.append(means[self.outputs, 0])
        return KnownAlone(rows, weights * class_shares[rows], np.array(predictions))
