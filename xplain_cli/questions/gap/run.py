"""Why does table B score higher than table A, on average? And has the model's input drifted?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from xplain_cli.algorithms.table.estimator import Estimate
from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.feedback import shortfall
from xplain_cli.core.text import names, option, others, quote
from xplain_cli.engine import output_named
from xplain_cli.games.players import Players
from xplain_cli.games.related import ROWS_COMPARED, associations_with
from xplain_cli.io.source import Source
from xplain_cli.questions.gap import GapParameters
from xplain_cli.questions.gap.answer import Gap, Group, Share
from xplain_cli.questions.gap.checks import notice_shift_near_limit
from xplain_cli.questions.gap.display import GAP
from xplain_cli.questions.gap.levels import Levels, TooManyLevels, find_cut
from xplain_cli.questions.gap.rates import Rate, Ratio, rate_ratio
from xplain_cli.questions.gap.shares import (
    BASE_RATE,
    ScoredSide,
    Shifts,
    Split,
    TwoSides,
    base_rate_share,
    split_of_scores,
)
from xplain_cli.questions.gap.tables import Scoring, Side
from xplain_cli.questions.gap.trend import as_trend
from xplain_cli.questions.score_error import score_error
from xplain_cli.render.result import Result
from xplain_cli.runtime.cells import Cells
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.scanning import Table
from xplain_cli.runtime.selection import Threshold
from xplain_cli.runtime.unused import changed, no_effect
from xplain_cli.schema.matching import locate


def run(inputs: Inputs, asked: GapParameters) -> Result[Gap]:
    """Answer `gap`, for two tables or for the levels of one table's column."""
    options = inputs.options
    if (inputs.second is None) == (asked.by is None):
        second = "a second table" if inputs.front.is_python else "DATA_B"
        fix = f"give either {second} or {option('by', 'COL')}"
        raise UsageError("A gap needs two sets of rows to compare", fix)
    if all(isinstance(data, str) and data == "-" for data in (inputs.data, inputs.second)):
        fix = "name a file for the other"
        raise UsageError("Standard input can be only one of the tables", fix)
    if options.target is None:
        no_effect(changed(options, "metric"), "no target is given")
    gaps = find_gaps(inputs, asked, in_score=options.target is not None)
    is_trend = asked.against == "first" and len({gap.groups[1].name for gap in gaps}) > 1
    overview = as_trend(gaps, options) if is_trend else None
    notice_shift_near_limit(gaps, options)
    return Result(gaps, options, GAP, overview)


def find_gaps(
    inputs: Inputs, asked: GapParameters, in_score: bool, with_shifts: bool = True
) -> list[Gap]:
    """Scan the rows, and return a gap for each pair of compared groups and each class.

    It is a gap in the score if `in_score`, and otherwise in the mean prediction.
    """
    options = inputs.options
    threshold = Threshold.of(asked.above, asked.below)
    sources = inputs.sources if asked.by is None else [inputs.data_source]
    tables = [_open_table(inputs, source, in_score) for source in sources]
    inputs.check_weight_named(tables)
    scoring = Scoring(inputs, tables[0], threshold)
    if asked.by is None:
        column = None
        sides = [Side.of_table(table, scoring) for table in tables]
    else:
        column, sides = _scan_levels(inputs, tables[0], scoring, asked)
    if in_score:
        sides = _sides_to_score(sides, asked)
    for table in tables:
        table.notice_unweighted(options)
    comparer = _Comparer.of(inputs, scoring, sides, asked, column)
    comparer = replace(comparer, with_shifts=with_shifts)
    if any(table.weights for table in tables):
        comparer = replace(comparer, weighted_by=options.weight)
    return [gap for a, b in _pairs_to_compare(sides, asked) for gap in comparer.gaps(a, b)]


def _pairs_to_compare(sides: list[Side], asked: GapParameters) -> Iterator[tuple[Side, Side]]:
    """Yield each A and B: the first side and every later one, or each level's rest and itself."""
    if len(sides) > 2 and not _has_reference(asked):
        for side in sides:
            rest = [other for other in sides if other is not side]
            yield Side.union(f"not {side.name}", rest), side
    else:
        for side in sides[1:]:
            yield sides[0], side


def _has_reference(asked: GapParameters) -> bool:
    """Whether the user said which group the others are compared with."""
    return asked.by is None or asked.against == "first" or asked.against_level is not None


def _sides_to_score(sides: list[Side], asked: GapParameters) -> list[Side]:
    """The groups to compare when some may lack outcomes, as the latest period often does.

    Such levels are left out, unless shifts are checked: those need no outcomes, and a check must
    make the same comparisons with a target as without.
    """
    scored = [side for side in sides if side.can_score]
    unscored = names(side.name for side in sides if not side.can_score)
    if not (scored and unscored):
        return sides
    if asked.fail_above is not None:
        shortfall(
            f"These groups have too few outcomes for a score, so only shifts are given: {unscored}."
        )
        return sides
    lacks_reference = asked.against_level is not None and not sides[0].can_score
    if len(scored) < 2 or lacks_reference:
        return sides  # Scoring them says what is wrong.
    shortfall(f"These levels have too few outcomes for a score, and are left out: {unscored}.")
    return scored


