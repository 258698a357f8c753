"""Predicting as work for a pass over the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.core.arrays import FloatArray, Mask
from xplain_cli.core.errors import ModelError, changed_in_worker
from xplain_cli.models.model import Model
from xplain_cli.models.parts import runs_unknown_code
from xplain_cli.runtime.passes import Work
from xplain_cli.runtime.scanning import Rows

ROWS_TO_CHECK_COPY = 64  # between a model and its copy in a worker, as for a game
_ROUNDING = 1e-5  # of the largest prediction, which allows for models that compute in float32
# The cost model cannot see into a user's code. Tasks of this size spread a slow function over the
# cores, and are still large enough to hide what each call to a quick one costs.
_ROWS_FOR_UNKNOWN_CODE = 10_000


@dataclass(frozen=True)
class Predictor:
    """A model that checks itself when it is copied to a worker.

    Another process imports the model's code afresh, and that may have been edited.
    """

    model: Model
    trial_rows: pd.DataFrame  # a few that the model takes

    def __call__(self, frame: pd.DataFrame) -> FloatArray:
        """(rows, outputs) predictions."""
        return self.model.predict(frame)

    def __reduce__(self) -> tuple[Any, ...]:
        return _checked_copy, (self.model, self.trial_rows, self(self.trial_rows))

    @property
    def rows_per_task(self) -> int:
        rows = max(1, int(cost.SECONDS_PER_TASK / self.model.adapter.seconds_per_row()))
        if runs_unknown_code(self.model.estimator):
            return min(rows, _ROWS_FOR_UNKNOWN_CODE)
        return rows


def _checked_copy(model: Model, trial_rows: pd.DataFrame, expected: FloatArray) -> Predictor:
    """Rebuild a pickled `Predictor`, and raise unless it still gives the `expected` predictions."""
    differences = np.abs(model.predict(trial_rows) - expected)
    if (differences > _ROUNDING * np.abs(expected).max(axis=0)).any():
        raise changed_in_worker()
    return Predictor(model, trial_rows)


def predictors_of(models: Sequence[Model], sample: Rows) -> list[Predictor]:
    """A predictor for each model. `sample` has rows that they take, as each one reads them."""
    frames = sample.take(slice(ROWS_TO_CHECK_COPY)).frames
    return [Predictor(model, frame) for model, frame in zip(models, frames, strict=True)]


def prediction_work(
    predictors: Sequence[Predictor], wanted: Callable[[Rows], Mask] | None = None
) -> Work[list[FloatArray]]:
    """Work whose answer is each model's (rows, outputs) predictions for a whole chunk.

    `wanted` gives a mask of the rows to predict. The predictions then leave out the other rows.
    """
    return Work(
        "Predicting",
        partial(_predict, predictors, wanted),
        rows_per_task=min(predictor.rows_per_task for predictor in predictors),
        join=_join_predictions,
    )


def trial_work(predictors: Sequence[Predictor]) -> Work[bool]:
    """Work whose answer is whether every model takes a task's rows."""
    rows_per_task = min(predictor.rows_per_task for predictor in predictors)
    return Work("Trying every row", partial(_takes_all, predictors), rows_per_task)


def _takes_all(predictors: Sequence[Predictor], rows: Rows, threads: int) -> bool:
    try:
        _predict(predictors, None, rows, threads)
    except ModelError:
        return False
    return True


def _predict(
    predictors: Sequence[Predictor],
    wanted: Callable[[Rows], Mask] | None,
    rows: Rows,
    _threads: int,
) -> list[FloatArray]:
    """Each model's (rows, outputs) predictions for one task's `wanted` rows."""
    if wanted is not None:
        rows = rows.where(wanted(rows))
    if not len(rows):  # Most models refuse an empty table.
        return [np.empty((0, 0)) for _ in predictors]
    return [predictor(frame) for predictor, frame in zip(predictors, rows.frames, strict=True)]


def _join_predictions(by_task: list[list[FloatArray]]) -> list[FloatArray]:
    """Stack the tasks' predictions, into one array for each model."""
    with_rows = [predictions for predictions in by_task if len(predictions[0])] or by_task
    return [np.concatenate(parts) for parts in zip(*with_rows, strict=True)]
