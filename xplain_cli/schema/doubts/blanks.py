"""Blanks in a column where the model never saw one.

People fill or drop blanks by hand before they train, and later bring the raw file. Trees and
encoders that ignore unknown levels take such a blank without complaint, and treat it arbitrarily.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Mask
from xplain_cli.core.errors import Fix, ModelError
from xplain_cli.core.feedback import Doubt, Verdict
from xplain_cli.core.records import plain
from xplain_cli.core.text import count, listing, option, quote
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.blanks import CONCLUSIVE, BlankHistory
from xplain_cli.models.chain.expressions import in_formula
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.lineage import trace
from xplain_cli.models.model import Model
from xplain_cli.models.model_code import model_code
from xplain_cli.models.offsets import WithOffset
from xplain_cli.models.structure import is_a, members, unroll
from xplain_cli.models.trees import UnsupportedModel
from xplain_cli.schema.conversion import UNSEEN
from xplain_cli.schema.doubts.background import BackgroundTable, NumberColumns
from xplain_cli.schema.doubts.observation import Place, as_table
from xplain_cli.schema.probing import ordinary_row
from xplain_cli.schema.reader import Converted, Reader

# Up to so many blanks may all have fallen among the held-out rows: for five, with 30% held out, the
# chance is 1 in 400. They must also be at most this share of the table.
_FEW_BLANKS = 4
_SMALL_SHARE = 0.05
_SUGGESTIVE = 3  # So many splits at the default are worth a notice.
_ROWS_TO_SHOW_FILLING = 50  # Fewer would often miss the blanks of a column that has 5%.
_ROWS_FOLLOWED = 200  # More blank rows reach few splits that these do not.
_MOST_MEMBERS = 20  # of an ensemble; each one's trees must be read
_WIDEST = 5000  # The rows are made dense, so the inputs of a model of text are too many.
_FILLER_WORDS = re.compile(r"unk(nown)?|missing|none|n/?a|blank|empty|\?", re.IGNORECASE)


@dataclass(frozen=True)
class _TreeModel:
    """One of the model's tree ensembles."""

    steps: list[Any]  # those between the model's own steps and this ensemble
    history: BlankHistory

    def inputs(self, model: Model, frame: pd.DataFrame) -> Any:
        """The rows as they reach this ensemble."""
        rows = model.start(frame, len(model.steps))
        with model_code():
            for step in self.steps:
                rows = step.transform(rows)
        return rows


@dataclass(frozen=True)
class _Destination:
    """An input of a tree ensemble that is blank whenever a certain column is."""

    trees: _TreeModel
    index: int


class TrainedBlanks:
    """What a model shows of the blanks in each column of its training table, read when asked."""

    def __init__(self, model: Model, places: Sequence[Place], background: BackgroundTable) -> None:
        self._model = model
        self.background = background
        remembered = (column for place in places for column in place.columns.values())
        # The model's memory has settled these already, which spares reading the trees again.
        self._destinations: dict[int, list[_Destination]] = {
            column.source: [] for column in remembered if column.memory.knew_blanks
        }

    def may_be_new(self, column: int) -> bool:
        """Whether this column's blanks reach trees that show no sign of having met any."""
        if column not in self._destinations:
            self._destinations[column] = self._follow(column)
        return bool(self._destinations[column])

    def evidence(self, column: int, rows: pd.DataFrame, share: float) -> float:
        """The evidence that training had no blank in a column that `may_be_new`.

        It is the sum of `BlankHistory.evidence` over the ensembles. `rows` have a blank in the
        column, and `share` is the share of the background's rows that do.
        """
        total = 0.0
        for destination in self._destinations[column]:
            try:
                inputs = destination.trees.inputs(self._model, rows)
            except ModelError:  # It is reported where the row can be named.
                continue
            total += destination.trees.history.evidence(destination.index, inputs, share)
            if total >= CONCLUSIVE:
                break
        return total

    def has_levels_from_table(self, column: int) -> bool:
        """Whether this is a category whose levels the model did not store.

        They are then read from the table's cells, so no formula can take the place of those.
        """
        columns = self._model.columns
        if columns[column].kind != Kind.CATEGORY:
            return False
        return not trace(self._model.estimator, len(columns)).columns()[column].levels

    @cached_property
    def _tree_models(self) -> list[_TreeModel]:
        """The model's tree ensembles that show whether they were trained with blanks."""
        tree_models = []
        for steps, predictor in list(_predictors(unroll(self._model.estimator)[1]))[:_MOST_MEMBERS]:
            adapter = adapter_for(predictor)
            if (adapter.width() or 0) > _WIDEST:
                continue
            try:
                history = adapter.blank_history()
            except (UnsupportedModel, AttributeError, KeyError):  # The planner will report it.
                continue
            if history is not None:
                tree_models.append(_TreeModel(steps, history))
        return tree_models

    def _follow(self, column: int) -> list[_Destination]:
        """The trees' inputs that a blank in this column reaches, and that training had no blank in.

        It passes a row through the steps with and without the blank. The list is empty if any input
        that the blank reaches shows that training had some.
        """
        if not self._tree_models:
            return []
        # It has no blank of its own, unless a whole column is blank and has no known level.
        row = ordinary_row(self._model.columns, self.background.excerpt, 0)
        pair = row.iloc[[0, 0]].reset_index(drop=True)
        pair[pair.columns[column]] = pair.iloc[:, column].mask(pair.index == 1)
        destinations = []
        for trees in self._tree_models:
            try:
                is_blank = as_table(trees.inputs(self._model, pair)).isna().to_numpy()
            except ModelError:
                return []
            blanked = set(np.flatnonzero(is_blank[1] & ~is_blank[0]).tolist())
            if blanked & trees.history.seen:
                return []
            destinations += [
                _Destination(trees, index) for index in sorted(blanked & trees.history.unseen)
            ]
        return [] if any(map(self._is_accounted_for, destinations)) else destinations

    def _is_accounted_for(self, destination: _Destination) -> bool:
        """Whether the trees show that training had the background's blanks in this input."""
        try:
            table = destination.trees.inputs(self._model, self.background.excerpt.frame)
        except ModelError:  # It is reported where the row can be named.
            return False
        return destination.trees.history.accounts_for_blanks(destination.index, table)


