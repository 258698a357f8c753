"""The answer to `compare`: how two models' contributions differ, for one row or over a file."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Mask
from xplain_cli.core.records import Records, json_records, plain, select, split
from xplain_cli.core.setting import Setting
from xplain_cli.models.adapters.base import VALUE
from xplain_cli.questions import RowCount
from xplain_cli.questions.compare.decisions import BothScores, Swap
from xplain_cli.questions.compare.features import SideBySide, features_of, side_by_side
from xplain_cli.questions.totals import FigureWithErrors, MeanSize, largest_then_rest
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.passes import Choice
from xplain_cli.runtime.sampling_rows import choose_rows

_ROWS_LISTED = 10  # of those whose contributions differ most
_CLOSE = 0.02  # Two regressors agree within this share of the first one's range.


class FeatureDifference(NamedTuple):
    """Both models' contributions for one feature, or for several together.

    Over a file, each of the three figures is a mean of absolute values.
    """

    feature: str
    value: Any  # the feature's own, if one row is compared
    a: FigureWithErrors
    b: FigureWithErrors
    difference: FigureWithErrors  # B - A
    within_error: bool  # There is a difference, but it is within its margin of error.


@dataclass(frozen=True)
class Disagreement:
    """A row on which the models' predictions agree, but their contributions do not."""

    row: int
    id: str | None
    predictions: tuple[float, float]  # A's and B's
    distance: float  # the sum of the contributions' absolute differences
    feature: str  # the one that differs most
    difference: float  # that feature's B - A


@dataclass(frozen=True)
class ModelComparison:
    """Model A beside model B for one class, in one row or over a file."""

    setting: Setting
    features: list[str]
    figures: SideBySide  # each (features,)
    z: float  # the standard errors in half a confidence interval
    methods: list[str]  # of both models
    pair: list[Records] | None = None  # A's and B's explanations, if one row is compared
    rows: int = 1  # how many were explained
    rows_in_file: int = 1
    rows_agreeing: int = 0  # on the decision
    most_different: list[Disagreement] = field(default_factory=list)
    models: Sequence[str] = ("A", "B")  # their names
    scores: BothScores | None = None  # given a target
    swaps: Sequence[Swap] = ()  # given a threshold

    def largest(self, top: int | None) -> list[FeatureDifference]:
        """The `top` largest differences, and then the rest as one line, so that totals hold."""
        values = {}
        for records in self.pair or ():
            for name, cells in records.values.items():
                values[name] = plain(cells.iloc[0])
        ranked = largest_then_rest(self.features, self.figures.difference.values, top)
        return [self._line(name, values.get(name), places) for name, places in ranked]

    def _line(self, name: str, value: Any, places: list[int]) -> FeatureDifference:
        difference = self.figures.difference.total(places)
        return FeatureDifference(
            feature=name,
            value=value,
            a=self.figures.a.total(places),
            b=self.figures.b.total(places),
            difference=difference,
            within_error=0 < abs(difference.value) <= self.z * difference.combined_error,
        )

    def to_frame(self) -> pd.DataFrame:
        rows = [
            {
                "feature": line.feature,
                "value": line.value,
                "a": line.a.value,
                "b": line.b.value,
                "difference": line.difference.value,
                "std_error": line.difference.std_error,
                "background_error": line.difference.background_error,
                "within_error": line.within_error,
            }
            for line in self.largest(None)
        ]
        frame = pd.DataFrame(rows)
        frame.insert(0, "class", self.setting.class_)
        return frame if self.pair else frame.drop(columns="value")

    def to_json(self, top: int | None) -> dict[str, Any]:
        difference_key = "difference" if self.pair else "mean_abs_difference"
        differences = [
            {
                "feature": line.feature,
                difference_key: line.difference.value,
                "std_error": line.difference.std_error,
                "background_error": line.difference.background_error,
                "within_error": line.within_error,
            }
            for line in self.largest(top)
        ]
        if self.pair:
            models = [next(json_records(records, top)) for records in self.pair]
            return {**self.setting.to_json(), "models": models, "differences": differences}
        fields = {
            **self.setting.to_json(),
            "rows": self.rows,
            "differences": differences,
            "rows_agreeing": self.rows_agreeing,
            "most_different_rows": [asdict(row) for row in self.most_different],
        }
        if self.scores:
            fields |= self.scores.to_json()
        if self.swaps:
            fields["swaps"] = [swap.to_json(top) for swap in self.swaps]
        return fields


