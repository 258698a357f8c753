"""Contributions as plain data: one record for each explained row and class."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from typing_extensions import Self

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import LAYOUTS, check_choice, check_whole
from xplain_cli.core.text import count, others
from xplain_cli.core.uncertainty import FOLDS, GROUPS, Uncertainty, tail_variances

SCHEMA = 1  # the version of the JSON output's layout
REST = "(other features)"  # in the wide layout, the name for the sum of all that is past `top`
_MOST_CELLS_OF_WORDS = 30_000_000  # records times distinct words: 240 MB for each array of floats


class Span(NamedTuple):
    """One place where a word occurs in a text."""

    start: int
    end: int
    name: str


@dataclass(frozen=True)
class Words:
    """A record's text. Its words are features, whose value is how often they occur."""

    column: str
    text: str
    spans: list[Span]  # with the features' names
    others: int  # the number of features that come before the words


@dataclass(frozen=True, eq=False, repr=False)
class Records:
    """Shapley values for n records and p features. A record is one row's, for one class.

    `Explanation` inherits from this, and describes the public fields. The fields with an underscore
    are read all over the package. They are marked as private only to keep them out of that public
    class's interface.
    """

    features: tuple[str, ...]
    scale: str
    reference: str
    background_rows: int
    background_of: int  # the rows that the background was drawn from
    seed: int
    row: IndexArray  # (n,)
    id: Array  # (n,) text or None
    class_: Array  # (n,) text or None
    prediction: FloatArray  # (n,)
    baseline: FloatArray  # (n,)
    contributions: FloatArray  # (n, p)
    std_errors: FloatArray  # (n, p) from sampling
    background_errors: FloatArray  # (n, p) standard errors from cutting the background
    method: Array  # (n,)
    converged: Mask  # (n,)
    evaluations: IndexArray  # (n,)
    values: pd.DataFrame  # (n, p)

    # (n,) the label of the class that scores highest for the record's row
    _predicted: Array
    # (n, 2, p), or (n, 0, p) with no error. Entry [i, kind, t] is the variance of the sum of all
    # but record i's t largest contributions. Kind 0 is from sampling, and 1 from the background.
    _tail_variances: FloatArray
    # (n, GROUPS + FOLDS, p), or (n, 0, p) with no error. The replicates of the sampling error and
    # then of the background's, from which a mean over records gets its error. They are float32, in
    # units of the record's largest contribution, so read them through `replicates_of`.
    _replicates: FloatArray
    # Whether the model may have been fitted with an offset, and none was added.
    _lacks_offset: bool = False
    # The name of the column that gave the background its weights, if one did.
    _weighted_by: str | None = None
    # (n,) each record's weight in a mean over records, or None if there are none. See `weights_of`.
    _weights: FloatArray | None = None
    # (n,) each record's `Words`, or None unless the words of a text are features.
    _words: Array | None = None
    # (n,) each record's label in the DataFrame that was explained, or None. See `index`.
    _index: pd.Index | None = None
    # A function that explains the rows with some numbers again, for every class. An export to shap
    # needs that where each row has only its predicted class. It is not pickled.
    _every_class: "Callable[[IndexArray], Records] | None" = None
    # The confidence level of the ± in tables and plots.
    _confidence: float = 0.95

    @property
    def index(self) -> pd.Index:
        """Each record's label in the DataFrame, or its row's number for any other table."""
        return pd.Index(self.row) if self._index is None else self._index

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: int | slice | Sequence[int] | Array) -> Self:
        """The records at a position, a slice, a list of positions or a mask."""
        if isinstance(which, str | tuple):
            raise TypeError("an Explanation is indexed by the positions of its records")
        return select(self, np.atleast_1d(np.arange(len(self))[which]))

    def to_dict(self, top: int | None = None) -> Any:
        """What `--json` writes: a dict for one record, or a list of them for any other number."""
        lines = self.to_records(top)
        return lines[0] if len(lines) == 1 else lines

    def to_records(self, top: int | None = None) -> list[dict[str, Any]]:
        """What `--json` writes, as a list of any number of dicts."""
        check_whole("top", top, 1)
        return list(json_records(self, top))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_every_class": None}  # That holds the model.

    def __repr__(self) -> str:
        size = f"{count(len(self), 'record')}, {count(len(self.features), 'feature')}"
        return f"<Explanation: {size}, {self.scale} scale>"

    def to_frame(self, layout: str = "wide", top: int | None = None) -> pd.DataFrame:
        """The table that `xplain batch` writes, in the `wide` or `long` layout.

        If a DataFrame was explained, each line has its row's label in that.
        """
        check_choice("layout", layout, LAYOUTS)
        if layout == "wide":
            frames = [_labelled(_wide(self, top), self)]
        else:
            frames = [_labelled(_long(part, top), part) for part in _with_own_words(self)]
        return pd.concat(frames, ignore_index=self._index is None)


