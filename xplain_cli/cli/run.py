"""What a command is handed: the shared flags, checked, and the ways to give an answer."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

from xplain_cli.analysis.common import RowCount
from xplain_cli.cli.guard import loading
from xplain_cli.cli.streams import Answers, Messages
from xplain_cli.cli.suggestions import Typed
from xplain_cli.errors import Fix, offered
from xplain_cli.feedback import judging
from xplain_cli.io.destination import (
    check_destination,
    check_not_input,
    check_standard_output,
    write_whole,
)
from xplain_cli.io.formats import json_line
from xplain_cli.model_file import read_models
from xplain_cli.models.loaders.paths import model_files
from xplain_cli.models.loaders.project import Project, open_project
from xplain_cli.options import Options, check_whole, number_or_word
from xplain_cli.render.layout import Block, as_page
from xplain_cli.render.wording import DEFAULT_TOP
from xplain_cli.runtime.job import Job
from xplain_cli.text import as_flags


class Run:
    def __init__(
        self, given: dict[str, Any], typed: Typed, messages: Messages, cleanup: ExitStack
    ) -> None:
        """Takes the shared flags out of `given`, which leaves the command's own."""
        self._typed, self.messages, self.cleanup = typed, messages, cleanup
        self.data: str | None = given.pop("data", None)
        self.background: str | None = given.pop("background", None)
        self.json: bool = given.pop("json", False)
        self.plot: Path | None = given.pop("plot", None)
        self.top: int | None = given.pop("top", None)
        self.rows: RowCount = number_or_word(given.pop("rows", None))
        check_whole("top", self.top, 1)
        check_whole("rows", self.rows, 1, ["all"])
        self.shown = self.top or DEFAULT_TOP
        keywords = {each.name: given.pop(each.name, None) for each in fields(Options)}
        self.models: Sequence[str] = given.pop("models")
        self._stated, self.keywords = read_models(self.models, keywords)
        self.options = Options.from_keywords(**self.keywords)
        cleanup.enter_context(judging(self.options.strict, self.options.accept))
        self._outputs = {
            "-o": given.get("output"),
            "--save": given.get("save"),
            "--plot": self.plot,
        }
        self._projects: list[Project] = []
        self._standard_output = os.fstat(1)
        self._protect_inputs()
        self._answers = cleanup.enter_context(Answers())

    @property
    def inputs(self) -> list[str]:
        """The files that no output may replace."""
        files = [each.file for each in self._stated if each.file]
        for each in self._stated:
            files += model_files(each.model, each.options(self.options)).values()
        files += [file for each in self._projects for file in each.other_files]
        return [*dict.fromkeys(map(str, files)), *filter(None, [self.data, self.background])]

    def _protect_inputs(self) -> None:
        """More of them become known as the model loads, and when it is first called."""
        check_standard_output(self.inputs, self._standard_output)
        for flag, path in self._outputs.items():
            if path is not None:
                check_not_input(path, flag, self.inputs)

    def projects(self) -> list[Project]:
        """Load what was saved for each model."""
        with loading():
            self._projects = [open_project(e.model, e.options(self.options)) for e in self._stated]
        self._protect_inputs()
        return self._projects

    def open(self) -> Job:
        """Load the models and open the tables."""
        if self.plot is not None:
            check_destination(self.plot, "--plot", (".png", ".svg"), self.inputs)
        job = Job(self.projects(), self.data, self.background, self.options, self.cleanup)
        self._protect_inputs()
        return job

    def spell(self, message: str, fixes: Sequence[Fix] = ()) -> str:
        """A message with its options as flags, and then any fixes as commands."""
        return "\n".join([as_flags(message), *offered(list(map(self._typed.with_fix, fixes)))])

    def write_data(self, content: bytes) -> None:
        """CSV or JSON, to standard output."""
        self.messages.clear()
        self._answers.write_data(content)

    def answer(
        self,
        results: Sequence[Any],
        as_json: Callable[[Any], Any],
        as_table: Callable[[Any], list[Block]],
    ) -> None:
        """Write each result as one line of JSON, or as a table."""
        if self.json:
            self.write_data(b"".join(json_line(as_json(result)) for result in results))
            return
        pages = [as_page(as_table(each), self._answers.width) for each in results]
        self.messages.clear()
        self._answers.write("\n".join(pages).encode())

    def draw(self, panels: list[Any]) -> None:
        """Save the panels as the --plot file."""
        from xplain_cli.render.plots.canvas import render

        assert self.plot is not None
        write_whole(self.plot, render(panels, self.plot.suffix.lower()[1:]))
