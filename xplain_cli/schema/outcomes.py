"""Read a spare column as the outcome that a model predicts, and measure how well it does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, Mask
from xplain_cli.models.adapters.base import VALUE
from xplain_cli.models.model import Model
from xplain_cli.schema.spare_columns import SpareColumn

# Fewer known outcomes say nothing of a model's fit.
FEWEST_ROWS = 20


@dataclass(frozen=True)
class OutcomeFit:
    """How well some outputs predict a column."""

    loss: float  # as a multiple of the best constant's
    correlation: float


@dataclass(frozen=True)
class Outcome:
    """A spare column, read as what the model predicts."""

    name: str
    is_known: Mask  # (rows,)
    values: (
        FloatArray  # (known rows, outputs): numbers, or 1 for a row's class and 0 for the others
    )
    are_classes: bool

    def fit(self, outputs: FloatArray) -> OutcomeFit:
        """Score (rows, outputs) predictions against the column, on the rows where it is known."""
        outputs = outputs[self.is_known]
        constant = self.values.mean(axis=0)
        centred = self.values - constant
        deviations = outputs - outputs.mean(axis=0)
        size = np.linalg.norm(centred) * np.linalg.norm(deviations)
        correlation = np.sum(centred * deviations) / size if size else 0.0
        return OutcomeFit(self._loss(outputs) / self._loss(constant), float(correlation))

    def _loss(self, outputs: FloatArray) -> float:
        """The log loss for classes, and otherwise the squared error."""
        if self.are_classes:
            return float(-np.sum(self.values * np.log(np.maximum(outputs, 1e-15))))
        return float(np.sum((self.values - outputs) ** 2))


def as_outcomes(column: SpareColumn, model: Model, outputs: FloatArray) -> Iterator[Outcome]:
    """Yields the ways in which training could have made its target from this column."""
    if model.scale == VALUE:
        is_known = ~np.isnan(column.numbers)
        values = column.numbers[is_known, None]
        if outputs.shape[1] == 1 and len(values) >= FEWEST_ROWS and np.ptp(values) > 0:
            yield Outcome(column.name, is_known, values, are_classes=False)
            if values.min() >= 0:
                logs = np.log1p(values)
                yield Outcome(column.name, is_known, logs, are_classes=False)
        return

    is_numeric = np.isfinite(column.numbers).mean() > 0.5
    texts = column.cells.astype(str).str.strip().where(column.cells.notna(), "")
    labels = column.numbers if is_numeric else texts.mask(texts == "")
    codes, levels = pd.factorize(labels, sort=True)
    is_known = codes >= 0
    if len(levels) == outputs.shape[1] and is_known.sum() >= FEWEST_ROWS:
        indicators = np.eye(len(levels))[codes[is_known]]
        yield Outcome(column.name, is_known, indicators, are_classes=True)
        if len(levels) == 2 and not is_numeric:  # Either word may have been coded as 1.
            yield Outcome(column.name, is_known, indicators[:, ::-1], are_classes=True)
