"""Find how CatBoost's category labels were spelled in training.

It stores them only as hashes, so it is asked: a label that it knows acts unlike a made-up one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.text import loose, names, quote
from xplain_cli.models.column import Column
from xplain_cli.models.table_view import TableView

# What people write in place of a blank, since CatBoost takes no NaN as a label.
_FILLERS = ("nan", "missing", "unknown", "none", "na", "n/a", "null", "other", "?", "-1", "-999")
_NEVER_SEEN = "\x01 no such label"
_TRIAL_ROWS = 32  # about how many rows each label is tried on
_TRIAL_LABELS = 100  # the most of a column's labels that are tried in each spelling
# Ways in which a training script may have tidied its labels. The first leaves them as they are.
_SPELLERS: tuple[Callable[[str], str], ...] = (
    str,
    str.strip,
    lambda text: text.strip().lower(),
    lambda text: text.strip().upper(),
    lambda text: text.strip().capitalize(),
)


def discover_labels(
    columns: Sequence[Column], labelled: list[int], table: TableView
) -> list[Column]:
    """The columns, where each one in `labelled` has its levels and the label for a blank.

    Raises a doubt if the table has blanks there, and the model shows no single label for them.
    """
    completed = list(columns)
    rows = table.rows(columns)
    rows = rows.iloc[:: max(1, len(rows) // _TRIAL_ROWS)].copy()
    for index in labelled:
        rows[columns[index].name] = rows[columns[index].name].fillna(_NEVER_SEEN)

    fillers: set[str] = set()
    with_blanks = []
    for index in labelled:
        labels = _labels_of_column(columns, index, rows, table)
        completed[index] = replace(columns[index], levels=labels.levels)
        fillers |= labels.fillers
        if labels.has_blanks:
            with_blanks.append(index)

    if len(fillers) == 1:
        blank = fillers.pop()
        if blank:
            notice(f"Blank categories are read as {quote(blank)}, a label that the model knows.")
        for index in labelled:
            completed[index] = replace(completed[index], blank=blank)
    elif with_blanks:
        doubt(
            "levels",
            f"CatBoost did not store how blanks in {names(map(table.label, with_blanks), 5)} were "
            "filled for training. Fill them the same way: words such as NA are passed as they are.",
        )
    return completed


class _ColumnLabels(NamedTuple):
    levels: tuple[str, ...]  # the table's labels, spelled as the model knows them
    fillers: set[str]  # labels that the model knows, and that may have stood for a blank
    has_blanks: bool  # in the table


def _labels_of_column(
    columns: Sequence[Column], index: int, rows: pd.DataFrame, table: TableView
) -> _ColumnLabels:
    """Try spellings of one column's cells on `rows`, and keep the one that the model knows best."""
    cells = table.cells(index)  # from each text to its number: None for a word, NaN for a blank
    blanks = {text for text, number in cells.items() if number is not None and math.isnan(number)}
    spellings = _spellings(cells)
    trials = {label for spelling in spellings for label in spelling[:_TRIAL_LABELS]}
    if blanks:
        trials |= {spell(word) for word in _FILLERS for spell in _SPELLERS}
    known = _recognised(columns, index, sorted(trials), rows, table)

    best = max(spellings, key=lambda spelling: len(known.intersection(spelling)))
    spelled = {
        text: text if text in known else label for text, label in zip(cells, best, strict=True)
    }
    fillers = {word for word in known - set(spelled.values()) if loose(word) in _FILLERS}
    if (known & blanks) - {"nan"}:  # The model knows the table's own way to write a blank.
        fillers.add("")
    levels = {label for text, label in spelled.items() if text not in blanks or label in known}
    return _ColumnLabels(tuple(sorted(levels)), fillers, bool(blanks))


def _spellings(cells: dict[str, float | None]) -> list[list[str]]:
    """Ways to spell all of the cells, the likeliest first. CatBoost hashes True and 1 as '1'."""
    as_integers = [
        str(int(number)) if number is not None and number.is_integer() else text
        for text, number in cells.items()
    ]
    as_written, *others = (list(map(spell, cells)) for spell in _SPELLERS)
    return [as_written, as_integers, *others]


def _recognised(
    columns: Sequence[Column], index: int, labels: list[str], rows: pd.DataFrame, table: TableView
) -> set[str]:
    """The labels that change some row's score from what a made-up label gives it."""
    trial = rows.iloc[np.tile(np.arange(len(rows)), len(labels) + 1)].copy()
    trial[columns[index].name] = np.repeat(np.array([_NEVER_SEEN, *labels], object), len(rows))
    scores = table.predict(columns, trial)
    if scores is None:
        return set()
    made_up, *others = scores.reshape(len(labels) + 1, -1)
    return {label for label, row in zip(labels, others, strict=True) if (row != made_up).any()}
