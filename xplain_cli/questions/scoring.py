"""A model's score against the true outcomes, over every row of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.core.arrays import Array, effective_size, quantiles
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import doubt, notice, progress
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, number, option, quote
from xplain_cli.engine import output_named
from xplain_cli.games.metrics import Metric
from xplain_cli.models.adapters.base import RAW
from xplain_cli.models.column import Kind
from xplain_cli.models.model import Model
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.outcomes import Outcomes, predicting
from xplain_cli.runtime.scanning import Rows, Table

_FOR_CLASSES, _FOR_AMOUNTS = ("log-loss", "brier", "auc"), ("mse", "mae", "poisson")
_RANKS_WELL = 0.6  # an AUC


def choose_metric(model: Model, outcomes: Outcomes, options: Options) -> Metric:
    """With `class_`, one of many classes is scored against the rest."""
    labels, classes = outcomes.labels, outcomes.classes
    outputs = [1] if len(classes) == 2 and not outcomes.is_multilabel else range(len(labels))
    if options.class_ is not None:
        outputs = [output_named(options.class_, labels)]
    only_ranks = predicting(model).scale == RAW
    name = options.metric or ("auc" if only_ranks else "log-loss" if classes else "mse")
    fitting = ("auc",) if only_ranks else _FOR_CLASSES if classes else _FOR_AMOUNTS + _FOR_CLASSES
    if name not in fitting:
        what = "gives no probabilities" if only_ranks else "is a classifier"
        problem = f"{option('metric', name)} does not suit this model, which {what}"
        raise XplainError(problem, f"choose from {', '.join(fitting)}")
    return Metric(name, tuple(outputs), bool(classes) and not outcomes.is_multilabel)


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
        return bool(len(self) and np.ptp(self.truth, axis=1).any())

    def constant_losses(self, constant: Array) -> Array:
        """Those of predicting these (outputs,) for every row."""
        predictions = np.broadcast_to(constant[:, None], self.truth.shape)
        return self.metric.losses(predictions, self.truth, self.weights)

    def error_of(self, losses: Array) -> float:
        """The standard error of their mean, if the rows were drawn again."""
        centred = losses - np.average(losses, weights=self.weights)
        spread = np.average(centred**2, weights=self.weights)
        return float(np.sqrt(spread / max(effective_size(self.weights) - 1, 1)))

    def doubt_if_no_better(self, who: str = "The model") -> None:
        """Against the best constant, since the model's own mean is off if its scale is."""
        best = self.truth @ self.weights / self.weights.sum()
        if self.metric.name == "mae":
            best = quantiles(self.truth[0], self.weights, [0.5])
        constant = float(np.average(self.constant_losses(best), weights=self.weights))
        if self.loss < constant or not self.can_rank:  # One outcome says nothing of the feeding.
            return
        text = (
            f"{who} does no better than a constant: its {self.metric.title} is "
            f"{number(self.score)}, against {number(self.metric.score(constant))}. Check that the "
            "columns and the target are as in training, and that no saved step is missing."
        )
        fixes = []
        if self.metric.name in ("log-loss", "brier"):
            ranked = replace(self, metric=replace(self.metric, name="auc")).score
            if ranked > _RANKS_WELL:
                text += f" Its AUC is {ranked:.3f}, so it may only be badly calibrated."
                fixes = [{"metric": "auc"}]
        doubt("accuracy", text, *fixes)


class Scorecard:
    """Takes a table's rows as they are scanned, and keeps a sample of those with an outcome."""

    def __init__(
        self, model: Model, metric: Metric, seed: int, side: int = 0, outputs: Sequence[int] = ()
    ) -> None:
        """`side` says which of two compared models it is, and `outputs` which of its are scored."""
        self.model, self.metric, self._side = predicting(model), metric, side
        self._outputs = list(outputs or metric.outputs)
        used = [index for index, each in enumerate(model.columns) if each.kind != Kind.UNUSED]
        self.sample = Sample(cost.rows_held(len(model.columns)), seed, None if side else used)
        self.parts: list[tuple[Array, ...]] = []
        self.blanks = 0

    def add(self, rows: Rows, predictions: Array | None = None) -> None:
        """`predictions` are the model's for these rows, if they are at hand."""
        assert rows.outcomes is not None
        is_blank, counts = np.isnan(rows.outcomes), rows.counts > 0
        self.blanks += int((is_blank & counts).sum())
        if len(rows := rows.take(kept := counts & ~is_blank)):
            frame = rows.frames[self._side]
            scores = self.model.predict(frame) if predictions is None else predictions[kept]
            scores = scores[:, self._outputs]
            self.parts.append((rows.numbers, scores.T, np.asarray(rows.outcomes), rows.counts))
            self.sample.add(rows)

    def add_cards(self, cards: Sequence["Scorecard"]) -> None:
        self.parts += [part for card in cards for part in card.parts]
        self.sample.add_samples([card.sample for card in cards])

    @property
    def can_score(self) -> bool:
        if not self.parts or not self.metric.is_auc:
            return bool(self.parts)
        outcomes = np.unique(np.concatenate([part[2] for part in self.parts]))
        return bool(np.ptp(self.metric.truth(outcomes), axis=1).any())

    def read(self, table: Table) -> "Scorecard":
        """From a table that has been scanned."""
        for rows in table.chunks(0, None):
            self.add(rows)
            progress("Scoring", self.sample.population + self.blanks, None)
        return self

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


def _misfit(scores: Scores) -> str | None:
    name, low, high = scores.metric.name, scores.predictions.min(), scores.predictions.max()
    if name in _FOR_CLASSES and not np.isin(scores.truth, (0, 1)).all():
        return "the outcomes are not all 0 or 1"
    if name == "auc" and not scores.can_rank:
        return "every outcome is the same"
    if name in ("log-loss", "brier") and not -1e-6 <= low <= high <= 1 + 1e-6:
        return "the predictions are not all between 0 and 1"
    if name == "poisson" and (low <= 0 or scores.truth.min() < 0):
        return "an outcome is negative or a prediction is not positive"
    return None
