"""A model's score against the true outcomes, over every row of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.core.arrays import Array, effective_size, quantiles
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, number, option, quote
from xplain_cli.engine import output_named
from xplain_cli.games.metrics import Metric
from xplain_cli.models.adapters.base import RAW
from xplain_cli.models.model import Model, without_labels
from xplain_cli.models.model_code import model_code
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.outcomes import Outcomes, predicting
from xplain_cli.runtime.scanning import Rows

_FOR_CLASSES, _FOR_AMOUNTS = ("log-loss", "brier", "auc"), ("mse", "mae", "poisson")
_ROUNDING = 1e-6  # A probability computed in float32 may lie this far outside 0 to 1.
# A row with less than this share of the weight is lost in the rounding of a sum of the weights.
_LEAST_SHARE = 1e-13


def choose_metric(model: Model, outcomes: Outcomes, options: Options) -> Metric:
    """With `class_`, one of many classes is scored against the rest."""
    labels, classes = outcomes.labels, outcomes.classes
    outputs = [1] if len(classes) == 2 and not outcomes.is_multilabel else range(len(labels))
    if options.class_ is not None:
        outputs = [output_named(options.class_, labels)]
    only_ranks = predicting(model).scale == RAW
    if model.adapter.only_ranks and not classes and options.metric in (None, "auc"):
        return _ranking_metric(outcomes, tuple(outputs))
    name = options.metric or ("auc" if only_ranks else "log-loss" if classes else "mse")
    fitting = ("auc",) if only_ranks else _FOR_CLASSES if classes else _FOR_AMOUNTS + _FOR_CLASSES
    if name not in fitting:
        what = "gives no probabilities" if only_ranks else "is a classifier"
        problem = f"{option('metric', name)} does not suit this model, which {what}"
        raise XplainError(problem, f"choose from {', '.join(fitting)}")
    return Metric(name, tuple(outputs), bool(classes) and not outcomes.is_multilabel)


def _ranking_metric(outcomes: Outcomes, outputs: tuple[int, ...]) -> Metric:
    """AUC for a ranker, whose outcomes may be grades of relevance."""
    grades = outcomes.numbers(pd.Series(outcomes.first))
    grades = grades[np.isfinite(grades)]
    if np.isin(grades, (0, 1)).all():
        return Metric("auc", outputs, has_classes=False)
    lowest = float(grades.min())
    notice(
        f"The model is a ranker, so its score is the AUC of {quote(outcomes.name)} being above "
        f"{number(lowest)}, over all the rows together."
    )
    return Metric("auc", outputs, has_classes=False, lowest_grade=lowest)


def _outcomes_differ(truth: Array, weights: Array) -> bool:
    """Whether the (outputs, rows) truth varies among the rows whose weights count for anything."""
    counts = weights > _LEAST_SHARE * weights.sum()
    return bool(counts.any() and np.ptp(truth[:, counts], axis=1).any())


@dataclass(frozen=True)
class Scores:
    """The rows that have an outcome and a positive weight, in the table's order."""

    metric: Metric
    numbers: Array
    predictions: Array  # (outputs, rows)
    truth: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.numbers)

    def only(self, which: Array) -> "Scores":
        arrays = (self.numbers, self.predictions, self.truth, self.weights)
        return Scores(self.metric, *(each[..., which] for each in arrays))

    @cached_property
    def losses(self) -> Array:
        return self.metric.losses(self.predictions, self.truth, self.weights)

    @property
    def loss(self) -> float:
        return float(np.average(self.losses, weights=self.weights))

    @property
    def score(self) -> float:
        return self.metric.score(self.loss)

    @property
    def can_rank(self) -> bool:
        return _outcomes_differ(self.truth, self.weights)

    @property
    def has_classes(self) -> bool:
        """Whether the outcomes are classes, which a regressor's 0 and 1 are too."""
        return bool(np.isin(self.truth, (0, 1)).all())

    @property
    def has_probabilities(self) -> bool:
        """Whether the predictions can be read as the probabilities of those classes."""
        low, high = self.predictions.min(), self.predictions.max()
        return self.has_classes and bool(low >= -_ROUNDING and high <= 1 + _ROUNDING)

    def mean_of(self, values: Array) -> Array:
        """The weighted mean of (..., rows)."""
        return np.asarray(values @ self.weights / self.weights.sum())

    def under(self, name: str) -> "Scores":
        """The same rows, under the metric of this name."""
        return replace(self, metric=replace(self.metric, name=name))

    @property
    def best_constant_loss(self) -> float:
        """The least loss that giving every row the same prediction can have."""
        if self.metric.name == "mae":
            best = quantiles(self.truth[0], self.weights, [0.5])
        else:
            best = self.mean_of(self.truth)
        return float(self.mean_of(self.constant_losses(best)))

    def constant_losses(self, constant: Array) -> Array:
        """Those of predicting these (outputs,) for every row."""
        predictions = np.broadcast_to(constant[:, None], self.truth.shape)
        return self.metric.losses(predictions, self.truth, self.weights)

    def error_of(self, losses: Array) -> float:
        """The standard error of their mean, if the rows were drawn again."""
        centred = losses - np.average(losses, weights=self.weights)
        spread = np.average(centred**2, weights=self.weights)
        return float(np.sqrt(spread / max(effective_size(self.weights) - 1, 1)))


