"""What a command is handed: the shared flags, checked, and the ways to give an answer."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

from xplain_cli.analysis.common import RowCount
from xplain_cli.cli.guard import loading
from xplain_cli.cli.streams import Answers, Messages
from xplain_cli.feedback import Collected
from xplain_cli.io.destination import check_destination, check_standard_output, write_whole
from xplain_cli.io.formats import json_line
from xplain_cli.models.loaders.load import model_files
from xplain_cli.options import Options, check_whole, number_or_word
from xplain_cli.render.layout import Block, as_page
from xplain_cli.render.wording import DEFAULT_TOP
from xplain_cli.runtime.job import Job, open_model


class Run:
    def __init__(self, given: dict[str, Any], messages: Messages, cleanup: ExitStack) -> None:
        """Takes the shared flags out of `given`, which leaves the command's own."""
        self.messages, self.cleanup = messages, cleanup
        self.models: Sequence[str] = given.pop("models")
        self.data: str | None = given.pop("data", None)
        self.background: str | None = given.pop("background", None)
        self.json: bool = given.pop("json", False)
        self.plot: Path | None = given.pop("plot", None)
        self.top: int | None = given.pop("top", None)
        self.rows: RowCount = number_or_word(given.pop("rows", None))
        check_whole("top", self.top, 1)
        check_whole("rows", self.rows, 1, ["all"])
        self.shown = self.top or DEFAULT_TOP
        self.keywords = {each.name: given.pop(each.name, None) for each in fields(Options)}
        self.options = Options.from_keywords(**self.keywords)
        check_standard_output(self.inputs)
        self._answers = cleanup.enter_context(Answers())

    @property
    def inputs(self) -> list[str]:
        """The files that no output may replace."""
        files = [file for model in self.models for file in model_files(model, self.options)]
        return [*dict.fromkeys(files), *filter(None, [self.data, self.background])]

    def open(self) -> Job:
        """Load the models and open the tables."""
        if self.plot is not None:
            check_destination(self.plot, "--plot", (".png", ".svg"), self.inputs)
        with loading():
            models = [open_model(model, self.options) for model in self.models]
        return Job(models, self.data, self.background, self.options, self.cleanup)

    def messages_without_folders(self) -> Collected:
        """The warnings and notices so far, for a page that is sent to others."""
        paths = [Path(each) for each in self.inputs]
        names = {each: Path(each).name for each in self.inputs}
        names |= {str(form): path.name for path in paths for form in (path, path.resolve())}
        longest_first = sorted(filter(names.get, names), key=len, reverse=True)
        pattern = re.compile("|".join(map(re.escape, longest_first)))

        def without(texts: list[str]) -> list[str]:
            return [pattern.sub(lambda found: names[found[0]], text) for text in texts]

        return Collected(without(self.messages.said.warnings), without(self.messages.said.notices))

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
