"""The features' gains for one table, by the quickest method that suits the model."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.algorithms import kernels
from xplain_cli.algorithms.gains.exact import by_enumeration, in_closed_form
from xplain_cli.algorithms.gains.game import Gains, LossGame
from xplain_cli.algorithms.gains.sampling import FIRST_DRAWS, sample_gains
from xplain_cli.algorithms.walks import Walks
from xplain_cli.core.arrays import Array, effective_size
from xplain_cli.core.options import Options
from xplain_cli.engine import ModelView
from xplain_cli.games.background import data_background
from xplain_cli.games.game import Batch, Game
from xplain_cli.games.players import Players
from xplain_cli.questions.scoring import Scorecard, Scores
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.executors import Executor, Threads, cores_for
from xplain_cli.runtime.processes import Processes

_ROWS_SAMPLED = 192  # to learn about the model
_FEWEST_WALKS = 16  # of each row


@dataclass(frozen=True)
class Found:
    game: LossGame
    gains: Gains  # for every player
    constant_losses: Array  # of the baseline, for each of the table's rows
    constant_loss: float


@kernels.with_fallback
def find_gains(
    card: Scorecard,
    scores: Scores,
    background: Sample,
    players: Players,
    options: Options,
    effort: float = 1,
) -> Found:
    """Share out the `scores` of this card's rows. `effort` scales the budget for sampling."""
    rows, others = card.sample.typical(card.sample.population), background.smallest(np.inf)
    trial = rows.frames[0][:_ROWS_SAMPLED], background.typical(_ROWS_SAMPLED).frames[0]
    view = ModelView.of(card.model, players, pd.concat(trial), options)
    listed = data_background(view.encoder, players, others.frames[0], len(others), others.weights)
    game = Game(view.encoder, players, listed)
    batch = Batch(game, rows.frames[0], *view.encoder.encode_and_predict(rows.frames[0]))
    walks = Walks(batch, view.sums, _FEWEST_WALKS * FIRST_DRAWS * len(rows) / effort)
    constant_losses = scores.constant_losses(listed.baseline[list(scores.metric.outputs)])
    constant = float(np.average(constant_losses, weights=scores.weights))
    loss_game = LossGame(
        walks,
        scores.metric,
        scores.metric.truth(np.asarray(rows.outcomes)),
        rows.counts / rows.counts.sum(),
        constant - scores.loss,
        effective_size(scores.weights),
        1 - len(rows) / len(scores),
    )
    gains = None
    if options.method != "sample":
        gains = in_closed_form(loss_game, view.sums) or by_enumeration(loss_game, options)
    if gains is None:
        cores = cores_for(options.jobs)
        workers = (Threads if walks.is_compiled else Processes)(cores) if cores > 1 else Executor()
        with closing(workers):
            gains = sample_gains(loss_game, options, workers.map, effort)
    gains = gains.added_up(loss_game.total).mapped(walks.restored)
    return Found(loss_game, gains, constant_losses, constant)
