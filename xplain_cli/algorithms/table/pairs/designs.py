"""How many rows and draws a budget buys for some pairs, and by which way to evaluate them."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.algorithms.table.pairs.sampling import GROUPS, Design, most_draws
from xplain_cli.algorithms.table.pairs.terms import CELLS_AT_ONCE, Evaluator, value_codes
from xplain_cli.core.arrays import Array
from xplain_cli.core.text import option

FEWEST_ROWS = 16  # Fewer show too little of the spread between rows.
_DRAWS_PER_ROW = 0.5  # The errors of the rows and of the draws are then of like size.
_STEP_DOWN = 0.9  # between the numbers of rows that are tried
_PAIRS_COUNTED = 100  # Their distinct values stand for those of all the pairs.
_BLOCKS_WANTED = (8, 4, 2)  # so that cores can share the work, and the blocks' draws average out
_FEWEST_ROWS_IN_BLOCK = 64  # With fewer, what each pass costs by itself starts to count.
# Rows share model calls and walks only within their block, so blocks cost more. This much more is
# worth it where they bring fresh draws, and this much where they only let cores share the work.
_EXTRA_FOR_DRAWS = 1.3
_EXTRA_FOR_CORES = 1.05
# These three were measured on LightGBM's default trees, against one background row.
_ROWS_WORTH_OF_WALK = 50  # Walking the trees at all costs as much as so many rows.
_SECONDS_PER_LEAF = 4e-9  # for one row, as is the next
_SECONDS_PER_PAIR = 8e-9


class Designer:
    """Makes designs for one model and one set of held rows."""

    def __init__(self, evaluator: Evaluator, frame: pd.DataFrame, seed: int) -> None:
        """A design has this `evaluator`, or the same without its form."""
        game = evaluator.game
        self._by_form = evaluator
        self._by_predict = replace(evaluator, form=None)
        self._game = game
        self._seconds_per_evaluation = cost.seconds_per_evaluation(
            game.encoder, game.background.pool
        )
        # The rows are in random order, so that the first few stand for any sample.
        codes = value_codes(game.encoder.encode(frame), len(game.players))
        self._codes = codes[:, np.random.default_rng(seed).permutation(len(frame))]

    def design(self, pairs: Array, budget: Budget) -> Design:
        """Every row against the whole background if that is asked for, or what is affordable."""
        if budget.options.wants_exact:
            rows = self._codes.shape[1]
            design = self._in_blocks(self._by_predict, pairs, rows, len(self._game.background))
            advice = f"lower {option('rows')}"
            budget.check_exact(
                design.cost, "interactions", advice, cost.LONGEST_INTERACTIONS_SECONDS
            )
            return design

        form = self._by_form.form
        if form is not None:
            design = self._affordable(self._by_form, pairs, budget)
            by_predict = self._cost_per_draw(self._by_predict, pairs, design.rows)
            saved = by_predict.times(design.draws).seconds - design.cost.seconds
            is_worth = saved > cost.LOADING_KERNELS_SECONDS
            if is_worth and (form.forest is None or kernels.in_use(np.inf)):
                return design
        return self._affordable(self._by_predict, pairs, budget)

    def evaluations(self, pairs: Array, rows: int) -> float:
        """About how many model rows these pairs take in so many rows, for each background row."""
        codes = self._codes[:, :rows]
        singles = sum(len(pd.unique(codes[player])) for player in np.unique(pairs))
        counted = pairs[:: math.ceil(len(pairs) / _PAIRS_COUNTED)]
        joint = [len(pd.unique(codes[first] << 32 | codes[second])) for first, second in counted]
        return float(singles + len(pairs) * np.mean(joint))

    def _affordable(self, evaluator: Evaluator, pairs: Array, budget: Budget) -> Design:
        """The most rows for which the budget buys half as many draws, or the whole background."""
        background = self._game.background
        rows = self._codes.shape[1]
        while True:
            draws = _affordable_draws(budget, self._cost_per_draw(evaluator, pairs, rows))
            if draws >= min(_DRAWS_PER_ROW * rows, len(background)) or rows <= FEWEST_ROWS:
                break
            rows = max(FEWEST_ROWS, int(_STEP_DOWN * rows))
        draws = min(draws, most_draws(background, budget.options))
        design = self._in_blocks(evaluator, pairs, rows, draws)
        if not design.is_sampled:
            return design
        # The blocks are paid for with draws, of which they give the estimate many more in all.
        return design._replace(draws=min(draws, _affordable_draws(budget, design.cost_per_draw)))

    def _in_blocks(self, evaluator: Evaluator, pairs: Array, rows: int, draws: float) -> Design:
        """The design with as many blocks as are worth their cost, or as memory needs."""
        extra = _EXTRA_FOR_DRAWS if draws < len(self._game.background) else _EXTRA_FOR_CORES
        allowed = extra * self._cost_per_draw(evaluator, pairs, rows).seconds
        worthwhile = [
            blocks
            for blocks in _BLOCKS_WANTED
            if rows >= blocks * _FEWEST_ROWS_IN_BLOCK
            and self._cost_per_draw(evaluator, pairs, rows, blocks).seconds <= allowed
        ]
        cells_per_row = GROUPS * len(pairs) * len(evaluator.outputs)
        for_memory = math.ceil(rows / max(FEWEST_ROWS, CELLS_AT_ONCE // cells_per_row))
        blocks = max([for_memory, *worthwhile])
        cost_per_draw = self._cost_per_draw(evaluator, pairs, rows, blocks)
        return Design(evaluator, rows, draws, blocks, cost_per_draw)

    def _cost_per_draw(
        self, evaluator: Evaluator, pairs: Array, rows: int, blocks: int = 1
    ) -> Cost:
        """The cost of these pairs in so many rows and blocks, against one background row."""
        form = evaluator.form
        if form is None:
            evaluations = blocks * self.evaluations(pairs, rows // blocks)
            return Cost(evaluations * self._seconds_per_evaluation, evaluations)
        seconds = _SECONDS_PER_PAIR * (len(pairs) + len(self._game.players)) * len(form.intercept)
        if form.forest is not None:
            leaves = form.forest.size_of(form.forest.roots)
            seconds += _SECONDS_PER_LEAF * leaves * len(form.forest.values)
        rows_worth = rows + _ROWS_WORTH_OF_WALK * (blocks - 1)
        return Cost(rows_worth * seconds, self.evaluations(pairs, rows))


def _affordable_draws(budget: Budget, cost_per_draw: Cost) -> float:
    """The draws of a first design. For a stated error it has the usual size, and others follow."""
    times = budget.planned if budget.options.error else budget.most
    # A budget grants a slow model a least number of model rows, which every round would spend
    # again. Such a model gets a rough ranking in the usual time, and a notice of that.
    by_time_alone = Cost(cost_per_draw.seconds, evaluations=0)
    return min(times(cost_per_draw), times(by_time_alone))
