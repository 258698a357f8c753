"""Read the options that set values in a row, and that limit its changes."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms.counterfactuals.limits import Limits
from xplain_cli.core.arrays import Mask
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


class _Assignment(NamedTuple):
    """A value that the user gave for a column, in `set` or `levels`."""

    condition: Condition  # as COLUMN=VALUE
    as_in_file: bool  # It was given as text, so it may use the file's decimal mark and dates.


def read_limits(job: Job, asked: WhatIfParameters) -> Limits:
    """Turn `fix`, `levels`, `only_up`, `only_down`, `set` and `allow` into limits on the search.

    Raises an error if they contradict each other, or leave a column no value to take.
    """
    background = job.sample.smallest(np.inf).frames[0]
    limits = Limits()
    allowed = _allowed(job, asked.allow)
    _add_fixed(limits, job, asked)
    _add_orders(limits, job, asked, background)
    _add_directions(limits, job, asked, background)
    _add_settings(limits, job, asked, allowed)
    for column, tests in allowed.items():
        if column not in limits.settings:
            limits.permitted[column] = _permitted(background.iloc[:, column], tests)
    return limits


def _add_fixed(limits: Limits, job: Job, asked: WhatIfParameters) -> None:
    """A name in `fix` is that of a feature, which may be a group, or else of one column."""
    players = job.engine.game.players
    for name in asked.fix:
        (features,) = match([column_name(name, players.names)], players.names)
        if features:
            limits.fixed.update(players.members[features[0]])
        else:
            limits.fixed.add(_column(players.labels, name, "fix"))


def _add_orders(
    limits: Limits, job: Job, asked: WhatIfParameters, background: pd.DataFrame
) -> None:
    """Record the order that `levels` gives to the values of each column that it names."""
    labels = job.engine.game.players.labels
    for column, levels in _listed_levels(labels, asked.levels):
        values = (_read_value(job, column, level).iloc[0] for level in levels)
        limits.orders[column] = list(dict.fromkeys(values))
        cells = background.iloc[:, column]
        if not cells.isin(limits.orders[column]).any():
            problem = (
                f"No background row has any of the {option('levels')} of {quote(labels[column])}"
            )
            raise XplainError(problem, f"choose from {names(cells.unique())}")


def _add_directions(
    limits: Limits, job: Job, asked: WhatIfParameters, background: pd.DataFrame
) -> None:
    """Record `only_up` as 1 and `only_down` as -1. A column that is in both is fixed."""
    labels = job.engine.game.players.labels
    for keyword, direction in (("only_up", 1), ("only_down", -1)):
        for name in getattr(asked, keyword):
            column = _column(labels, name, keyword)
            cells = background.iloc[:, column]
            if limits.in_order(column, cells) is None:
                raise XplainError(
                    f"{option(keyword)} needs an order, and {quote(labels[column])} holds "
                    f"{names(cells.unique(), 6)}",
                    f"list them from the lowest, with {option('levels', 'COL=LOW,...,HIGH')}",
                )
            if limits.directions.setdefault(column, direction) != direction:
                limits.fixed.add(column)


def _add_settings(
    limits: Limits, job: Job, asked: WhatIfParameters, allowed: Mapping[int, list[CellTest]]
) -> None:
    """Record the values of `set`, and refuse one that breaks `fix` or `allow`."""
    labels = job.engine.game.players.labels
    for assignment in _settings(labels, asked.set):
        setting = assignment.condition
        column = _column(labels, setting.column, "set")
        if column in limits.settings:
            raise setting.refusal("the column is set for a second time", "give only one value")
        value = _read_value(job, column, assignment)
        limits.settings[column] = value
        tests = allowed.get(column, [])
        if column in limits.fixed or not meet_all(tests, (test(value) for test in tests)).all():
            rule = option("fix" if column in limits.fixed else "allow")
            raise setting.refusal(f"the change breaks {rule}", "leave out one of the two")


def _permitted(cells: pd.Series, tests: list[CellTest]) -> Mask:
    """Which of a background column's cells meet its conditions in `allow`. At least one must."""
    permitted = meet_all(tests, (test(cells) for test in tests))
    if not permitted.any():
        conditions = " and ".join(quote(test.condition) for test in tests)
        fix = f"loosen {option('allow')}, or leave the column alone with {option('fix')}"
        raise XplainError(f"No value in the background meets {conditions}", fix)
    return permitted


