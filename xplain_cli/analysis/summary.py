"""What drives the model over the whole file?"""

from dataclasses import asdict, dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from xplain_cli.analysis.buckets import bucket
from xplain_cli.analysis.common import RowCount, Setting, choose_rows
from xplain_cli.arrays import Array, scramble
from xplain_cli.explanation import Explanation, join, select
from xplain_cli.runtime.job import Job
from xplain_cli.text import count

# Importance covers every explained row. Effects by value, and plots, use a sample of this size.
_ROWS_KEPT = 50_000
_CELLS_KEPT = 3_000_000


@dataclass(frozen=True)
class Effect:
    value: str
    rows: int
    mean_contribution: float


@dataclass(frozen=True)
class ClassSummary:
    class_: str | None
    importance: Array  # (features,) mean absolute contribution
    effects: list[list[Effect]]  # by feature
    sample: Explanation

    @property
    def ranked(self) -> list[int]:
        return list(np.argsort(-self.importance, kind="stable").tolist())


@dataclass(frozen=True)
class Summary:
    setting: Setting
    features: tuple[str, ...]
    rows: int
    rows_in_file: int
    methods: list[str]
    importance: Array  # over the records that `batch` would give
    classes: list[ClassSummary]

    def to_json(self, top: int | None) -> dict[str, Any]:
        ranked = np.argsort(-self.importance, kind="stable").tolist()
        features = [self._entry(self.features[index], [index]) for index in ranked[:top]]
        if rest := ranked[len(features) :]:
            features.append(self._entry(f"({count(len(rest), 'other feature')})", rest, False))
        return {**self.setting.to_json(), "rows": self.rows, "features": features}

    def _entry(self, name: str, indices: list[int], by_value: bool = True) -> dict[str, Any]:
        return {
            "feature": name,
            "mean_abs_contribution": float(self.importance[indices].sum()),
            "by_class": [
                {
                    "class": each.class_,
                    "mean_abs_contribution": float(each.importance[indices].sum()),
                    "by_value": [asdict(e) for e in each.effects[indices[0]]] if by_value else [],
                }
                for each in self.classes
            ],
        }


def summarise(job: Job, asked: RowCount) -> Summary:
    engine = job.engine
    by_prediction = engine.widen_to_all_classes()
    classes, features = engine.classes or [], engine.players.names
    only = choose_rows(job, asked)
    rows = job.valid_rows if only is None else len(only)
    share = min(_ROWS_KEPT, max(200, _CELLS_KEPT // (len(classes) * len(features)))) / rows
    sums, predicted = np.zeros((len(classes), len(features))), np.zeros(len(features))
    kept: list[Explanation] = []
    methods: set[str] = set()
    for chunk in job.run(itemgetter(0), only):
        part: Explanation = chunk.result
        sizes = np.abs(part.contributions)
        sums += sizes.reshape(-1, *sums.shape).sum(axis=0)
        if by_prediction:
            predicted += sizes[part.class_ == part._predicted].sum(axis=0)
        methods.update(part.method)
        kept.append(select(part, scramble(part.row.astype(np.uint64)) / 2.0**64 <= share))
    sample = join([part for part in kept if len(part)])
    buckets = [bucket(cells.iloc[:: len(classes)]) for _, cells in sample.values.items()]
    summaries = []
    for index, class_ in enumerate(classes):
        mine = select(sample, np.arange(index, len(sample), len(classes)))
        effects = [_effects(*each, mine.contributions[:, j]) for j, each in enumerate(buckets)]
        summaries.append(ClassSummary(class_, sums[index] / rows, effects, mine))
    return Summary(
        Setting.of(job, classes[0] if len(classes) == 1 else None),
        features,
        rows,
        job.valid_rows,
        sorted(methods),
        (predicted if by_prediction else sums.mean(axis=0)) / rows,
        summaries,
    )


def _effects(names: list[str], codes: Array, contributions: Array) -> list[Effect]:
    counts, totals = np.bincount(codes).tolist(), np.bincount(codes, contributions).tolist()
    return [
        Effect(name, n, total / n) for name, n, total in zip(names, counts, totals, strict=True)
    ]
