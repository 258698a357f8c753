"""A model's score against the true outcomes, over every row of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask, effective_size, quantiles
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

_METRICS_FOR_CLASSES = ("log-loss", "brier", "auc")
_METRICS_FOR_AMOUNTS = ("mse", "mae", "poisson")
_ROUNDING = 1e-6  # A probability computed in float32 may lie this far outside 0 to 1.
# A row with less than this share of the weight is lost in the rounding of a sum of the weights.
_LEAST_SHARE = 1e-13


def choose_metric(model: Model, outcomes: Outcomes, options: Options) -> Metric:
    """The metric that was asked for, or the model's default, with the outputs that it scores.

    With `options.class_`, one of many classes is scored against the rest.
    """
    classes = outcomes.classes
    if options.class_ is not None:
        outputs: tuple[int, ...] = (output_named(options.class_, outcomes.labels),)
    elif len(classes) == 2 and not outcomes.is_multilabel:
        outputs = (1,)
    else:
        outputs = tuple(range(len(outcomes.labels)))

    lacks_probabilities = predicting(model).scale == RAW
    if model.adapter.only_ranks and not classes and options.metric in (None, "auc"):
        return _ranking_metric(outcomes, outputs)

    # The first that suits the model is its default.
    if lacks_probabilities:
        suitable: tuple[str, ...] = ("auc",)
    elif classes:
        suitable = _METRICS_FOR_CLASSES
    else:  # A regressor may predict outcomes of 0 and 1.
        suitable = _METRICS_FOR_AMOUNTS + _METRICS_FOR_CLASSES
    name = options.metric or suitable[0]
    if name not in suitable:
        reason = "gives no probabilities" if lacks_probabilities else "is a classifier"
        problem = f"{option('metric', name)} does not suit this model, which {reason}"
        raise XplainError(problem, f"choose from {', '.join(suitable)}")
    return Metric(name, outputs, has_classes=bool(classes) and not outcomes.is_multilabel)


def _ranking_metric(outcomes: Outcomes, outputs: tuple[int, ...]) -> Metric:
    """AUC for a ranker. Of several grades of relevance, all but the lowest count as relevant."""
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


def _outcomes_differ(truth: FloatArray, weights: FloatArray) -> bool:
    """Whether the (outputs, rows) truth varies among the rows whose weights count for anything."""
    is_counted = weights > _LEAST_SHARE * weights.sum()
    return bool(is_counted.any() and np.ptp(truth[:, is_counted], axis=1).any())


@dataclass(frozen=True)
class Scores:
    """A model's predictions beside the true outcomes, from which a metric gives its score.

    It holds the rows that have an outcome and a positive weight, in the table's order.
    """

    metric: Metric
    numbers: IndexArray  # (rows,) the rows' numbers in the table
    predictions: FloatArray  # (outputs, rows) Two classes share one output.
    truth: FloatArray  # (outputs, rows) the outcome itself, or 1 for its class and 0 for others
    weights: FloatArray  # (rows,)

    def __len__(self) -> int:
        return len(self.numbers)

    def only(self, which: Array) -> "Scores":
        """The rows that a mask or an array of places selects."""
        return Scores(
            self.metric,
            self.numbers[which],
            self.predictions[:, which],
            self.truth[:, which],
            self.weights[which],
        )

    @cached_property
    def losses(self) -> FloatArray:
        """The (rows,) losses, whose weighted mean is `loss`."""
        return self.metric.losses(self.predictions, self.truth, self.weights)

    @property
    def loss(self) -> float:
        """The mean loss. Lower is always better: for AUC, this is 1 - AUC."""
        return float(np.average(self.losses, weights=self.weights))

    @property
    def score(self) -> float:
        return self.metric.score(self.loss)

    @property
    def can_rank(self) -> bool:
        """Whether the outcomes vary, without which there is no AUC."""
        return _outcomes_differ(self.truth, self.weights)

    @property
    def has_classes(self) -> bool:
        """Whether the outcomes are classes, which a regressor's 0 and 1 are too."""
        return bool(np.isin(self.truth, (0, 1)).all())

    @property
    def has_probabilities(self) -> bool:
        """Whether the predictions can be read as the probabilities of those classes."""
        low = self.predictions.min()
        high = self.predictions.max()
        return self.has_classes and bool(low >= -_ROUNDING and high <= 1 + _ROUNDING)

    def mean_of(self, values: FloatArray) -> FloatArray:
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

    def constant_losses(self, constant: FloatArray) -> FloatArray:
        """The (rows,) losses of giving every row this one (outputs,) prediction."""
        predictions = np.broadcast_to(constant[:, None], self.truth.shape)
        return self.metric.losses(predictions, self.truth, self.weights)

    def error_of(self, losses: FloatArray) -> float:
        """The standard error of the mean of (rows,) values, if the rows were drawn again."""
        centred = losses - np.average(losses, weights=self.weights)
        variance = np.average(centred**2, weights=self.weights)
        return float(np.sqrt(variance / max(effective_size(self.weights) - 1, 1)))


def is_scored(rows: Rows) -> Mask:
    """A mask of the rows that count toward a score: those with an outcome and some weight."""
    assert rows.outcomes is not None
    return np.asarray(~np.isnan(rows.outcomes) & (rows.weights_or_ones > 0))


class _ScoredChunk(NamedTuple):
    numbers: IndexArray  # (rows,)
    predictions: FloatArray  # (outputs, rows)
    outcomes: FloatArray  # (rows,)
    weights: FloatArray  # (rows,)