def columns_set(reader: Reader, asked: WhatIfParameters) -> list[int]:
    """The model's columns to which `--set` gives a value."""
    labels = [reader.label(index) for index in range(len(reader.columns))]
    return [_column(labels, setting.column, "set") for setting, _ in _settings(labels, asked.set)]


def _column(labels: Sequence[str], name: str, keyword: str) -> int:
    """The position of the model's column that the option `keyword` names."""
    return locate(column_name(name, labels), labels, option(keyword), "the model")


def _allowed(job: Job, allow: Sequence[str]) -> dict[int, list[CellTest]]:
    """The conditions in `allow` as tests, by the position of the model's column."""
    reader = job.table.where.reader
    allowed = defaultdict(list)
    labels = job.engine.game.players.labels
    for text in allow:
        condition = Condition.parse(text, "allow", labels)
        column = _column(labels, condition.column, "allow")
        position = reader.positions[column]
        if position is not None:
            test = CellTest(condition, reader, position)
            allowed[column].append(test)
            # A value that no row has may be misspelt. Running the test shows whether any has it.
            test(job.sample.smallest(np.inf).frames[0].iloc[:, column])
            if not test.has_met_value:
                test.doubt_spelling(f"background row's {quote(condition.column)}")
    return allowed


def _parse_equality(labels: Sequence[str], text: str, keyword: str) -> Condition:
    """Parse COLUMN=VALUE, and refuse any other operator."""
    condition = Condition.parse(text, keyword, labels)
    if condition.op != "=":
        raise condition.refusal(f"{condition.op} sets no value", "write it as COLUMN=VALUE")
    return condition


def _equality(name: Any, value: Any, keyword: str) -> Condition:
    return Condition(str(name), "=", as_text(plain(value)) or "", option(keyword))


def _settings(labels: Sequence[str], given: Sequence[str] | Mapping[str, Any]) -> list[_Assignment]:
    """The changes in `set`, which is a dict or texts such as "age=30"."""
    if isinstance(given, Mapping):
        return [
            _Assignment(_equality(name, value, "set"), as_in_file=False)
            for name, value in given.items()
        ]
    return [
        _Assignment(_parse_equality(labels, text, "set"), as_in_file=True) for text in texts(given)
    ]


def _listed_levels(
    labels: Sequence[str], given: Sequence[str] | Mapping[str, Sequence[Any]]
) -> Iterator[tuple[int, list[_Assignment]]]:
    """Each column that `levels` names, by position, with its values from the lowest."""
    if isinstance(given, Mapping):
        orders = list(given.items())
    else:
        orders = []
        for text in texts(given):
            order = _parse_equality(labels, text, "levels")
            orders.append(
                (order.column, next(csv.reader([order.value], skipinitialspace=True), []))
            )
    as_in_file = not isinstance(given, Mapping)
    for name, levels in orders:
        listed = [_Assignment(_equality(name, level, "levels"), as_in_file) for level in levels]
        yield _column(labels, name, "levels"), listed


def _read_value(job: Job, index: int, assignment: _Assignment) -> pd.Series:
    """The value as a Series of one cell, converted as a cell of the model's column `index` is."""
    setting = assignment.condition
    reader = job.table.where.reader
    dtype = job.sample.smallest(1).frames[0].dtypes.iloc[index]
    column = reader.columns[index]
    text = pd.Series([setting.value], dtype=object)
    if column.kind == Kind.AS_GIVEN:
        column = typed_like(column, dtype)
    notations: list[tuple[Any, Any]] = [(".", ISO)]  # each a decimal mark and a format of dates
    if assignment.as_in_file:
        notations.insert(0, (reader.decimal, reader.date_formats.get(index, ISO)))
    for decimal, date_format in notations:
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