def compare_row(job: Job) -> list[ModelComparison]:
    """Explain the picked row with both models. There is a comparison for each class asked for."""
    features = features_of(job)
    by_class_a, by_class_b = map(split, job.explain_row())
    comparisons = []
    for record_a, record_b in zip(by_class_a, by_class_b, strict=True):
        figures = side_by_side([record_a, record_b], features)
        comparison = ModelComparison(
            setting=job.setting(record_a.class_[0]),
            features=features,
            figures=SideBySide(figures.a[0], figures.b[0], figures.difference[0]),
            z=job.options.z,
            methods=sorted({record_a.method[0], record_b.method[0]}),
            pair=[record_a, record_b],
        )
        comparisons.append(comparison)
    return comparisons


class _Tally:
    """Running totals over a file's rows, for one class."""

    def __init__(self, job: Job, choice: Choice, swaps: Sequence[Swap]) -> None:
        self._job = job
        self._choice = choice
        self._swaps = swaps
        self._features = features_of(job)
        self._mean_a = MeanSize(len(self._features))
        self._mean_b = MeanSize(len(self._features))
        self._mean_difference = MeanSize(len(self._features))
        self._rows_agreeing = 0
        self._methods: set[str] = set()
        self._most_different: list[Disagreement] = []

    def add(self, records_a: Records, records_b: Records) -> None:
        """Add both models' explanations of a chunk of rows."""
        figures = side_by_side([records_a, records_b], self._features)
        self._mean_a.add(figures.a, records_a)
        self._mean_b.add(figures.b, records_a)
        self._mean_difference.add(figures.difference, records_a)
        self._methods.update(records_a.method, records_b.method)
        agrees = self._agreement(records_a, records_b)
        self._rows_agreeing += int(agrees.sum())

        differences = figures.difference.values
        distances = np.abs(differences).sum(axis=1) * agrees  # 0 where the decisions differ
        for row in np.argsort(-distances, kind="stable")[:_ROWS_LISTED]:
            if distances[row] > 0:
                feature = np.abs(differences[row]).argmax()
                predictions = (float(records_a.prediction[row]), float(records_b.prediction[row]))
                disagreement = Disagreement(
                    row=int(records_a.row[row]),
                    id=records_a.id[row],
                    predictions=predictions,
                    distance=float(distances[row]),
                    feature=self._features[feature],
                    difference=float(differences[row, feature]),
                )
                self._most_different.append(disagreement)
        self._most_different.sort(key=lambda disagreement: -disagreement.distance)
        del self._most_different[_ROWS_LISTED:]

    def _agreement(self, records_a: Records, records_b: Records) -> Mask:
        """A mask of the rows on which the models would make the same decision."""
        if self._swaps:  # The user has given the cut-off.
            return ~np.isin(records_a.row, np.concatenate([swap.numbers for swap in self._swaps]))
        if records_a.scale == VALUE or records_a.class_[0] is None:
            tolerance = _CLOSE * np.ptp(self._job.engine.game.background.scores)
            return np.asarray(np.abs(records_a.prediction - records_b.prediction) <= tolerance)
        return np.asarray(records_a._predicted == records_b._predicted)

    def result(self, class_: str | None) -> ModelComparison:
        share_of_file = self._choice.size / self._choice.of
        return ModelComparison(
            setting=self._job.setting(class_),
            features=self._features,
            figures=SideBySide(
                self._mean_a.result(share_of_file),
                self._mean_b.result(share_of_file),
                self._mean_difference.result(share_of_file),
            ),
            z=self._job.options.z,
            methods=sorted(self._methods),
            rows=self._choice.size,
            rows_in_file=self._choice.of,
            rows_agreeing=self._rows_agreeing,
            most_different=self._most_different,
            swaps=self._swaps,
        )


def compare_file(job: Job, rows: RowCount, swaps: Sequence[Swap]) -> list[ModelComparison]:
    """Explain the file's rows, or a sample of them, with both models.

    There is a comparison for each class asked for. If none is, there is a single one, in which each
    row is explained for the class that model A predicts.
    """
    classes = job.engine.classes or [None]
    choice = choose_rows(job, rows)
    tallies = [_Tally(job, choice, swaps) for _ in classes]
    for chunk in job.run(list, choice):
        records_a, records_b = chunk.result
        for place, tally in enumerate(tallies):
            # Each row has a record for each class in turn.
            of_class = np.arange(place, len(records_a), len(classes))
            tally.add(select(records_a, of_class), select(records_b, of_class))
    return [tally.result(class_) for tally, class_ in zip(tallies, classes, strict=True)]
