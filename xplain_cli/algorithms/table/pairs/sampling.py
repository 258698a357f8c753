"""Pairs as a statistic for the table's estimator.

A sample of the rows is dealt into blocks. A pass takes the next block, and evaluates every pair
against fresh groups of draws from the background, or against all of it. So more passes shrink the
errors of the rows and of the draws. The bias that noise gives a size near 0 shrinks only with more
draws in each pass, which is a finer design.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.algorithms.table.drawing import BackgroundDraws
from xplain_cli.algorithms.table.estimator import Estimate, Statistic
from xplain_cli.algorithms.table.pairs.rows import HeldRows
from xplain_cli.algorithms.table.pairs.tally import PairFigures, Tally
from xplain_cli.algorithms.table.pairs.terms import BackgroundGroups, Evaluator
from xplain_cli.core.arrays import Array
from xplain_cli.core.options import Options
from xplain_cli.games.background import Background
from xplain_cli.games.encoder import precision

GROUPS = 8  # of draws in a pass. Their spread gives the error, and each holds every term.
FEWEST_DRAWS = 2 * GROUPS  # With one to a group, the draws would not be stratified.
# A size below this share of the model's precision is rounding, as a mean over many draws leaves it.
_ROUNDING_SHARE = 0.01
# A bias of this share of the stated error takes up half of its variance.
_BIAS_SHARE_OF_ERROR = 0.7


class Design(NamedTuple):
    """How one estimate spends its budget."""

    evaluator: Evaluator
    rows: int
    draws: float  # of background rows, for each row; at least its size means all of it
    blocks: int  # that the rows are dealt into
    cost_per_draw: Cost  # for all the rows

    @property
    def is_sampled(self) -> bool:
        """Whether the background is drawn from, and not taken whole."""
        return self.draws < len(self.evaluator.game.background)

    @property
    def cost(self) -> Cost:
        return self.cost_per_draw.times(self.draws)


class PairsProblem(NamedTuple):
    """What is to be estimated."""

    pairs: Array  # (pairs, 2) players
    held: HeldRows
    population: int  # the number of rows that those stand for
    options: Options
    round: int  # Each round of screening has its own random numbers.


class Sampled(NamedTuple):
    figures: PairFigures
    rows: int
    design: Design


class _Pass(NamedTuple):
    tally: Tally
    rows: int


def draw_groups(background: Background, draws: float, rng: np.random.Generator) -> BackgroundGroups:
    """Groups of about so many draws in all, or the whole background if that is no more."""
    if draws >= len(background):
        return BackgroundGroups.whole(background)
    per_group = max(FEWEST_DRAWS, int(draws)) // GROUPS
    return BackgroundGroups.of_draws(BackgroundDraws(background).draw((GROUPS, per_group), rng))


def ever_finer(problem: PairsProblem, design: Design, budget: Budget) -> Iterator["PairsStatistic"]:
    """The statistic of this design, and for a stated error those of twice the rows and draws."""
    yield PairsStatistic(problem, design)
    while problem.options.error:
        rows = min(2 * design.rows, problem.held.size)
        draws = min(2 * design.draws, most_draws(design.evaluator.game.background, problem.options))
        finer = Design(
            design.evaluator,
            rows,
            draws,
            math.ceil(design.blocks * rows / design.rows),
            design.cost_per_draw.times(rows / design.rows),
        )
        is_finer = finer.rows > design.rows or finer.draws > design.draws
        if not is_finer or budget.most(finer.cost) < 1:
            return
        design = finer
        yield PairsStatistic(problem, design)


def most_draws(background: Background, options: Options) -> int:
    """The whole background, unless the options ask for sampling."""
    return len(background) - 1 if options.method == "sample" else len(background)


class PairsStatistic(Statistic[_Pass, Sampled]):
    label = "Measuring pairs"

    def __init__(self, problem: PairsProblem, design: Design) -> None:
        self._problem = problem
        self._design = design
        self.stream = problem.round
        self.is_compiled = design.evaluator.form is not None
        self.cost = design.cost.times(1 / design.blocks)
        self.fewest_passes = design.blocks

        # Blocks past the design's own rows serve a stated error. A weighted sample must be used
        # whole, since a part of it might miss a row that has much of the weight.
        held = problem.held
        may_go_on = problem.options.error and held.weights is None
        rng = np.random.default_rng([problem.options.seed, problem.round])
        self._rows = held.sample(held.size if may_go_on else design.rows, int(rng.integers(2**32)))
        self.most_passes = round(design.blocks * self._rows.size / design.rows)
        self._blocks = np.array_split(rng.permutation(self._rows.size), self.most_passes)

    def run_pass(self, number: int, rng: np.random.Generator) -> _Pass:
        evaluator = self._design.evaluator
        block = np.sort(self._blocks[number])
        against = draw_groups(evaluator.game.background, self._design.draws, rng)
        terms = evaluator.terms(self._rows.frame.iloc[block], self._problem.pairs, against)
        return _Pass(Tally.of(terms, self._rows.weights_or_ones[block]), len(block))

    def combine(self, passes: Sequence[_Pass]) -> Sampled:
        game = self._design.evaluator.game
        outputs = self._design.evaluator.outputs
        rounding = _ROUNDING_SHARE * precision(game.background.scores) * game.magnitudes[outputs]
        rows = sum(finished.rows for finished in passes)
        tally = sum((finished.tally for finished in passes), Tally())
        figures = tally.figures(1 - rows / self._problem.population, rounding)
        return Sampled(figures, rows, self._design)

    def estimate_of(self, result: Sampled) -> Estimate:
        return result.figures.estimate

    def is_too_coarse(self, passes: Sequence[_Pass], result: Sampled) -> bool:
        """Whether the rows have run out, or the bias leaves too little of the stated error."""
        options = self._problem.options
        if len(passes) == self.most_passes or not options.error:
            return True
        return bool(options.z * result.figures.biases.max() > _BIAS_SHARE_OF_ERROR * options.error)
