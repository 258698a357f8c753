"""Estimate every pair's interaction, for a model that has no closed form for it.

Where the budget does not cover every pair in every row, the pairs are screened in rounds, as in
successive halving (Karnin, Koren and Somekh, 2013): each round keeps the largest, and measures
those afresh on more rows. A stated error applies to the pairs of the last round.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from xplain_cli.algorithms.table.budget import Budget
from xplain_cli.algorithms.table.estimator import Workers, estimate
from xplain_cli.algorithms.table.pairs.designs import FEWEST_ROWS, Designer
from xplain_cli.algorithms.table.pairs.measured import Measured
from xplain_cli.algorithms.table.pairs.rows import HeldRows
from xplain_cli.algorithms.table.pairs.sampling import (
    FEWEST_DRAWS,
    GROUPS,
    Design,
    PairsProblem,
    draw_groups,
    ever_finer,
)
from xplain_cli.algorithms.table.pairs.terms import Evaluator
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, option

_EFFORT = 5 / 6  # of the usual budget, for each round
_LEADING = 20  # The last round has at least these pairs, a few more than the table shows.
_ONE_IN = 40  # A round keeps this share of the pairs, so the 50,000 allowed need three rounds.
_WORTH_A_ROUND = 1.5  # times the rows and draws of the round before
_ROWS_TO_RANK = 200  # A size is then known to about a fifth, which tells the leading pairs apart.
_ROWS_TO_SCREEN = 50  # The leading pairs then still stand out from the bulk.
_DRAWS_FOR_ONE_PAIR = 256  # A picture shows means over dozens of rows, so these are plenty.


@dataclass(frozen=True)
class Screened:
    """The result of screening, with the way in which its last round evaluated the model."""

    measured: Measured
    last: Design
    is_sampled: bool  # Some round drew from the background.
    seed: int

    @property
    def name(self) -> str:
        return "sample" if self.is_sampled else "enumerate"

    def interactions(self, frame: pd.DataFrame, pair: Array, threads: int) -> Array:
        """(outputs, rows): an estimate of one pair's interaction in each row."""
        evaluator = self.last.evaluator
        rng = np.random.default_rng(self.seed)
        against = draw_groups(evaluator.game.background, _DRAWS_FOR_ONE_PAIR, rng)
        terms = evaluator.terms(frame, pair[None], against, threads)
        return np.asarray(terms.interaction[:, :, 0].mean(axis=0))


@dataclass(frozen=True)
class Screening:
    """Exact where that is quick. Otherwise the leading pairs get the closest estimate."""

    evaluator: Evaluator
    pairs: Array  # (pairs, 2) players
    options: Options

    def run(self, held: HeldRows, population: int, workers: Workers, threads: int) -> Screened:
        """Measure the pairs on samples of the `held` rows, which stand for a `population`."""
        designer = Designer(self.evaluator, held.frame, self.options.seed)
        round_sizes = _pairs_in_rounds(len(self.pairs))
        measured = Measured.zeros(len(self.evaluator.outputs), len(self.pairs), rows=0)
        designs: list[Design] = []
        for number, size in enumerate(round_sizes):
            kept = _most_promising(measured, size)
            budget = self._budget(number, len(round_sizes))
            design = designer.design(self.pairs[kept], budget)
            if designs and not _is_worth(design, designs[-1], population, self.options):
                break
            problem = PairsProblem(self.pairs[kept], held, population, budget.options, number)
            result = estimate(ever_finer(problem, design, budget), budget, workers)
            measured.sizes[:, kept] = result.figures.sizes
            measured.h_squared[:, kept] = result.figures.h_squared
            measured.std_errors[:, kept] = result.figures.std_errors
            measured.rows[kept] = result.rows
            designs.append(result.design)

        measured.background_errors[:] = self._background_errors(designs[-1], held, threads)
        self._notice_too_few(measured.rows, held.size, designer, len(round_sizes))
        is_sampled = any(design.is_sampled for design in designs)
        return Screened(measured, designs[-1], is_sampled, self.options.seed)

    def _budget(self, number: int, rounds: int) -> Budget:
        """One round's budget. The rounds share `max_evals` equally."""
        options = self.options
        if number < rounds - 1:
            options = replace(options, error=None)
        if options.max_evals is not None and not options.wants_exact:
            options = replace(options, max_evals=max(1, options.max_evals // rounds))
        return Budget(options, _EFFORT)

    def _background_errors(self, design: Design, held: HeldRows, threads: int) -> Array | float:
        """(outputs, pairs), where the background is a sample. Small groups' spread gives them."""
        background = design.evaluator.game.background
        if not background.variance_factor:
            return 0.0
        rows = held.sample(FEWEST_ROWS, self.options.seed)
        rng = np.random.default_rng(self.options.seed)
        against = draw_groups(background, min(FEWEST_DRAWS, len(background) - 1), rng)
        terms = design.evaluator.terms(rows.frame, self.pairs, against, threads)
        spread = terms.interaction.std(axis=0, ddof=1).mean(axis=-1)
        draws_per_group = FEWEST_DRAWS // GROUPS
        return np.asarray(spread * np.sqrt(draws_per_group * background.variance_factor))

    def _notice_too_few(self, rows: Array, held: int, designer: Designer, rounds: int) -> None:
        """If the pairs' (pairs,) `rows` give a rough ranking, name a budget that gives enough."""
        if rows.max() >= min(_ROWS_TO_RANK, held) and rows.min() >= min(_ROWS_TO_SCREEN, held):
            return
        # A round takes half as many draws as rows. Twice that leaves room for rounding.
        to_screen = designer.evaluations(self.pairs, _ROWS_TO_SCREEN) * _ROWS_TO_SCREEN
        leading = self.pairs[rows == rows.max()][: 2 * _LEADING]
        to_rank = designer.evaluations(leading, _ROWS_TO_RANK) * _ROWS_TO_RANK
        enough = int(float(f"{rounds * max(to_screen, to_rank):.1e}"))
        notice(
            f"Some pairs were measured on only {count(int(rows.min()), 'row')}, which is too few "
            f"to rank them reliably. {option('max_evals', enough)} measures them on enough rows, "
            "and takes longer."
        )


def _pairs_in_rounds(pairs: int) -> list[int]:
    sizes = [pairs]
    while sizes[-1] > 2 * _LEADING:
        sizes.append(max(_LEADING, sizes[-1] // _ONE_IN))
    return sizes


def _most_promising(measured: Measured, size: int) -> Array:
    """The places of so many of the latest round's pairs, in ascending order."""
    # A pair whose size is uncertain gets the benefit of the doubt.
    promise = (measured.sizes + measured.std_errors).max(axis=0)
    promise[measured.rows < measured.rows.max()] = -np.inf
    return np.sort(np.argsort(-promise, kind="stable")[:size])


def _is_worth(design: Design, last: Design, population: int, options: Options) -> bool:
    """Whether another round is worth its time, after one of the `last` design."""
    if options.error and (last.is_sampled or last.rows < population):
        return True
    return design.rows * design.draws >= _WORTH_A_ROUND * last.rows * last.draws
