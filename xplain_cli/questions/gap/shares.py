"""Each feature's share of a gap in the mean prediction or in a score, and each feature's shift.

For predictions, a share is the mean, over the rows of B, of the feature's contribution with A as
the background. The work is always done in one order of the two tables, so swapping them changes
only signs.

A score is a constant's score, bettered by each feature's gain. So its change is the change in the
constant's score and in each gain, with each table as its own background.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.form import OutputMap
from xplain_cli.algorithms.table.breakdown import Breakdown
from xplain_cli.algorithms.table.estimator import Estimate
from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import Options
from xplain_cli.engine import ModelView
from xplain_cli.games.blocks import Frame
from xplain_cli.games.players import Players
from xplain_cli.questions.accuracy.gains import TableGains, gains_of
from xplain_cli.questions.gap.answer import Share
from xplain_cli.questions.gap.tables import Scoring, Side
from xplain_cli.questions.scoring import Scores
from xplain_cli.questions.totals import tail_sums
from xplain_cli.runtime.estimating import TRIAL_ROWS, Comparison, ScannedTable

BASE_RATE = "(base rate)"
_ROUNDING = 1e-5  # of the predictions' size; some models compute in single precision
_SAME_TOTALS = 1e-14  # Sums of the same predictions in another order differ by less.


class Split(NamedTuple):
    """A gap split among the players. The figures are in `order`, which has the largest first."""

    order: Array
    alone: Estimate
    tails: Estimate  # entry t is for the sum of the players `order[t:]`

    @classmethod
    def of(cls, values: Array, estimate: Callable[[Callable[[Array], Array]], Estimate]) -> "Split":
        """`estimate` gives the figures for any linear function of the (players,) `values`."""
        order = np.argsort(-np.abs(values), kind="stable")
        alone = estimate(lambda parts: parts[..., order])
        tails = estimate(lambda parts: tail_sums(parts[..., order]))
        return cls(order, alone, tails)

    @classmethod
    def unknown(cls, order: Array) -> "Split":
        """The split of a gap that cannot be measured, with the players in this order."""
        blank = np.full(len(order), np.nan)
        figures = Estimate(blank, blank, blank, blank)
        return cls(order, figures, figures)


class Shifts(NamedTuple):
    """(..., players), in standard deviations of A's predictions. NaN if those do not vary."""

    sizes: Array
    errors: Array

    def of_output(self, place: int) -> "Shifts":
        return Shifts(self.sizes[place], self.errors[place])

    def largest(self) -> "Shifts":
        """Each player's largest shift, over the outputs."""
        places = (np.nan_to_num(self.sizes).argmax(axis=0), np.arange(self.sizes.shape[1]))
        return Shifts(self.sizes[places], self.errors[places])


