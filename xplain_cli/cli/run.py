"""Ask a command's question, and write the answer."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from xplain_cli.cli.call import Call
from xplain_cli.cli.flags import name_of
from xplain_cli.cli.streams import Answers, Messages
from xplain_cli.cli.suggestions import Typed
from xplain_cli.core.checks import Check
from xplain_cli.core.errors import Fix, UsageError, offered
from xplain_cli.core.feedback import judging
from xplain_cli.core.options import Options
from xplain_cli.core.text import as_flags
from xplain_cli.io.destination import (
    check_destination,
    check_not_input,
    check_standard_output,
    write_whole,
)
from xplain_cli.io.formats import json_line
from xplain_cli.questions import StreamParameters
from xplain_cli.render.layout import as_page
from xplain_cli.render.result import Result, panels_of, tables_of
from xplain_cli.render.wording import DEFAULT_TOP
from xplain_cli.runtime.inputs import FrontEnd, Inputs
from xplain_cli.runtime.resuming import keeps_dropped, keeps_unread, with_saved_options
from xplain_cli.runtime.streaming import Stream
from xplain_cli.runtime.unused import no_effect


def answer(
    call: Call,
    typed: Typed,
    messages: Messages,
    cleanup: ExitStack,
    loading: Callable[[], AbstractContextManager[None]],
) -> Sequence[Check]:
    """Write the answer to the call's question, and return the checks that it asked for.

    `cleanup` closes what is opened. `loading` gives a context in which to load the models.
    """
    flags = call.flags
    front = _front_end(call, typed, messages, loading)
    models, keywords = call.read_models()
    asked = call.question.from_keywords(**call.question_keywords)
    options = Options.from_keywords(**keywords)

    pronoun = "it" if len(call.idle) == 1 else "them"
    no_effect(call.idle, f"{name_of(call.question)} does not use {pronoun}")

    inputs = Inputs(
        models,
        call.given.get("data"),
        flags.background,
        options,
        cleanup,
        front,
        call.given.get("second"),
        call.tables,
    )
    front.protect(inputs.files)
    if flags.plot is not None:
        check_destination(flags.plot, "--plot", (".png", ".svg", ".pdf"), inputs.files)
    answers = cleanup.enter_context(Answers(messages))

    if isinstance(asked, StreamParameters):
        if asked.streams(options):
            _stream_rows(call, asked, keywords, inputs, answers)
            return ()
        if asked.output or asked.resume or asked.scheduler:
            fix = "leave out -o, --resume and --scheduler, or pick rows with --where"
            raise UsageError("One row's answer goes to standard output", fix)

    with judging(options.strict, options.accept):
        result = asked.ask(inputs)
    if flags.plot is not None:
        _draw(result, asked.top or DEFAULT_TOP, flags.plot)
    with suppress(BrokenPipeError):  # The reader has what it wanted, but a check still counts.
        if flags.json:
            answers.write_data(b"".join(map(json_line, result._json_lines(asked.top))))
        else:
            tables = tables_of(result, asked.top or DEFAULT_TOP)
            answers.write("\n".join(as_page(blocks, answers.width) for blocks in tables).encode())
    return result.checks


def _front_end(
    call: Call,
    typed: Typed,
    messages: Messages,
    loading: Callable[[], AbstractContextManager[None]],
) -> FrontEnd:
    """The command line's ways to word a message and to guard its input files."""
    standard_output = os.fstat(1)  # Taken now, before `Answers` redirects it.

    def spell(message: str, fixes: Sequence[Fix]) -> str:
        """The message in terms of flags, followed by a whole command for each fix."""
        return "\n".join([as_flags(message), *offered(list(map(typed.with_fix, fixes)))])

    def protect(files: Sequence[str]) -> None:
        """Refuse to write any output over one of these input files."""
        check_standard_output(files, standard_output)
        for name, flag in (("output", "-o"), ("save", "--save"), ("plot", "--plot")):
            if name in call.given:
                check_not_input(call.given[name], flag, files)

    return FrontEnd(
        is_python=False,
        gives_json=call.flags.json,
        spell=spell,
        said=lambda: messages.said,
        loading=loading,
        protect=protect,
    )


def _stream_rows(
    call: Call, asked: StreamParameters, keywords: dict[str, Any], inputs: Inputs, answers: Answers
) -> None:
    """Write a line for each row. A resumed run takes the options that were saved with its file."""
    stream = Stream(inputs, asked.output, asked.resume, asked.scheduler, answers.write_data)
    if stream.resumed:
        typed_keywords = keywords | call.question_keywords
        keywords = with_saved_options(typed_keywords, stream.resumed["options"], asked)
        asked = asked.from_keywords(**{name: keywords.pop(name) for name in call.question_keywords})
        inputs = replace(
            inputs,
            options=Options.from_keywords(**keywords),
            keeps_dropped=keeps_dropped(stream.resumed),
            keeps_unread=keeps_unread(stream.resumed),
        )
    with judging(inputs.options.strict, inputs.options.accept):
        asked.write(inputs, stream)


def _draw(result: Result[Any], top: int, path: Path) -> None:
    from xplain_cli.render.figures import render

    write_whole(path, render(panels_of(result, top), path.suffix.lower()[1:]))
