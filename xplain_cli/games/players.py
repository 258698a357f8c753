"""The features that share out a prediction: the table's columns, or groups of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, IndexArray
from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import AUTO
from xplain_cli.core.records import Words
from xplain_cli.core.text import name_key, names, option, quote
from xplain_cli.games.blocks import NOBODY, Frame
from xplain_cli.games.related import FEWEST_ROWS, MOST_COLUMNS, related_groups
from xplain_cli.models.column import Kind
from xplain_cli.schema.matching import locate, match
from xplain_cli.schema.reader import Reader


@dataclass(frozen=True)
class Players:
    """Each player is some columns of a table, and a column may be in no player.

    The model's columns come first. A player may hold columns that the model drops, or that come
    after the model's and are never given to it. Only a masker can make such a player matter.
    """

    names: tuple[str, ...]
    members: tuple[tuple[int, ...], ...]  # the columns of each player
    labels: tuple[str, ...]  # the table's name for each column
    true_or_false: frozenset[int]  # number columns that the table writes as words
    words: Words | None = None  # the text, if the last players are its words

    def __len__(self) -> int:
        return len(self.names)

    @property
    def of_column(self) -> IndexArray:
        """Each column's player, or `NOBODY`."""
        owner = np.full(len(self.labels), NOBODY, np.intp)
        for player, columns in enumerate(self.members):
            owner[list(columns)] = player
        return owner

    def keys(self, frame: pd.DataFrame) -> Array:
        """(players, rows) hashes, equal where two rows have the same value of a player."""
        return Frame(frame, self.of_column).keys(len(self))

    def first_distinct_rows(self, frame: pd.DataFrame) -> list[IndexArray]:
        """For each player, the place in `frame` of the first row with each of its values."""
        return [np.unique(keys, return_index=True)[1] for keys in self.keys(frame)]

    def named(self, name: str, keyword: str) -> int:
        """The player with this name, which was given to the option with this `keyword`.

        Raises an error for a column that plays in a group, or that the model does not read.
        """
        for group, columns in zip(self.names, self.members, strict=True):
            if name not in self.names and name in (self.labels[column] for column in columns):
                problem = f"{quote(name)} plays in the group {quote(group)}"
                raise XplainError(problem, f"give {option(keyword)} that")
        if name in self.labels and name not in self.names:
            raise XplainError(
                f"The model does not read {quote(name)}, so that is no feature",
                f"give {option(keyword)} one of {names(self.names)}",
            )
        return locate(name, self.names, option(keyword), "the model")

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


def find_players(
    readers: Sequence[Reader], groups: Mapping[str, Sequence[str]], keep_dropped: bool = False
) -> list[Players]:
    """The players of each reader's model: the `groups`, and every other column alone.

    A grouped column need be in only one of the models. A column that the model drops is no player,
    unless `keep_dropped`.
    """
    by_model = [
        [reader.label(column) for column in range(len(reader.columns))] for reader in readers
    ]
    known = list(dict.fromkeys(label for labels in by_model for label in labels))
    group_of = _group_of_columns(groups, known)
    return [
        _players(reader, labels, group_of, keep_dropped)
        for reader, labels in zip(readers, by_model, strict=True)
    ]


def _group_of_columns(groups: Mapping[str, Sequence[str]], known: list[str]) -> dict[str, str]:
    """The group of each of the `known` columns that is in one. Refuses groups that clash."""
    # An empty `AUTO` is no group, but a request that `with_related` answers.
    groups = {name: patterns for name, patterns in groups.items() if patterns or name != AUTO}
    group_of: dict[str, str] = {}
    for name, patterns in groups.items():
        if isinstance(patterns, str) or not patterns:
            raise UsageError(f"The group {quote(name)} needs a list of columns", "use NAME=a,b,c")
        for pattern in patterns:
            for label in _named_by(pattern, known):
                if group_of.setdefault(label, name) != name:
                    raise XplainError(f"{quote(label)} is in two groups", "keep it in only one")
    for label in known:
        if label in groups and label not in group_of:
            raise XplainError(
                f"The group {quote(label)} has the name of a column outside it", "rename the group"
            )
    return group_of


