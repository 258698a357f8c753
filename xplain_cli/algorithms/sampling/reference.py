"""The background and stopping rule for a sampler. The uniform reference must be listed for it."""

from dataclasses import replace

import numpy as np

from xplain_cli.algorithms.base import Problem
from xplain_cli.algorithms.sampling.stopping import SHARE_OF_RANGE, StoppingRule
from xplain_cli.core.options import Options
from xplain_cli.games.background import UniformBackground
from xplain_cli.games.game import Game

# Of the allowed error. Its square leaves about a third of the variance to the draws from the space.
_SAMPLING_SHARE = 0.8


def game_and_rule(problem: Problem) -> tuple[Game, StoppingRule]:
    """The game with listed draws, and the rule for sampling it."""
    game = problem.samples.game
    options = problem.options
    rule = StoppingRule(options.error, options.z, options.max_evals, options.seed)
    space = game.masker.space
    if space is None:
        return game, rule
    draws = _rows_to_draw(space, options)
    game = game.listed(draws, options.seed, largest_grid=draws)
    if game.background.variance_factor and options.error:
        rule = replace(rule, error=_SAMPLING_SHARE * options.error)
    return game, rule


def _rows_to_draw(space: UniformBackground, options: Options) -> int:
    """So many that their choice takes at most a third of the allowed variance."""
    size = 4.0 * (options.max_evals or 0)
    if options.error != 0:
        error = options.error or np.maximum(SHARE_OF_RANGE * np.ptp(space.scores, axis=0), 1e-300)
        size = 3 * np.max((options.z * space.scores.std(axis=0) / error) ** 2)
    return int(np.clip(size, 4096, max(4096, 2**23 // len(space.levels))))