def _predictors(estimator: Any) -> Iterator[tuple[list[Any], Any]]:
    """The estimators at the ends of pipelines and ensembles, each with the steps before it."""
    steps, final = unroll(estimator)
    if isinstance(final, WithOffset):
        inner = [([_OwnColumns(final), *final.steps], final.final)]
    elif is_a(final, "BaseBagging", "RFE"):  # Their members get only some of the columns.
        inner = []
    else:
        inner = [pair for member in members(final) for pair in _predictors(member)] or [([], final)]
    for inner_steps, predictor in inner:
        yield [*steps, *inner_steps], predictor


@dataclass(frozen=True)
class _OwnColumns:
    """A step that leaves out the columns which only an offset reads."""

    model: WithOffset

    def transform(self, rows: pd.DataFrame) -> Any:
        return self.model.own_columns(rows)


class BlankCheck:
    """Counts one table's blanks as it is scanned, and judges them at the end."""

    def __init__(self, trained: TrainedBlanks, reader: Reader) -> None:
        self._trained = trained
        self._background = trained.background
        self._reader = reader
        self._rows = 0
        self._counts: Counter[int] = Counter()  # of the blanks, by column
        self._explained: set[int] = set()  # the columns with a blank in an explained row
        self._unknown_to_encoder: set[int] = set()
        self._examples: dict[int, pd.DataFrame] = {}  # for the columns whose blanks may be new

    def add(self, chunk: Converted, numbers: NumberColumns, used: Mask, explained: Mask) -> None:
        """Count the blanks in a chunk's `used` rows, and note those in `explained` rows."""
        self._rows += int(used.sum())
        is_complete = ~np.isnan(numbers.values).any(axis=1)
        complete = set(np.compress(is_complete, numbers.indexes).tolist())
        for index, column in enumerate(self._reader.columns):
            if index in complete or not column.is_feature:
                continue
            places = np.flatnonzero(pd.isna(chunk.values[index]) & used)
            if not len(places):
                continue
            self._counts[index] += len(places)
            if explained[places].any():
                self._explained.add(index)
            if chunk.status[index][places[0]] == UNSEEN:
                self._unknown_to_encoder.add(index)
            elif index not in self._examples and self._trained.may_be_new(index):
                self._examples[index] = chunk.frame.iloc[places[:_ROWS_FOLLOWED]]

    def verdict(self, derive: Sequence[str]) -> Verdict:
        """A doubt if the model clearly never saw these blanks, or a notice if it may not have.

        `derive` has the formulas that the user gave, which a fix must keep.
        """
        evidence = dict.fromkeys(self._unknown_to_encoder, CONCLUSIVE)
        for index, rows in self._examples.items():
            evidence[index] = self._evidence(index, rows)
        takes_other_blanks = len(evidence) < len(self._counts)
        new = [
            index
            for index in sorted(evidence)
            if evidence[index] >= CONCLUSIVE and not self._may_be_chance(index, takes_other_blanks)
        ]
        if new:
            return Verdict(self._doubt(new, sorted(evidence), derive))
        # An encoder's blanks are listed with the other levels that it never saw.
        doubtful = [index for index in sorted(self._examples) if evidence[index] >= _SUGGESTIVE]
        if not doubtful:
            return Verdict()
        text = (
            f"{self._reader.source.name} has blanks in {self._listed(doubtful)}, and the model "
            "shows no sign of having been trained with any there. They are passed on as blanks."
        )
        return Verdict(notices=[text])

    def _doubt(self, new: list[int], suspects: list[int], derive: Sequence[str]) -> Doubt:
        """The doubt about the `new` columns' blanks, with fixes that fill all the `suspects`.

        Whoever filled the first most likely filled the columns with weaker evidence too.
        """
        if any(map(self._trained.has_levels_from_table, new)):
            where = "in the table"
            fixes = []
        else:
            where = f"with {option('derive', 'COL=FORMULA')}"
            fillable = list(filterfalse(self._trained.has_levels_from_table, suspects))
            fixes = _fills(fillable, self._reader, self._background, derive)
        text = (
            f"{self._reader.source.name} has blanks in {self._listed(new)}, but the model shows "
            "that it never saw one there, so it would treat them arbitrarily. If they were filled "
            f"before training, fill them in the same way {where}. If such rows were dropped, "
            "remove them."
        )
        return Doubt("blanks", text, fixes)

    def _evidence(self, index: int, rows: pd.DataFrame) -> float:
        """The trees' evidence against blanks in one column, with what the background adds.

        A single row reaches few splits. But a background with no blank there was filled as well.
        """
        is_blank = pd.isna(self._background.excerpt.values[index])
        evidence = self._trained.evidence(index, rows, float(is_blank.mean()))
        is_filled = len(is_blank) >= _ROWS_TO_SHOW_FILLING and not is_blank.any()
        is_other_table = self._reader.source is not self._background.reader.source
        return CONCLUSIVE if is_filled and is_other_table and evidence >= _SUGGESTIVE else evidence

    def _may_be_chance(self, index: int, takes_other_blanks: bool) -> bool:
        """Whether so few blanks may just have been absent from training, or hardly matter."""
        are_few = self._counts[index] <= min(_FEW_BLANKS, _SMALL_SHARE * self._rows)
        return are_few and (takes_other_blanks or index not in self._explained)

    def _listed(self, indexes: Sequence[int]) -> str:
        label = self._reader.label
        columns = [
            f"{quote(label(index))} ({count(self._counts[index], 'row')})" for index in indexes
        ]
        return listing(columns, 5)


