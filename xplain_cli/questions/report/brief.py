"""The report's opening: what is predicted, for which rows, how well, and what drives it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.labels import Target, label_words, matching_label
from xplain_cli.core.text import count, listing, shorten
from xplain_cli.models.adapters.base import PROBABILITY, VALUE
from xplain_cli.models.model import Model
from xplain_cli.questions.report.names import shorten_apart
from xplain_cli.questions.summary.answer import Summary, strongest
from xplain_cli.render.wording import Digits
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.outcomes import predicting
from xplain_cli.schema.outcomes import FEWEST_ROWS, Outcome, as_outcomes
from xplain_cli.schema.spare_columns import SpareColumn, spare_columns

_LEADING = 3  # features that get a sentence
# This bounds the predictions that are made only to name a column.
_MOST_ROWS_COMPARED = 2000
# The share of a column's variance that the predictions must account for. A weak but useful
# classifier reaches it, and a column that is only related to the outcome seldom does.
_LEAST_FIT = 0.15


class OutcomeColumn(NamedTuple):
    """The column that the model predicts."""

    name: str | None
    is_known: bool  # The user named it. Otherwise it is only likely.


def outcome_column(job: Job) -> OutcomeColumn:
    """The target if one was given, or else the only spare column that the predictions fit.

    A spare column is one of the file's that the model does not take.
    """
    table = job.table
    if table.outcomes is not None:
        return OutcomeColumn(table.outcomes.name, is_known=True)
    # Spare columns are at hand for the table's first chunk only.
    rows = next(table.chunks(0, None))
    if not len(rows):
        return OutcomeColumn(None, is_known=False)
    # Evenly spaced, so that a file that is sorted by its outcome shows every class.
    rows = rows.take(slice(None, None, math.ceil(len(rows) / _MOST_ROWS_COMPARED)))

    model = predicting(job.engine.model)
    predictions = model.predict(rows.frames[0])
    # A function does not state its scale, so the number of outputs says whether they are classes.
    model = replace(model, scale=VALUE if predictions.shape[1] == 1 else PROBABILITY)
    fitting = [
        column.name.strip()
        for column in spare_columns(table.where.reader, pd.Index(rows.numbers))
        if any(_fits(outcome, predictions) for outcome in _readings(column, model, predictions))
    ]
    return OutcomeColumn(fitting[0] if len(fitting) == 1 else None, is_known=False)


def _readings(column: SpareColumn, model: Model, predictions: FloatArray) -> Iterator[Outcome]:
    """The ways to read a column as the outcome of these (rows, outputs) predictions."""
    yield from as_outcomes(column, model, predictions)
    # Where these rows lack a rare class, only the model's labels can place the other classes.
    labels = model.labels(predictions)
    levels = column.cells.dropna().unique()
    if not 1 < len(levels) < len(labels):
        return
    places = {level: matching_label(str(level), labels) for level in levels}
    classes = [places.get(cell) for cell in column.cells]
    known = [place for place in classes if place is not None]
    if len(known) >= FEWEST_ROWS and len(set(known)) > 1:
        is_known = np.array([place is not None for place in classes])
        yield Outcome(column.name, is_known, np.eye(len(labels))[known], are_classes=True)


def _fits(outcome: Outcome, predictions: FloatArray) -> bool:
    """Whether it is known in at least half the rows, and the (rows, outputs) predictions fit it."""
    # Under log loss, a few confident mistakes, such as a tree's, would hide a good fit.
    by_squared_error = replace(outcome, are_classes=False).fit(predictions)
    return bool(outcome.is_known.mean() >= 0.5 and 1 - by_squared_error.loss >= _LEAST_FIT)


def what_is_predicted(summary: Summary, outcome: OutcomeColumn) -> str:
    """A sentence on what the model gives, and another if the outcome's name is not certain."""
    classes = [of_class.class_ for of_class in summary.classes]
    scale = summary.setting.scale
    column = shorten(outcome.name or "", 60)
    if classes[0] is None or isinstance(classes[0], Target):
        what = {"raw": "a raw score", "probability": "a probability"}.get(scale, "a number")
        if outcome.is_known:
            what += f" for {column}"
        if classes[0] is not None:
            what += f" (its {listing([label_words(str(class_)) for class_ in classes], 6)})"
    else:
        labels = listing([f"“{shorten(str(class_), 40)}”" for class_ in classes], 6)
        if 1 < len(classes) <= 6:
            labels = " or ".join(labels.rsplit(", ", 1))
        what = "the probability that" if scale == "probability" else "a raw score for whether"
        what += f" {column if outcome.is_known else 'its outcome'} is {labels}"

    sentence = f"For each row, the model gives {what}."
    if outcome.is_known:
        return sentence
    if not outcome.name:
        return f"{sentence} The model does not record what that outcome is called."
    guess = f"The outcome appears to be the column {column}, since the predictions fit it."
    return f"{sentence} {guess}"


def which_rows(job: Job, summary: Summary, name: str) -> str:
    """A phrase, such as "1,695 of the 7,043 rows of a.csv, those where …"."""
    size = job.table.size
    kept = summary.rows_in_file
    how_many = "all" if kept == size else f"{kept:,} of the"
    phrase = f"{how_many} {count(size, 'row')} of {name}"
    if job.table.where.conditions:
        phrase += f", those where {job.table.where}"
    if summary.rows < kept:
        phrase += f", estimated from a random sample of {summary.rows:,}"
    return phrase


def drivers(summary: Summary) -> list[str]:
    """Say how far each leading feature moves the prediction, leaving out any that does not.

    With one class or output, a second sentence names the values that push it most up and down.
    """
    sizes = summary.sizes.values
    digits = Digits.fitting(sizes)
    sentences = []
    for feature in np.argsort(-sizes, kind="stable")[:_LEADING].tolist():
        size = digits.plain(sizes[feature])
        if summary.setting.scale == "probability":
            size = f"{100 * sizes[feature]:.1f} percentage points"
        text = (
            f"{shorten(summary.features[feature], 80)} moves the prediction by {size} on average."
        )
        effects = strongest(summary.classes[0].effects[feature])
        values = shorten_apart([effect.value if effect else "" for effect in effects], 60)
        pushes = zip(("up", "down"), values, effects, strict=True)
        parts = [f"{way} most by “{value}”" for way, value, effect in pushes if effect]
        if parts and len(summary.classes) == 1:
            text += f" The prediction is pushed {', and '.join(parts)}."
        if sizes[feature]:
            sentences.append(text)
    return sentences
