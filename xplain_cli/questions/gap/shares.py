"""Each feature's share of a gap in the mean prediction or in a score, and each feature's shift.

For predictions, a share is the mean, over the rows of B, of the feature's contribution with A as
the background. The work is always done in one order of the two tables, so swapping them changes
only signs.

A model's score is that of a constant prediction, improved by each feature's gain. So a gap in the
score is the change in the constant's score (the base rate) plus the change in each gain, with each
table as its own background.

A shift is how far the distribution of a feature's contributions moved from A to B.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.form import OutputMap
from xplain_cli.algorithms.table.breakdown import Breakdown
from xplain_cli.algorithms.table.estimator import Estimate
from xplain_cli.core.arrays import FloatArray, IndexArray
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
from xplain_cli.runtime.estimating import TRIAL_ROWS, ScannedTable, TableComparison

BASE_RATE = "(base rate)"
_ROUNDING = 1e-5  # of the predictions' size; some models compute in single precision
_SAME_TOTALS = 1e-14  # Sums of the same predictions in another order differ by less.

_LinearMap = Callable[[FloatArray], FloatArray]  # along the last axis, which is that of the players


class Split(NamedTuple):
    """A gap split among the players. The figures are in `order`, which has the largest first."""

    order: IndexArray  # (players,)
    alone: Estimate  # entry t is for the player `order[t]`
    tails: Estimate  # entry t is for the sum of the players `order[t:]`

    @classmethod
    def of(cls, values: FloatArray, estimate: Callable[[_LinearMap], Estimate]) -> "Split":
        """Rank the players by the size of their (players,) `values`.

        `estimate` gives the figures and errors for any linear function of those values.
        """
        order = np.argsort(-np.abs(values), kind="stable")
        alone = estimate(lambda parts: parts[..., order])
        tails = estimate(lambda parts: tail_sums(parts[..., order]))
        return cls(order, alone, tails)

    @classmethod
    def unknown(cls, order: IndexArray) -> "Split":
        """The split of a gap that cannot be measured, with the players in this order."""
        blank = np.full(len(order), np.nan)
        figures = Estimate(blank, blank, blank, blank)
        return cls(order, figures, figures)


class Shifts(NamedTuple):
    """The players' shifts and their standard errors, each (outputs, players) or (players,).

    They are in standard deviations of A's predictions, and NaN if those do not vary.
    """

    sizes: FloatArray
    errors: FloatArray

    def of_output(self, place: int) -> "Shifts":
        return Shifts(self.sizes[place], self.errors[place])

    def largest(self) -> "Shifts":
        """Each player's largest shift, over the outputs."""
        outputs = np.nan_to_num(self.sizes).argmax(axis=0)
        players = np.arange(self.sizes.shape[1])
        return Shifts(self.sizes[outputs, players], self.errors[outputs, players])


