"""Why does table B score higher than table A, on average? And has the model's input drifted?"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.feedback import notice, shortfall
from xplain_cli.core.text import names, number, option, others, quote
from xplain_cli.engine import output_named
from xplain_cli.games.players import Players
from xplain_cli.games.related import ROWS_COMPARED, associations_with
from xplain_cli.io.source import Source
from xplain_cli.questions.gap import GapParameters
from xplain_cli.questions.gap.answer import Gap, Group, Share
from xplain_cli.questions.gap.display import GAP
from xplain_cli.questions.gap.levels import Levels, TooManyLevels, find_cut
from xplain_cli.questions.gap.shares import Scored, Split, of_predictions, of_scores, view_of
from xplain_cli.questions.gap.shift import find_shifts
from xplain_cli.questions.gap.tables import Scoring, Side
from xplain_cli.questions.gap.trend import as_trend
from xplain_cli.render.result import Result
from xplain_cli.runtime.cells import Cells
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.scanning import Table
from xplain_cli.runtime.selection import Threshold
from xplain_cli.runtime.unused import changed, no_effect
from xplain_cli.schema.matching import locate

_LEVELS_IN_FULL = 3  # More levels than this share the time that so many would get.


def run(inputs: Inputs, asked: GapParameters) -> Result[Gap]:
    options = inputs.options
    if (inputs.second is None) == (asked.by is None):
        second = "a second table" if inputs.front.is_python else "DATA_B"
        fix = f"give either {second} or {option('by', 'COL')}"
        raise UsageError("A gap lies between two sets of rows", fix)
    if all(isinstance(each, str) and each == "-" for each in (inputs.data, inputs.second)):
        fix = "name a file for the other"
        raise UsageError("Standard input can be only one of the tables", fix)
    if options.target is None:
        no_effect(changed(options, "metric"), "no target is given")
    gaps = find_gaps(inputs, asked, options.target is not None)
    is_trend = asked.against == "first" and len({gap.groups[1].name for gap in gaps}) > 1
    overview = as_trend(gaps, options) if is_trend else None
    return Result(gaps, options, GAP, overview, _failure(gaps, options.z))


def find_gaps(inputs: Inputs, asked: GapParameters, in_score: bool) -> list[Gap]:
    """One for each class, and for each of more than two levels."""
    options, threshold = inputs.options, Threshold.of(asked.above, asked.below)
    sources = inputs.sources if asked.by is None else [inputs.data_source]
    tables = [_table(inputs, source, in_score) for source in sources]
    inputs.check_weight_named(tables)
    scoring = Scoring(inputs, tables[0], threshold)
    if asked.by is None:
        column, sides = None, [Side(table.name, scoring) for table in tables]
        for table, side in zip(tables, sides, strict=True):
            table.scan(options, side, all_used=False)
    else:
        column, sides = _levels(inputs, tables[0], scoring, asked)
    for table in tables:
        table.notice_unweighted(options)
    work = _Work.of(inputs, scoring, sides, asked.fail_above, column)
    if any(table.weights for table in tables):
        work = replace(work, weighted_by=options.weight)
    pairs: Iterator[tuple[Side, Side]] = ((sides[0], side) for side in sides[1:])
    if len(sides) > 2 and asked.against == "rest":
        rests = (Side.union(f"not {s.name}", [e for e in sides if e is not s]) for s in sides)
        pairs = zip(rests, sides, strict=True)
    return [gap for a, b in pairs for gap in work.gaps(a, b)]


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
    """The column's name as the table spells it, and its two or more levels."""
    reader, options = table.where.reader, inputs.options
    table.id_position = locate(str(asked.by), reader.source.header, option("by"), table.name)
    column = Cells(reader, table.id_position)
    try:
        table.scan(options, levels := Levels(column, scoring), all_used=False)
    except TooManyLevels:
        table = _table(inputs, reader.source, scoring.metric is not None)
        table.id_position = column.position
        levels = Levels(column, scoring, find_cut(table, column))
        table.scan(options, levels, all_used=False)
    sides = levels.in_order(by_time=asked.against == "first")
    if len(sides) == 1:
        raise XplainError(
            f"Every row has {quote(sides[0].name)} in column {quote(column.name)}",
            f"give {option('by')} a column with two or more levels",
        )
    scored = [side for side in sides if not side.card or side.card.can_score]
    if 2 <= len(scored) < len(sides):  # The latest period's outcomes may not be known yet.
        left_out = names(side.name for side in sides if side not in scored)
        shortfall(f"These levels have too few outcomes for a score, and are left out: {left_out}.")
        return column.name, scored
    return column.name, sides


