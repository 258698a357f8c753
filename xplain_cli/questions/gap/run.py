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
    Scored,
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
    options = inputs.options
    if (inputs.second is None) == (asked.by is None):
        second = "a second table" if inputs.front.is_python else "DATA_B"
        fix = f"give either {second} or {option('by', 'COL')}"
        raise UsageError("A gap needs two sets of rows to compare", fix)
    if all(isinstance(each, str) and each == "-" for each in (inputs.data, inputs.second)):
        fix = "name a file for the other"
        raise UsageError("Standard input can be only one of the tables", fix)
    if options.target is None:
        no_effect(changed(options, "metric"), "no target is given")
    gaps = find_gaps(inputs, asked, options.target is not None)
    is_trend = asked.against == "first" and len({gap.groups[1].name for gap in gaps}) > 1
    overview = as_trend(gaps, options) if is_trend else None
    notice_shift_near_limit(gaps, options)
    return Result(gaps, options, GAP, overview)


def find_gaps(
    inputs: Inputs, asked: GapParameters, in_score: bool, with_shifts: bool = True
) -> list[Gap]:
    """A gap for each class, and for each of more than two levels.

    It is a gap in the score if `in_score`, and otherwise in the mean prediction.
    """
    options, threshold = inputs.options, Threshold.of(asked.above, asked.below)
    sources = inputs.sources if asked.by is None else [inputs.data_source]
    tables = [_table(inputs, source, in_score) for source in sources]
    inputs.check_weight_named(tables)
    scoring = Scoring(inputs, tables[0], threshold)
    if asked.by is None:
        column = None
        sides = [Side.of_table(table, scoring) for table in tables]
    else:
        column, sides = _levels(inputs, tables[0], scoring, asked)
    if in_score:
        sides = _for_scores(sides, asked)
    for table in tables:
        table.notice_unweighted(options)
    work = _Work.of(inputs, scoring, sides, asked, column)
    work = replace(work, with_shifts=with_shifts)
    if any(table.weights for table in tables):
        work = replace(work, weighted_by=options.weight)
    pairs: Iterator[tuple[Side, Side]] = ((sides[0], side) for side in sides[1:])
    if len(sides) > 2 and not _names_reference(asked):
        rests = (Side.union(f"not {s.name}", [e for e in sides if e is not s]) for s in sides)
        pairs = zip(rests, sides, strict=True)
    return [gap for a, b in pairs for gap in work.gaps(a, b)]


def _names_reference(asked: GapParameters) -> bool:
    """Whether the user said which group the others are compared with."""
    return asked.by is None or asked.against == "first" or asked.against_level is not None


def _for_scores(sides: list[Side], asked: GapParameters) -> list[Side]:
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


def _table(inputs: Inputs, source: Source, in_score: bool) -> Table:
    """Its scan hands on the rows that `where` keeps."""
    table = inputs.table_of(source)
    table.background_where = table.where
    if in_score:
        table.read_outcomes(inputs.schemas[0], inputs.options)
    return table


