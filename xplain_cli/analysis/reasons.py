"""Why is a row on the wrong side of a cut-off?

A reason is a feature whose contribution pushes toward the adverse side by more than its error. The
largest come first. It is a close call if the last one given does not exceed the first one left out
by more than the error of their difference.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from xplain_cli import feedback
from xplain_cli.analysis.totals import Figures
from xplain_cli.analysis.wording_file import Wording, read_wording
from xplain_cli.arrays import Array
from xplain_cli.engine import Engine
from xplain_cli.errors import UsageError, XplainError
from xplain_cli.explanation import Explanation, as_text, join, plain, records, without_replicates
from xplain_cli.io.formats import Format, Record, _arrow_piece, _csv_cell, _csv_lines, json_line
from xplain_cli.models.adapters.base import PROBABILITY, RAW
from xplain_cli.options import check_whole
from xplain_cli.runtime.conditions import PREDICTION, Condition, as_texts
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.scanning import Rows
from xplain_cli.runtime.selection import Scorer, Selection, Threshold
from xplain_cli.schema.matching import locate
from xplain_cli.text import count, names, number, option, quote

AGAINST = ("all", "passing", "near")
DEFAULT_REASONS = 4
_NEARLY_ALL = 0.9
_NEAR_SHARE = 0.2
_ROWS_SAMPLED = 200
_BY_ROW = ("feature", "close_call", "runner_up")
_ROUNDING = 1e-9  # Two exact contributions this close, for their size, are a tie.


@dataclass(frozen=True)
class Rules:
    """What counts as a reason, and how it is worded."""

    threshold: Threshold
    scorer: Scorer
    against: str
    top: int
    wording: dict[str, Wording]  # by feature
    protected: tuple[str, ...]  # columns of the model

    @classmethod
    def of(
        cls,
        job: Job,
        threshold: Threshold | None,
        against: str,
        top: int,
        wording: Any,
        protected: str | Sequence[str] | None,
        cleanup: ExitStack,
    ) -> "Rules":
        """Check the options against the model and its table."""
        check_whole("top", top, 1)
        if (against := str(against).lower()) not in AGAINST:
            problem = f"{option('against')} cannot be {quote(against)}"
            raise UsageError(problem, f"choose from {', '.join(AGAINST)}")
        if against != "all" and job.options.against_row is not None:
            both = f"{option('against')} and {option('against_row')}"
            raise UsageError(f"{both} both set the background", "give only one")
        if wording is not None and job.options.group:
            problem = (
                f"{option('wording')} and {option('group')} both say which columns play as one"
            )
            raise UsageError(problem, "put each group on one line of the wording file")
        schema = job.schemas[0]
        scorer, reader = Scorer.of(schema, job.options, "A reason"), schema.readers[0]
        if threshold is None:
            raise _no_threshold(scorer)
        threshold.check_range(scorer)
        lines = {} if wording is None else read_wording(wording, reader, cleanup)
        labels = [reader.label(index) for index in range(len(reader.columns))]
        known = list(dict.fromkeys(labels + [name.strip() for name in reader.source.header]))
        marked = [
            known[locate(n, known, option("protected"), reader.source.name)]
            for n in as_texts(protected)
        ]
        if unread := [name for name in marked if name not in labels]:
            feedback.notice(
                f"The model does not take {names(unread)}, so no reason is marked for that. "
                "Other columns may still stand in for it."
            )
        marked = [name for name in dict.fromkeys(marked) if name in labels]
        return cls(threshold, scorer, against, top, lines, tuple(marked))

    @property
    def _groups(self) -> dict[str, tuple[str, ...]]:
        return {name: each.columns for name, each in self.wording.items() if len(each.columns) > 1}

    @property
    def background_key(self) -> object:
        """Equal for rules that `applied` prepares alike, and None if it changes nothing."""
        if self.against != "all":
            return self._groups, self.against, self.threshold
        return self._groups or None

    def applied(self, job: Job) -> Job:
        """The job with the wording's groups and the background asked for, still to be prepared."""
        job = job.again(replace(job.options, group=self._groups or job.options.group))
        if self.against != "all":
            background = job.tables[-1].background_where
            background.limit(self.threshold.condition(holds=False), self.scorer)
            if self.against == "near":
                background.limit(self._nearest(job), self.scorer)
        return job

    def _nearest(self, job: Job) -> Condition:
        """The limit of the passing rows nearest the cut-off. Finding it takes a pass of its own."""
        table, scores = job.again(job.options).tables[-1], _Scores(self.scorer)
        table.where = Selection(table.where.reader)
        table.background_where.limit(self.threshold.condition(holds=False), self.scorer)
        with feedback.collecting():  # The scan proper says what there is to say.
            table.scan(job.options, scores, all_used=False)
        sign = self.threshold.sign
        ordered = np.sort(-sign * np.concatenate(scores.parts))
        edge = float(-sign * ordered[int(np.ceil(_NEAR_SHARE * len(ordered))) - 1])
        return Condition(PREDICTION, ">=" if sign > 0 else "<=", repr(edge), option("against"))

    def keep_adverse(self, selection: Selection) -> None:
        selection.limit(self.threshold.condition(), self.scorer)
        selection.may_be_empty = True

    def opening(self, job: Job) -> str:
        """Which class and side are adverse, and what the rows are compared with."""
        engine, name = job.engine, job.schemas[0].readers[-1].source.name
        what = {PROBABILITY: "probability", RAW: "score"}.get(self.scorer.model.scale, "prediction")
        if self.scorer.class_ is not None:
            what += f" of class {quote(self.scorer.class_)}"
        rows, conditions = count(engine.background_of, "row"), job.options.background_where
        others = {
            "all": f"{'the' if conditions else 'all'} {rows} of {name}",
            "passing": f"the {rows} of {name} on the other side",
            "near": f"the {rows} of {name} nearest the cut-off on the other side",
        }[self.against] + f", among those that meet {names(conditions)}" * bool(conditions)
        if job.options.against_row is not None:
            others = f"row {job.options.against_row}"
        return f"A {what} {self.threshold} is adverse. Rows are compared with {others}."


