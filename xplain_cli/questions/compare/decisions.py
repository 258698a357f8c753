"""What changing the model would do: its score, and the rows that swap sides of a cut-off."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.games.metrics import Metric
from xplain_cli.questions import RowCount
from xplain_cli.questions.compare.features import features_of, side_by_side
from xplain_cli.questions.no_skill import doubt_if_no_skill
from xplain_cli.questions.scoring import Scorecard, choose_metric, is_scored
from xplain_cli.questions.totals import Figures, FigureWithErrors, MeanSize, largest_then_rest
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.sampling_rows import choose_rows
from xplain_cli.runtime.scanning import Rows
from xplain_cli.runtime.selection import Scorer, Threshold

_ROWS_LISTED = 20  # of those that swap sides, by their numbers in JSON


class BothScores(NamedTuple):
    metric: Metric
    scores: tuple[float, float]  # A's and B's
    error: float  # of their difference, if the rows were drawn again

    def to_json(self) -> dict[str, Any]:
        scores = list(self.scores)
        return {"metric": self.metric.name, "scores": scores, "score_difference_error": self.error}


@dataclass(frozen=True)
class Swap:
    """The rows that only one of the models puts past the threshold."""

    model: str  # that one: "A" or "B"
    threshold: Threshold
    numbers: IndexArray  # of those rows
    share: float  # of the table's weight
    features: list[str]
    differences: Figures | None  # each feature's mean B - A over those rows, if there are any

    @property
    def rows(self) -> int:
        return len(self.numbers)

    @property
    def first_rows(self) -> list[int]:
        return list(self.numbers[:_ROWS_LISTED].tolist())

    def largest(self, top: int | None) -> list[tuple[str, FigureWithErrors]]:
        """The `top` features with their mean differences, and then the rest as one."""
        if self.differences is None:
            return []
        ranked = largest_then_rest(self.features, self.differences.values, top)
        return [(name, self.differences.total(places)) for name, places in ranked]

    def to_json(self, top: int | None) -> dict[str, Any]:
        differences = [
            {
                "feature": feature,
                "mean_difference": difference.value,
                "std_error": difference.std_error,
                "background_error": difference.background_error,
            }
            for feature, difference in self.largest(top)
        ]
        return {
            "past_in": self.model,
            "rows": self.rows,
            "share": self.share,
            "first_rows": self.first_rows,
            "differences": differences,
        }


class Decisions(NamedTuple):
    scores: BothScores | None  # given a target
    swaps: list[Swap]  # given a threshold


def compare_decisions(job: Job, threshold: Threshold | None, asked: RowCount) -> Decisions:
    """Both models' scores and the rows that swap sides, from one pass of predictions.

    `asked` is the number of swapped rows to explain on each side.
    """
    cards = _scorecards(job)
    crossings = _Crossings(job, threshold) if threshold else None
    if crossings:
        for rows, predictions in job.predictions():
            crossings.add(rows, predictions)
            for side, card in enumerate(cards):
                card.add(rows, predictions[side][is_scored(rows)])
    elif cards:
        for rows, predictions in job.predictions(wanted=is_scored):
            for side, card in enumerate(cards):
                card.add(rows, predictions[side])
    scores = _both_scores(job, cards) if cards else None
    return Decisions(scores, crossings.swaps(asked) if crossings else [])


def _scorecards(job: Job) -> list[Scorecard]:
    """An empty card for each model, or none if the table has no outcomes."""
    if job.table.outcomes is None:
        return []
    metric = choose_metric(job.engine.model, job.table.outcomes, job.options)
    classes = [job.engine.labels[output] for output in metric.outputs]
    cards = []
    for side, engine in enumerate(job.engines):
        outputs = [engine.labels.index(class_) for class_ in classes]
        cards.append(Scorecard(engine.model, metric, job.options.seed, side, outputs))
    return cards


def _both_scores(job: Job, cards: Sequence[Scorecard]) -> BothScores:
    """Score both models, and stop if either has no skill."""
    by_model = []
    for model, card in zip("AB", cards, strict=True):
        scores = card.scores(job.table.name, job.options)
        doubt_if_no_skill(job, card, scores, f"Model {model}")
        by_model.append(scores)
    a, b = by_model
    return BothScores(a.metric, (a.score, b.score), a.error_of(b.losses - a.losses))


class _Crossings:
    """Collects the rows that only one of the models puts past the threshold."""

    def __init__(self, job: Job, threshold: Threshold) -> None:
        scorer = Scorer.of(job.schemas[0], job.options, "A threshold")
        threshold.check_range(scorer)
        self._job = job
        self._threshold = threshold
        self._outputs = [engine.labels.index(scorer.class_) for engine in job.engines]
        self._total_weight = 0.0
        # For each model, the rows that only it puts past the threshold, by chunk.
        self._numbers: list[list[IndexArray]] = [[], []]
        self._weights: list[list[FloatArray]] = [[], []]

    def add(self, rows: Rows, predictions: Sequence[FloatArray]) -> None:
        """Add a chunk, with each model's (rows, outputs) predictions."""
        is_past = [
            self._threshold.holds(of_model[:, output])
            for of_model, output in zip(predictions, self._outputs, strict=True)
        ]
        swaps_sides = (is_past[0] != is_past[1]) & (rows.weights_or_ones > 0)
        self._total_weight += rows.weights_or_ones.sum()
        for side in range(2):
            is_past_only_here = swaps_sides & is_past[side]
            self._numbers[side].append(rows.numbers[is_past_only_here])
            self._weights[side].append(rows.weights_or_ones[is_past_only_here])

    def swaps(self, asked: RowCount) -> list[Swap]:
        """Model A's and then model B's, with as many rows explained as are `asked` for."""
        features = features_of(self._job)
        swaps = []
        for side, model in enumerate("AB"):
            numbers = np.concatenate(self._numbers[side])
            share = float(np.concatenate(self._weights[side]).sum() / self._total_weight)
            differences = _mean_differences(self._job, numbers, asked) if len(numbers) else None
            swaps.append(Swap(model, self._threshold, numbers, share, features, differences))
        return swaps


def _mean_differences(job: Job, numbers: IndexArray, asked: RowCount) -> Figures:
    """Each feature's mean contribution in model B less that in A, over these rows or a sample."""
    features = features_of(job)
    choice = choose_rows(job, asked, among=numbers)
    mean = MeanSize(len(features), signed=True)
    for chunk in job.run(list, choice):
        mean.add(side_by_side(chunk.result, features).difference, chunk.result[0])
    return mean.result(choice.size / choice.of)