def _open_table(inputs: Inputs, source: Source, in_score: bool) -> Table:
    """A table whose scan yields the rows that `where` keeps, with their outcomes if `in_score`."""
    table = inputs.table_of(source)
    table.background_where = table.where
    if in_score:
        table.read_outcomes(inputs.schemas[0], inputs.options)
    return table


def _scan_levels(
    inputs: Inputs, table: Table, scoring: Scoring, asked: GapParameters
) -> tuple[str, list[Side]]:
    """The column's name as the table spells it, and its two or more levels, any reference first."""
    reader = table.where.reader
    column = Cells(reader, locate(str(asked.by), reader.source.header, option("by"), table.name))
    try:
        levels = Levels.of_table(table, column, scoring)
    except TooManyLevels:
        table = _open_table(inputs, reader.source, scoring.metric is not None)
        levels = Levels.of_table(table, column, scoring, find_cut(table, column))
    sides = levels.in_order(by_time=asked.against == "first")
    if len(sides) == 1:
        raise XplainError(
            f"Every row has {quote(sides[0].name)} in column {quote(column.name)}",
            f"give {option('by')} a column with two or more levels",
        )
    if asked.against_level is not None:
        reference = levels.named(asked.against_level)
        sides = [reference, *(side for side in sides if side is not reference)]
    return column.name, sides


