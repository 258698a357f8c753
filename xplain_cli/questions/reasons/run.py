"""Why is each of these rows on the wrong side of the cut-off?"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core import feedback
from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import XplainError
from xplain_cli.core.records import Records, join
from xplain_cli.core.text import count, names, number, option
from xplain_cli.engine import Engine, Request
from xplain_cli.questions.reasons import DEFAULT_REASONS, ReasonsParameters
from xplain_cli.questions.reasons.answer import BY_ROW, Counts, Picker, Reasons
from xplain_cli.questions.reasons.display import REASONS, ReasonsResult
from xplain_cli.questions.reasons.files import ReasonsFormat
from xplain_cli.questions.reasons.rules import Rules
from xplain_cli.questions.reasons.two_sided import doubt_two_sided
from xplain_cli.questions.reasons.wording_file import Sentence, Wording
from xplain_cli.questions.related import notice_related
from xplain_cli.render.result import Result
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.sampling_rows import rows_for_preview
from xplain_cli.runtime.scanning import Rows
from xplain_cli.runtime.selection import Scorer
from xplain_cli.runtime.streaming import Stream
from xplain_cli.runtime.unused import notice_unused

_NEARLY_ALL = 0.9  # A background with this share of adverse rows is doubted.
_ROWS_SAMPLED = 200  # background rows for a quick check


def run(inputs: Inputs, asked: ReasonsParameters) -> Result[Reasons]:
    """Find the reasons for the picked row, or for every adverse row."""
    rules = Rules.of(inputs, asked)
    job, pick = _prepare(inputs, rules, asked.top)
    if inputs.front.gives_json:  # A table starts with this.
        feedback.notice(pick.opening)
    reasons = _for_row(job, rules, pick) if job.options.picks_row else _for_table(job, pick)
    if len(reasons) == 1:
        # For a single row, related features matter only if both are among its reasons.
        is_reason = np.isin(range(len(reasons.wordings)), reasons.feature)
        _notice_related(job, rules, is_reason.astype(float))
    elif len(reasons):
        _notice_related(job, rules, _adverse_push(reasons.explanation, pick))
    if isinstance(inputs.data, pd.DataFrame):
        index = inputs.data.index[reasons.explanation.row]
        reasons = replace(reasons, explanation=replace(reasons.explanation, _index=index))
    return ReasonsResult(reasons, inputs.options, REASONS)


def write(inputs: Inputs, asked: ReasonsParameters, stream: Stream) -> None:
    """Write every adverse row's reasons to the stream, and then give a notice of their counts."""
    rules = Rules.of(inputs, asked)
    lines = {feature: wording.stored() for feature, wording in rules.wording.items()}
    stream.begin(inputs, asked, wording=lines)
    job, pick = _prepare(inputs, rules, asked.top)
    feedback.notice(pick.opening)
    if job.table.head is not None:
        _notice_related(job, rules, _adverse_push(_first_records(job, job.table.head), pick))
    totals = stream.write(job, ReasonsFormat(stream.suffix, "wide", asked.top, pick))
    _report_counts(Counts(*totals), rules)


@dataclass(frozen=True)
class _ScoredEngine(Engine):
    """An engine for `--raw`, whose records hold the prediction that the cut-off refers to.

    The contributions are still those of the raw score.
    """

    scorer: Scorer | None = None

    def explain(self, frame: pd.DataFrame, *more: Any, **keywords: Any) -> Records:
        assert self.scorer is not None
        return replace(super().explain(frame, *more, **keywords), prediction=self.scorer(frame))


def _prepare(inputs: Inputs, rules: Rules, top: int) -> tuple[Job, Picker]:
    """Prepare the job and the picker of reasons, and check the background and the wording."""
    job = inputs.prepare(rules.needs(inputs.options.picks_row))
    notice_unused(inputs, job)
    _check_background(job, rules)
    engine = job.engine
    players = engine.game.players
    sign = rules.threshold.sign
    if engine.model.scale != rules.scorer.model.scale:
        same = {field.name: getattr(engine, field.name) for field in fields(Engine)}
        job = replace(job, engines=[_ScoredEngine(**same, scorer=rules.scorer)])
        sign *= _direction(job, rules.scorer)
    # A feature with no line in a wording file is worded by its name.
    wordings = [
        rules.wording.get(name, Wording((), [Sentence(None, name)])) for name in players.names
    ]
    is_protected = [
        any(players.labels[column] in rules.protected for column in columns)
        for columns in players.members
    ]
    top = min(top, max(len(players), DEFAULT_REASONS))
    pick = Picker(sign, top, job.options.z, wordings, np.array(is_protected), rules.opening(job))
    doubt_two_sided(job, rules, pick)
    return job, pick


