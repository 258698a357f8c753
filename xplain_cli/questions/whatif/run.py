"""What would the model say if a row were changed, and what change would cross a threshold?

A change's contribution is its Shapley value with the original row as the only background row, so
the contributions add up to the change in the prediction.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.planner import read_sums
from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.feedback import collecting, notice
from xplain_cli.core.options import Options, texts
from xplain_cli.core.records import as_text, plain
from xplain_cli.core.text import names, number, option, quote
from xplain_cli.engine import Engine, ModelView, Request
from xplain_cli.models.column import Kind
from xplain_cli.questions.whatif import WhatIfParameters
from xplain_cli.questions.whatif.answer import FOUND, NONE_EXISTS, NONE_FOUND, Change, Way, WhatIf
from xplain_cli.questions.whatif.display import WHATIF
from xplain_cli.questions.whatif.moves import distinct_moves, find_moves
from xplain_cli.questions.whatif.search import Search
from xplain_cli.render.result import Result
from xplain_cli.runtime.conditions import CellTest, Condition
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.preparing import Needs
from xplain_cli.runtime.selection import Scorer, Threshold
from xplain_cli.schema.candidates import typed_like
from xplain_cli.schema.conversion import UNREADABLE, UNSEEN, convert
from xplain_cli.schema.dates import ISO
from xplain_cli.schema.matching import locate, match
from xplain_cli.schema.reader import as_frame

_WRAPPED_NUMPY = type(pd.Series([0.5]).array)  # Its name varies with pandas' version.
_SECONDS, _FEWEST_EVALUATIONS, _MOST_EVALUATIONS = 1.0, 10_000, 250_000
_MOST_ENUMERATED = 14  # changed features; past this, their contributions are sampled


def run(inputs: Inputs, asked: WhatIfParameters) -> Result[WhatIf]:
    """With both changes to set and a threshold, the search starts from those changes."""
    threshold, top = Threshold.of(asked.above, asked.below), asked.top
    if threshold is None and not asked.set:
        fixes = f"{option('set', 'COL=VALUE')}, {option('above', 'T')} or {option('below', 'T')}"
        raise UsageError("There is no change to try, and no threshold to cross", f"add {fixes}")
    job = inputs.prepare(Needs(one_row=True, attributions=False, other_rows=threshold is not None))
    row = job.table.picked(job.options)
    original, needed_by = row.frames[0], None if threshold is None else "A threshold"
    scorer = Scorer.of(job.schemas[0], replace(job.options, all_classes=False), needed_by)
    if (output := scorer.output) is None:
        output = int(scorer.model.predict(original).argmax())
        scorer = replace(scorer, output=output)
    fixed, allowed = _constraints(job, asked.fix, asked.allow)
    start, changed = _with_settings(job, original, asked.set, fixed, allowed)
    rows, complete, evaluations, nearest = start, True, 0, None
    score = scorer(original)
    if threshold is not None:
        threshold.check_range(scorer)
        if not threshold.holds(scorer(start) if changed else score)[0]:
            goal = (scorer, threshold, top)
            rows, complete, evaluations, nearest = _search(
                job, start, *goal, fixed | changed, allowed
            )
        elif not changed:
            notice(f"Row {row.numbers[0]} is already {threshold}, so nothing needs to change.")
    ways = _ways(job, original, rows, scorer) if len(rows) else []
    model = job.engine.model
    prediction = score if model.scale == scorer.model.scale else model.predict(original)[:, output]
    answer = WhatIf(
        int(row.numbers[0]),
        row.ids[0],
        scorer.class_,
        model.scale,
        float(prediction[0]),
        float(score[0]),
        threshold,
        FOUND if ways else NONE_EXISTS if complete else NONE_FOUND,
        complete,
        evaluations,
        nearest,
        ways,
    )
    return Result([answer], inputs.options, WHATIF)


def _column(job: Job, name: str, keyword: str) -> int:
    return locate(name, job.engine.game.players.labels, option(keyword), "the model")


def _constraints(
    job: Job, fix: Sequence[str], allow: Sequence[str]
) -> tuple[set[int], dict[int, list[CellTest]]]:
    """The columns to leave alone, and the tests of each column's new values."""
    players, reader = job.engine.game.players, job.table.where.reader
    fixed: set[int] = set()
    for name in fix:
        (groups,) = match([name], players.names)
        fixed.update(players.members[groups[0]] if groups else [_column(job, name, "fix")])
    allowed = defaultdict(list)
    for text in allow:
        condition = Condition.parse(text, "allow", players.labels)
        column = _column(job, condition.column, "allow")
        if (position := reader.positions[column]) is not None:
            allowed[column].append(test := CellTest(condition, reader, position))
            test(job.sample.smallest(np.inf).frames[0].iloc[:, column])
            if not test.has_met_value:
                test.doubt_spelling(f"background row's {quote(condition.column)}")
    return fixed, allowed


