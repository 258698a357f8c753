"""Explain every row, and write each chunk as it is finished."""

from dataclasses import replace

from xplain_cli.core.errors import UsageError
from xplain_cli.io.formats import Format
from xplain_cli.questions.batch import BatchParameters
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.preparing import BackgroundNeeds, Needs
from xplain_cli.runtime.streaming import Stream
from xplain_cli.runtime.unused import no_effect, notice_unused


def write(inputs: Inputs, asked: BatchParameters, stream: Stream) -> None:
    """Choose the layout, and write every row's contributions to the stream."""
    if stream.suffix == ".jsonl" and asked.layout is not None:
        if asked.layout == "long":
            raise UsageError("JSON Lines have only one layout", "leave out --layout")
        no_effect(["layout"], "JSON Lines have only one layout")
    by_words = inputs.options.words is not None
    if by_words and asked.layout == "wide":
        raise UsageError(
            "Each text has its own words, so they fit no wide table", "leave out --layout"
        )
    default_layout = "long" if by_words else "wide"
    layout = asked.layout or default_layout
    stream.begin(inputs, replace(asked, layout=layout))
    job = inputs.prepare(Needs(background=BackgroundNeeds.by_words(inputs.options)))
    notice_unused(inputs, job)
    stream.write(job, Format(stream.suffix, layout, asked.top))
