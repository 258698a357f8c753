"""Read the options that set values in a row, and that limit its changes."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.algorithms.counterfactuals.limits import Limits
from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import texts
from xplain_cli.core.records import as_text, plain
from xplain_cli.core.text import names, option, quote
from xplain_cli.models.column import Kind
from xplain_cli.questions.whatif import WhatIfParameters
from xplain_cli.runtime.conditions import CellTest, Condition, column_name, meet_all
from xplain_cli.runtime.job import Job
from xplain_cli.schema.candidates import typed_like
from xplain_cli.schema.conversion import UNREADABLE, UNSEEN, convert
from xplain_cli.schema.dates import ISO
from xplain_cli.schema.matching import locate, match
from xplain_cli.schema.reader import Reader, as_frame


def read_limits(job: Job, asked: WhatIfParameters) -> Limits:
    players, background = job.engine.game.players, job.sample.smallest(np.inf).frames[0]
    limits = Limits()
    allowed = _allowed(job, asked.allow)
    labels = players.labels
    for name in asked.fix:
        (groups,) = match([column_name(name, players.names)], players.names)
        limits.fixed.update(
            players.members[groups[0]] if groups else [_column(labels, name, "fix")]
        )
    for column, listed, as_in_file in _listed_levels(labels, asked.levels):
        cells = (_read_value(job, column, each, as_in_file).iloc[0] for each in listed)
        limits.orders[column] = list(dict.fromkeys(cells))
        if not background.iloc[:, column].isin(limits.orders[column]).any():
            problem = (
                f"No background row has any of the {option('levels')} of {quote(labels[column])}"
            )
            raise XplainError(problem, f"choose from {names(background.iloc[:, column].unique())}")
    for keyword, direction in (("only_up", 1), ("only_down", -1)):
        for column in (_column(labels, name, keyword) for name in getattr(asked, keyword)):
            name, cells = labels[column], background.iloc[:, column]
            if limits.in_order(column, cells) is None:
                raise XplainError(
                    f"{option(keyword)} needs an order, and {quote(name)} holds "
                    f"{names(cells.unique(), 6)}",
                    f"list them from the lowest, with {option('levels', 'COL=LOW,...,HIGH')}",
                )
            if limits.directions.setdefault(column, direction) != direction:
                limits.fixed.add(column)
    for setting, as_in_file in _settings(labels, asked.set):
        if (column := _column(labels, setting.column, "set")) in limits.settings:
            raise setting.refusal("the column is set for a second time", "give only one value")
        value = limits.settings[column] = _read_value(job, column, setting, as_in_file)
        tests = allowed.pop(column, [])
        if column in limits.fixed or not meet_all(tests, (test(value) for test in tests)).all():
            rule = option("fix" if column in limits.fixed else "allow")
            raise setting.refusal(f"the change breaks {rule}", "leave out one of the two")
    for column, tests in allowed.items():
        cells = background.iloc[:, column]
        limits.permitted[column] = meet_all(tests, (test(cells) for test in tests))
        if not limits.permitted[column].any():
            conditions = " and ".join(quote(test.condition) for test in tests)
            fix = f"loosen {option('allow')}, or leave the column alone with {option('fix')}"
            raise XplainError(f"No value in the background meets {conditions}", fix)
    return limits


def columns_set(reader: Reader, asked: WhatIfParameters) -> list[int]:
    """The model's columns to which `--set` gives a value."""
    labels = [reader.label(index) for index in range(len(reader.columns))]
    return [_column(labels, setting.column, "set") for setting, _ in _settings(labels, asked.set)]


def _column(labels: Sequence[str], name: str, keyword: str) -> int:
    return locate(column_name(name, labels), labels, option(keyword), "the model")


def _allowed(job: Job, allow: Sequence[str]) -> dict[int, list[CellTest]]:
    reader, allowed = job.table.where.reader, defaultdict(list)
    labels = job.engine.game.players.labels
    for text in allow:
        condition = Condition.parse(text, "allow", labels)
        column = _column(labels, condition.column, "allow")
        if (position := reader.positions[column]) is not None:
            allowed[column].append(test := CellTest(condition, reader, position))
            test(job.sample.smallest(np.inf).frames[0].iloc[:, column])
            if not test.has_met_value:
                test.doubt_spelling(f"background row's {quote(condition.column)}")
    return allowed


def _assignment(labels: Sequence[str], text: str, keyword: str) -> Condition:
    found = Condition.parse(text, keyword, labels)
    if found.op != "=":
        raise found.refusal(f"{found.op} sets no value", "write it as COLUMN=VALUE")
    return found


def _from_python(name: Any, value: Any, keyword: str) -> Condition:
    return Condition(str(name), "=", as_text(plain(value)) or "", option(keyword))


def _settings(
    labels: Sequence[str], given: Sequence[str] | Mapping[str, Any]
) -> list[tuple[Condition, bool]]:
    """Each comes with whether its value is written as the file's cells are."""
    if isinstance(given, Mapping):
        return [(_from_python(*each, "set"), False) for each in given.items()]
    return [(_assignment(labels, text, "set"), True) for text in texts(given)]


def _listed_levels(
    labels: Sequence[str], given: Sequence[str] | Mapping[str, Sequence[Any]]
) -> Iterator[tuple[int, list[Condition], bool]]:
    if isinstance(given, Mapping):
        orders = list(given.items())
    else:
        found = (_assignment(labels, text, "levels") for text in texts(given))
        orders = [
            (each.column, next(csv.reader([each.value], skipinitialspace=True), []))
            for each in found
        ]
    for name, levels in orders:
        listed = [_from_python(name, each, "levels") for each in levels]
        yield _column(labels, name, "levels"), listed, not isinstance(given, Mapping)


def _read_value(job: Job, index: int, setting: Condition, as_in_file: bool) -> pd.Series:
    """The value as the model gets it, read as a cell of its column would be."""
    reader, dtype = job.table.where.reader, job.sample.smallest(1).frames[0].dtypes.iloc[index]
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
    return as_frame([values], [column.name], pd.RangeIndex(1)).iloc[:, 0]
