"""What drives the model over the whole file?"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, scramble
from xplain_cli.core.records import (
    Records,
    join,
    select,
    weights_of,
    with_features,
    without_replicates,
)
from xplain_cli.core.setting import Setting
from xplain_cli.questions import RowCount
from xplain_cli.questions.buckets import OTHER, bucket
from xplain_cli.questions.totals import Figures, MeanSize, largest_then_rest
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.sampling_rows import choose_rows

# Importance covers every explained row. Effects by value, and plots, use a sample of this size.
_ROWS_KEPT = 50_000
_CELLS_KEPT = 3_000_000
_MOST_WORDS = 500
_SIZE_KEYS = ("mean_abs_contribution", "std_error", "background_error")


@dataclass(frozen=True)
class Effect:
    value: str
    rows: int
    mean_contribution: float


@dataclass(frozen=True)
class ClassSummary:
    class_: str | None
    sizes: Figures  # (features,) mean absolute contributions
    effects: list[list[Effect]]  # by feature
    sample: Records

    @property
    def importance(self) -> Array:
        return self.sizes.values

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
    sizes: Figures  # over the records that `batch` would give
    classes: list[ClassSummary]

    def to_frame(self) -> pd.DataFrame:
        lines = [
            (each.class_, self.features[index], *each.sizes.total([index]))
            for each in self.classes
            for index in each.ranked
        ]
        return pd.DataFrame(lines, columns=["class", "feature", *_SIZE_KEYS])

    def to_json(self, top: int | None) -> dict[str, Any]:
        lines = enumerate(largest_then_rest(self.features, self.sizes.values, top))
        features = [self._entry(*line, by_value=place != top) for place, line in lines]
        return {**self.setting.to_json(), "rows": self.rows, "features": features}

    def _entry(self, name: str, indices: list[int], by_value: bool) -> dict[str, Any]:
        return {
            "feature": name,
            **dict(zip(_SIZE_KEYS, self.sizes.total(indices), strict=True)),
            "by_class": [
                {
                    "class": each.class_,
                    **dict(zip(_SIZE_KEYS, each.sizes.total(indices), strict=True)),
                    "by_value": [asdict(e) for e in each.effects[indices[0]]] if by_value else [],
                }
                for each in self.classes
            ],
        }


def summarise(job: Job, asked: RowCount, close_up: int | None = None) -> Summary:
    """The samples keep the replicates of only the feature `close_up`."""
    by_prediction, job = job.engine.classes is None, job.for_every_class()
    choice = choose_rows(job, asked)
    rows = choice.size
    in_file = choice.of
    parts: Iterable[Records] = (chunk.result for chunk in job.run(itemgetter(0), choice))
    classes, features = job.engine.classes or [], job.engine.game.players.names
    if job.engine.options.words is not None:
        features, parts = _with_leading_words(list(parts), rows == job.table.size)
    share = min(_ROWS_KEPT, max(200, _CELLS_KEPT // (len(classes) * len(features)))) / rows
    overall, *by_class = (MeanSize(len(features)) for _ in range(len(classes) + 1))
    kept: list[Records] = []
    methods: set[str] = set()
    for part in parts:
        figures = Figures.of(part)
        for start, mean in enumerate(by_class):
            mean.add(figures[start :: len(classes)], part[start :: len(classes)])
        counted = part.class_ == part._predicted if by_prediction else slice(None)
        overall.add(figures[counted], part[counted])
        methods.update(part.method)
        chances: Any = share
        if choice.weights is not None and share < 1:
            chances = np.minimum(share * weights_of(part) / choice.weights.mean(), 1)
            part = replace(part, _weights=weights_of(part) / chances)
        drawn = scramble(part.row.astype(np.uint64)) / 2.0**64 <= chances
        kept.append(select(without_replicates(part, close_up), drawn))
    sample = with_features(join([part for part in kept if len(part)]), features)
    first = with_features(sample[:: len(classes)], features)
    buckets = [bucket(cells, weights=first._weights) for _, cells in first.values.items()]
    summaries = []
    for index, class_ in enumerate(classes):
        own = with_features(sample[index :: len(classes)], features)
        effects = [effects_by_value(*each, own, j) for j, each in enumerate(buckets)]
        summaries.append(ClassSummary(class_, by_class[index].result(rows / in_file), effects, own))
    return Summary(
        job.setting(classes[0] if len(classes) == 1 else None),
        features,
        rows,
        in_file,
        sorted(methods),
        overall.result(rows / in_file),
        summaries,
    )


def _with_leading_words(
    parts: list[Records], is_every_row: bool
) -> tuple[tuple[str, ...], Iterator[Records]]:
    """The same features for all. The words past the leading ones are one feature."""
    assert parts[0]._words is not None
    words, sizes = parts[0]._words[0], Counter[str]()
    for part in parts:
        totals = (weights_of(part) @ np.abs(part.contributions)).tolist()
        sizes.update(dict(list(zip(part.features, totals, strict=True))[words.others :]))
    named = (
        *parts[0].features[: words.others],
        *(name for name, _ in sizes.most_common(_MOST_WORDS)),
    )
    rest = [f"{words.column}: (other words)"] * (len(sizes) > _MOST_WORDS or not is_every_row)
    features = (*named, *rest)
    return features, (with_words_folded(part, features) for part in parts)


def with_words_folded(part: Records, features: Sequence[str]) -> Records:
    """The words that are not among these features add to the last one."""
    found, is_rare = with_features(part, features), ~pd.Index(part.features).isin(features)
    if is_rare.any():
        found.values[features[-1]] = part.values.loc[:, is_rare].sum(axis=1).astype(int)
        for name in ("contributions", "_replicates"):
            getattr(found, name)[..., -1] = getattr(part, name)[..., is_rare].sum(axis=-1)
        for name in ("std_errors", "background_errors"):
            getattr(found, name)[:, -1] = np.linalg.norm(getattr(part, name)[:, is_rare], axis=1)
    return found


def effects_by_value(
    names: list[str], codes: Array, records: Records, feature: int
) -> list[Effect]:
    """A feature's mean contribution in each bucket. `codes` has each record's bucket."""
    weights = weights_of(records)
    means = np.bincount(codes, weights * records.contributions[:, feature]) / np.bincount(
        codes, weights
    )
    return list(map(Effect, names, np.bincount(codes).tolist(), means.tolist()))


def strongest(effects: list[Effect]) -> tuple[Effect | None, Effect | None]:
    """The values that push furthest up and down. A value on under 1% of the rows is passed over."""
    rows = sum(effect.rows for effect in effects)
    common = [effect for effect in effects if effect.rows >= 0.01 * rows]
    common = [effect for effect in common if effect.value != OTHER] or common
    down, *_, up = sorted(common * 2, key=lambda effect: effect.mean_contribution)
    return up if up.mean_contribution > 0 else None, down if down.mean_contribution < 0 else None