class TwoSides:
    """Compares B's predictions with A's, at some of the model's `outputs`.

    `groups` is the number of groups that the whole run compares, which share its budget.
    """

    def __init__(
        self, scoring: Scoring, players: Players, a: Side, b: Side, outputs: list[int], groups: int
    ) -> None:
        self._scoring = scoring
        self._players = players
        self._a = a
        self._b = b
        self._outputs = outputs
        self._tables = {
            side: ScannedTable(side.sample, side.most_rows_held, side.rows, side.effective_rows)
            for side in (a, b)
        }

        contents_a = self._contents(a)
        contents_b = self._contents(b)
        has_same_totals = np.allclose(
            a.prediction_sums, b.prediction_sums, rtol=_SAME_TOTALS, atol=0
        )
        self._is_equal = contents_a == contents_b and has_same_totals
        # Any order serves, so long as it does not depend on which table is called A.
        self._is_swapped = (*contents_a, *a.prediction_sums) > (*contents_b, *b.prediction_sums)

        first, second = self._in_fixed_order
        trial_rows = first.sample.typical(TRIAL_ROWS).then([second.sample.typical(TRIAL_ROWS)])
        view = ModelView.of(scoring.model, players, trial_rows.frames[0], scoring.options)
        self._comparison = TableComparison(view, outputs, scoring.options, groups)

    def shifts(self) -> Shifts:
        """The (outputs, players) shifts from A to B."""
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
        """Rank shares that were found in the fixed order, and give them the sign of B - A."""
        sign = -1 if self._is_swapped else 1

        def estimate(function: _LinearMap) -> Estimate:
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
        rows = side.sample.typical(side.most_rows_held)
        cells = rows.frames[0].iloc[:, self._scoring.feature_columns]
        keys = Frame(cells, np.zeros(cells.shape[1], np.intp)).keys(1)
        return keys.tobytes(), rows.weights_or_ones.tobytes(), side.rows

    def _known_shares(self, a: Side, b: Side, gaps: FloatArray) -> FloatArray | None:
        """The exact (outputs, players) shares, if the tables are equal or the model is linear.

        They rest on every row. The result is None otherwise, or if they do not add up to `gaps`.
        """
        if self._is_equal:
            return np.zeros((len(self._outputs), len(self._players)))
        if not (a.term_sums.ndim and b.term_sums.ndim):  # The model is not linear.
            return None
        mean_term_changes = b.term_sums / b.total_weight - a.term_sums / a.total_weight
        by_column = mean_term_changes[self._scoring.players.of_column]
        members = self._players.members
        by_sum = np.array([by_column[list(columns)].sum(axis=0) for columns in members]).T
        shares = OutputMap.of(self._scoring.model, len(by_sum)).changes(by_sum, self._outputs)
        scale = np.abs(shares).sum() + np.abs(a.means).max() + np.abs(b.means).max()
        misses = np.abs(shares.sum(axis=1) - gaps)
        return shares if (misses <= _ROUNDING * scale).all() else None


def _check_total(shares: Breakdown, gap: float, size_of_means: float) -> None:
    """Stop if shares that rest on every row miss the gap by more than rounding."""
    if any(table.sizes.variance_factor for table in shares.tables):
        return  # They rest on a sample of the rows, so some miss is expected.
    largest_step = max(np.abs(table.first).max() for table in shares.tables)
    scale = size_of_means + np.abs(shares.values).sum() + largest_step
    miss = abs(gap - shares.values.sum())
    if not miss <= _ROUNDING * scale:
        raise XplainError(
            f"The gap cannot be explained: the contributions miss it by {miss:.2g}",
            "check that the model gives the same answer for the same row every time",
        )


class ScoredSide(NamedTuple):
    """One side's score, and the features' gains with that side as its own background."""

    scores: Scores
    gains: TableGains

    @classmethod
    def of(cls, side: Side, players: Players, options: Options, groups: int) -> "ScoredSide":
        assert side.card is not None
        scores = side.card.scores(side.name, options)
        return cls(scores, gains_of(side.card, scores, side.sample, players, options, groups))


def split_of_scores(a: ScoredSide, b: ScoredSide) -> Split:
    """The change in each feature's gain, with the sign of its effect on the score."""
    sign = 1 if a.scores.metric.is_auc else -1  # A gain raises an AUC, and lowers a loss.

    def estimate(function: _LinearMap) -> Estimate:
        in_a = a.gains.breakdown.mapped(function).estimate()
        in_b = b.gains.breakdown.mapped(function).estimate()
        return Estimate(
            values=sign * (in_b.values - in_a.values) + 0.0,  # Adding 0 turns -0 into 0.
            sampling_error=np.hypot(in_a.sampling_error, in_b.sampling_error),
            std_error=np.hypot(in_a.std_error, in_b.std_error),
            population_error=np.hypot(in_a.population_error, in_b.population_error),
        )

    return Split.of(b.gains.breakdown.values - a.gains.breakdown.values, estimate)


def base_rate_share(a: ScoredSide, b: ScoredSide) -> Share:
    """How the score would change from A to B, if every row got its side's mean prediction."""
    metric = a.scores.metric
    change = metric.score(b.gains.baseline_loss) - metric.score(a.gains.baseline_loss)
    errors = (side.scores.error_of(side.gains.baseline_losses) for side in (a, b))
    return Share(BASE_RATE, change, std_error=0.0, population_error=math.hypot(*errors))
