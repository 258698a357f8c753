"""What drives the model over the whole file?"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray, IndexArray, scramble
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
_CELLS_KEPT = 3_000_000  # rows × classes × features, which bounds that sample's memory
_FEWEST_ROWS_KEPT = 200
_MOST_WORDS = 500  # With --words, the less important words are summed as one feature.
_RARE_SHARE = 0.01  # A value on fewer of the rows is not named as a feature's strongest.
_SIZE_KEYS = ("mean_abs_contribution", "std_error", "background_error")


@dataclass(frozen=True)
class BucketMean:
    """A feature's mean contribution over the rows in one bucket of its values."""

    value: str  # the bucket's name: a level, or a range such as "19 to 22"
    rows: int
    mean_contribution: float


class Strongest(NamedTuple):
    """A feature's buckets with the highest and the lowest mean contribution."""

    up: BucketMean | None  # None if no mean is positive
    down: BucketMean | None  # None if none is negative


@dataclass(frozen=True)
class ClassSummary:
    """Each feature's importance for one class, or for a regressor's output."""

    class_: str | None
    sizes: Figures  # (features,) mean absolute contributions
    effects: list[list[BucketMean]]  # by feature
    sample: Records  # some of the explained rows, for plots

    @property
    def importance(self) -> FloatArray:
        return self.sizes.values

    @property
    def ranked(self) -> list[int]:
        """The features' positions, from the most important."""
        return list(np.argsort(-self.importance, kind="stable").tolist())


@dataclass(frozen=True)
class Summary:
    """Each feature's mean absolute contribution over a file, overall and for each class."""

    setting: Setting
    features: tuple[str, ...]
    rows: int  # that were explained
    rows_in_file: int
    methods: list[str]
    sizes: Figures  # (features,) importances over the records that `batch` would give
    classes: list[ClassSummary]

    def to_frame(self) -> pd.DataFrame:
        lines = [
            (of_class.class_, self.features[index], *of_class.sizes.total([index]))
            for of_class in self.classes
            for index in of_class.ranked
        ]
        return pd.DataFrame(lines, columns=["class", "feature", *_SIZE_KEYS])

    def to_json(self, top: int | None) -> dict[str, Any]:
        lines = largest_then_rest(self.features, self.sizes.values, top)
        features = [
            self._entry(name, indices, by_value=place != top)
            for place, (name, indices) in enumerate(lines)
        ]
        return {**self.setting.to_json(), "rows": self.rows, "features": features}

    def _entry(self, name: str, indices: list[int], by_value: bool) -> dict[str, Any]:
        """The JSON for one feature, or for the sum of the features past `top`."""
        return {
            "feature": name,
            **dict(zip(_SIZE_KEYS, self.sizes.total(indices), strict=True)),
            "by_class": [
                {
                    "class": of_class.class_,
                    **dict(zip(_SIZE_KEYS, of_class.sizes.total(indices), strict=True)),
                    "by_value": list(map(asdict, of_class.effects[indices[0]])) if by_value else [],
                }
                for of_class in self.classes
            ],
        }


