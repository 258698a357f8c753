"""Do two models agree for the same reasons?"""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from xplain_cli.analysis.common import RowCount, Setting, choose_rows
from xplain_cli.arrays import Array
from xplain_cli.explanation import Explanation, plain, records, select
from xplain_cli.models.adapters.base import VALUE
from xplain_cli.runtime.job import Job
from xplain_cli.text import count

_ROWS_LISTED = 10
_CLOSE = 0.02  # Two regressors agree within this share of the first one's range.


@dataclass(frozen=True)
class Line:
    """One feature. Over a file, the figures are means of absolute values."""

    feature: str
    value: Any
    a: float
    b: float
    difference: float
    errors: tuple[float, float, float]  # the standard errors of those three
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
    lines: list[Line]  # largest difference first
    pair: list[Explanation] | None = None  # for one row
    rows: int = 1
    rows_in_file: int = 1
    rows_agreeing: int = 0
    most_different: list[Disagreement] = field(default_factory=list)

    def largest(self, top: int | None) -> list[Line]:
        """Features past `top` become one last line, so that the totals hold."""
        shown, rest = self.lines[:top], self.lines[len(self.lines[:top]) :]
        if rest:
            a, b, difference = np.sum([(n.a, n.b, n.difference) for n in rest], axis=0).tolist()
            errors = tuple(np.linalg.norm([line.errors for line in rest], axis=0).tolist())
            name = f"({count(len(rest), 'other feature')})"
            within = all(line.within_error for line in rest)
            shown.append(Line(name, None, a, b, difference, errors, within))
        return shown

    def to_json(self, top: int | None) -> dict[str, Any]:
        key = "difference" if self.pair else "mean_abs_difference"
        differences = [
            {"feature": line.feature, key: line.difference, "within_error": line.within_error}
            for line in self.largest(top)
        ]
        if self.pair:
            models = [next(records(each, top)) for each in self.pair]
            return {**self.setting.to_json(), "models": models, "differences": differences}
        return {
            **self.setting.to_json(),
            "rows": self.rows,
            "differences": differences,
            "rows_agreeing": self.rows_agreeing,
            "most_different_rows": [asdict(row) for row in self.most_different],
        }


def _side_by_side(pair: list[Explanation]) -> tuple[list[str], Array, Array]:
    """Every feature of either model, then sizes and errors as (A, B and B - A; records; features).

    A feature that a model does not take contributes nothing to it.
    """
    features = list(dict.fromkeys(pair[0].features + pair[1].features))
    place = {name: index for index, name in enumerate(features)}
    sizes, errors = np.zeros((2, 3, len(pair[0]), len(features)))
    for side, each in enumerate(pair):
        columns = [place[name] for name in each.features]
        sizes[side][:, columns], errors[side][:, columns] = each.contributions, each.std_errors
    sizes[2], errors[2] = sizes[1] - sizes[0], np.hypot(errors[0], errors[1])
    return features, sizes, errors


def _lines(
    features: list[str], values: dict[str, Any], sizes: Array, errors: Array, z: float
) -> list[Line]:
    lines = [
        Line(name, values.get(name), a, b, gap, tuple(error), 0 < abs(gap) <= z * error[2])
        for name, (a, b, gap), error in zip(
            features, sizes.T.tolist(), errors.T.tolist(), strict=True
        )
    ]
    return sorted(lines, key=lambda line: -abs(line.difference))


def compare_row(job: Job) -> list[Comparison]:
    """One result for each class asked for."""
    both, results = job.explain_row(), []
    for index in range(len(both[0])):
        pair = [select(each, np.array([index])) for each in both]
        features, sizes, errors = _side_by_side(pair)
        values = {
            name: plain(cells.iloc[0]) for each in pair for name, cells in each.values.items()
        }
        lines = _lines(features, values, sizes[:, 0], errors[:, 0], job.options.z)
        results.append(Comparison(Setting.of(job, pair[0].class_[0]), lines, pair))
    return results


class _Tally:
    """Running totals for one class."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._rows = self._agreeing = 0
        self._features: list[str] = []
        self._sums: Any = 0.0
        self._most_different: list[Disagreement] = []

    def add(self, pair: list[Explanation]) -> None:
        first, second = pair
        self._features, sizes, errors = _side_by_side(pair)
        self._rows += len(first)
        self._sums = self._sums + np.stack([np.abs(sizes).sum(axis=1), errors.sum(axis=1)])
        agree = first._predicted == second._predicted
        if first.scale == VALUE or first.class_[0] is None:
            close = _CLOSE * np.ptp(self._job.engine.game.background.scores)
            agree = np.abs(first.prediction - second.prediction) <= close
        self._agreeing += int(agree.sum())
        distance = np.abs(sizes[2]).sum(axis=1) * agree
        for index in np.argsort(-distance, kind="stable")[:_ROWS_LISTED]:
            if distance[index] > 0:
                feature = np.abs(sizes[2, index]).argmax()
                self._most_different.append(
                    Disagreement(
                        int(first.row[index]),
                        first.id[index],
                        (float(first.prediction[index]), float(second.prediction[index])),
                        float(distance[index]),
                        self._features[feature],
                        float(sizes[2, index, feature]),
                    )
                )
        self._most_different.sort(key=lambda row: -row.distance)
        del self._most_different[_ROWS_LISTED:]

    def result(self, class_: str | None) -> Comparison:
        sizes, errors = self._sums / self._rows
        return Comparison(
            Setting.of(self._job, class_),
            _lines(self._features, {}, sizes, errors, self._job.options.z),
            rows=self._rows,
            rows_in_file=self._job.valid_rows,
            rows_agreeing=self._agreeing,
            most_different=self._most_different,
        )


def compare_file(job: Job, rows: RowCount) -> list[Comparison]:
    """One result for each class asked for, or one for each row's class by the first model."""
    classes = job.engine.classes or [None]
    tallies = [_Tally(job) for _ in classes]
    for chunk in job.run(list, choose_rows(job, rows)):
        for start, tally in enumerate(tallies):
            mine = np.arange(start, len(chunk.result[0]), len(classes))
            tally.add([select(each, mine) for each in chunk.result])
    return [tally.result(class_) for tally, class_ in zip(tallies, classes, strict=True)]