class Scorecard:
    """Collects a model's predictions and the outcomes, chunk by chunk, to give its `Scores`.

    It also keeps a sample of the scored rows themselves.
    """

    def __init__(
        self, model: Model, metric: Metric, seed: int, side: int = 0, outputs: Sequence[int] = ()
    ) -> None:
        """For the second of two compared models, `side` is 1.

        Its classes may be in another order, so `outputs` gives the places of those that are scored.
        """
        self.model = predicting(model)
        self.metric = metric
        self._side = side
        self._outputs = list(outputs or metric.outputs)
        features = [index for index, column in enumerate(model.columns) if column.is_feature]
        self.sample = Sample(cost.rows_held(len(model.columns)), seed, None if side else features)
        self.blanks = 0  # rows that have some weight, but no outcome
        self._chunks: list[_ScoredChunk] = []

    def add(self, rows: Rows, predictions: FloatArray) -> None:
        """Add a chunk. The (rows, outputs) `predictions` are those where `is_scored` holds."""
        scored = rows.where(is_scored(rows))
        self.blanks += int((rows.weights_or_ones > 0).sum()) - len(scored)
        if not len(scored):
            return
        if not self._chunks and self.metric.name == "log-loss":
            epsilon = _epsilon(self.model, scored.frames[self._side][:1])
            self.metric = replace(self.metric, epsilon=epsilon)
        chunk = _ScoredChunk(
            numbers=scored.numbers,
            predictions=predictions[:, self._outputs].T,
            outcomes=np.asarray(scored.outcomes),
            weights=scored.weights_or_ones,
        )
        self._chunks.append(chunk)
        self.sample.add(scored)

    def add_cards(self, cards: Sequence["Scorecard"]) -> None:
        """Add all the scored rows of other cards for the same model."""
        # A card that has rows has learned the metric's epsilon.
        self.metric = next((card.metric for card in cards if card._chunks), self.metric)
        for card in cards:
            self._chunks += card._chunks
        self.sample.add_samples([card.sample for card in cards])

    @property
    def can_score(self) -> bool:
        """Whether any row has an outcome and, for AUC, the outcomes are not all the same."""
        if not self._chunks:
            return False
        if not self.metric.is_auc:
            return True
        outcomes = np.concatenate([chunk.outcomes for chunk in self._chunks])
        weights = np.concatenate([chunk.weights for chunk in self._chunks])
        return _outcomes_differ(self.metric.truth(outcomes), weights)

    def read(self, job: Job) -> "Scorecard":
        """Add every row of a job's table, and return this card."""
        for rows, predictions in job.predictions(wanted=is_scored):
            self.add(rows, predictions[self._side])
        return self

    def scores_of(self, rows: Rows) -> Scores | None:
        """Predict and score other rows, without adding them. None if none has an outcome."""
        if rows.outcomes is None or not np.isfinite(rows.outcomes).any():
            return None
        rows = rows.take(np.isfinite(rows.outcomes))
        predictions = self.model.predict(rows.frames[self._side])[:, self._outputs].T
        truth = self.metric.truth(np.asarray(rows.outcomes))
        return Scores(self.metric, rows.numbers, predictions, truth, rows.weights_or_ones)

    def scores(self, table_name: str, options: Options) -> Scores:
        """The scores of all the rows added. It is an error if the metric cannot score them."""
        target = quote(options.target)
        if not self._chunks:
            problem = f"No row of {table_name} has an outcome in {target}"
            raise XplainError(problem, "give some that do")
        if self.blanks and not self._side:  # Of two compared models, only the first says so.
            notice(
                f"The score leaves out {count(self.blanks, 'row')} of {table_name} with a blank in "
                f"{target}."
            )
        numbers, predictions, outcomes, weights = (
            np.concatenate(arrays, axis=-1) for arrays in zip(*self._chunks, strict=True)
        )
        scores = Scores(self.metric, numbers, predictions, self.metric.truth(outcomes), weights)
        scores = scores.only(numbers.argsort(kind="stable"))
        reason = _why_unscorable(scores)
        if reason:
            raise XplainError(
                f"{option('metric', self.metric.name)} cannot score {table_name}, where {reason}",
                "choose another metric",
            )
        return scores


def _epsilon(model: Model, frame: pd.DataFrame) -> float:
    """The machine epsilon of the type that the model answers in, which `predict` widens."""
    rows = model.start(frame, len(model.steps))
    with model_code():
        answer = np.asarray(without_labels(model.adapter.scores(rows, model.scale)))
    return float(np.finfo(answer.dtype if answer.dtype.kind == "f" else float).eps)


def _why_unscorable(scores: Scores) -> str | None:
    """A clause that says why the metric cannot score these rows, or None if it can."""
    name = scores.metric.name
    if name in _METRICS_FOR_CLASSES and not scores.has_classes:
        return "the outcomes are not all 0 or 1"
    if name == "auc" and not scores.can_rank:
        if np.ptp(scores.truth, axis=1).any():
            return "one outcome has practically all of the weight"
        return "every outcome is the same"
    if name in ("log-loss", "brier") and not scores.has_probabilities:
        return "the predictions are not all between 0 and 1"
    if name == "poisson" and (scores.predictions.min() <= 0 or scores.truth.min() < 0):
        return "an outcome is negative or a prediction is not positive"
    return None
