"""A linear model or network that was trained on scaled columns, and is given the raw ones.

Such a model keeps no statistics of its training table, so the evidence is in its outputs. They are
compared with those of a rival reading, in which the table's own columns are scaled first. There is
a doubt if the outputs are absurd as the table stands, and sensible once it is scaled:

- They lie far from a spare column that the scaled table predicts, which must be the outcome.
- Or, where no column is the outcome, nearly every probability is 0 or 1.

A model that was rightly trained on raw columns gives nonsense on scaled ones, so poor predictions
alone, as under drift, raise no doubt.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import ModelError
from xplain_cli.core.feedback import Doubt
from xplain_cli.core.text import option, quote
from xplain_cli.models.adapters.base import RAW, VALUE
from xplain_cli.models.chain.steps import steps_in_front
from xplain_cli.models.links import softmax
from xplain_cli.models.memory import failed_in_training
from xplain_cli.models.model import Model
from xplain_cli.models.parts import runs_unknown_code
from xplain_cli.schema.doubts.observation import are_whole
from xplain_cli.schema.doubts.scale import span
from xplain_cli.schema.outcomes import Outcome, OutcomeFit, as_outcomes
from xplain_cli.schema.reader import Reader
from xplain_cli.schema.spare_columns import SpareColumn, spare_columns

# Fewer rows give no mean and deviation to scale by.
_FEWEST_ROWS = 20
# More rows add time and no evidence.
_MOST_ROWS = 1000
# Each rival reading is a copy of the sample, which this keeps small.
_WIDEST = 5000
# A scaled column's mean and deviation stay below this, even after heavy drift.
_LARGEST_SCALED = 4

# The limits below were chosen on the tuning set of `scripts/benchmarks/bench_doubts.py`.
# A probability this near to 0 or 1 is saturated.
_SATURATED = 1e-6
# The share of rows that must be saturated.
_NEARLY_ALL = 0.9
# A sure model, on an extreme segment, has logits in the tens. A lost scaler gives hundreds, which
# still saturate when every input is divided by this.
_SHRINKING = 5
# Losses are multiples of the best constant's. Above this one, the outputs are ten deviations from a
# column, which no drift explains.
_ABSURD = 100
# The table's own statistics are not quite training's, so the rival's loss may be as high as this.
_NEAR = 4.0
# The rival must divide the loss by this.
_GAIN = 2.5
# By chance, a correlation over n rows seldom exceeds this over the square root of n.
_STANDARD_ERRORS = 3.5


@dataclass(frozen=True)
class _Inputs:
    """Rows as they reach the estimator that was saved."""

    model: Model
    steps_done: int
    rows: pd.DataFrame | FloatArray
    places: list[int]  # of the columns that hold numbers
    numbers: FloatArray  # (rows, places)

    def outputs(self, numbers: FloatArray) -> FloatArray:
        """The model's values or probabilities, with `numbers` in place of the rows' own."""
        table = pd.DataFrame(self.rows).copy()
        table[table.columns[self.places]] = numbers
        rows = table if isinstance(self.rows, pd.DataFrame) else table.to_numpy()
        scores = self.model.finish(rows, self.steps_done)
        if self.model.scale == RAW:
            # Two classes have the scores -s and s, where s is the logit.
            return softmax(scores.T / (2 if self.model.two_classes else 1)).T
        return scores


def lost_scaler(model: Model, reader: Reader, rows: pd.DataFrame) -> Doubt | None:
    """The doubt, if any, for a model that remembers nothing and a sample of the table's rows."""
    # The spare columns are at hand only for the table's first chunk.
    rows = rows[rows.index.isin(reader.source.first.cells.index)]
    rows = rows.iloc[:: 1 + len(rows) // _MOST_ROWS]
    # A function is the user's own code, and its calls may be costly.
    if len(rows) < _FEWEST_ROWS or runs_unknown_code(steps_in_front(model.estimator)[1]):
        return None
    evidence = None
    # If the model refuses a row, that is reported where the row can be named.
    with suppress(ModelError), np.errstate(all="ignore"):
        inputs = _inputs(model, rows)
        if inputs is not None and _are_raw(inputs.numbers):
            evidence = _evidence(inputs, spare_columns(reader, rows.index))
    if evidence is None:
        return None
    return Doubt(
        "scale",
        f"The model seems to have been trained on scaled columns, and those of "
        f"{reader.source.name} are raw. {evidence} Give the scaler that was fitted in training "
        f"with {option('prepare', 'STEP')}, or scale the table as training did.",
    )


def _inputs(model: Model, frame: pd.DataFrame) -> _Inputs | None:
    """The rows as they reach the saved estimator, or None if it takes no table of numbers."""
    steps_done = len(steps_in_front(model.estimator)[0])
    rows = model.start(frame, steps_done)
    if sparse.issparse(rows) or np.ndim(rows) != 2 or rows.shape[1] > _WIDEST:
        return None
    table = pd.DataFrame(rows).infer_objects()
    # Numbers that go to an encoder are labels, which scaling would make unknown to it.
    encoded = {column.name for column in model.columns if column.levels and not steps_done}
    places = [
        place
        for place, (name, dtype) in enumerate(table.dtypes.items())
        if dtype.kind in "fiub" and name not in encoded
    ]
    if not places or not table.columns.is_unique:
        return None
    numbers = table.iloc[:, places].to_numpy(float, na_value=np.nan)
    return _Inputs(model, steps_done, rows, places, numbers)


def _are_raw(numbers: FloatArray) -> bool:
    """Whether some column holds large numbers, or counts, which no scaler gives."""
    for column in numbers.T:
        values = column[np.isfinite(column)]
        if not len(values):
            continue
        is_large = max(abs(values.mean()), values.std()) > _LARGEST_SCALED
        if is_large or (are_whole(values) and values.max() > 1):
            return True
    return False


def _scaled(numbers: FloatArray) -> Iterator[FloatArray]:
    """Yields the columns standardised, the same with flags left alone, and between 0 and 1."""
    table = pd.DataFrame(numbers)
    standardised = ((table - table.mean()) / table.std(ddof=0).replace(0, 1)).to_numpy()
    yield standardised
    is_flag = table.isin([0, 1]).all().to_numpy()
    if is_flag.any():
        yield np.where(is_flag, numbers, standardised)
    yield ((table - table.min()) / (table.max() - table.min()).replace(0, 1)).to_numpy()


def _evidence(inputs: _Inputs, spare: Sequence[SpareColumn]) -> str | None:
    """A sentence on what shows that a scaler is lost, if anything does."""
    model = inputs.model
    if model.scale == VALUE and not spare:
        return None
    present = inputs.outputs(inputs.numbers)
    is_classifier = bool(model.adapter.classes or model.two_classes)
    if model.adapter.multilabel or (model.scale != VALUE and not is_classifier):
        return None
    if failed_in_training(model.adapter.estimator):
        return None
    outcomes = [outcome for column in spare for outcome in as_outcomes(column, model, present)]
    fits = [outcome.fit(present) for outcome in outcomes]
    if any(fit.loss < 1 for fit in fits):
        return None  # The model predicts a column as the table stands.
    is_saturated = is_classifier and _saturated_share(present) >= _NEARLY_ALL
    if not outcomes and not is_saturated:
        return None

    rivals = [inputs.outputs(numbers) for numbers in _scaled(inputs.numbers)]
    for outcome, fit in zip(outcomes, fits, strict=True):
        if any(_shows_lost_scaler(outcome, outcome.fit(rival), fit) for rival in rivals):
            return _far_from(_best_predicted(outcomes, rivals), present)
    if (
        is_saturated
        and any(_saturated_share(rival) < 0.5 for rival in rivals)
        and _saturated_share(inputs.outputs(inputs.numbers / _SHRINKING)) > 0.5
    ):
        return (
            f"For {_saturated_share(present):.0%} of the rows its probability is within a "
            "millionth of 0 or 1, which is no longer so once the columns are scaled."
        )
    return None


def _saturated_share(probabilities: FloatArray) -> float:
    return float(np.mean(probabilities.max(axis=1) > 1 - _SATURATED))


def _shows_lost_scaler(outcome: Outcome, rival: OutcomeFit, present: OutcomeFit) -> bool:
    """Whether the rival reading predicts this column, and the present one is far from it."""
    by_chance = _STANDARD_ERRORS / np.sqrt(len(outcome.values))
    # With one dominant column, scaling moves the outputs and leaves their correlation as it was.
    is_absurd = present.loss > _ABSURD and rival.loss < 1
    return (
        present.loss > _GAIN * rival.loss
        and rival.loss < _NEAR
        and rival.correlation > by_chance
        and (rival.correlation > present.correlation or is_absurd)
    )


def _best_predicted(outcomes: Sequence[Outcome], rivals: Sequence[FloatArray]) -> Outcome:
    """The likeliest outcome. A column that is only related to it may show a lost scaler too."""
    return min(outcomes, key=lambda outcome: min(outcome.fit(rival).loss for rival in rivals))


def _far_from(outcome: Outcome, outputs: FloatArray) -> str:
    mended = "It predicts that column once the others are scaled."
    if outcome.are_classes:
        return f"It predicts {quote(outcome.name)} far worse than a constant would. {mended}"
    return (
        f"Its predictions run from {span(outputs.min(), outputs.max())}, and miss the values of "
        f"{quote(outcome.name)} by more than a constant would. {mended}"
    )
