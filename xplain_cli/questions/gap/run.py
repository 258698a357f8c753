"""Why does table B score higher than table A, on average?

A feature's share is the mean, over the rows of B, of its contribution with A as the background.
That is a mean over all pairs of rows, so a two-sample U-statistic. If the tables were drawn again,
its variance would be var(α)/|A| + var(β)/|B|, where α and β are the means over one row's pairs, as
in DeLong's test. The same terms give the error of using only a sample of a large table.

The work is always done in one order of the two tables, so swapping them changes only the signs.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.text import option, others, quote
from xplain_cli.engine import ModelView, output_named
from xplain_cli.games.blocks import Frame
from xplain_cli.games.players import Players
from xplain_cli.games.related import ROWS_COMPARED
from xplain_cli.questions.gap import GapParameters
from xplain_cli.questions.gap.answer import Gap, Group, Share
from xplain_cli.questions.gap.display import GAP
from xplain_cli.questions.gap.effects import Effects, find_effects
from xplain_cli.questions.gap.tables import Levels, Scoring, Side
from xplain_cli.render.result import Result
from xplain_cli.runtime.executors import cores_for
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.scanning import Collector, Table
from xplain_cli.schema.matching import locate

_ROWS_SAMPLED = 96  # of each table, to learn about the model
_LEVELS_IN_FULL = 3  # More levels than this share the time that so many would get.
_ROUNDING = 1e-5


def run(inputs: Inputs, asked: GapParameters) -> Result[Gap]:
    """A part for each class, and for each of more than two levels."""
    if (inputs.second is None) == (asked.by is None):
        second = "a second table" if inputs.front.is_python else "DATA_B"
        fix = f"give either {second} or {option('by', 'COL')}"
        raise UsageError("A gap lies between two sets of rows", fix)
    if all(isinstance(each, str) and each == "-" for each in (inputs.data, inputs.second)):
        fix = "name a file for the other"
        raise UsageError("Standard input can be only one of the tables", fix)
    parts = _between(inputs) if asked.by is None else _by_level(inputs, asked.by)
    return Result(parts, inputs.options, GAP)


def _between(inputs: Inputs) -> list[Gap]:
    scoring, tables = Scoring(inputs), list(map(inputs.table_of, inputs.sources))
    sides = [Side(table.name, scoring) for table in tables]
    for table, side in zip(tables, sides, strict=True):
        _scan(inputs, table, side)
    return list(_gaps(inputs, scoring, _players(inputs, sides), sides[0], sides[1]))


def _by_level(inputs: Inputs, column: str) -> list[Gap]:
    """Between a column's two levels, or from all the others to each one of more."""
    table, scoring = inputs.table_of(inputs.data_source), Scoring(inputs)
    reader = table.where.reader
    table.id_position = locate(column, reader.source.header, option("by"), table.name)
    column = reader.source.header[table.id_position].strip()
    _scan(inputs, table, levels := Levels(column, scoring, reader, table.id_position))
    sides = levels.in_order()
    if len(sides) == 1:
        raise XplainError(
            f"Every row has {quote(sides[0].name)} in column {quote(column)}",
            f"give {option('by')} a column with two or more levels",
        )
    players, effort = _players(inputs, sides), min(1, _LEVELS_IN_FULL / len(sides))
    gaps: list[Gap] = []
    for side in sides[1:] if len(sides) == 2 else sides:
        left = [each for each in sides if each is not side]
        rest = left[0] if len(left) == 1 else Side.union(f"not {side.name}", left)
        gaps += _gaps(inputs, scoring, players, rest, side, effort)
    return [replace(gap, by=column) for gap in gaps]


def _scan(inputs: Inputs, table: Table, collector: Collector) -> None:
    """The collector gets the rows that `where` keeps."""
    table.background_where = table.where
    table.scan(inputs.options, collector, all_used=False)


def _players(inputs: Inputs, sides: list[Side]) -> Players:
    rows = Side.union("", sides, ROWS_COMPARED).sample.typical(ROWS_COMPARED)
    return inputs.players(rows.frames[0])


