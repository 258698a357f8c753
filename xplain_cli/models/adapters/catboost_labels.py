"""Find how CatBoost's category labels were spelled in training.

It stores them only as hashes, so it is asked: a label that it knows acts unlike a made-up one.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.text import loose, names, quote
from xplain_cli.models.column import Column
from xplain_cli.models.table_view import TableView

# What people write in place of a blank, since CatBoost takes no NaN as a label.
_FILLERS = ("nan", "missing", "unknown", "none", "na", "n/a", "null", "other", "?", "-1", "-999")
_NEVER_SEEN = "\x01 no such label"
_TRIAL_ROWS = 32
_TRIAL_LABELS = 100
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
    """Give each column in `labelled` its levels, and the label that stood for a blank."""
    found = list(columns)
    rows = table.rows(columns)
    rows = rows.iloc[:: max(1, len(rows) // _TRIAL_ROWS)].copy()
    for index in labelled:
        rows[columns[index].name] = rows[columns[index].name].fillna(_NEVER_SEEN)
    fillers, with_blanks = set(), []
    for index in labelled:
        cells = table.cells(index)
        blanks = {text for text, number in cells.items() if number != number}
        spellings = _spellings(cells)
        trials = {label for spelling in spellings for label in spelling[:_TRIAL_LABELS]}
        if blanks:
            with_blanks.append(index)
            trials |= {spell(word) for word in _FILLERS for spell in _SPELLERS}
        known = _recognised(columns, index, sorted(trials), rows, table)
        best = max(spellings, key=lambda spelling: len(known.intersection(spelling)))
        spelled = {t: t if t in known else label for t, label in zip(cells, best, strict=True)}
        fillers |= {word for word in known - set(spelled.values()) if loose(word) in _FILLERS}
        fillers |= {"" for word in known & blanks if word != "nan"}
        levels = {label for text, label in spelled.items() if text not in blanks or label in known}
        found[index] = replace(columns[index], levels=tuple(sorted(levels)))
    if len(fillers) == 1:
        blank = fillers.pop()
        if blank:
            notice(f"Blank categories are read as {quote(blank)}, a label that the model knows.")
        for index in labelled:
            found[index] = replace(found[index], blank=blank)
    elif with_blanks:
        doubt(
            "levels",
            f"CatBoost did not store how blanks in {names(map(table.label, with_blanks), 5)} were "
            "filled for training. Fill them the same way: words such as NA are passed as they are.",
        )
    return found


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