def _with_settings(
    job: Job,
    row: pd.DataFrame,
    settings: Sequence[str] | Mapping[str, Any],
    fixed: set[int],
    allowed: Mapping[int, Sequence[CellTest]],
) -> tuple[pd.DataFrame, set[int]]:
    """The row with these values, and the columns that were set."""
    if isinstance(settings, Mapping):
        named_by = option("set")
        given = [
            Condition(str(name), "=", as_text(plain(value)) or "", named_by)
            for name, value in settings.items()
        ]
    else:
        given = [
            Condition.parse(each, "set", job.engine.game.players.labels) for each in texts(settings)
        ]
    cells, changed = [cells.array for _, cells in row.items()], set()
    for setting in given:
        if setting.op != "=":
            raise setting.refusal(f"{setting.op} sets no value", "write it as COLUMN=VALUE")
        if (column := _column(job, setting.column, "set")) in changed:
            raise setting.refusal("the column is set for a second time", "give only one value")
        value = _read_setting(job, row, column, setting, not isinstance(settings, Mapping))
        if column in fixed or not all(test(value)[0] for test in allowed.get(column, ())):
            rule = option("fix" if column in fixed else "allow")
            raise setting.refusal(f"the change breaks {rule}", "leave out one of the two")
        cells[column] = value.array
        changed.add(column)
    plain_cells = [c.to_numpy() if type(c) is _WRAPPED_NUMPY else c for c in cells]
    start = as_frame(plain_cells, row.columns, row.index)
    for fault in job.table.validators[0].refused(start) if given else ():
        raise XplainError(f"With {option('set')}, the row {fault.problem}", "give another value")
    return start, changed


def _read_setting(
    job: Job, row: pd.DataFrame, index: int, setting: Condition, as_in_file: bool
) -> pd.Series:
    """The value as the model gets it, read as a cell of its column would be."""
    reader, dtype = job.table.where.reader, row.dtypes.iloc[index]
    column, text = reader.columns[index], pd.Series([setting.value], dtype=object)
    if column.kind == Kind.AS_GIVEN:
        column = typed_like(column, dtype)
    own = (reader.decimal, reader.date_formats.get(index, ISO))
    for decimal, date_format in [own] * as_in_file + [(".", ISO)]:
        values, status = convert(text, column, decimal, False, date_format)
        if status[0] != UNREADABLE:
            break
    else:
        kind = "date" if column.kind == Kind.DATE else "number"
        raise setting.refusal(f"{quote(setting.value)} is not a {kind}", "give one")
    if status[0] == UNSEEN and setting.value:
        problem = f"the model never saw {quote(setting.value)}"
        raise setting.refusal(problem, f"choose from {names(map(plain, column.levels))}")
    return as_frame([values], [column.name], row.index).iloc[:, 0]


def _search(
    job: Job,
    start: pd.DataFrame,
    scorer: Scorer,
    threshold: Threshold,
    top: int,
    fixed: set[int],
    allowed: Mapping[int, Sequence[CellTest]],
) -> tuple[pd.DataFrame, bool, int, float | None]:
    """The changed rows, and then `WhatIf`'s `complete`, `evaluations` and `nearest`."""
    game, background = job.engine.game, job.sample.smallest(np.inf)
    encoder = replace(game.encoder, model=scorer.model)
    with collecting():  # Without its trees, the search only tries more values.
        sums = read_sums(encoder, Options())
    moves = find_moves(encoder, game.players, start, background, fixed, allowed)
    moves = distinct_moves(
        moves, encoder, None if sums is None or sums.terms or sums.heads else sums.trees
    )

    def margin(candidates: Array) -> Array:
        scores = moves.predict(encoder, candidates)[:, scorer.output]
        return np.asarray(threshold.sign * (scores - threshold.value))

    affordable = _SECONDS / cost.seconds_per_evaluation(encoder, moves.pool)
    budget = job.options.max_evals or int(
        np.clip(affordable, _FEWEST_EVALUATIONS, _MOST_EVALUATIONS)
    )
    search = Search(moves.owner, moves.distance, margin, top, budget)
    answers, complete = search.run()
    rows = valid = moves.rows(answers)
    # The search took the encoder's shortcut, and this is the model's own predict.
    if answers:
        valid = rows[threshold.holds(scorer(rows))].reset_index(drop=True)
    complete &= len(background) == job.sample.population and len(valid) == len(rows)
    nearest = None
    if not len(valid):
        _notice_range(scorer(background.frames[0]), threshold)
        if search.best_margin > -np.inf:
            nearest = threshold.value + threshold.sign * search.best_margin
    return valid, complete, budget - search.left, nearest


def _notice_range(scores: Array, threshold: Threshold) -> None:
    if not threshold.holds(scores).any():
        notice(
            f"No background row has a prediction {threshold}; choose a threshold among theirs, "
            f"which run from {number(scores.min())} to {number(scores.max())}."
        )


def _ways(job: Job, original: pd.DataFrame, changed: pd.DataFrame, scorer: Scorer) -> list[Way]:
    """One for each of the `changed` rows. A model's calls are slow, so the rows share them."""
    game, players = job.engine.game, job.engine.game.players
    (old,), news = (
        [list(map(plain, row)) for row in players.values(rows).astype(object).to_numpy()]
        for rows in (original, changed)
    )
    moved = [[p for p in range(len(players)) if old[p] != new[p]] for new in news]
    method = "enumerate" if max(map(len, moved)) <= _MOST_ENUMERATED else "sample"
    options = Options(class_=scorer.class_, method=method, seed=job.options.seed)
    if method == "sample":
        notice("With so many changes, each one's contribution is sampled, and so approximate.")
    engine = Engine.prepare(ModelView(game.encoder, players, None), original, 1, changed, options)
    found = engine.explain(changed, np.full(len(changed), None), Request())
    scores = found.prediction if found.scale == scorer.model.scale else scorer(changed)
    ways = []
    for n, (new, sizes) in enumerate(zip(news, found.contributions.tolist(), strict=True)):
        changes = [Change(players.names[p], old[p], new[p], sizes[p]) for p in moved[n]]
        changes.sort(key=lambda change: -abs(change.contribution))
        ways.append(Way(float(found.prediction[n]), float(scores[n]), changes))
    return ways