def _no_threshold(scorer: Scorer) -> UsageError:
    own = scorer.model.adapter.decision_threshold()
    fix = f"add {option('above', 'T')} or {option('below', 'T')}"
    if scorer.model.two_classes and own == own:
        own = (0.5 if scorer.model.scale == PROBABILITY else 0) if own is None else own
        fix += f"; the model itself predicts class {quote(scorer.labels[1])} above {number(own)}"
    return UsageError("Reasons need a cut-off, and the side of it that is adverse", fix)


class _Scores:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self.parts: list[Array] = []

    def add(self, rows: Rows) -> None:
        self.parts.append(self._scorer(rows.frames[0]))


@dataclass(frozen=True)
class _ScoredEngine(Engine):
    """Its records carry `@prediction`, which the cut-off refers to, in place of the raw score."""

    scorer: Scorer | None = None

    def explain(self, frame: pd.DataFrame, *more: Any, **keywords: Any) -> Explanation:
        assert self.scorer is not None
        return replace(super().explain(frame, *more, **keywords), prediction=self.scorer(frame))


@dataclass(frozen=True)
class Reasons:
    """For n rows. Column k of the (n, top) arrays is for each row's kth reason."""

    explanation: Explanation
    wordings: list[Wording]  # of each feature
    protected: Array  # (features,) bool
    feature: Array  # (n, top) indices; -1 where a row has no more reasons
    close_call: Array  # (n,)
    runner_up: Array  # (n,) the first feature left out

    def __len__(self) -> int:
        return len(self.feature)

    def __getitem__(self, which: int | slice) -> "Reasons":
        rows = np.atleast_1d(np.arange(len(self))[which])
        arrays = {name: getattr(self, name)[rows] for name in _BY_ROW}
        return replace(self, explanation=self.explanation[rows], **arrays)

    def _at(self, by_feature: Array, none: Any) -> Array:
        """From (n, features) or (features,) values."""
        values = np.broadcast_to(by_feature, self.explanation.contributions.shape)
        return np.where(self.feature < 0, none, np.take_along_axis(values, self.feature, axis=1))

    def _values(self) -> Array:
        values = np.full(self.feature.shape, None, object)
        for index, (_, cells) in enumerate(self.explanation.values.items()):
            row, place = np.nonzero(self.feature == index)
            values[row, place] = [plain(cell) for cell in cells.iloc[row].tolist()]
        return values

    def to_frame(self) -> pd.DataFrame:
        found = self.explanation
        values = np.frompyfunc(lambda v: as_text(v) if isinstance(v, dict) else v, 1, 1)
        columns: dict[str, Any] = {
            "row": found.row,
            "id": pd.Series(found.id, dtype=object),
            "prediction": found.prediction,
            "close_call": self.close_call,
        }
        parts = {
            "reason": (self._at(np.array([e.text for e in self.wordings], object), None), object),
            "code": (self._at(np.array([e.code for e in self.wordings], object), None), object),
            "value": (values(self._values()), object),
            "contribution": (self._at(found.contributions, np.nan), float),
            "protected": (self._at(self.protected, None), "boolean"),
        }
        for place in range(self.feature.shape[1]):
            for name, (cells, dtype) in parts.items():
                columns[f"{name}_{place + 1}"] = pd.Series(cells[:, place], dtype=dtype)
        return pd.DataFrame(columns)

    def records(self) -> Iterator[dict[str, Any]]:
        found, values = self.explanation, self._values()
        for row, record in enumerate(records(found, 0)):
            del record["contributions"]
            record["reasons"] = [
                {
                    "feature": found.features[index],
                    "code": self.wordings[index].code,
                    "wording": self.wordings[index].text,
                    "value": values[row, place],
                    "contribution": float(found.contributions[row, index]),
                    "std_error": float(found.std_errors[row, index]),
                    "background_error": float(found.background_errors[row, index]),
                    "protected": bool(self.protected[index]),
                }
                for place, index in enumerate(self.feature[row].tolist())
                if index >= 0
            ]
            yield record | {"close_call": bool(self.close_call[row])}

    def counts(self) -> list[int]:
        """The rows; those with a protected reason; with a close call; and with no reason."""
        marked, lacking = self._at(self.protected, False).any(axis=1), self.feature[:, 0] < 0
        return [len(lacking), int(marked.sum()), int(self.close_call.sum()), int(lacking.sum())]