@dataclass(frozen=True)
class _Comparer:
    """Compares two sides at a time, with what all the comparisons of a run have in common."""

    scoring: Scoring
    players: Players
    groups: int  # how many sides there are in all
    limit: float | None  # on the shifts
    by: str | None  # the column whose levels the sides are
    associations: list[float | None]  # for each player
    allows_unscored: bool  # A group with too few outcomes gets its shifts, and is no error.
    is_order_arbitrary: bool  # A is the first of two levels only by its spelling.
    weighted_by: str | None = None
    with_shifts: bool = True
    # The last A with its gains, since many sides may be compared with one reference.
    _last_scored: dict[Side, ScoredSide] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        scoring: Scoring,
        sides: list[Side],
        asked: GapParameters,
        by: str | None,
    ) -> "_Comparer":
        """Settle the players, and measure each one's association with the column `by`."""
        rows = Side.union("", sides, ROWS_COMPARED).sample.typical(ROWS_COMPARED)
        samples = (side.sample.smallest(side.most_rows_held).frames[0] for side in sides)
        players = inputs.players(samples, rows.frames[0])
        associations: list[float | None] = [None] * len(players)
        if by is not None:
            weights = rows.weights_or_ones / rows.weights_or_ones.mean()
            by_column = associations_with(pd.Series(rows.groups), rows.frames[0], weights)
            associations = [float(by_column[list(members)].max()) for members in players.members]
        return cls(
            scoring,
            players,
            groups=len(sides),
            limit=asked.fail_above,
            by=by,
            associations=associations,
            allows_unscored=asked.fail_above is not None and any(side.can_score for side in sides),
            is_order_arbitrary=len(sides) == 2 and not _has_reference(asked),
        )

    def gaps(self, a: Side, b: Side) -> Iterator[Gap]:
        """Yield the one gap in the score, or a gap in the mean prediction for each class."""
        scoring = self.scoring
        outputs = self._outputs()
        if scoring.metric:
            shifts = self._no_shifts()
            if self.with_shifts:
                shifts = TwoSides(scoring, self.players, a, b, outputs, self.groups).shifts()
            output = outputs[0] if len(outputs) == 1 else None
            yield self._gap_in_score(a, b, output, shifts.largest())
            return
        sides = TwoSides(scoring, self.players, a, b, outputs, self.groups)
        splits = sides.splits()
        shifts = sides.shifts() if self.with_shifts else self._no_shifts(len(outputs))
        for place, output in enumerate(outputs):
            yield self._gap(a, b, output, splits[place], shifts.of_output(place))

    def _outputs(self) -> list[int]:
        """The places of the model's outputs that are compared."""
        scoring = self.scoring
        if scoring.options.class_ is not None:
            return [output_named(scoring.options.class_, scoring.labels)]
        if scoring.model.two_classes and not scoring.options.all_classes:
            return [1]
        return list(scoring.metric.outputs if scoring.metric else range(len(scoring.labels)))

    def _no_shifts(self, outputs: int = 1) -> Shifts:
        blank = np.full((outputs, len(self.players)), np.nan)
        return Shifts(blank, blank)

    def _gap_in_score(self, a: Side, b: Side, output: int | None, shifts: Shifts) -> Gap:
        """The gap in the score, or the shifts alone if a side may lack outcomes and does."""
        if self.allows_unscored and not (a.can_score and b.can_score):
            split = Split.unknown(np.argsort(-shifts.sizes, kind="stable"))
            base_rate = Share(BASE_RATE, math.nan, math.nan, math.nan)
            score_a = self._score_if_any(a)
            score_b = self._score_if_any(b)
            error = math.nan
        else:
            scored_a = self._scored(a)
            scored_b = self._scored(b)
            self._last_scored.clear()
            self._last_scored[a] = scored_a
            split = split_of_scores(scored_a, scored_b)
            base_rate = base_rate_share(scored_a, scored_b)
            score_a = scored_a.scores.score
            score_b = scored_b.scores.score
            error = math.hypot(score_error(scored_a.scores), score_error(scored_b.scores))
        gap = self._gap(a, b, output, split, shifts)
        group_a, group_b = gap.groups
        groups = (group_a._replace(score=score_a), group_b._replace(score=score_b))
        return replace(gap, groups=groups, base_rate=base_rate, gap_error=error)

    def _scored(self, side: Side) -> ScoredSide:
        if side in self._last_scored:
            return self._last_scored[side]
        return ScoredSide.of(side, self.players, self.scoring.options, self.groups)

    def _score_if_any(self, side: Side) -> float:
        """The side's score, or NaN if it has too few outcomes."""
        if side.card is None or not side.can_score:
            return math.nan
        return side.card.scores(side.name, self.scoring.options).score

    def _gap(self, a: Side, b: Side, output: int | None, split: Split, shifts: Shifts) -> Gap:
        """Assemble a `Gap` with no scores. `output` is None for a score over many classes."""
        scoring = self.scoring
        if self.limit is not None and np.isnan(shifts.sizes).any():
            problem = f"The predictions for {a.name} do not vary, so shifts cannot be measured"
            raise XplainError(problem, "compare with more rows")
        shares = self._shares(a, b, split, shifts)
        error = math.nan
        if output is not None:
            error = math.hypot(*(side.predictions.std_error[output] for side in (a, b)))
        return Gap(
            class_=None if output is None else scoring.labels[output],
            scale=scoring.model.scale,
            groups=(self._group(a, output), self._group(b, output)),
            shares=shares,
            tails=self._tails(split, shares),
            metric=scoring.metric,
            base_rate=None,
            threshold=scoring.threshold,
            limit=self.limit,
            by=self.by,
            weighted_by=self.weighted_by,
            gap_error=error,
            ratio=self._ratio(b, a),
            inverse_ratio=self._ratio(a, b) if self.is_order_arbitrary else None,
        )

    def _group(self, side: Side, output: int | None) -> Group:
        return Group(
            name=side.name,
            rows=side.rows,
            mean_prediction=None if output is None else float(side.means[output]),
            score=None,
            share_past=Rate.of(side.past_threshold).share if self.scoring.threshold else None,
        )

    def _shares(self, a: Side, b: Side, split: Split, shifts: Shifts) -> list[Share]:
        """A line for each player, in the split's order."""
        shares = []
        for rank, player in enumerate(split.order):
            share = _share_at(self.players.names[player], split.alone, rank)
            if not np.isnan(shifts.sizes[player]):
                share = share._replace(
                    shift=float(shifts.sizes[player]), shift_error=float(shifts.errors[player])
                )
            columns = self.players.members[player]
            changes = tuple(change for column in columns for change in a.changes(b, column))
            shares.append(share._replace(association=self.associations[player], changes=changes))
        return shares

    def _tails(self, split: Split, shares: list[Share]) -> list[Share]:
        """For each rank, one line for the `shares` from there on, with their largest shift."""
        tails = []
        for rank in range(len(shares)):
            rest = shares[rank:]
            most_shifted = max(rest, key=lambda share: share.shift or 0)
            association = max(share.association or 0 for share in rest) if self.by else None
            tails.append(
                _share_at(others(len(rest)), split.tails, rank)._replace(
                    shift=most_shifted.shift,
                    shift_error=most_shifted.shift_error,
                    association=association,
                )
            )
        return tails

    def _ratio(self, numerator: Side, denominator: Side) -> Ratio | None:
        """One group's share past the threshold over another's."""
        if self.scoring.threshold is None:
            return None
        return rate_ratio(
            Rate.of(numerator.past_threshold),
            Rate.of(denominator.past_threshold),
            self.scoring.options.z,
        )


def _share_at(name: str, figures: Estimate, rank: int) -> Share:
    return Share(
        feature=name,
        contribution=float(figures.values[rank]),
        std_error=float(figures.std_error[rank]),
        population_error=float(figures.population_error[rank]),
    )