Kept = TypeVar("Kept", bound=Records)


def error_fields(
    contributions: FloatArray, sampling: Uncertainty | None, background: Uncertainty | None
) -> dict[str, FloatArray]:
    """The four fields of `Records` that hold its errors, for (records, players) contributions.

    `sampling` and `background` are the two kinds of error. Each is None where there is none.
    """
    records, players = contributions.shape
    has_error = sampling is not None or background is not None
    errors = np.zeros((2, records, players))
    tails = np.zeros((records, 2 if has_error else 0, players))
    replicates = np.zeros((records, GROUPS + FOLDS if has_error else 0, players), np.float32)
    for kind, (given, start) in enumerate(((sampling, 0), (background, GROUPS))):
        if given is None:
            continue
        variances = given.variances.reshape(records, players)
        errors[kind] = np.sqrt(variances)
        of_kind = replicates[:, start : start + given.replicates.shape[-2]]
        # In units of the record's largest contribution, so that float32 can hold them.
        units = _units(contributions).astype(given.replicates.dtype)
        np.divide(given.replicates.reshape(of_kind.shape), units, out=of_kind, casting="same_kind")
        order = _by_size(contributions)
        tails[:, kind] = tail_variances(Uncertainty(variances, of_kind), order, given is sampling)
    return {
        "std_errors": errors[0],
        "background_errors": errors[1],
        "_tail_variances": tails,
        "_replicates": replicates,
    }


def _units(contributions: FloatArray) -> FloatArray:
    """(records, 1, 1): each record's largest absolute contribution, or 1 if all are 0."""
    largest = np.abs(contributions).max(axis=1)
    return np.where(largest > 0, largest, 1.0)[:, None, None]


def replicates_of(explanation: Records) -> FloatArray:
    """(records, GROUPS + FOLDS, features) replicates of the errors, in the contributions' units.

    For an exact answer, the middle axis is empty.
    """
    return np.asarray(explanation._replicates * _units(explanation.contributions))


def without_replicates(explanation: Records, but_for: int | None = None) -> Records:
    """The records with no replicates, or with only those of the feature at index `but_for`.

    This is for records that are kept for long. Only means over rows need the replicates, and they
    take most of the memory.
    """
    replicates = explanation._replicates
    kept = replicates[:, :0] if but_for is None else replicates[:, :, [but_for]]
    return replace(explanation, _replicates=kept.copy())


def _per_record(explanation: Records) -> list[str]:
    """The names of the fields that are arrays, with an entry for each record."""
    names = (field.name for field in fields(explanation))
    return [name for name in names if isinstance(getattr(explanation, name), np.ndarray)]


def select(explanation: Kept, which: IndexArray | Mask) -> Kept:
    """The records at some positions, or in a mask. Words that none of them has are dropped."""
    parts = {name: getattr(explanation, name)[which] for name in _per_record(explanation)}
    values = explanation.values.iloc[which].reset_index(drop=True)
    index = None if explanation._index is None else explanation._index[which]
    picked = replace(explanation, values=values, _index=index, **parts)
    if picked._words is None or not len(picked):
        return picked
    first_word = picked._words[0].others
    occurs = picked.values.iloc[:, first_word:].to_numpy().any(axis=0)
    words = compress(picked.features[first_word:], occurs)
    return with_features(picked, [*picked.features[:first_word], *words])


def with_features(explanation: Kept, features: Sequence[str]) -> Kept:
    """The records with exactly these features. A new one has a value and a contribution of 0.

    This is for records of words, where a word that a text lacks occurs 0 times.
    """
    if tuple(features) == explanation.features:
        return explanation
    places = pd.Index(explanation.features).get_indexer(features)
    # A new feature has place -1, and is zeroed. Adding 0.0 turns any -0.0 into 0.0.
    arrays: dict[str, Any] = {
        name: getattr(explanation, name).take(places, axis=-1) * (places >= 0) + 0.0
        for name in ("contributions", "std_errors", "background_errors", "_replicates")
    }
    tails = explanation._tail_variances[..., : len(features)]  # These go by rank.
    tails = np.pad(tails, [(0, 0), (0, 0), (0, len(features) - tails.shape[2])])
    values = explanation.values.reindex(columns=list(features), fill_value=0)
    return replace(
        explanation, features=tuple(features), values=values, _tail_variances=tails, **arrays
    )