def is_scored(rows: Rows) -> Array:
    """A mask of the rows that count toward a score: those with an outcome and some weight."""
    assert rows.outcomes is not None
    return np.asarray(~np.isnan(rows.outcomes) & (rows.weights_or_ones > 0))


class Scorecard:
    """Takes a table's rows with their predictions, and keeps a sample of those that are scored."""

    def __init__(
        self, model: Model, metric: Metric, seed: int, side: int = 0, outputs: Sequence[int] = ()
    ) -> None:
        """`side` says which of two compared models it is, and `outputs` which of its are scored."""
        self.model, self.metric, self._side = predicting(model), metric, side
        self._outputs = list(outputs or metric.outputs)
        used = [index for index, each in enumerate(model.columns) if each.is_feature]
        self.sample = Sample(cost.rows_held(len(model.columns)), seed, None if side else used)
        self.parts: list[tuple[Array, ...]] = []
        self.blanks = 0

    def add(self, rows: Rows, predictions: Array) -> None:
        """Add a chunk. The (rows, outputs) `predictions` are those where `is_scored` holds."""
        scored = rows.where(is_scored(rows))
        self.blanks += int((rows.weights_or_ones > 0).sum()) - len(scored)
        if not len(scored):
            return
        if not self.parts and self.metric.name == "log-loss":
            epsilon = _epsilon(self.model, scored.frames[self._side][:1])
            self.metric = replace(self.metric, epsilon=epsilon)
        by_output = predictions[:, self._outputs].T
        self.parts.append(
            (scored.numbers, by_output, np.asarray(scored.outcomes), scored.weights_or_ones)
        )
        self.sample.add(scored)

    def add_cards(self, cards: Sequence["Scorecard"]) -> None:
        self.metric = next((card.metric for card in cards if card.parts), self.metric)
        self.parts += [part for card in cards for part in card.parts]
        self.sample.add_samples([card.sample for card in cards])

    @property
    def can_score(self) -> bool:
        if not self.parts or not self.metric.is_auc:
            return bool(self.parts)
        _, _, outcomes, weights = zip(*self.parts, strict=True)
        truth = self.metric.truth(np.concatenate(outcomes))
        return _outcomes_differ(truth, np.concatenate(weights))

    def read(self, job: Job) -> "Scorecard":
        """Add every row of a job's table."""
        for rows, predictions in job.predictions(wanted=is_scored):
            self.add(rows, predictions[self._side])
        return self

    def scores_of(self, rows: Rows) -> Scores | None:
        """The scores of other rows, or None if none of them has an outcome that can be read."""
        if rows.outcomes is None or not np.isfinite(rows.outcomes).any():
            return None
        rows = rows.take(np.isfinite(rows.outcomes))
        predictions = self.model.predict(rows.frames[self._side])[:, self._outputs].T
        truth = self.metric.truth(np.asarray(rows.outcomes))
        return Scores(self.metric, rows.numbers, predictions, truth, rows.weights_or_ones)

    def scores(self, name: str, options: Options) -> Scores:
        """`name` is the table's."""
        column, metric = quote(options.target), self.metric
        if not self.parts:
            raise XplainError(f"No row of {name} has an outcome in {column}", "give some that do")
        if self.blanks and not self._side:
            notice(
                f"The score leaves out {count(self.blanks, 'row')} of {name} with a blank in "
                f"{column}."
            )
        numbers, scores, outcomes, weights = (
            np.concatenate(e, -1) for e in zip(*self.parts, strict=True)
        )
        found = Scores(metric, numbers, scores, metric.truth(outcomes), weights)
        found = found.only(numbers.argsort(kind="stable"))
        if problem := _misfit(found):
            raise XplainError(
                f"{option('metric', metric.name)} cannot score {name}, where {problem}",
                "choose another metric",
            )
        return found


def _epsilon(model: Model, frame: pd.DataFrame) -> float:
    """The machine epsilon of the type that the model answers in, which `predict` widens."""
    rows = model.start(frame, len(model.steps))
    with model_code():
        answer = np.asarray(without_labels(model.adapter.scores(rows, model.scale)))
    return float(np.finfo(answer.dtype if answer.dtype.kind == "f" else float).eps)


def _misfit(scores: Scores) -> str | None:
    name, low = scores.metric.name, scores.predictions.min()
    if name in _FOR_CLASSES and not scores.has_classes:
        return "the outcomes are not all 0 or 1"
    if name == "auc" and not scores.can_rank:
        if np.ptp(scores.truth, axis=1).any():
            return "one outcome has practically all of the weight"
        return "every outcome is the same"
    if name in ("log-loss", "brier") and not scores.has_probabilities:
        return "the predictions are not all between 0 and 1"
    if name == "poisson" and (low <= 0 or scores.truth.min() < 0):
        return "an outcome is negative or a prediction is not positive"
    return None