def summarise(job: Job, asked: RowCount, close_up: int | None = None) -> Summary:
    """Explain the `asked` number of rows for every class, and average their contributions.

    Each class also keeps a sample of its records. These hold replicates, from which the errors of
    means are computed, only for the feature at the position `close_up`.
    """
    by_prediction = job.engine.classes is None  # Overall, each row counts for its predicted class.
    job = job.for_every_class()
    choice = choose_rows(job, asked)
    parts: Iterable[Records] = (chunk.result for chunk in job.run(itemgetter(0), choice))
    classes = job.engine.classes or []
    features = job.engine.game.players.names
    if job.engine.options.words is not None:
        features, parts = _with_leading_words(list(parts), choice.size == job.table.size)
    rows_that_fit = max(_FEWEST_ROWS_KEPT, _CELLS_KEPT // (len(classes) * len(features)))
    share_kept = min(_ROWS_KEPT, rows_that_fit) / choice.size

    overall = MeanSize(len(features))
    by_class = [MeanSize(len(features)) for _ in classes]
    kept: list[Records] = []
    methods: set[str] = set()
    for part in parts:  # A part holds each row's records together, one for each class.
        figures = Figures.of(part)
        for start, mean in enumerate(by_class):
            mean.add(figures[start :: len(classes)], part[start :: len(classes)])
        counted = part.class_ == part._predicted if by_prediction else slice(None)
        overall.add(figures[counted], part[counted])
        methods.update(part.method)
        kept.append(_thinned(without_replicates(part, close_up), share_kept, choice.weights))

    sample = with_features(join([part for part in kept if len(part)]), features)
    share_of_file = choice.size / choice.of
    sizes = [mean.result(share_of_file) for mean in by_class]
    return Summary(
        setting=job.setting(classes[0] if len(classes) == 1 else None),
        features=features,
        rows=choice.size,
        rows_in_file=choice.of,
        methods=sorted(methods),
        sizes=overall.result(share_of_file),
        classes=_class_summaries(sample, features, classes, sizes),
    )


def _thinned(part: Records, share: float, all_weights: FloatArray | None) -> Records:
    """Keep about this share of the rows, by a hash of their numbers, so chunks do not matter.

    With weights, a heavier row is likelier to be kept, and its weight is divided by that chance.
    """
    chances: Any = share
    if all_weights is not None and share < 1:
        chances = np.minimum(share * weights_of(part) / all_weights.mean(), 1)
        part = replace(part, _weights=weights_of(part) / chances)
    is_drawn = scramble(part.row.astype(np.uint64)) / 2.0**64 <= chances
    return select(part, is_drawn)


def _class_summaries(
    sample: Records, features: Sequence[str], classes: Sequence[str | None], sizes: list[Figures]
) -> list[ClassSummary]:
    """Split the sample by class, and average each feature's contributions by its value."""
    first = with_features(sample[:: len(classes)], features)
    buckets = [bucket(cells, weights=first._weights) for _, cells in first.values.items()]
    summaries = []
    for index, class_ in enumerate(classes):
        records = with_features(sample[index :: len(classes)], features)
        effects = [
            effects_by_value(names, codes, records, feature)
            for feature, (names, codes) in enumerate(buckets)
        ]
        summaries.append(ClassSummary(class_, sizes[index], effects, records))
    return summaries


def _with_leading_words(
    parts: list[Records], is_every_row: bool
) -> tuple[tuple[str, ...], Iterator[Records]]:
    """One list of features for all the parts, and the parts with just those features.

    Each text has its own words. The most important over all texts are kept, and the others are
    summed as one last feature.
    """
    assert parts[0]._words is not None
    document = parts[0]._words[0]
    first_word = document.others  # The model's other columns come before the words.
    importance = Counter[str]()
    for part in parts:
        totals = (weights_of(part) @ np.abs(part.contributions)).tolist()
        importance.update(dict(zip(part.features[first_word:], totals[first_word:], strict=True)))
    leading = [word for word, _ in importance.most_common(_MOST_WORDS)]
    features = (*parts[0].features[:first_word], *leading)
    if len(importance) > _MOST_WORDS or not is_every_row:
        features = (*features, f"{document.column}: (other words)")
    return features, (with_words_folded(part, features) for part in parts)


def with_words_folded(part: Records, features: Sequence[str]) -> Records:
    """The records with just these features. Every other word is summed into the last one."""
    folded = with_features(part, features)
    is_rare = ~pd.Index(part.features).isin(features)
    if is_rare.any():
        folded.values[features[-1]] = part.values.loc[:, is_rare].sum(axis=1).astype(int)
        for name in ("contributions", "_replicates"):
            getattr(folded, name)[..., -1] = getattr(part, name)[..., is_rare].sum(axis=-1)
        for name in ("std_errors", "background_errors"):
            getattr(folded, name)[:, -1] = np.linalg.norm(getattr(part, name)[:, is_rare], axis=1)
    return folded


def effects_by_value(
    names: list[str], codes: IndexArray, records: Records, feature: int
) -> list[BucketMean]:
    """A feature's mean contribution in each bucket. `codes` has each record's bucket."""
    weights = weights_of(records)
    totals = np.bincount(codes, weights * records.contributions[:, feature])
    means = totals / np.bincount(codes, weights)
    return list(map(BucketMean, names, np.bincount(codes).tolist(), means.tolist()))


def strongest(effects: list[BucketMean]) -> Strongest:
    """The buckets that push furthest up and down.

    Rare buckets are passed over. So is the one of all other levels, unless no other is left.
    """
    rows = sum(effect.rows for effect in effects)
    common = [effect for effect in effects if effect.rows >= _RARE_SHARE * rows]
    named = [effect for effect in common if effect.value != OTHER] or common
    ordered = sorted(named, key=lambda effect: effect.mean_contribution)
    lowest = ordered[0]
    highest = ordered[-1]
    return Strongest(
        up=highest if highest.mean_contribution > 0 else None,
        down=lowest if lowest.mean_contribution < 0 else None,
    )
