"""What one pass over a table keeps for a gap: its totals, and an order-blind sample of rows."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.linear import player_terms
from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import collecting
from xplain_cli.core.records import plain
from xplain_cli.core.text import loose, option, quote
from xplain_cli.engine import ModelView
from xplain_cli.games.players import find_players
from xplain_cli.io.numbers import MISSING
from xplain_cli.models.column import Kind
from xplain_cli.runtime.conditions import as_levels, model_column, typed_number
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.scanning import Rows
from xplain_cli.schema.reader import Reader

MOST_LEVELS = 50
_MOST_ROWS_HELD = 50_000
_MOST_VALUES_COUNTED = 1000
_ROWS_SAMPLED = 192
_NOTABLE_BLANKS = 0.02  # A column's share of blanks is shown if it moves by more.
_QUANTITIES = (Kind.NUMBER, Kind.INTEGER, Kind.AS_GIVEN)


class Scoring:
    """Sums a chunk's predictions and, for a linear model, each column's terms."""

    def __init__(self, inputs: Inputs) -> None:
        self.model, self.options = inputs.schemas[0].model, inputs.options
        self.players = find_players([inputs.schemas[0].readers[0]], {})[0]  # one for each column
        self.used = [i for i, column in enumerate(self.model.columns) if column.kind != Kind.UNUSED]
        self._view: ModelView | None = None

    def __call__(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        """(outputs,) and (players, sums). The second is a lone 0 for any other model."""
        if self._view is None:
            with collecting():
                self._view = ModelView.of(
                    self.model, self.players, frame[:_ROWS_SAMPLED], self.options
                )
        encoder, players, sums = self._view
        terms = np.zeros(())
        if sums is None or sums.terms is None or sums.trees is not None or not sums.is_plain:
            scores = self.model.predict(frame)
        else:
            block, scores = encoder.encode_and_predict(frame)
            owners = (
                block.owners if sums.terms.sources is None else block.owners[sums.terms.sources]
            )
            if len(owners) == len(sums.terms.weights):
                terms = player_terms(sums.terms, block, owners, len(players)).sum(axis=1)
        return np.array([math.fsum(each) for each in scores.T.tolist()]), terms


class Shift(NamedTuple):
    """How a column differs between two tables: in its mean, or in the share of one level."""

    column: str
    is_mean: bool
    level: Any  # None is a blank
    a: float
    b: float
    is_date: bool = False  # The means are then seconds since 1970.


class Side:
    """One of the two tables, or one level of a column."""

    def __init__(self, name: str, scoring: Scoring) -> None:
        self.name, self._scoring = name, scoring
        columns = scoring.model.columns
        self.held = min(cost.rows_held(len(columns)), _MOST_ROWS_HELD)
        self.sample = Sample(self.held, scoring.options.seed, scoring.used)
        self.rows = 0
        self.scores: Array = np.zeros(())  # totals, as are the next three
        self.terms: Array = np.zeros(())
        self._numbers = np.zeros((len(columns), 2))  # each column's sum, and its filled cells
        self._levels: list[Counter[Any]] = [Counter() for _ in columns]
        self._dates: set[int] = set()

    def add(self, rows: Rows) -> None:
        frame = rows.frames[0]
        scores, terms = self._scoring(frame)
        self.rows += len(rows)
        self.scores, self.terms = self.scores + scores, self.terms + terms
        self.sample.add(rows)
        for index in self._scoring.used:
            cells, kind = frame.iloc[:, index], self._scoring.model.columns[index].kind
            is_flag = index in self._scoring.players.true_or_false
            if is_date := cells.dtype.kind == "M":
                self._dates.add(index)
                cells = (cells.dt.tz_localize(None) - pd.Timestamp(0, unit="s")).dt.total_seconds()
            if is_date or (kind in _QUANTITIES and cells.dtype.kind in "fiu" and not is_flag):
                numbers = cells.to_numpy(float, na_value=np.nan)
                numbers = numbers[np.isfinite(numbers)]
                self._numbers[index] += numbers.sum(), len(numbers)
            elif len(self._levels[index]) < _MOST_VALUES_COUNTED:
                for level, times in cells.value_counts(dropna=False).items():
                    level = plain(level)
                    self._levels[index][
                        bool(level) if is_flag and level is not None else level
                    ] += times

    @classmethod
    def union(cls, name: str, sides: "list[Side]", held: int | None = None) -> "Side":
        """Its sample has `held` rows or the usual number, from each part in proportion to size."""
        whole = cls(name, sides[0]._scoring)
        share = min(1, (held or whole.held) / sum(side.rows for side in sides))
        for side in sides:
            if size := round(share * side.rows):
                whole.sample.add(side.sample.smallest(size))
            whole.rows += side.rows
            whole.scores, whole.terms = whole.scores + side.scores, whole.terms + side.terms
            whole._numbers += side._numbers
            whole._dates |= side._dates
            for counts, more in zip(whole._levels, side._levels, strict=True):
                counts.update(more)
        return whole

    def shifts(self, other: "Side", index: int) -> list[Shift]:
        """From this table to the other, in one of the model's columns."""
        name, sides = self._scoring.players.labels[index], (self, other)
        (total_a, filled_a), (total_b, filled_b) = (side._numbers[index] for side in sides)
        if filled_a or filled_b:
            blanks = 1 - filled_a / self.rows, 1 - filled_b / other.rows
            of_blanks = [Shift(name, False, None, *blanks)]
            if not (filled_a and filled_b):
                return of_blanks
            means = Shift(
                name, True, None, total_a / filled_a, total_b / filled_b, index in self._dates
            )
            return [means, *(of_blanks if abs(blanks[1] - blanks[0]) > _NOTABLE_BLANKS else [])]
        a, b = (side._levels[index] for side in sides)
        if not 0 < max(len(a), len(b)) < _MOST_VALUES_COUNTED:
            return []
        moves = {level: b[level] / other.rows - a[level] / self.rows for level in a | b}
        level = max(moves, key=lambda each: (round(abs(moves[each]), 12), moves[each], str(each)))
        return [Shift(name, False, level, a[level] / self.rows, b[level] / other.rows)]


