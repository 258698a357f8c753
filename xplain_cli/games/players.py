"""The features that share out a prediction: the table's columns, or groups of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.arrays import Array
from xplain_cli.errors import UsageError, XplainError
from xplain_cli.models.column import Kind
from xplain_cli.schema.matching import locate
from xplain_cli.schema.reader import Reader
from xplain_cli.text import option, quote


@dataclass(frozen=True)
class Players:
    names: tuple[str, ...]
    members: tuple[tuple[int, ...], ...]  # the model columns of each player
    labels: tuple[str, ...]  # the table's name for each model column
    true_or_false: frozenset[int]  # number columns that the table writes as words

    def __len__(self) -> int:
        return len(self.names)

    @property
    def of_column(self) -> Array:
        """Each column's player. One that the table lacks is never read, so any player will do."""
        owner = np.zeros(len(self.labels), np.intp)
        for player, columns in enumerate(self.members):
            owner[list(columns)] = player
        return owner

    def values(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Each player's value in each row. A group's is a dict."""
        frame = frame.reset_index(drop=True)
        if len(self.members) == frame.shape[1] and not self.true_or_false:
            return frame.set_axis(list(self.names), axis=1)

        def cells(column: int) -> pd.Series:
            series = frame.iloc[:, column]
            if column in self.true_or_false:
                words = {0: False, 1: True}
                return pd.Series([words.get(cell, cell) for cell in series], dtype=object)
            return series

        shown = {}
        for name, columns in zip(self.names, self.members, strict=True):
            if len(columns) == 1:
                shown[name] = cells(columns[0])
            else:
                labels = [self.labels[column] for column in columns]
                rows = zip(*map(cells, columns), strict=True)
                shown[name] = pd.Series([dict(zip(labels, row, strict=True)) for row in rows])
        return pd.DataFrame(shown)


def find_players(readers: Sequence[Reader], groups: Mapping[str, Sequence[str]]) -> list[Players]:
    """For each model's reader. A grouped column need be in only one of the models."""
    labels = [[reader.label(column) for column in range(len(reader.columns))] for reader in readers]
    known = list(dict.fromkeys(label for each in labels for label in each))
    group_of: dict[str, str] = {}
    for name, columns in groups.items():
        if isinstance(columns, str) or not columns:
            raise UsageError(f"The group {quote(name)} needs a list of columns", "use NAME=a,b,c")
        for column in columns:
            label = known[locate(column, known, option("group"), "the model")]
            if group_of.setdefault(label, name) != name:
                raise XplainError(f"{quote(label)} is in two groups", "keep it in only one")
    for label in known:
        if label in groups and label not in group_of:
            raise XplainError(
                f"The group {quote(label)} has the name of a column outside it", "rename the group"
            )
    return [_players(*pair, group_of) for pair in zip(readers, labels, strict=True)]


def _players(reader: Reader, labels: list[str], group_of: dict[str, str]) -> Players:
    members: dict[str, list[int]] = {}
    for column, label in enumerate(labels):
        if reader.positions[column] is not None:
            members.setdefault(group_of.get(label, label), []).append(column)
    given = {label: place for place, label in enumerate(group_of)}
    for (
        columns
    ) in members.values():  # A group's values are shown in the order that it was given in.
        columns.sort(key=lambda column: given.get(labels[column], 0))
    flags = frozenset(column for column in range(len(labels)) if _holds_words(reader, column))
    return Players(tuple(members), tuple(map(tuple, members.values())), tuple(labels), flags)


def _holds_words(reader: Reader, column: int) -> bool:
    if reader.columns[column].kind != Kind.NUMBER:
        return False
    cells = reader.source.first.cells[reader.positions[column]]
    if cells.dtype.kind in "fiu":
        return False
    return any(str(cell).strip().lower() in ("true", "false") for cell in cells.iloc[:50].tolist())