@dataclass(frozen=True)
class Picker:
    """Picks each row's reasons from its contributions. It is called in the workers."""

    sign: int
    top: int
    z: float
    wordings: list[Wording]
    protected: Array

    def __call__(self, explanations: list[Explanation]) -> Reasons:
        (found,) = explanations
        push, rows = self.sign * found.contributions, np.arange(len(found))
        is_reason = push > self.z * np.hypot(found.std_errors, found.background_errors)
        order = np.argsort(np.where(is_reason, -push, np.inf), axis=1, kind="stable")[:, : self.top]
        given = np.take_along_axis(is_reason, order, axis=1)
        feature = np.full((len(found), self.top), -1)
        feature[:, : order.shape[1]] = np.where(given, order, -1)

        left_out = push.copy()
        left_out[np.nonzero(given)[0], order[given]] = -np.inf
        last, first = order[rows, given.sum(axis=1) - 1], left_out.argmax(axis=1)
        figures = Figures.of(found)
        apart = figures.replicates[rows, :, last] - figures.replicates[rows, :, first]
        extra = figures.extra[rows, :, last] + figures.extra[rows, :, first]
        error = np.sqrt((apart**2).sum(axis=1) + extra.sum(axis=1))
        lead, rival = push[rows, last], left_out[rows, first]
        close = given[:, 0] & (rival > 0) & (lead - rival <= self.z * error + _ROUNDING * lead)
        found = without_replicates(found)
        return Reasons(found, self.wordings, self.protected, feature, close, first)


def begin(job: Job, rules: Rules) -> Picker:
    """Set a prepared job to give reasons."""
    _check_background(job, rules)
    engine, players, sign = job.engine, job.engine.game.players, rules.threshold.sign
    if engine.model.scale != rules.scorer.model.scale:
        same = {each.name: getattr(engine, each.name) for each in fields(Engine)}
        job.engines = [_ScoredEngine(**same, scorer=rules.scorer)]
        sign *= _direction(job, rules.scorer)
    wordings = [rules.wording.get(name, Wording(None, name, ())) for name in players.names]
    marked = [any(players.labels[c] in rules.protected for c in own) for own in players.members]
    top = min(rules.top, max(len(players), DEFAULT_REASONS))
    return Picker(sign, top, job.options.z, wordings, np.array(marked))


