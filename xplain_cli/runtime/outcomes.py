"""The columns that `weight` and `target` name, read as one number for each row."""

from dataclasses import replace

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import Fix, XplainError
from xplain_cli.core.labels import Target, matching_label
from xplain_cli.core.options import Options
from xplain_cli.core.records import plain
from xplain_cli.core.text import loose, names, option, quote
from xplain_cli.io.source import RawChunk
from xplain_cli.models.model import Model
from xplain_cli.runtime.cells import Cells
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.reader import Reader


def predicting(model: Model) -> Model:
    """The model with its link, also under `raw`."""
    return replace(model, scale=model.adapter.scale(False))


class Weights(Cells):
    def __call__(self, raw: RawChunk) -> Array:
        return self.numbers(raw.cells[self.position])

    @property
    def all_zero(self) -> XplainError:
        problem = (
            f"In column {quote(self.name)} of {self.reader.source.name}, every row that counts "
            "has a weight of 0"
        )
        return XplainError(problem, "give some a positive weight")

    def check(self, raw: RawChunk, weights: Array, used: Array) -> None:
        for place in np.flatnonzero(used & ~((weights >= 0) & (weights < np.inf)))[:1]:
            cell = quote(plain(raw.cells[self.position].iloc[place]))
            raise XplainError(
                f"Row {raw.cells.index[place]} of {self.reader.source.name} has "
                f"{'a blank' if np.isnan(weights[place]) else cell} for its weight, in column "
                f"{quote(self.name)}",
                "give each row a weight of 0 or more",
            )


class Outcomes(Cells):
    """A regressor's are numbers, and a classifier's the places of its classes. A blank is NaN."""

    def __init__(self, schema: Schema, reader: Reader, position: int, options: Options) -> None:
        super().__init__(reader, position)
        model = predicting(schema.model)
        self.labels = labels = model.labels(model.predict(schema.good_row))
        self.is_multilabel = model.adapter.multilabel
        if len(labels) > 1 and (self.is_multilabel or isinstance(labels[0], Target)):
            if options.class_ is None:
                raise XplainError(
                    f"{option('target')} needs one output, and the model has {names(labels)}",
                    f"choose it with {option('class_')}",
                )
            labels = ["0", "1"] if self.is_multilabel else [None]
        self.classes = [] if labels == [None] else labels

    def __call__(self, raw: RawChunk) -> Array:
        cells = raw.cells[self.position]
        if not self.classes:
            return self.numbers(cells)
        codes, distinct = pd.factorize(cells)
        return np.asarray(np.take([*map(self._place, distinct.astype(object)), np.nan], codes))

    def _place(self, cell: object) -> float:
        place = matching_label(str(plain(cell)), self.classes)
        return place if place is not None else np.nan if self.is_blank(cell) else np.inf

    def check(self, raw: RawChunk, outcomes: Array, used: Array) -> None:
        for place in np.flatnonzero(used & np.isinf(outcomes))[:1]:
            cell = str(plain(raw.cells[self.position].iloc[place]))
            problem = (
                f"Row {raw.cells.index[place]} of {self.reader.source.name} has {quote(cell)} in "
                f"column {quote(self.name)}, which is "
            )
            problem += (
                f"none of the model's classes, {names(self.classes)}"
                if self.classes
                else "no number"
            )
            if renamings := self._renamings():
                hint = f"name the classes in the model's order with {option('classes')}"
                raise XplainError(problem, hint, renamings)
            hint = f"correct it, or read it as a blank with {option('missing', quote(cell))}"
            raise XplainError(problem, hint)

    def _renamings(self) -> list[Fix]:
        """For a model trained on codes: the column's labels as an encoder would number them."""
        texts = [str(plain(cell)).strip() for cell in self.first if not self.is_blank(cell)]
        labels = sorted({loose(text): text for text in reversed(texts)}.values())
        codes = [matching_label(str(code), self.classes) for code in range(len(self.classes))]
        is_coded = codes == list(range(len(labels)))
        if not is_coded or self.is_multilabel:
            return []
        is_clear = len(labels) > 2 or list(map(loose, labels)) in (["no", "yes"], ["n", "y"])
        return [{"classes": each} for each in ([labels] if is_clear else [labels, labels[::-1]])]