@dataclass
class Levels:
    """Sorts rows into a `Side` for each level of a column, which arrives as their ids."""

    column: str
    scoring: Scoring
    reader: Reader
    position: int

    def __post_init__(self) -> None:
        self._sides: dict[tuple[int, Any, str], Side] = {}

    def _key(self, text: str, level: str | None) -> tuple[int, Any, str]:
        """Equal for two spellings of one level, unless the model gets them as different `level`s.

        Numbers sort by size, and blanks last.
        """
        if text.strip() in MISSING - {"None", "NA"}:
            return 2, "", ""
        number = typed_number(level or text, self.reader.decimal)
        if number is not None and abs(number) < 2**53:
            return 0, number, level or ""
        return 1, loose(level or text), level or ""

    def add(self, rows: Rows) -> None:
        codes, found = pd.factorize(rows.ids)
        texts = [*found, ""]
        index = model_column(self.reader, self.position)
        levels = [None] * len(texts) if index is None else as_levels(self.reader, index, texts)
        keys = {code: self._key(texts[code], levels[code]) for code in np.unique(codes).tolist()}
        if len(set(keys.values()) | self._sides.keys()) > MOST_LEVELS:
            raise XplainError(
                f"{quote(self.column)} has more than the {MOST_LEVELS} levels that "
                f"{option('by')} takes",
                f"choose a column with fewer, or keep some with {option('where')}",
            )
        for key in dict.fromkeys(keys.values()):
            own = [code for code in keys if keys[code] == key]
            if key not in self._sides:
                name = "(blank)" if key[0] == 2 else texts[own[0]].strip()
                self._sides[key] = Side(name, self.scoring)
            self._sides[key].add(rows.take(np.isin(codes, own)))

    def in_order(self) -> list[Side]:
        return [self._sides[key] for key in sorted(self._sides)]
