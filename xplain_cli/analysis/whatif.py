"""What would the model say if a row were changed, and what change would cross a threshold?

A change's contribution is its Shapley value with the original row as the only background row, so
the contributions add up to the change in the prediction.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.planner import read_sums
from xplain_cli.analysis.whatif_moves import distinct_moves, find_moves
from xplain_cli.analysis.whatif_search import Search
from xplain_cli.arrays import Array
from xplain_cli.engine import Engine, ModelView, Request
from xplain_cli.errors import UsageError, XplainError
from xplain_cli.explanation import SCHEMA, as_text, plain
from xplain_cli.feedback import collecting, notice
from xplain_cli.models.column import Kind
from xplain_cli.options import Options, check_whole
from xplain_cli.runtime.conditions import CellTest, Condition, as_texts
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.selection import Scorer, Threshold
from xplain_cli.runtime.unused import no_effect
from xplain_cli.schema.candidates import typed_like
from xplain_cli.schema.conversion import UNREADABLE, UNSEEN, convert
from xplain_cli.schema.dates import ISO
from xplain_cli.schema.matching import locate, match
from xplain_cli.schema.reader import as_frame
from xplain_cli.text import names, number, option, quote

FOUND, NONE_EXISTS, NONE_FOUND = "found", "none_exists", "none_found"
_WRAPPED_NUMPY = type(pd.Series([0.5]).array)  # Its name varies with pandas' version.
DEFAULT_OPTIONS = 3
_SECONDS, _FEWEST_EVALUATIONS, _MOST_EVALUATIONS = 1.0, 10_000, 250_000
_MOST_ENUMERATED = 14  # changed features; past this, their contributions are sampled


class Change(NamedTuple):
    feature: str
    old: Any
    new: Any
    contribution: float


class Way(NamedTuple):
    prediction: float  # on the result's scale
    score: float  # `@prediction`, which the threshold refers to
    changes: list[Change]


@dataclass(frozen=True)
class WhatIf:
    row: int
    id: str | None
    class_: str | None
    scale: str
    prediction: float
    score: float
    threshold: Threshold | None
    status: str
    complete: bool  # No better way exists.
    evaluations: int
    nearest: float | None  # the `@prediction` that came closest, if no way was found
    options: list[Way]

    def to_json(self) -> dict[str, Any]:
        keys = ("feature", "from", "to", "contribution")
        return {
            "schema": SCHEMA,
            "row": self.row,
            "id": self.id,
            "class": self.class_,
            "scale": self.scale,
            "prediction": self.prediction,
            "status": self.status,
            "options": [
                {
                    "prediction": way.prediction,
                    "changes": [dict(zip(keys, each, strict=True)) for each in way.changes],
                }
                for way in self.options
            ],
        }

    def to_frame(self) -> pd.DataFrame:
        lines = [
            (index, way.prediction, name, _cell(old), _cell(new), size)
            for index, way in enumerate(self.options, start=1)
            for name, old, new, size in way.changes
        ]
        columns = ["option", "prediction", "feature", "from", "to", "contribution"]
        return pd.DataFrame(lines, columns=columns)


def _cell(value: Any) -> Any:
    return as_text(value) if isinstance(value, dict) else value


def whatif(
    job: Job,
    settings: Sequence[str] | Mapping[str, Any],
    threshold: Threshold | None,
    top: int,
    fix: str | Sequence[str] | None,
    allow: str | Sequence[str] | None,
) -> WhatIf:
    """For the picked row of a prepared job. With both, the search starts from the `settings`."""
    check_whole("top", top, 1)
    if threshold is None and not settings:
        fixes = f"{option('set', 'COL=VALUE')}, {option('above', 'T')} or {option('below', 'T')}"
        raise UsageError("There is no change to try, and no threshold to cross", f"add {fixes}")
    row = job.picked()
    original, needed_by = row.frames[0], None if threshold is None else "A threshold"
    scorer = Scorer.of(job.schemas[0], replace(job.options, all_classes=False), needed_by)
    no_effect(["all_classes"] * job.options.all_classes, "a what-if is for one class")
    if (output := scorer.output) is None:
        output = int(scorer.model.predict(original).argmax())
        scorer = replace(scorer, output=output)
    fixed, allowed = _constraints(job, as_texts(fix), as_texts(allow))
    start, changed = _with_settings(job, original, settings, fixed, allowed)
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
    return WhatIf(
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
            Condition.parse(each, "set", job.engine.game.players.labels)
            for each in as_texts(settings)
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
    game, background = job.engine.game, job.sample.smallest(np.inf).frames[0]
    encoder = replace(game.encoder, model=scorer.model)
    with collecting():  # Without its trees, the search only tries more values.
        sums = read_sums(encoder, Options())
    moves = find_moves(encoder, game.players, start, background, fixed, allowed)
    moves = distinct_moves(moves, encoder, None if sums is None or sums.terms else sums.trees)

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
        _notice_range(scorer(background), threshold)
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