@dataclass(frozen=True)
class _Work:
    """What the comparisons share."""

    scoring: Scoring
    players: Players
    effort: float
    limit: float | None
    by: str | None
    associations: list[float | None]  # for each player
    weighted_by: str | None = None
    _scored: dict[Side, Scored] = field(default_factory=dict)  # the last A

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        scoring: Scoring,
        sides: list[Side],
        limit: float | None,
        by: str | None,
    ) -> "_Work":
        rows = Side.union("", sides, ROWS_COMPARED).sample.typical(ROWS_COMPARED)
        players = inputs.players(rows.frames[0])
        associations: list[float | None] = [None] * len(players)
        if by is not None:
            found = associations_with(pd.Series(rows.ids), rows.frames[0], rows.counts)
            associations = [float(found[list(members)].max()) for members in players.members]
        return cls(scoring, players, min(1, _LEVELS_IN_FULL / len(sides)), limit, by, associations)

    def gaps(self, a: Side, b: Side) -> Iterator[Gap]:
        scoring, options, metric = self.scoring, self.scoring.options, self.scoring.metric
        outputs = list(metric.outputs if metric else range(len(scoring.labels)))
        if options.class_ is not None:
            outputs = [output_named(options.class_, scoring.labels)]
        elif scoring.model.two_classes and not options.all_classes:
            outputs = [1]
        view = view_of(scoring, self.players, a, b)
        shifts = find_shifts(view, a, b, outputs, options, self.effort)
        if not metric:
            splits = of_predictions(view, scoring, a, b, outputs, self.effort)
            for place, split in enumerate(splits):
                yield self._gap(a, b, outputs[place], split, shifts[:, place])
            return
        one, two = (
            self._scored.get(side) or Scored.of(side, self.players, options, self.effort / 2)
            for side in (a, b)
        )
        self._scored.clear()
        self._scored[a] = one
        split, base_rate = of_scores(one, two)
        largest = shifts[:, np.nan_to_num(shifts[0]).argmax(axis=0), np.arange(len(self.players))]
        gap = self._gap(a, b, outputs[0] if len(outputs) == 1 else None, split, largest)
        first, second = (
            g._replace(score=s.scores.score) for g, s in zip(gap.groups, (one, two), strict=True)
        )
        yield replace(gap, groups=(first, second), base_rate=Share("(base rate)", *base_rate))

    def _gap(self, a: Side, b: Side, output: int | None, split: Split, shifts: Array) -> Gap:
        """`shifts` are (2, players)."""
        scoring, shares, tails = self.scoring, [], []
        if self.limit is not None and np.isnan(shifts).any():
            problem = f"The predictions for {a.name} do not vary, so no shift from them has a size"
            raise XplainError(problem, "compare with more rows")
        for player, figures in zip(split.order, split.alone.T.tolist(), strict=True):
            shift = [None if each != each else each for each in shifts[:, player].tolist()]
            changes = tuple(c for each in self.players.members[player] for c in a.changes(b, each))
            more = (*shift, self.associations[player], changes)
            shares.append(Share._make((self.players.names[player], *figures, *more)))
        for rank, figures in enumerate(split.tails.T.tolist()):
            rest = shares[rank:]
            moved = max(rest, key=lambda each: each.shift or 0)
            most = max(each.association or 0 for each in rest) if self.by else None
            more = (moved.shift, moved.shift_error, most, ())
            tails.append(Share._make((others(len(rest)), *figures, *more)))
        one, two = (
            Group(
                side.name,
                side.rows,
                None if output is None else float(side.means[output]),
                None,
                float(side.past / side.mass) if scoring.threshold else None,
            )
            for side in (a, b)
        )
        class_ = None if output is None else scoring.labels[output]
        asked = (scoring.metric, None, scoring.threshold, self.limit, self.by, self.weighted_by)
        return Gap(class_, scoring.model.scale, (one, two), shares, tails, *asked)


def _failure(gaps: list[Gap], z: float) -> str | None:
    worst = max(gaps, key=lambda gap: gap.most_shifted.shift or 0)
    if worst.limit is None:
        return None
    share, limit = worst.most_shifted, f"{option('fail_above')} {number(worst.limit)}"
    shift, margin = share.shift or 0, z * (share.shift_error or 0)
    if abs(shift - worst.limit) < margin:
        notice(f"The largest shift, {shift:.3f} ±{margin:.3f}, is within its error of {limit}.")
    if worst.passed:
        return None
    a, b = (group.name for group in worst.groups)
    return f"From {a} to {b}, {quote(share.feature)} has a shift of {shift:.3f}, past {limit}."
