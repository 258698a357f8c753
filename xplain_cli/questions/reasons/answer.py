"""Why is a row on the wrong side of a cut-off?

A reason is a feature whose contribution pushes toward the adverse side by more than its error. The
largest come first. It is a close call if the strongest feature left out also pushes that way, and
the last reason does not exceed it by more than the error of their difference.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.core.errors import XplainError
from xplain_cli.core.records import Records, as_text, json_records, plain, without_replicates
from xplain_cli.core.text import option, quote
from xplain_cli.questions.buckets import members
from xplain_cli.questions.reasons.wording_file import Sentence, Wording
from xplain_cli.questions.totals import Figures

# The arrays of `Reasons` that have an entry for each row.
BY_ROW = ("feature", "sentence", "close_call", "runner_up")
_ROUNDING = 1e-9  # Two exact contributions this close, for their size, are a tie.


class Counts(NamedTuple):
    """Numbers of rows, for the notice at the end of a run."""

    rows: int
    with_protected_reason: int
    with_close_call: int
    without_reason: int


@dataclass(frozen=True)
class Reasons:
    """The reasons for n rows. Column k of an (n, top) array is for each row's kth reason."""

    explanation: Records
    wordings: list[Wording]  # of each feature
    protected: Mask  # (features,)
    feature: IndexArray  # (n, top) indices; -1 where a row has no more reasons
    sentence: IndexArray  # (n, features) which of a feature's sentences holds; -1 for none
    close_call: Mask  # (n,)
    runner_up: IndexArray  # (n,) the strongest feature left out; read it only for a close call
    opening: str  # which side is adverse, and what the rows are compared with

    def __len__(self) -> int:
        return len(self.feature)

    def __getitem__(self, which: int | slice) -> "Reasons":
        rows = np.atleast_1d(np.arange(len(self))[which])
        arrays = {name: getattr(self, name)[rows] for name in BY_ROW}
        return replace(self, explanation=self.explanation[rows], **arrays)

    def _by_reason(self, by_feature: Array, filler: Any) -> Array:
        """Pick each reason's entry from (n, features) or (features,) values, giving (n, top).

        `filler` stands where a row has no more reasons.
        """
        values = np.broadcast_to(by_feature, self.explanation.contributions.shape)
        return np.where(self.feature < 0, filler, np.take_along_axis(values, self.feature, axis=1))

    def check_worded(self) -> None:
        """Raise for the first row that has a reason for which no sentence holds."""
        lacks_sentence = self._by_reason(self.sentence, 0) < 0
        if not lacks_sentence.any():
            return
        row, place = np.argwhere(lacks_sentence)[0]
        feature = self.explanation.features[self.feature[row, place]]
        raise XplainError(
            f"Row {self.explanation.row[row]} has {quote(feature)} as a reason, and no line for "
            "that holds",
            f"add a last line for it to {option('wording')}, with nothing under when",
        )

    def sentence_of(self, row: int, feature: int) -> Sentence:
        return self.wordings[feature].sentences[int(self.sentence[row, feature])]

    def _sentence_field(self, field: str) -> Array:
        """(n, top): the `code` or the `text` of each reason's sentence."""
        columns = []
        for wording, chosen in zip(self.wordings, self.sentence.T, strict=True):
            choices = np.array([getattr(sentence, field) for sentence in wording.sentences], object)
            columns.append(choices[chosen])
        return self._by_reason(np.column_stack(columns), None)

    def _values(self) -> Array:
        """(n, top): the value of each reason's feature in its row, as plain Python."""
        values = np.full(self.feature.shape, None, object)
        for index, (_, cells) in enumerate(self.explanation.values.items()):
            row, place = np.nonzero(self.feature == index)
            values[row, place] = [plain(cell) for cell in cells.iloc[row].tolist()]
        return values

    def to_frame(self) -> pd.DataFrame:
        """A line for each row, with five columns for each reason, such as `reason_1`."""
        explanation = self.explanation
        groups_as_text = np.frompyfunc(
            lambda value: as_text(value) if isinstance(value, dict) else value, 1, 1
        )
        columns: dict[str, Any] = {
            "row": explanation.row,
            "id": pd.Series(explanation.id, dtype=object),
            "prediction": explanation.prediction,
            "close_call": self.close_call,
        }
        parts = {
            "reason": (self._sentence_field("text"), object),
            "code": (self._sentence_field("code"), object),
            "value": (groups_as_text(self._values()), object),
            "contribution": (self._by_reason(explanation.contributions, np.nan), float),
            "protected": (self._by_reason(self.protected, None), "boolean"),
        }
        for place in range(self.feature.shape[1]):
            for name, (cells, dtype) in parts.items():
                columns[f"{name}_{place + 1}"] = pd.Series(cells[:, place], dtype=dtype)
        return pd.DataFrame(columns)

    def records(self) -> Iterator[dict[str, Any]]:
        """Each row as the dict that `--json` writes."""
        explanation = self.explanation
        values = self._values()
        for row, record in enumerate(json_records(explanation, 0)):
            del record["contributions"]
            record["reasons"] = [
                {
                    "feature": explanation.features[index],
                    "code": self.sentence_of(row, index).code,
                    "wording": self.sentence_of(row, index).text,
                    "value": values[row, place],
                    "contribution": float(explanation.contributions[row, index]),
                    "std_error": float(explanation.std_errors[row, index]),
                    "background_error": float(explanation.background_errors[row, index]),
                    "protected": bool(self.protected[index]),
                }
                for place, index in enumerate(self.feature[row].tolist())
                if index >= 0
            ]
            yield record | {"close_call": bool(self.close_call[row])}

    def counts(self) -> Counts:
        return Counts(
            rows=len(self),
            with_protected_reason=int(self._by_reason(self.protected, False).any(axis=1).sum()),
            with_close_call=int(self.close_call.sum()),
            without_reason=int((self.feature[:, 0] < 0).sum()),
        )


