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
    """Summarise every feature, or with `feature` give that one's dependence for each class."""
    if inputs.options.words is not None and asked.feature is not None:
        raise UsageError(f"{option('feature')} and {option('words')} conflict", "give only one")
    job = inputs.prepare(Needs(background=BackgroundNeeds.by_words(inputs.options)))
    dependences = (
        [] if asked.feature is None else dependence(job, asked.rows, asked.feature, asked.color)
    )
    summary = dependences[0].summary if dependences else summarise(job, asked.rows)
    notice_unused(inputs, job, draws_rows=summary.rows < summary.rows_in_file)
    # If the model has no column names, --id-column still acts: it keeps its column from the model.
    if job.engine.model.named and not inputs.is_reused:
        no_effect(changed(job.options, "id_column"), "a summary shows no single row")
    if dependences:
        if asked.top is not None:
            no_effect(["top"], "one feature is shown")
        return Result(dependences, inputs.options, DEPENDENCE)
    notice_related(job, summary.features, summary.sizes.values)
    return Result([summary], inputs.options, SUMMARY)