def _gaps(
    inputs: Inputs, scoring: Scoring, players: Players, a: Side, b: Side, effort: float = 1
) -> Iterator[Gap]:
    options, model = inputs.options, scoring.model
    labels = model.labels(a.scores[None] / a.rows)
    outputs = list(range(len(labels)))
    if options.class_ is not None:
        outputs = [output_named(options.class_, labels)]
    elif model.two_classes and not options.all_classes:
        outputs = [1]
    held = [side.sample.typical(side.held) for side in (a, b)]
    prints = [_fingerprint(rows.frames[0], scoring) for rows in held]
    sign = 1 if (prints[0], a.rows, *a.scores) <= (prints[1], b.rows, *b.scores) else -1
    (first, second), held = [a, b][::sign], held[::sign]
    trial = held[0].take(slice(_ROWS_SAMPLED)).then([held[1].take(slice(_ROWS_SAMPLED))])
    view = ModelView.of(model, players, trial.frames[0], options)
    frames, sizes = [rows.frames[0] for rows in held], (first.rows, second.rows)
    effects = find_effects(view, frames, sizes, outputs, options, cores_for(options.jobs), effort)
    gaps = (second.scores / second.rows - first.scores / first.rows)[outputs]
    if prints[0] == prints[1] and a.rows == b.rows and np.allclose(a.scores, b.scores, 1e-14, 0):
        known: Array | None = np.zeros((len(outputs), len(players)))
    else:
        known = _from_terms(first, second, scoring, players, outputs, gaps)
    shifts = [
        [shift for column in members for shift in a.shifts(b, column)]
        for members in players.members
    ]
    for place, output in enumerate(outputs):
        own = effects.of_output(place)
        values = own.passes.mean(axis=0) if known is None else known[place]
        scale = sum(abs(side.scores[output]) / side.rows for side in (a, b))
        scale += np.abs(values).sum() + np.abs(own.by_row[0]).max()
        values = sign * own.added_up(values, gaps[place], _ROUNDING * scale) + 0.0
        order = np.argsort(-np.abs(values), kind="stable")
        alone = np.vstack([values, own.errors()])[:, order]
        tails = np.vstack([values[order][::-1].cumsum()[::-1], _tails(own, order).errors()])
        if known is not None:
            alone[1] = tails[1] = 0
        one, two = (Group(s.name, s.rows, float(s.scores[output] / s.rows)) for s in (a, b))
        yield Gap(
            labels[output],
            model.scale,
            (one, two),
            [
                Share(players.names[player], size, error, chance, shifts[player])
                for player, (size, error, chance) in zip(order, alone.T.tolist(), strict=True)
            ],
            [
                Share(others(len(order) - rank), size, error, chance, [])
                for rank, (size, error, chance) in enumerate(tails.T.tolist())
            ],
        )


def _fingerprint(frame: pd.DataFrame, scoring: Scoring) -> bytes:
    """Equal for equal rows, in the columns that the model reads."""
    cells = frame.iloc[:, scoring.used]
    return Frame(cells, np.zeros(cells.shape[1], np.intp)).keys(1).tobytes()


def _from_terms(
    a: Side, b: Side, scoring: Scoring, players: Players, outputs: list[int], gaps: Array
) -> Array | None:
    """A linear model's (outputs, players) shares for the whole tables, if they add up."""
    if not (a.terms.ndim and b.terms.ndim):
        return None
    moved = (b.terms / b.rows - a.terms / a.rows)[scoring.players.of_column]
    shares = np.array([moved[list(columns)].sum(axis=0) for columns in players.members]).T
    shares = (np.vstack([-shares, shares]) if len(shares) < len(a.scores) else shares)[outputs]
    scale = np.abs(shares).sum() + np.abs(a.scores).max() / a.rows + np.abs(b.scores).max() / b.rows
    return shares if (np.abs(shares.sum(axis=1) - gaps) <= _ROUNDING * scale).all() else None


def _tails(effects: Effects, order: Array) -> Effects:
    """The same for the sums of the players `order[t:]`."""
    passes, a, b = (
        each[..., order[::-1]].cumsum(axis=-1)[..., ::-1]
        for each in (effects.passes, *effects.by_row)
    )
    return Effects(passes, (a, b), effects.sizes)
