"""Exact gains: in closed form for a sum of terms under squared error, or from every coalition."""

from math import comb

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.gains.game import Gains, LossGame
from xplain_cli.algorithms.sums import Sums, Weighted
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import progress
from xplain_cli.core.options import Options
from xplain_cli.core.text import amount, option
from xplain_cli.models.sums import LinkedSum
from xplain_cli.models.trees import UnsupportedModel

_QUICK_SECONDS = 3.0
_CELLS_AT_ONCE = 1 << 15


def in_closed_form(game: LossGame, form: LinkedSum | None) -> Gains | None:
    """With each term t measured from its mean, a row's value is t · (2y - baseline - f)."""
    batch = game.walks.batch
    if form is None or not form.is_plain or form.trees or game.metric.name != "mse":
        return None
    try:
        sums = Sums(form, batch.game)
        sums.check_masked_samples(batch)
        sums.check(sums.predict(rows := sums.features(batch.rows)), batch.predictions, "the rows")
    except UnsupportedModel:  # The walks have reported it.
        return None
    terms = Weighted(sums).linear_shapley(rows, game.outputs[0])[:, game.walks.used]
    return Gains.exact(terms * (2 * game.truth[0] - game.ends[0].sum(axis=0))[:, None], game.shares)


def by_enumeration(game: LossGame, options: Options) -> Gains | None:
    """None if that is not asked for and would not be quick."""
    walks, rows, players = game.walks, len(game.shares), game.walks.players
    encoder, background = walks.batch.game.encoder, walks.batch.game.background
    evaluations = 2.0 ** min(players, 1000) * rows * len(background)
    seconds = cost.LONGEST_EXACT_SECONDS if options.wants_exact else _QUICK_SECONDS
    most = seconds / cost.seconds_per_evaluation(encoder, background.pool)
    if options.wants_exact and evaluations > (options.max_evals or most):
        raise XplainError(
            f"Exact gains would take {amount(evaluations)} model rows",
            f"leave out {option('method')}, or join features with {option('group')}",
        )
    if not options.wants_exact and evaluations > min(most, options.max_evals or most):
        return None
    # The weight of a coalition of each size, for a player outside it.
    outside = np.array([1 / (players * comb(players - 1, size)) for size in range(players)] + [0])
    everyone, values = (
        (np.arange(len(background)), background.shares[None]),
        np.zeros((rows, players)),
    )
    first, last = game.losses(game.ends)
    values += ((first - last) / players)[:, None]
    for start in range(1, 2**players - 1, step := max(1, _CELLS_AT_ONCE // rows)):
        numbers = np.arange(start, min(start + step, 2**players - 1))
        inside = (numbers >> np.arange(players)[:, None] & 1).astype(bool)
        cells = (np.tile(np.arange(rows), len(numbers)), inside.repeat(rows, axis=1))
        means = walks.mean_over(*cells, *everyone)[game.outputs].reshape(-1, len(numbers), rows)
        sizes = inside.sum(axis=0)
        values += game.losses(means).T @ np.where(inside, -outside[sizes - 1], outside[sizes]).T
        progress("Evaluating coalitions", int(numbers[-1]), 2**players - 2)
    return Gains.exact(values, game.shares)
