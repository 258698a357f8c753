"""The features' gains for one table: their Shapley values in the model's score (SAGE).

They add up to how much better the model scores than the baseline, which is its mean prediction.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.algorithms.table.breakdown import Breakdown
from xplain_cli.algorithms.table.loss_game import LossGame, LossTargets
from xplain_cli.algorithms.table.rows import TableRows, batch_of, game_against
from xplain_cli.core.arrays import FloatArray, effective_size
from xplain_cli.core.options import Options
from xplain_cli.engine import ModelView
from xplain_cli.games.players import Players
from xplain_cli.questions.scoring import Scorecard, Scores
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.estimating import find_gains

_TRIAL_ROWS = 192  # of the scored rows and of the background, to learn about the model


@dataclass(frozen=True)
class TableGains:
    game: LossGame  # gives the loss when only some features are known
    breakdown: Breakdown  # the (players,) gains, with their errors
    baseline_losses: FloatArray  # (rows,) of predicting the baseline for each scored row
    baseline_loss: float  # their mean


def gains_of(
    card: Scorecard,
    scores: Scores,
    background: Sample,
    players: Players,
    options: Options,
    groups: int = 1,
) -> TableGains:
    """Each player's gain on the rows of a scorecard, whose `scores` these are.

    `groups` is the number of tables that the whole run compares, which share its budget.
    """
    scored = card.sample.typical(card.sample.population)
    rows = TableRows(scored.frames[0], scored.weights, len(scores), effective_size(scores.weights))
    trial = pd.concat([rows.frame[:_TRIAL_ROWS], background.typical(_TRIAL_ROWS).frames[0]])
    view = ModelView.of(card.model, players, trial, options)
    background_rows = background.smallest(np.inf)
    game = game_against(view.encoder, players, background_rows.frames[0], background_rows.weights)

    metric = scores.metric
    baseline_losses = scores.constant_losses(game.background.baseline[list(metric.outputs)])
    baseline_loss = float(np.average(baseline_losses, weights=scores.weights))
    outcomes = LossTargets(
        metric=metric,
        truth=metric.truth(np.asarray(scored.outcomes)),
        shares=rows.shares,
        sizes=rows.sizes,
        total_gain=baseline_loss - scores.loss,
    )
    gains = find_gains(view, batch_of(game, rows.frame), outcomes, options, groups)
    return TableGains(gains.game, gains.breakdown, baseline_losses, baseline_loss)
