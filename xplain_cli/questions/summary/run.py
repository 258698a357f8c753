"""What drives the model over the whole file, or how does one feature act?"""

from typing import Any

from xplain_cli.core.errors import UsageError
from xplain_cli.core.text import option
from xplain_cli.questions.related import notice_related
from xplain_cli.questions.summary import SummaryParameters
from xplain_cli.questions.summary.answer import summarise
from xplain_cli.questions.summary.dependence import dependence
from xplain_cli.questions.summary.display import DEPENDENCE, SUMMARY
from xplain_cli.render.result import Result
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.preparing import BackgroundNeeds, Needs
from xplain_cli.runtime.unused import changed, no_effect, notice_unused


def run(inputs: Inputs, asked: SummaryParameters) -> Result[Any]:
    if inputs.options.words is not None and asked.feature is not None:
        raise UsageError(f"{option('feature')} and {option('words')} conflict", "give only one")
    job = inputs.prepare(Needs(background=BackgroundNeeds.by_words(inputs.options)))
    parts = [] if asked.feature is None else dependence(job, asked.rows, asked.feature, asked.color)
    summary = parts[0].summary if parts else summarise(job, asked.rows)
    notice_unused(inputs, job, draws_rows=summary.rows < summary.rows_in_file)
    # Without names, the option keeps its column from the model.
    if job.engine.model.named and not inputs.is_reused:
        no_effect(changed(job.options, "id_column"), "a summary shows no single row")
    if parts:
        no_effect(["top"] * (asked.top is not None), "one feature is shown")
        return Result(parts, inputs.options, DEPENDENCE)
    notice_related(job, summary.features, summary.sizes.values)
    return Result([summary], inputs.options, SUMMARY)