def _check_background(job: Job, rules: Rules) -> None:
    """A file of only declined rows is easily left as its own background."""
    if job.options.background_where or job.options.against_row is not None:
        return
    for size in (_ROWS_SAMPLED, np.inf):  # A few rows nearly always settle it.
        adverse = rules.threshold.holds(rules.scorer(job.sample.smallest(size).frames[0]))
        if adverse.mean() < _NEARLY_ALL:
            return
    feedback.doubt(
        "background",
        f"{adverse.sum():,} of {count(len(adverse), 'background row')} are {rules.threshold}, so "
        "adverse rows are compared mostly with each other. Give the whole population as "
        f"{option('background')}, such as the training data.",
    )


def _direction(job: Job, scorer: Scorer) -> int:
    """-1 if the raw score falls as the prediction rises, as under a gamma model's inverse link."""
    rows = (
        job.sample.typical(_ROWS_SAMPLED).then([job.table.head] if job.table.head else []).frames[0]
    )
    raw, scores = job.engine.model.predict(rows)[:, scorer.output], scorer(rows)
    steps = np.diff(raw[np.argsort(scores)])
    return -1 if steps.sum() < 0 and steps.max() <= -1e-6 * steps.sum() else 1


def reasons_for_table(job: Job, table: Any, rules: Rules, cleanup: ExitStack) -> Reasons:
    """From a prepared job that holds only a background, to which the rules have been applied."""
    job = job.on(table, job.options, cleanup, rules.keep_adverse)
    parts: list[Reasons] = [chunk.result for chunk in job.run(begin(job, rules))]
    found = join([part.explanation for part in parts])
    if isinstance(table, pd.DataFrame):
        found = replace(found, _index=table.index[found.row])
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in _BY_ROW
    }
    return replace(parts[0], explanation=found, **arrays)


def reasons_for_row(job: Job, rules: Rules, pick: Picker) -> Reasons:
    row = job.picked()
    if not rules.threshold.holds(score := rules.scorer(row.frames[0]))[0]:
        raise XplainError(
            f"Row {row.numbers[0]} has a prediction of {number(score[0])}, which is not "
            f"{rules.threshold}, so it has no adverse reasons",
            "pick another row, or use explain for this one",
        )
    return pick(job.explain_row(row))


def report_counts(counts: Sequence[int], rules: Rules) -> None:
    """From the sum of every chunk's `Reasons.counts`."""
    rows, protected, close, lacking = counts
    text = f"Rows {rules.threshold}: {rows:,}. Close calls: {close:,}."
    if rules.protected:
        text += f" With a reason that involves {names(rules.protected)}: {protected:,}."
    if lacking:
        text += f" With no feature that pushes that way by more than its error: {lacking:,}."
    feedback.notice(text)


@dataclass(frozen=True)
class ReasonsFormat(Format):
    """Encodes a chunk's reasons, and counts them."""

    pick: Picker

    @property
    def holds_background_error(self) -> bool:
        return True  # It decides what is a reason, even where it is not written.

    def __call__(self, explanations: list[Explanation]) -> Any:
        """A header and lines, followed by `Reasons.counts`."""
        found = self.pick(explanations)
        if self.suffix == ".jsonl":
            return b"", b"".join(map(json_line, found.records())), *found.counts()
        frame = found.to_frame()
        if self.suffix == ".csv":
            for name in frame.select_dtypes("boolean"):
                frame[name] = frame[name].to_numpy(object, na_value=None)
        return *self.encode_table(frame), *found.counts()

    def encode_table(self, frame: pd.DataFrame) -> tuple[bytes, bytes]:
        if self.suffix == ".csv":
            return b",".join(map(_csv_cell, frame.columns)) + b"\n", _csv_lines(frame)
        return _arrow_piece(frame)

    def read(self, file: BinaryIO, rows: int) -> dict[tuple[int, str], Record]:
        found = {}
        for line in islice(self._lines(file), rows):
            places = [] if "reasons" in line else range(1, self.pick.top + 1)
            sizes = [line[f"contribution_{place}"] for place in places]
            sizes += [each["contribution"] for each in line.get("reasons", ())]
            error = max((each["std_error"] for each in line.get("reasons", ())), default=0.0)
            by_place = {str(place): float(size) for place, size in enumerate(sizes) if size}
            found[int(line["row"]), ""] = Record(float(line["prediction"]), 0.0, error, by_place)
        return found