def _with_own_words(explanation: Records) -> list[Records]:
    """Split records of words one by one, so that each lists only its own. Others stay whole."""
    if explanation._words is None or len(explanation) < 2:
        return [explanation]
    return split(explanation)


def split(explanation: Records) -> list[Records]:
    """A `Records` for each record."""
    return [select(explanation, np.array([index])) for index in range(len(explanation))]


def join(parts: Sequence[Records]) -> Records:
    """The parts' records one after another. Fields that are not arrays are the first part's.

    The parts must have the same features, except for words, of which the result has all.
    """
    if parts[0]._words is not None:
        features = list(dict.fromkeys(name for part in parts for name in part.features))
        if len(features) * sum(map(len, parts)) > _MOST_CELLS_OF_WORDS:
            problem = f"These texts have {len(features):,} distinct words, too many for one table"
            raise XplainError(problem, "explain fewer at a time, or use the command batch")
        parts = [with_features(part, features) for part in parts]
    joined: dict[str, Any] = {
        name: _concatenate([getattr(part, name) for part in parts])
        for name in _per_record(parts[0])
    }
    values = pd.concat([part.values for part in parts], ignore_index=True)
    return replace(parts[0], values=values, **joined)


def _concatenate(arrays: list[Array]) -> Array:
    """Join one field's arrays. An exact part's empty array of errors is widened with zeros."""
    shape = max(array.shape[1:] for array in arrays)
    widened = [
        array if array.shape[1:] == shape else np.zeros((len(array), *shape), array.dtype)
        for array in arrays
    ]
    return np.concatenate(widened)


def plain(value: Any) -> Any:
    """A cell as JSON can hold it. Blanks are None, and whole numbers have no decimals."""
    if isinstance(value, str | bool):
        return value
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 2**53:
            return int(value)
        if math.isfinite(value):
            return float(value)
        return None if math.isnan(value) else str(value)
    if isinstance(value, int):
        return value if abs(value) < 2**63 else str(value)
    if isinstance(value, dict):
        return {name: plain(cell) for name, cell in value.items()}
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, np.number | np.bool_):
        return plain(value.item())
    return str(value).removesuffix(" 00:00:00")


def as_text(value: Any) -> str | None:
    """A plain value as one cell of text."""
    if isinstance(value, dict):
        return ", ".join(f"{name}={as_text(cell) or ''}" for name, cell in value.items())
    return None if value is None else str(value)


class Ranking(NamedTuple):
    """Each record's features, largest first. Arrays are (records, lines)."""

    feature: Array
    value: Array
    contribution: FloatArray
    std_error: FloatArray
    background_error: FloatArray


def _by_size(contributions: FloatArray) -> IndexArray:
    """(records, features): each record's feature indices, by falling absolute contribution."""
    return np.argsort(-np.abs(contributions), axis=1, kind="stable")


def rank(explanation: Records, top: int | None) -> Ranking:
    """Sort each record's features by the size of their contributions.

    Features past `top` become one last line, so that the total holds.
    """
    order = _by_size(explanation.contributions)
    cells = np.empty(order.shape, object)
    for index, (_, column) in enumerate(explanation.values.items()):
        cells[:, index] = [plain(cell) for cell in column.tolist()]
    ranking = Ranking(
        feature=np.array(explanation.features, object)[order],
        value=np.take_along_axis(cells, order, axis=1),
        contribution=np.take_along_axis(explanation.contributions, order, axis=1),
        std_error=np.take_along_axis(explanation.std_errors, order, axis=1),
        background_error=np.take_along_axis(explanation.background_errors, order, axis=1),
    )
    if top is None or top >= order.shape[1]:
        return ranking

    ranking.feature[:, top] = others(order.shape[1] - top)
    ranking.value[:, top] = None
    ranking.contribution[:, top] = ranking.contribution[:, top:].sum(axis=1)
    tails = explanation._tail_variances
    if tails.shape[1]:  # An exact answer has none.
        ranking.std_error[:, top] = np.sqrt(tails[:, 0, top])
        ranking.background_error[:, top] = np.sqrt(tails[:, 1, top])
    return Ranking(*(array[:, : top + 1] for array in ranking))


