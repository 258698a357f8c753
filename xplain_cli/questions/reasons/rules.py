"""Which rows get reasons, which rows they are compared with, and how a reason is worded."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from xplain_cli.core import feedback
from xplain_cli.core.arrays import FloatArray, quantiles
from xplain_cli.core.errors import UsageError
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, names, number, option, quote
from xplain_cli.models.adapters.base import PROBABILITY, RAW
from xplain_cli.questions.reasons import ReasonsParameters
from xplain_cli.questions.reasons.wording_file import Wording, read_wording
from xplain_cli.runtime.conditions import PREDICTION, Condition
from xplain_cli.runtime.executors import cores_for
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.passes import map_scan
from xplain_cli.runtime.predicting import prediction_work, predictors_of
from xplain_cli.runtime.preparing import BackgroundNeeds, Needs
from xplain_cli.runtime.scanning import Rows, Table
from xplain_cli.runtime.selection import Scorer, Selection, Threshold
from xplain_cli.schema.matching import locate
from xplain_cli.schema.reader import Reader

_NEAR_SHARE = 0.2  # `--against near` keeps this share of the rows on the other side.


@dataclass(frozen=True)
class Rules:
    """What counts as a reason, and how it is worded."""

    threshold: Threshold
    scorer: Scorer
    against: str  # "all", "passing" or "near"
    wording: dict[str, Wording]  # by feature
    protected: tuple[str, ...]  # columns of the model
    options: Options

    @classmethod
    def of(cls, inputs: Inputs, asked: ReasonsParameters) -> "Rules":
        """Check the options against the model and its table."""
        threshold = Threshold.of(asked.above, asked.below)
        options = inputs.options
        against = asked.against
        wording = asked.wording
        if against != "all" and options.against_row is not None:
            both = f"{option('against')} and {option('against_row')}"
            raise UsageError(f"{both} both set the background", "give only one")
        if wording is not None and options.group:
            problem = (
                f"{option('wording')} and {option('group')} both say which columns count as one"
            )
            raise UsageError(problem, "put each group on one line of the wording file")
        schema = inputs.schemas[0]
        scorer = Scorer.of(schema, options, "A reason")
        reader = schema.readers[0]
        if threshold is None:
            raise _no_threshold(scorer)
        threshold.check_range(scorer)
        lines = {} if wording is None else read_wording(wording, reader, inputs.cleanup)
        protected = _protected_columns(asked.protected, reader)
        return cls(threshold, scorer, against, lines, protected, options)

    def needs(self, one_row: bool) -> Needs:
        """What the job must be prepared with: the adverse rows, the groups and the background."""
        groups = {
            name: wording.columns
            for name, wording in self.wording.items()
            if len(wording.columns) > 1
        }
        passing = _Passing(self.threshold, self.against == "near", self.scorer, self.options)
        return Needs(
            one_row,
            keep=None if one_row else self._keep_adverse,
            background=BackgroundNeeds(
                group=groups or None, keep=None if self.against == "all" else passing
            ),
        )

    def _keep_adverse(self, selection: Selection) -> None:
        selection.limit(self.threshold.condition(), self.scorer)
        selection.may_be_empty = True

    def opening(self, job: Job) -> str:
        """Two sentences: which class and side are adverse, and what rows are compared with."""
        name = job.schemas[0].readers[-1].source.name  # of the background's table
        what = {PROBABILITY: "probability", RAW: "score"}.get(self.scorer.model.scale, "prediction")
        if self.scorer.class_ is not None:
            what += f" of class {quote(self.scorer.class_)}"
        rows = count(job.engine.background_of, "row")
        conditions = job.options.background_where
        others = {
            "all": f"{'the' if conditions else 'all'} {rows} of {name}",
            "passing": f"the {rows} of {name} on the other side",
            "near": f"the {rows} of {name} nearest the cut-off on the other side",
        }[self.against]
        if conditions:
            others += f", among those that meet {names(conditions)}"
        if job.options.against_row is not None:
            others = f"row {job.options.against_row}"
        return f"A {what} {self.threshold} is adverse. Rows are compared with {others}."


def _protected_columns(given: Sequence[str], reader: Reader) -> tuple[str, ...]:
    """The model's columns that `protected` names. One that only the file has gets a notice."""
    labels = [reader.label(index) for index in range(len(reader.columns))]
    known = list(dict.fromkeys(labels + [name.strip() for name in reader.source.header]))
    marked = [known[locate(name, known, option("protected"), reader.source.name)] for name in given]
    unread = [name for name in marked if name not in labels]
    if unread:
        feedback.notice(
            f"The model does not take {names(unread)}, so no reason is marked for that. "
            "Other columns may still stand in for it."
        )
    return tuple(name for name in dict.fromkeys(marked) if name in labels)


def _no_threshold(scorer: Scorer) -> UsageError:
    """The error for a missing cut-off. It names a binary classifier's own, if that is known."""
    cut_off = scorer.model.adapter.decision_threshold()
    if cut_off is None:
        cut_off = 0.5 if scorer.model.scale == PROBABILITY else 0
    fix = f"add {option('above', 'T')} or {option('below', 'T')}"
    if scorer.model.two_classes and not math.isnan(cut_off):
        fix += (
            f"; the model itself predicts class {quote(scorer.labels[1])} above {number(cut_off)}"
        )
    return UsageError("Reasons need a cut-off, and the side of it that is adverse", fix)


@dataclass(frozen=True)
class _Passing:
    """Keeps the background's rows on the other side, or only those nearest the cut-off."""

    threshold: Threshold
    only_near: bool
    scorer: Scorer = field(compare=False)
    options: Options = field(compare=False)

    def __call__(self, table: Table, afresh: Callable[[], Table]) -> None:
        """Narrow the table's background. `afresh` opens the table again, for an extra pass."""
        table.background_where.limit(self.threshold.condition(holds=False), self.scorer)
        if self.only_near:
            nearest = self._nearest(afresh())
            if nearest is not None:
                table.background_where.limit(nearest, self.scorer)

    def _nearest(self, table: Table) -> Condition | None:
        """The limit that keeps the rows nearest the cut-off. It takes a pass of its own.

        It is None if no row is on the other side, which the main scan then reports.
        """
        scores = []
        weights = []
        with feedback.collecting():  # The main scan says what there is to say.
            for rows, of_rows in self._scored(table):
                passes = ~self.threshold.holds(of_rows)
                if passes.any():
                    scores.append(of_rows[passes])
                    weights.append(rows.weights_or_ones[passes])
        if not scores:
            return None
        sign = self.threshold.sign
        distances = -sign * np.concatenate(scores)
        edge = float(-sign * quantiles(distances, np.concatenate(weights), [_NEAR_SHARE])[0])
        return Condition(PREDICTION, ">=" if sign > 0 else "<=", repr(edge), option("against"))

    def _scored(self, table: Table) -> Iterator[tuple[Rows, FloatArray]]:
        """Scan the table, and give each chunk of the background's rows with its (rows,) scores."""
        table.where = Selection(table.where.reader)
        chunks = table.scan_rows(self.options)
        first = next(chunks, None)
        if first is None:
            return
        work = prediction_work(predictors_of([self.scorer.model], first))
        cores = cores_for(self.options.jobs)
        with ExitStack() as cleanup:
            answers = map_scan(table, work, cores, cleanup, chain([first], chunks))
            for rows, (predictions,) in answers:
                yield rows, predictions[:, self.scorer.output]