class TwoSides:
    """The comparison of B's predictions with A's, which are two of so many `groups`."""

    def __init__(
        self, scoring: Scoring, players: Players, a: Side, b: Side, outputs: list[int], groups: int
    ) -> None:
        self._scoring = scoring
        self._players = players
        self._a = a
        self._b = b
        self._outputs = outputs
        self._tables = {
            side: ScannedTable(side.sample, side.held, side.rows, side.size) for side in (a, b)
        }

        contents_a = self._contents(a)
        contents_b = self._contents(b)
        has_same_totals = np.allclose(a.scores, b.scores, rtol=_SAME_TOTALS, atol=0)
        self._is_equal = contents_a == contents_b and has_same_totals
        self._is_swapped = (*contents_a, *a.scores) > (*contents_b, *b.scores)

        first, second = (side.sample.typical(TRIAL_ROWS) for side in self._in_fixed_order)
        view = ModelView.of(scoring.model, players, first.then([second]).frames[0], scoring.options)
        self._comparison = Comparison(view, outputs, scoring.options, groups)

    def shifts(self) -> Shifts:
        """(outputs, players)."""
        distances = self._comparison.shifts(self._tables[self._a], self._tables[self._b])
        spreads = self._a.spreads[self._outputs, None]
        spreads = np.where(spreads > 0, spreads, np.nan)
        return Shifts(distances.values / spreads, distances.std_error / spreads)

    def splits(self) -> list[Split]:
        """The split of the gap in the mean prediction, for each output."""
        first, second = self._in_fixed_order
        gaps = (second.means - first.means)[self._outputs]
        known = self._known_shares(first, second, gaps)
        # Known shares still need their population errors, but no stated error applies to those.
        error = self._scoring.options.error if known is None else None
        breakdown = self._comparison.shares(self._tables[first], self._tables[second], error)

        splits = []
        for place, output in enumerate(self._outputs):
            shares = breakdown.of_output(place)
            if known is not None:
                shares = Breakdown.exact(known[place], shares.tables)
            _check_total(shares, gaps[place], abs(first.means[output]) + abs(second.means[output]))
            splits.append(self._split(shares.added_up(gaps[place]), is_known=known is not None))
        return splits

    def _split(self, shares: Breakdown, is_known: bool) -> Split:
        sign = -1 if self._is_swapped else 1

        def estimate(function: Callable[[Array], Array]) -> Estimate:
            figures = shares.mapped(function).estimate()
            return figures._replace(
                values=sign * figures.values + 0.0,  # Adding 0 turns -0 into 0.
                std_error=np.zeros(len(figures.values)) if is_known else figures.std_error,
            )

        return Split.of(shares.values, estimate)

    @property
    def _in_fixed_order(self) -> tuple[Side, Side]:
        return (self._b, self._a) if self._is_swapped else (self._a, self._b)

    def _contents(self, side: Side) -> tuple[bytes, bytes, int]:
        """A key that is the same for tables that are equal in the columns that the model reads."""
        rows = side.sample.typical(side.held)
        cells = rows.frames[0].iloc[:, self._scoring.used]
        keys = Frame(cells, np.zeros(cells.shape[1], np.intp)).keys(1)
        return keys.tobytes(), rows.weights_or_ones.tobytes(), side.rows

    def _known_shares(self, a: Side, b: Side, gaps: Array) -> Array | None:
        """The whole tables' (outputs, players) shares, if they are equal or the model is linear."""
        if self._is_equal:
            return np.zeros((len(self._outputs), len(self._players)))
        if not (a.terms.ndim and b.terms.ndim):
            return None
        by_column = (b.terms / b.mass - a.terms / a.mass)[self._scoring.players.of_column]
        members = self._players.members
        by_sum = np.array([by_column[list(columns)].sum(axis=0) for columns in members]).T
        shares = OutputMap.of(self._scoring.model, len(by_sum)).changes(by_sum, self._outputs)
        scale = np.abs(shares).sum() + np.abs(a.means).max() + np.abs(b.means).max()
        return shares if (np.abs(shares.sum(axis=1) - gaps) <= _ROUNDING * scale).all() else None


def _check_total(shares: Breakdown, gap: float, size_of_means: float) -> None:
    """Shares that rest on every row must add up to the gap, but for rounding."""
    if any(table.sizes.variance_factor for table in shares.tables):
        return
    largest_step = max(np.abs(table.first).max() for table in shares.tables)
    scale = size_of_means + np.abs(shares.values).sum() + largest_step
    miss = abs(gap - shares.values.sum())
    if not miss <= _ROUNDING * scale:
        raise XplainError(
            f"The gap cannot be explained: the contributions miss it by {miss:.2g}",
            "check that the model gives the same answer for the same row every time",
        )


class Scored(NamedTuple):
    scores: Scores
    gains: TableGains

    @classmethod
    def of(cls, side: Side, players: Players, options: Options, groups: int) -> "Scored":
        assert side.card is not None
        scores = side.card.scores(side.name, options)
        return cls(scores, gains_of(side.card, scores, side.sample, players, options, groups))


def split_of_scores(a: Scored, b: Scored) -> Split:
    """The change in each feature's gain, with the sign of its effect on the score."""
    sign = 1 if a.scores.metric.is_auc else -1

    def estimate(function: Callable[[Array], Array]) -> Estimate:
        in_a = a.gains.breakdown.mapped(function).estimate()
        in_b = b.gains.breakdown.mapped(function).estimate()
        return Estimate(
            values=sign * (in_b.values - in_a.values) + 0.0,
            sampling_error=np.hypot(in_a.sampling_error, in_b.sampling_error),
            std_error=np.hypot(in_a.std_error, in_b.std_error),
            population_error=np.hypot(in_a.population_error, in_b.population_error),
        )

    return Split.of(b.gains.breakdown.values - a.gains.breakdown.values, estimate)


def base_rate_share(a: Scored, b: Scored) -> Share:
    """The change in the score of a constant: each table's mean prediction."""
    metric = a.scores.metric
    change = metric.score(b.gains.baseline_loss) - metric.score(a.gains.baseline_loss)
    errors = (side.scores.error_of(side.gains.baseline_losses) for side in (a, b))
    return Share(BASE_RATE, change, 0.0, math.hypot(*errors))