def _fills(
    indexes: Sequence[int], reader: Reader, background: BackgroundTable, derive: Sequence[str]
) -> list[Fix]:
    """The usual ways to fill these columns: with the background's medians, its means, or zeros."""
    by_column = [
        _formulas(reader.label(index), reader.columns[index], cells)
        for index, cells in zip(indexes, background.columns(indexes), strict=True)
    ]
    ways = dict.fromkeys(zip(*by_column, strict=True))
    return [{"derive": [*way, *derive]} for way in ways]


def _formulas(label: str, column: Column, cells: pd.Series) -> list[str]:
    """A formula for each of the ways to fill one column. Levels repeat their only one."""
    name = in_formula(label)
    source = name
    if column.levels or cells.dtype.kind not in "fiu":
        fillers = [_likeliest_level(column, cells)] * 3
    else:
        numbers = cells[np.isfinite(cells)]
        fillers = [numbers.median(), numbers.astype(float).mean(), 0] if len(numbers) else [0] * 3
        if numbers.isin((0, 1)).all():  # pandas reads True and False with blanks as objects.
            source = f"{name}.astype('float')"
    return [f"{name}={source}.fillna({plain(filler)!r})" for filler in fillers]


def _likeliest_level(column: Column, cells: pd.Series) -> Any:
    """The level that most likely took the place of this column's blanks in training."""
    for level in column.levels:
        if _FILLER_WORDS.fullmatch(str(level)):
            return level
    present = set(cells)
    absent = [level for level in column.levels if level not in present]
    if len(absent) == 1:
        return absent[0]
    if len(cells):
        return cells.mode().iloc[0]
    return column.levels[0] if column.levels else ""