def _levels(
    inputs: Inputs, table: Table, scoring: Scoring, asked: GapParameters
) -> tuple[str, list[Side]]:
    """The column's name as the table spells it, and its two or more levels, any reference first."""
    reader = table.where.reader
    column = Cells(reader, locate(str(asked.by), reader.source.header, option("by"), table.name))
    try:
        levels = Levels.of_table(table, column, scoring)
    except TooManyLevels:
        table = _table(inputs, reader.source, scoring.metric is not None)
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
class _Work:
    """What the comparisons share."""

    scoring: Scoring
    players: Players
    groups: int
    limit: float | None
    by: str | None
    associations: list[float | None]  # for each player
    allows_unscored: bool  # A group with too few outcomes gets its shifts, and is no error.
    is_order_arbitrary: bool  # A is the first of two levels only by its spelling.
    weighted_by: str | None = None
    with_shifts: bool = True
    _scored: dict[Side, Scored] = field(default_factory=dict)  # the last A

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        scoring: Scoring,
        sides: list[Side],
        asked: GapParameters,
        by: str | None,
    ) -> "_Work":
        rows = Side.union("", sides, ROWS_COMPARED).sample.typical(ROWS_COMPARED)
        samples = (side.sample.smallest(side.held).frames[0] for side in sides)
        players = inputs.players(samples, rows.frames[0])
        associations: list[float | None] = [None] * len(players)
        if by is not None:
            weights = rows.weights_or_ones / rows.weights_or_ones.mean()
            found = associations_with(pd.Series(rows.groups), rows.frames[0], weights)
            associations = [float(found[list(members)].max()) for members in players.members]
        return cls(
            scoring,
            players,
            groups=len(sides),
            limit=asked.fail_above,
            by=by,
            associations=associations,
            allows_unscored=asked.fail_above is not None and any(s.can_score for s in sides),
            is_order_arbitrary=len(sides) == 2 and not _names_reference(asked),
        )

    def gaps(self, a: Side, b: Side) -> Iterator[Gap]:
        scoring, options, metric = self.scoring, self.scoring.options, self.scoring.metric
        outputs = list(metric.outputs if metric else range(len(scoring.labels)))
        if options.class_ is not None:
            outputs = [output_named(options.class_, scoring.labels)]
        elif scoring.model.two_classes and not options.all_classes:
            outputs = [1]
        if metric:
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

    def _no_shifts(self, outputs: int = 1) -> Shifts:
        blank = np.full((outputs, len(self.players)), np.nan)
        return Shifts(blank, blank)

    def _gap_in_score(self, a: Side, b: Side, output: int | None, shifts: Shifts) -> Gap:
        if self.allows_unscored and not (a.can_score and b.can_score):
            split = Split.unknown(np.argsort(-shifts.sizes, kind="stable"))
            base_rate = Share(BASE_RATE, math.nan, math.nan, math.nan)
            scores = [self._score_if_any(side) for side in (a, b)]
            error = math.nan
        else:
            options = self.scoring.options
            scored_a, scored_b = (
                self._scored.get(side) or Scored.of(side, self.players, options, self.groups)
                for side in (a, b)
            )
            self._scored.clear()
            self._scored[a] = scored_a
            split = split_of_scores(scored_a, scored_b)
            base_rate = base_rate_share(scored_a, scored_b)
            scores = [scored_a.scores.score, scored_b.scores.score]
            error = math.hypot(score_error(scored_a.scores), score_error(scored_b.scores))
        gap = self._gap(a, b, output, split, shifts)
        groups = (gap.groups[0]._replace(score=scores[0]), gap.groups[1]._replace(score=scores[1]))
        return replace(gap, groups=groups, base_rate=base_rate, gap_error=error)

    def _score_if_any(self, side: Side) -> float:
        if side.card is None or not side.can_score:
            return math.nan
        return side.card.scores(side.name, self.scoring.options).score

    def _gap(self, a: Side, b: Side, output: int | None, split: Split, shifts: Shifts) -> Gap:
        scoring = self.scoring
        if self.limit is not None and np.isnan(shifts.sizes).any():
            problem = f"The predictions for {a.name} do not vary, so shifts cannot be measured"
            raise XplainError(problem, "compare with more rows")
        shares = self._shares(a, b, split, shifts)
        group_a, group_b = (
            Group(
                side.name,
                side.rows,
                None if output is None else float(side.means[output]),
                None,
                Rate.of(side.past).share if scoring.threshold else None,
            )
            for side in (a, b)
        )
        error = math.nan
        if output is not None:
            error = math.hypot(*(side.predictions.std_error[output] for side in (a, b)))
        return Gap(
            class_=None if output is None else scoring.labels[output],
            scale=scoring.model.scale,
            groups=(group_a, group_b),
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

    def _ratio(self, top: Side, bottom: Side) -> Ratio | None:
        """One group's share past the threshold over another's."""
        if self.scoring.threshold is None:
            return None
        return rate_ratio(Rate.of(top.past), Rate.of(bottom.past), self.scoring.options.z)


def _share_at(name: str, figures: Estimate, rank: int) -> Share:
    return Share(
        feature=name,
        contribution=float(figures.values[rank]),
        std_error=float(figures.std_error[rank]),
        population_error=float(figures.population_error[rank]),
    )
