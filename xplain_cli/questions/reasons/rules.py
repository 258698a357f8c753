"""Which rows get reasons, which rows they are compared with, and how a reason is worded."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from xplain_cli.core import feedback
from xplain_cli.core.arrays import Array, quantiles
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

_NEAR_SHARE = 0.2


@dataclass(frozen=True)
class Rules:
    """What counts as a reason, and how it is worded."""

    threshold: Threshold
    scorer: Scorer
    against: str
    wording: dict[str, Wording]  # by feature
    protected: tuple[str, ...]  # columns of the model
    options: Options

    @classmethod
    def of(cls, inputs: Inputs, asked: ReasonsParameters) -> "Rules":
        """Check the options against the model and its table."""
        threshold, options = Threshold.of(asked.above, asked.below), inputs.options
        against, wording = asked.against, asked.wording
        if against != "all" and options.against_row is not None:
            both = f"{option('against')} and {option('against_row')}"
            raise UsageError(f"{both} both set the background", "give only one")
        if wording is not None and options.group:
            problem = (
                f"{option('wording')} and {option('group')} both say which columns count as one"
            )
            raise UsageError(problem, "put each group on one line of the wording file")
        schema = inputs.schemas[0]
        scorer, reader = Scorer.of(schema, options, "A reason"), schema.readers[0]
        if threshold is None:
            raise _no_threshold(scorer)
        threshold.check_range(scorer)
        lines = {} if wording is None else read_wording(wording, reader, inputs.cleanup)
        labels = [reader.label(index) for index in range(len(reader.columns))]
        known = list(dict.fromkeys(labels + [name.strip() for name in reader.source.header]))
        marked = [
            known[locate(n, known, option("protected"), reader.source.name)]
            for n in asked.protected
        ]
        if unread := [name for name in marked if name not in labels]:
            feedback.notice(
                f"The model does not take {names(unread)}, so no reason is marked for that. "
                "Other columns may still stand in for it."
            )
        marked = [name for name in dict.fromkeys(marked) if name in labels]
        return cls(threshold, scorer, against, lines, tuple(marked), options)

    def needs(self, one_row: bool) -> Needs:
        """The wording's groups, the adverse rows, and the background asked for."""
        groups = {name: e.columns for name, e in self.wording.items() if len(e.columns) > 1}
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


@dataclass(frozen=True)
class _Passing:
    """Keeps the background's rows on the other side, or only those nearest the cut-off."""

    threshold: Threshold
    only_near: bool
    scorer: Scorer = field(compare=False)
    options: Options = field(compare=False)

    def __call__(self, table: Table, afresh: Callable[[], Table]) -> None:
        table.background_where.limit(self.threshold.condition(holds=False), self.scorer)
        if self.only_near:
            nearest = self._nearest(afresh())
            if nearest is not None:
                table.background_where.limit(nearest, self.scorer)

    def _nearest(self, table: Table) -> Condition | None:
        """The limit that keeps the rows nearest the cut-off. It takes a pass of its own.

        It is None if no row is on the other side, which the scan proper then reports.
        """
        scores = []
        weights = []
        with feedback.collecting():  # The scan proper says what there is to say.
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

    def _scored(self, table: Table) -> Iterator[tuple[Rows, Array]]:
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