def _check_background(job: Job, rules: Rules) -> None:
    """Doubt a background whose rows are nearly all adverse.

    That happens when a file of only declined applications is left as its own background.
    """
    if job.options.background_where or job.options.against_row is not None:
        return
    for size in (_ROWS_SAMPLED, np.inf):  # A few rows nearly always settle it.
        rows = job.sample.smallest(size)
        adverse = rules.threshold.holds(rules.scorer(rows.frames[0]))
        if np.average(adverse, weights=rows.weights) < _NEARLY_ALL:
            return
    feedback.doubt(
        "background",
        f"{adverse.sum():,} of {count(len(adverse), 'background row')} are {rules.threshold}, so "
        "adverse rows are compared mostly with each other. Give the whole population as "
        f"{option('background')}, such as the training data.",
    )


def _direction(job: Job, scorer: Scorer) -> int:
    """1 if the raw score rises with the prediction, and -1 if it falls.

    It falls under a gamma model's inverse link.
    """
    first_rows = [job.table.head] if job.table.head else []
    rows = job.sample.typical(_ROWS_SAMPLED).then(first_rows).frames[0]
    raw = job.engine.model.predict(rows)[:, scorer.output]
    steps = np.diff(raw[np.argsort(scorer(rows))])
    # A rise of a millionth of the whole fall is taken for rounding.
    only_falls = steps.sum() < 0 and steps.max() <= -1e-6 * steps.sum()
    return -1 if only_falls else 1


def _for_table(job: Job, pick: Picker) -> Reasons:
    """The reasons for every adverse row, joined from the chunks."""
    parts: list[Reasons] = [chunk.result for chunk in job.run(pick)]
    explanation = join([part.explanation for part in parts])
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in BY_ROW
    }
    return replace(parts[0], explanation=explanation, **arrays)


def _for_row(job: Job, rules: Rules, pick: Picker) -> Reasons:
    """The reasons for the picked row, which must be on the adverse side."""
    row = job.table.picked(job.options)
    score = rules.scorer(row.frames[0])
    if not rules.threshold.holds(score)[0]:
        raise XplainError(
            f"Row {row.numbers[0]} has a prediction of {number(score[0])}, which is not "
            f"{rules.threshold}, so it has no adverse reasons",
            "pick another row, or use explain for this one",
        )
    return pick(job.explain_row(row))


def _first_records(job: Job, head: Rows) -> Records:
    """Explain a few of the first adverse rows, to show which features lead before all are done."""
    rows = head.take(slice(rows_for_preview(job)))
    # Notices are held back, since the main run gives them.
    with feedback.collecting(), job.table.locating_faults(lambda: rows):
        return job.engine.explain(rows.frames[0], rows.ids, Request(False, len(rows), job.cores))


def _adverse_push(records: Records, pick: Picker) -> FloatArray:
    """Each feature's mean push toward the adverse side, where a push away from it counts as 0."""
    return np.asarray(np.maximum(pick.sign * records.contributions, 0).mean(axis=0))


def _notice_related(job: Job, rules: Rules, sizes: FloatArray) -> None:
    """Say if features that tell the same story may each take up one of a row's reasons."""
    advice = None
    if rules.wording:  # It states the groups itself.
        advice = f"put its columns on one line of {option('wording')}, separated by ';'"
    notice_related(job, job.engine.game.players.names, sizes, advice)


def _report_counts(counts: Counts, rules: Rules) -> None:
    text = f"Rows {rules.threshold}: {counts.rows:,}."
    text += f" With a near tie for the last reason (close_call): {counts.with_close_call:,}."
    if rules.protected:
        protected = names(rules.protected)
        text += f" With a reason that involves {protected}: {counts.with_protected_reason:,}."
    if counts.without_reason:
        text += (
            " With no feature that pushes that way by more than its error: "
            f"{counts.without_reason:,}."
        )
    feedback.notice(text)
