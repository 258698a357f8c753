"""The columns that `weight` and `target` name, read as one number for each row."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, Mask
from xplain_cli.core.errors import Fix, XplainError
from xplain_cli.core.labels import Target, matching_label
from xplain_cli.core.options import Options
from xplain_cli.core.records import plain
from xplain_cli.core.text import loose, names, option, quote
from xplain_cli.io.numbers import is_number
from xplain_cli.io.source import RawChunk
from xplain_cli.models.model import Model
from xplain_cli.runtime.cells import Cells
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.reader import Reader

# Weights are kept within 2 to the power of ± this. Their squares, also times a squared prediction
# and summed over many rows, then stay well inside a float's range of 2 to the power of ±1022.
_WIDEST_EXPONENT = 350
# Weights from about 1e-15 to 1e15 are so far from those limits that they are used as they are.
_ORDINARY_EXPONENT = 50


def predicting(model: Model) -> Model:
    """The same model on the scale of its predictions, after the link function even under `raw`."""
    return replace(model, scale=model.adapter.scale(False))


class Weights(Cells):
    """Row weights, in a unit in which their sums and squares neither overflow nor vanish.

    Only the ratios of weights matter. The unit is a power of two, so it changes none of them.
    """

    def __call__(self, raw: RawChunk) -> FloatArray:
        """(rows,) a chunk's weights. The positive ones are rescaled, and `check` judges them."""
        weights = self.numbers(raw.cells[self.position])
        scaled = np.ldexp(np.maximum(weights, 0), -self._unit_exponent)
        # A weight this small counts for nothing beside the largest, but its row is still a row.
        return np.where(weights > 0, np.maximum(scaled, 2.0**-_WIDEST_EXPONENT), weights)

    def _exponents(self, raw: RawChunk) -> list[int]:
        """The binary exponents of a chunk's smallest and largest positive weights, if any."""
        weights = self.numbers(raw.cells[self.position])
        positive = weights[(weights > 0) & (weights < np.inf)]
        if not len(positive):
            return []
        return [math.frexp(positive.min())[1], math.frexp(positive.max())[1]]

    @cached_property
    def _unit_exponent(self) -> int:
        """The unit's power of two. The whole table is read only if its first chunk is unusual."""
        source = self.reader.source
        first = self._exponents(source.first)
        if first and max(map(abs, first)) <= _ORDINARY_EXPONENT:
            return 0
        exponents = [exponent for raw in source.chunks() for exponent in self._exponents(raw)]
        if not exponents:
            return 0
        # The weights are centred on 1. If they span too much for that, the largest are kept exact.
        middle = (min(exponents) + max(exponents)) // 2
        return max(middle, max(exponents) - _WIDEST_EXPONENT)

    @property
    def all_zero(self) -> XplainError:
        """The error to raise if no row has a positive weight."""
        problem = (
            f"In column {quote(self.name)} of {self.reader.source.name}, every row that counts "
            "has a weight of 0"
        )
        return XplainError(problem, "give some a positive weight")

    def check(self, raw: RawChunk, weights: FloatArray, used: Mask) -> None:
        """Raise for the first `used` row whose weight is no number, negative or too large."""
        is_valid = (weights >= 0) & (weights <= 2.0**_WIDEST_EXPONENT)
        for place in np.flatnonzero(used & ~is_valid)[:1]:
            cell = quote(plain(raw.cells[self.position].iloc[place]))
            hint = "give each row a weight of 0 or more"
            if 0 < weights[place] < np.inf:
                hint = "correct it, since it is over 1e90 times the weights of the first rows"
            raise XplainError(
                f"Row {raw.cells.index[place]} of {self.reader.source.name} has "
                f"{'a blank' if np.isnan(weights[place]) else cell} for its weight, in column "
                f"{quote(self.name)}",
                hint,
            )


class Outcomes(Cells):
    """The `target` column, read as numbers. A blank is NaN, and an unreadable cell is infinity.

    For a classifier, a cell's number is the position of its label in `classes`. For a regressor,
    `classes` is empty.
    """

    def __init__(self, schema: Schema, reader: Reader, position: int, options: Options) -> None:
        super().__init__(reader, position)
        model = predicting(schema.model)
        labels = model.labels(model.predict(schema.good_row))
        self.labels = labels
        self.is_multilabel = model.adapter.multilabel
        if len(labels) > 1 and (self.is_multilabel or isinstance(labels[0], Target)):
            if options.class_ is None:
                raise XplainError(
                    f"{option('target')} needs one output, and the model has {names(labels)}",
                    f"choose it with {option('class_')}",
                )
            labels = ["0", "1"] if self.is_multilabel else [None]
        self.classes = [] if labels == [None] else labels

    def __call__(self, raw: RawChunk) -> FloatArray:
        cells = raw.cells[self.position]
        if not self.classes:
            return self.numbers(cells)
        codes, distinct = pd.factorize(cells)
        return np.asarray(np.take([*map(self._place, distinct.astype(object)), np.nan], codes))

    def _place(self, cell: object) -> float:
        """The position of a cell's class: NaN for a blank, and infinity for any other cell."""
        place = matching_label(str(plain(cell)), self.classes)
        if place is not None:
            return place
        return np.nan if self.is_blank(cell) else np.inf

    def check(self, raw: RawChunk, outcomes: FloatArray, used: Mask) -> None:
        """Raise for the first `used` row whose outcome could not be read."""
        for place in np.flatnonzero(used & np.isinf(outcomes))[:1]:
            cell = str(plain(raw.cells[self.position].iloc[place]))
            problem = (
                f"Row {raw.cells.index[place]} of {self.reader.source.name} has {quote(cell)} in "
                f"column {quote(self.name)}, which is "
            )
            if self.classes:
                problem += f"none of the model's classes, {names(self.classes)}"
            else:
                problem += "no number"
            renamings = self._renamings()
            if renamings:
                hint = f"name the classes in the model's order with {option('classes')}"
                raise XplainError(problem, hint, renamings)
            hint = f"correct it, or read it as a blank with {option('missing', quote(cell))}"
            raise XplainError(problem, hint)

    def _renamings(self) -> list[Fix]:
        """Fixes that name the classes of a model trained on the codes 0, 1, and so on.

        They list the column's labels sorted, as a label encoder would number them. Two labels are
        offered in both orders, unless they are no and yes.
        """
        texts = [str(plain(cell)).strip() for cell in self.first if not self.is_blank(cell)]
        labels = sorted({loose(text): text for text in reversed(texts)}.values())
        codes = [matching_label(str(code), self.classes) for code in range(len(self.classes))]
        is_coded = codes == list(range(len(labels)))
        if not self.classes:  # One output may be the probability of the second of two classes.
            is_coded = len(labels) == 2 and not any(map(is_number, labels))
        if not is_coded or self.is_multilabel:
            return []
        is_clear = len(labels) > 2 or list(map(loose, labels)) in (["no", "yes"], ["n", "y"])
        orders = [labels] if is_clear else [labels, labels[::-1]]
        return [{"classes": order} for order in orders]
