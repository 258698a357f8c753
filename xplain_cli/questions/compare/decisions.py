"""What changing the model would do: its score, and the rows that swap sides of a cut-off."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.core.options import Options
from xplain_cli.games.metrics import Metric
from xplain_cli.questions import RowCount
from xplain_cli.questions.compare.features import features_of, side_by_side
from xplain_cli.questions.no_skill import doubt_if_no_skill
from xplain_cli.questions.scoring import Scorecard, choose_metric
from xplain_cli.questions.totals import Figures, MeanSize, largest_then_rest
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.outcomes import predicting
from xplain_cli.runtime.sampling_rows import choose_rows
from xplain_cli.runtime.selection import Scorer, Threshold

_ROWS_LISTED = 20


class BothScores(NamedTuple):
    metric: Metric
    scores: tuple[float, float]
    error: float  # of their difference, if the rows were drawn again

    def to_json(self) -> dict[str, Any]:
        scores = list(self.scores)
        return {"metric": self.metric.name, "scores": scores, "score_difference_error": self.error}


def score_both(job: Job, options: Options) -> BothScores:
    """For a job that has read its outcomes."""
    assert job.table.outcomes is not None
    metric, found = choose_metric(job.engine.model, job.table.outcomes, options), []
    for side, engine in enumerate(job.engines):
        outputs = [engine.labels.index(job.engine.labels[each]) for each in metric.outputs]
        card = Scorecard(engine.model, metric, options.seed, side, outputs).read(job.table)
        found.append(card.scores(job.table.name, options))
        doubt_if_no_skill(job, card, found[-1], f"Model {'AB'[side]}")
    a, b = found
    return BothScores(metric, (a.score, b.score), a.error_of(b.losses - a.losses))


@dataclass(frozen=True)
class Swap:
    """The rows that only one of the models puts past the threshold."""

    model: str  # "A" or "B"
    threshold: Threshold
    numbers: Array  # of those rows
    share: float  # of the table's weight
    features: list[str]
    differences: Figures | None  # the means of B - A, if there are any rows

    @property
    def rows(self) -> int:
        return len(self.numbers)

    @property
    def first_rows(self) -> list[int]:
        return list(self.numbers[:_ROWS_LISTED].tolist())

    def largest(self, top: int | None) -> list[tuple[str, float, float, float]]:
        """Each feature, its mean difference and the two errors of that."""
        if (found := self.differences) is None:
            return []
        lines = largest_then_rest(self.features, found.values, top)
        return [(name, *found.total(places)) for name, places in lines]

    def to_json(self, top: int | None) -> dict[str, Any]:
        keys = ("feature", "mean_difference", "std_error", "background_error")
        return {
            "past_in": self.model,
            "rows": self.rows,
            "share": self.share,
            "first_rows": self.first_rows,
            "differences": [dict(zip(keys, each, strict=True)) for each in self.largest(top)],
        }


def find_swaps(job: Job, threshold: Threshold, asked: RowCount) -> list[Swap]:
    first, second = Scorer.of(job.schemas[0], job.options, "A threshold"), job.engines[1]
    threshold.check_range(first)
    other = replace(first, model=predicting(second.model), output=second.labels.index(first.class_))
    parts, total = [], 0.0
    for rows in filter(len, job.table.chunks(0, None)):
        a, b = (threshold.holds(s(f)) for s, f in zip((first, other), rows.frames, strict=True))
        differs, total = (a != b) & (rows.counts > 0), total + rows.counts.sum()
        parts.append((rows.numbers[differs], rows.counts[differs], b[differs]))
    numbers, weights, is_b = map(np.concatenate, zip(*parts, strict=True))
    features, swaps = features_of(job), []
    for model, own in (("A", ~is_b), ("B", is_b)):
        among, means = numbers[own], None
        if len(among):
            choice, mean = choose_rows(job, asked, among), MeanSize(len(features), signed=True)
            for chunk in job.run(list, choice):
                mean.add(side_by_side(chunk.result, features)[2], chunk.result[0])
            means = mean.result(choice.size / choice.of)
        share = float(weights[own].sum() / total)
        swaps.append(Swap(model, threshold, among, share, features, means))
    return swaps