@dataclass(frozen=True)
class Picker:
    """Picks each row's reasons from its contributions. It is called in the workers."""

    sign: int  # 1 if a positive contribution pushes toward the adverse side, and otherwise -1
    top: int  # the most reasons for a row
    z: float  # standard errors in a margin of error
    wordings: list[Wording]  # of each feature
    protected: Mask  # (features,)
    opening: str

    def __call__(self, explanations: list[Records]) -> Reasons:
        (records,) = explanations
        reasons = self.choose(records)
        reasons.check_worded()
        return reasons

    def choose(self, records: Records) -> Reasons:
        """Each row's reasons, whether or not the wording has a sentence for them."""
        push = self.sign * records.contributions  # (n, features), toward the adverse side
        is_reason = push > self.z * np.hypot(records.std_errors, records.background_errors)
        order = np.argsort(np.where(is_reason, -push, np.inf), axis=1, kind="stable")[:, : self.top]
        is_given = np.take_along_axis(is_reason, order, axis=1)
        feature = np.full((len(records), self.top), -1)
        feature[:, : order.shape[1]] = np.where(is_given, order, -1)

        # Compare each row's last reason with the strongest feature that is left out.
        rows = np.arange(len(records))
        left_out = push.copy()
        left_out[np.nonzero(is_given)[0], order[is_given]] = -np.inf
        last = order[rows, is_given.sum(axis=1) - 1]
        runner_up = left_out.argmax(axis=1)
        last_push = push[rows, last]
        runner_up_push = left_out[rows, runner_up]
        margin = self.z * _error_of_difference(records, last, runner_up) + _ROUNDING * last_push
        close_call = is_given[:, 0] & (runner_up_push > 0) & (last_push - runner_up_push <= margin)

        records = without_replicates(records)
        sentence = np.column_stack(
            [_first_that_holds(wording, records) for wording in self.wordings]
        )
        return Reasons(
            explanation=records,
            wordings=self.wordings,
            protected=self.protected,
            feature=feature,
            sentence=sentence,
            close_call=close_call,
            runner_up=runner_up,
            opening=self.opening,
        )


def _error_of_difference(records: Records, a: IndexArray, b: IndexArray) -> FloatArray:
    """For each record, the standard error of its feature a's contribution minus its feature b's.

    The replicates are subtracted first, so an error that the two share cancels.
    """
    rows = np.arange(len(records))
    figures = Figures.of(records)
    differences = figures.replicates[rows, :, a] - figures.replicates[rows, :, b]
    extra_variances = figures.extra[rows, :, a] + figures.extra[rows, :, b]
    return np.asarray(np.sqrt((differences**2).sum(axis=1) + extra_variances.sum(axis=1)))


def _first_that_holds(wording: Wording, records: Records) -> IndexArray:
    """For each record, the place of the first sentence whose condition holds, or -1."""
    places = np.full(len(records), -1, np.int16)
    for place, sentence in reversed(list(enumerate(wording.sentences))):  # Earlier ones overwrite.
        if sentence.when is None:
            places[:] = place
        elif len(records):
            places[sentence.when(column_of(records, sentence.column))] = place
    return places


def column_of(records: Records, name: str) -> pd.Series:
    """The cells of one of the model's columns, which may be a member of a group."""
    if name in records.values:
        return records.values[name]
    grouped = (column for _, cells in records.values.items() for column in members(cells))
    return next(column for column in grouped if column.name == name)