def _named_by(pattern: str, known: list[str]) -> list[str]:
    """The column with this name or, if there is none, all that fit its wildcards * and ?."""
    if not {"*", "?"} & set(pattern) or match([pattern], known)[0]:
        return [known[locate(pattern, known, option("group"), "the model")]]
    glob = name_key(pattern).replace("[", "[[]")  # A bracket stands for itself.
    fits = [label for label in known if fnmatchcase(name_key(label), glob)]
    if fits:
        return fits
    raise XplainError(
        f"{option('group')} names {quote(pattern)}, but none of the model's columns fits that",
        f"choose from {names(known)}",
    )


def ungrouped(players: Players, reader: Reader, frame: pd.DataFrame) -> pd.DataFrame:
    """The columns that the model uses and that play alone, under their names."""
    alone = [
        columns[0]
        for name, columns in zip(players.names, players.members, strict=True)
        if len(columns) == 1
        and name == players.labels[columns[0]]
        and reader.columns[columns[0]].is_feature
    ]
    return frame.iloc[:, alone].set_axis([players.labels[column] for column in alone], axis=1)


def with_related(
    players: list[Players],
    readers: Sequence[Reader],
    background: Sequence[pd.DataFrame],
    groups: Mapping[str, Sequence[str]],
    keep_dropped: bool = False,
) -> list[Players]:
    """Each model's players, with closely related columns joined if `groups` asks for `AUTO`.

    `players`, `readers` and `background` have an entry for each model. Only the columns that play
    alone are compared.
    """
    if AUTO not in groups or groups[AUTO]:
        return players
    auto = option("group", AUTO)
    table = pd.concat(map(ungrouped, players, readers, background), axis=1)
    table = table.loc[:, ~table.columns.duplicated()]
    if len(table) < FEWEST_ROWS or table.shape[1] > MOST_COLUMNS:
        raise XplainError(
            f"{auto} needs a background of at least {FEWEST_ROWS} rows and at most "
            f"{MOST_COLUMNS:,} columns",
            "name the groups yourself",
        )
    taken = [name for model_players in players for name in model_players.names]
    related = related_groups(table, taken)
    if related:
        flags = option("group", related)
        notice(f"{auto} lets these closely related columns count as one feature: {flags}")
    else:
        notice(f"{auto} found no closely related columns.")
    return find_players(readers, {**groups, **related}, keep_dropped)


def _players(
    reader: Reader, labels: list[str], group_of: dict[str, str], keep_dropped: bool
) -> Players:
    """One model's players, in the order of their first columns. `labels` names its columns."""
    members: dict[str, list[int]] = {}
    for column, label in enumerate(labels):
        is_dropped = not reader.columns[column].is_feature and not keep_dropped
        if reader.positions[column] is not None and not is_dropped:
            members.setdefault(group_of.get(label, label), []).append(column)
    given = {label: place for place, label in enumerate(group_of)}
    # A group's values are shown in the order that it was given in.
    for columns in members.values():
        columns.sort(key=lambda column: given.get(labels[column], 0))
    true_or_false = frozenset(
        column for column in range(len(labels)) if _holds_true_or_false(reader, column)
    )
    return Players(
        tuple(members), tuple(map(tuple, members.values())), tuple(labels), true_or_false
    )


def _holds_true_or_false(reader: Reader, column: int) -> bool:
    """Whether the table writes this number column as true and false, going by its first cells."""
    if reader.columns[column].kind != Kind.NUMBER:
        return False
    cells = reader.source.first.cells[reader.positions[column]]
    if cells.dtype.kind in "fiu":
        return False
    return any(str(cell).strip().lower() in ("true", "false") for cell in cells.iloc[:50].tolist())
