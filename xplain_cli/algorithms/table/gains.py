"""Each feature's share of a model's accuracy, by the quickest method that suits the model.

Gains are the Shapley values of `loss_game`. They come in closed form for a sum of terms under
squared error, from every coalition where that is quick, and otherwise from `gain_passes`.
"""

from math import comb
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.fallback import with_fallback
from xplain_cli.algorithms.sums import Weighted
from xplain_cli.algorithms.table.breakdown import Breakdown, RowValues
from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.algorithms.table.estimator import Workers, estimate, report_if_short
from xplain_cli.algorithms.table.gain_passes import WALKS_PER_ROW, gain_designs
from xplain_cli.algorithms.table.loss_game import LossGame, LossTargets
from xplain_cli.algorithms.table.walks import Walks, plan_walks
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import progress
from xplain_cli.core.text import option
from xplain_cli.games.game import Batch
from xplain_cli.models.sums import LinkedSum

_EFFORT_FOR_ENUMERATION = 0.5  # Sampling usually stops well before its budget is spent.
_CELLS_AT_ONCE = 1 << 15  # rows times coalitions
_MOST_DOUBLINGS = 1000  # A float holds no larger power of two.


class Gains(NamedTuple):
    game: LossGame
    breakdown: Breakdown  # (all players,) adding up to the outcomes' total gain


def find_gains(
    batch: Batch, stated: LinkedSum | None, outcomes: LossTargets, budget: Budget, workers: Workers
) -> Gains:
    """Share out the fall in the loss of a batch's rows. `stated` is the model's form, if any."""

    def work(form: LinkedSum | None) -> Gains:
        plan = plan_walks(batch.game, form, WALKS_PER_ROW * len(batch) / budget.effort)
        game = LossGame(Walks(batch, form, plan.is_compiled), outcomes)
        by_row = _exact_gains(game, Budget(budget.options, _EFFORT_FOR_ENUMERATION))
        if by_row is None:
            breakdown = estimate(gain_designs(game, plan.cost, budget), budget, workers)
        else:
            rows = RowValues.exact(by_row, outcomes.shares, outcomes.sizes)
            breakdown = Breakdown.exact(outcomes.shares @ by_row, [rows])
            breakdown = breakdown.added_up(outcomes.total_gain)
            # Exact gains still have an error if the batch is only a sample of its table.
            report_if_short(breakdown.estimate(), budget.options)
        return Gains(game, breakdown.mapped(game.walks.for_all_players))

    return with_fallback(work, stated)


def _exact_gains(game: LossGame, budget: Budget) -> Array | None:
    """Each row's (rows, players) gains, or None if the budget chooses sampling."""
    walks = game.walks
    form = walks.form
    is_sum_of_terms = form is not None and form.stated.is_plain and form.stated.trees is None
    if is_sum_of_terms and game.outcomes.metric.name == "mse":
        return _in_closed_form(game) if budget.chooses_exact(Cost(0, 0)) else None

    background = walks.batch.game.background
    per_evaluation = cost.seconds_per_evaluation(walks.batch.game.encoder, background.pool)
    coalitions = 2.0 ** min(walks.players, _MOST_DOUBLINGS)
    work = Cost(per_evaluation, 1).times(coalitions * len(walks.batch) * len(background))
    if not budget.chooses_exact(work):
        return None
    budget.check_exact(work, "gains", f"join features with {option('group')}")
    return _by_enumeration(game)


def _in_closed_form(game: LossGame) -> Array:
    """(rows, players). With each term t measured from its mean, a gain is t (2y - baseline - f)."""
    walks = game.walks
    assert walks.form is not None
    features = walks.form.check(walks.batch).features
    terms = Weighted(walks.form).linear_shapley(features, game.outputs[0])[:, walks.used]
    baselines, predictions = game.ends[0]
    return np.asarray(terms * (2 * game.outcomes.truth[0] - (baselines + predictions))[:, None])


def _by_enumeration(game: LossGame) -> Array:
    """(rows, players), from the losses of every coalition."""
    walks = game.walks
    players = walks.players
    rows = len(walks.batch)
    background = walks.batch.game.background
    others = np.arange(len(background))
    # Shapley's weight of a coalition of each size, for a player outside it.
    weights = np.array([1 / (players * comb(players - 1, size)) for size in range(players)] + [0])

    empty_losses, full_losses = game.losses(game.ends)
    gains = np.tile(((empty_losses - full_losses) / players)[:, None], players)
    full = 2**players - 1
    at_once = max(1, _CELLS_AT_ONCE // rows)
    for start in range(1, full, at_once):
        # The bits of a coalition's number are its players.
        numbers = np.arange(start, min(start + at_once, full))
        is_inside = (numbers >> np.arange(players)[:, None] & 1).astype(bool)
        each_row = np.tile(np.arange(rows), len(numbers))
        coalitions = is_inside.repeat(rows, axis=1)
        means = walks.mean_over(each_row, coalitions, others, background.shares[None])
        losses = game.losses(means[game.outputs].reshape(-1, len(numbers), rows))
        sizes = is_inside.sum(axis=0)
        gains += losses.T @ np.where(is_inside, -weights[sizes - 1], weights[sizes]).T
        progress("Evaluating coalitions", int(numbers[-1]), full - 1)
    return gains