def background_json(reference: str, rows: int, of: int, weight: str | None) -> dict[str, Any]:
    """The JSON field `background`: its `rows` were drawn from `of`, by any `weight` column."""
    return {"reference": reference, "rows": rows, "of": of} | ({"weight": weight} if weight else {})


def weights_of(explanation: Records) -> FloatArray:
    """(records,) each record's weight, which is 1 if there are none."""
    return np.ones(len(explanation)) if explanation._weights is None else explanation._weights


def json_records(explanation: Records, top: int | None = None) -> Iterator[dict[str, Any]]:
    """A dict for each record, as `--json` writes it."""
    return (line for part in _with_own_words(explanation) for line in _json_records(part, top))


def _json_records(explanation: Records, top: int | None) -> Iterator[dict[str, Any]]:
    """Yield a dict for each record, which lists all the features or the `top` ones."""
    ranking = rank(explanation, top)
    sizes = (explanation.background_rows, explanation.background_of)
    background = background_json(explanation.reference, *sizes, explanation._weighted_by)
    keys = ("feature", "value", "contribution", "std_error", "background_error")
    for index in range(len(explanation)):
        lines = zip(*(array[index].tolist() for array in ranking), strict=True)
        yield {
            "schema": SCHEMA,
            "row": int(explanation.row[index]),
            "id": explanation.id[index],
            "class": explanation.class_[index],
            "scale": explanation.scale,
            "prediction": float(explanation.prediction[index]),
            "baseline": float(explanation.baseline[index]),
            "contributions": [dict(zip(keys, line, strict=True)) for line in lines],
            "method": explanation.method[index],
            "converged": bool(explanation.converged[index]),
            "evaluations": int(explanation.evaluations[index]),
            "background": background,
            "seed": explanation.seed,
        }


def _labelled(frame: pd.DataFrame, explanation: Records) -> pd.DataFrame:
    """The frame, which has as many lines for one record as for another, with their labels."""
    if explanation._index is None or not len(explanation):
        return frame
    return frame.set_axis(explanation._index.repeat(len(frame) // len(explanation)))


def _leading_columns(explanation: Records, repeats: int) -> dict[str, Any]:
    """The columns that start both layouts, with `repeats` lines for each record."""

    def text(cells: Array) -> pd.Series:
        return pd.Series(np.repeat(cells, repeats), dtype=object)

    return {
        "row": np.repeat(explanation.row, repeats),
        "id": text(explanation.id),
        "class": text(explanation.class_),
        "scale": text(np.full(len(explanation), explanation.scale, object)),
        "prediction": np.repeat(explanation.prediction, repeats),
        "baseline": np.repeat(explanation.baseline, repeats),
    }


def _wide(explanation: Records, top: int | None) -> pd.DataFrame:
    """A line for each record and a column for each feature.

    A record's contributions past `top` are NaN, and one more column holds their sum.
    """
    contributions = explanation.contributions
    labels = list(explanation.features)
    if top is not None and top < len(labels):
        is_past_top = np.argsort(_by_size(explanation.contributions), axis=1) >= top
        shown = np.where(is_past_top, np.nan, contributions)
        rest = (contributions * is_past_top).sum(axis=1)
        contributions = np.column_stack([shown, rest])
        labels.append(REST)
    leading = _leading_columns(explanation, 1)
    leading["max_std_error"] = explanation.std_errors.max(axis=1)
    phi = pd.DataFrame(contributions, columns=[f"phi_{label}" for label in labels])
    return pd.concat([pd.DataFrame(leading), phi], axis=1)


def _long(explanation: Records, top: int | None) -> pd.DataFrame:
    """A line for each record and feature, largest contribution first."""
    ranking = rank(explanation, top)
    lines = ranking.feature.shape[1]
    values = [as_text(cell) if isinstance(cell, dict) else cell for cell in ranking.value.flat]
    return pd.DataFrame(
        {
            **_leading_columns(explanation, lines),
            "feature": pd.Series(ranking.feature.ravel(), dtype=object),
            "value": pd.Series(values, dtype=object),
            "contribution": ranking.contribution.ravel(),
            "std_error": ranking.std_error.ravel(),
            "rank": np.tile(np.arange(1, lines + 1), len(explanation)),
        }
    )
