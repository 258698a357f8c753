"""Do two models agree for the same reasons?"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.records import Records, json_records, plain, select, split
from xplain_cli.core.setting import Setting
from xplain_cli.models.adapters.base import VALUE
from xplain_cli.questions import RowCount
from xplain_cli.questions.compare.decisions import BothScores, Swap
from xplain_cli.questions.compare.features import features_of, side_by_side
from xplain_cli.questions.totals import Figures, MeanSize, largest_then_rest
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.passes import Choice
from xplain_cli.runtime.sampling_rows import choose_rows

_ROWS_LISTED = 10
_CLOSE = 0.02  # Two regressors agree within this share of the first one's range.


class Line(NamedTuple):
    """One feature, or several together. Over a file, the figures are means of absolute values."""

    feature: str
    value: Any
    a: float
    b: float
    difference: float
    errors: tuple[float, ...]  # the standard errors of those three, of both kinds together
    std_error: float  # the difference's
    background_error: float
    within_error: bool


@dataclass(frozen=True)
class Disagreement:
    row: int
    id: str | None
    predictions: tuple[float, float]
    distance: float  # the sum of absolute differences
    feature: str  # the one that differs most
    difference: float


@dataclass(frozen=True)
class Comparison:
    setting: Setting
    features: list[str]
    figures: list[Figures]  # for A, B and B - A
    z: float
    methods: list[str]  # of both models
    pair: list[Records] | None = None  # for one row
    rows: int = 1
    rows_in_file: int = 1
    rows_agreeing: int = 0
    most_different: list[Disagreement] = field(default_factory=list)
    models: Sequence[str] = ("A", "B")  # their names
    scores: BothScores | None = None
    swaps: Sequence[Swap] = ()

    def largest(self, top: int | None) -> list[Line]:
        """Largest difference first. Features past `top` become one last line, so totals hold."""
        values = {n: plain(c.iloc[0]) for each in self.pair or () for n, c in each.values.items()}
        named = largest_then_rest(self.features, self.figures[2].values, top)
        return [self._line(name, values.get(name), indices) for name, indices in named]

    def _line(self, name: str, value: Any, indices: list[int]) -> Line:
        totals = [each.total(indices) for each in self.figures]
        errors = tuple(math.hypot(*total[1:]) for total in totals)
        (a, *_), (b, *_), (difference, std_error, background_error) = totals
        within = 0 < abs(difference) <= self.z * errors[2]
        return Line(name, value, a, b, difference, errors, std_error, background_error, within)

    def to_frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.largest(None))
        frame.insert(0, "class", self.setting.class_)
        return frame.drop(columns=["errors"] if self.pair else ["errors", "value"])

    def to_json(self, top: int | None) -> dict[str, Any]:
        differences = [
            {
                "feature": line.feature,
                "difference" if self.pair else "mean_abs_difference": line.difference,
                "std_error": line.std_error,
                "background_error": line.background_error,
                "within_error": line.within_error,
            }
            for line in self.largest(top)
        ]
        if self.pair:
            models = [next(json_records(each, top)) for each in self.pair]
            return {**self.setting.to_json(), "models": models, "differences": differences}
        swaps = [each.to_json(top) for each in self.swaps]
        return {
            **self.setting.to_json(),
            "rows": self.rows,
            "differences": differences,
            "rows_agreeing": self.rows_agreeing,
            "most_different_rows": [asdict(row) for row in self.most_different],
            **(self.scores.to_json() if self.scores else {}),
            **({"swaps": swaps} if swaps else {}),
        }


def compare_row(job: Job) -> list[Comparison]:
    """One result for each class asked for."""
    features, results = features_of(job), []
    for pair in map(list, zip(*map(split, job.explain_row()), strict=True)):
        figures = [each[0] for each in side_by_side(pair, features)]
        setting, methods = job.setting(pair[0].class_[0]), sorted({e.method[0] for e in pair})
        results.append(Comparison(setting, features, figures, job.options.z, methods, pair))
    return results


class _Tally:
    """Running totals for one class."""

    def __init__(self, job: Job, choice: Choice, swaps: Sequence[Swap]) -> None:
        self._job, self._choice, self._features = job, choice, features_of(job)
        self._swaps = swaps
        self._agreeing = 0
        self._means = [MeanSize(len(self._features)) for _ in range(3)]
        self._methods: set[str] = set()
        self._most_different: list[Disagreement] = []

    def add(self, pair: list[Records]) -> None:
        first, second = pair
        figures = side_by_side(pair, self._features)
        for mean, each in zip(self._means, figures, strict=True):
            mean.add(each, first)
        self._methods.update(first.method, second.method)
        agree = self._agree(first, second)
        self._agreeing += int(agree.sum())
        differences = figures[2].values
        distance = np.abs(differences).sum(axis=1) * agree
        for index in np.argsort(-distance, kind="stable")[:_ROWS_LISTED]:
            if distance[index] > 0:
                feature = np.abs(differences[index]).argmax()
                self._most_different.append(
                    Disagreement(
                        int(first.row[index]),
                        first.id[index],
                        (float(first.prediction[index]), float(second.prediction[index])),
                        float(distance[index]),
                        self._features[feature],
                        float(differences[index, feature]),
                    )
                )
        self._most_different.sort(key=lambda row: -row.distance)
        del self._most_different[_ROWS_LISTED:]

    def _agree(self, first: Records, second: Records) -> Array:
        """A mask of the rows on which the models would make the same decision."""
        if self._swaps:  # The user has given the cut-off.
            return ~np.isin(first.row, np.concatenate([swap.numbers for swap in self._swaps]))
        if first.scale == VALUE or first.class_[0] is None:
            close = _CLOSE * np.ptp(self._job.engine.game.background.scores)
            return np.asarray(np.abs(first.prediction - second.prediction) <= close)
        return np.asarray(first._predicted == second._predicted)

    def result(self, class_: str | None) -> Comparison:
        job, choice = self._job, self._choice
        return Comparison(
            job.setting(class_),
            self._features,
            [mean.result(choice.size / choice.of) for mean in self._means],
            job.options.z,
            sorted(self._methods),
            rows=choice.size,
            rows_in_file=choice.of,
            rows_agreeing=self._agreeing,
            most_different=self._most_different,
            swaps=self._swaps,
        )


def compare_file(job: Job, rows: RowCount, swaps: Sequence[Swap]) -> list[Comparison]:
    """One result for each class asked for, or one for each row's class by the first model."""
    classes, choice = job.engine.classes or [None], choose_rows(job, rows)
    tallies = [_Tally(job, choice, swaps) for _ in classes]
    for chunk in job.run(list, choice):
        for start, tally in enumerate(tallies):
            own = np.arange(start, len(chunk.result[0]), len(classes))
            tally.add([select(each, own) for each in chunk.result])
    return [tally.result(class_) for tally, class_ in zip(tallies, classes, strict=True)]
