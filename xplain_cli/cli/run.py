"""What a command is handed: its flags, checked, and the ways to give an answer."""

import csv
import io
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

from rich.console import Console
from rich.text import Text

from xplain_cli.cli.streams import Answers, Messages
from xplain_cli.errors import UsageError
from xplain_cli.io.destination import check_destination, write_whole, writing
from xplain_cli.io.formats import json_line
from xplain_cli.options import Options, check_whole
from xplain_cli.render.wording import DEFAULT_TOP
from xplain_cli.runtime.job import Job, open_model
from xplain_cli.text import quote


class Run:
    def __init__(
        self, flags: dict[str, Any], answers: Answers, messages: Messages, cleanup: ExitStack
    ) -> None:
        self.answers, self.messages, self.cleanup = answers, messages, cleanup
        self.json: bool = flags["json"]
        self.background: str | None = flags["background"]
        self.plot: Path | None = flags.get("plot")
        self.top: int | None = flags.get("top")
        check_whole("top", self.top, 1)
        self.shown = self.top or DEFAULT_TOP
        self.rows = None if flags.get("rows") is None else _number_or_all("rows", flags["rows"])
        given = {field.name: flags.get(field.name) for field in fields(Options)}
        given |= {
            "background_size": "auto"
            if flags["background_size"].lower() == "auto"
            else _number_or_all("background_size", flags["background_size"]),
            "group": _groups(flags["group"] or ()),
            "sep": "\t" if flags["sep"] in ("tab", "\\t") else flags["sep"],
            "method": flags["method"].lower(),
            "reference": flags["reference"].lower(),
        }
        chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        self.options = Options(**chosen)

    def inputs(self, *files: str) -> list[str]:
        return [*files, *self.options.imports, *filter(None, [self.background])]

    def open(self, models: Sequence[str], data: str) -> Job:
        if self.plot is not None:
            check_destination(self.plot, "--plot", (".png", ".svg"), self.inputs(*models, data))
        opened = [open_model(model, self.options) for model in models]
        return Job(opened, data, self.background, self.options, self.cleanup)

    def write_data(self, content: bytes) -> None:
        self.messages.clear()
        with writing("standard output"):
            self.answers.write_data(content)

    def answer(
        self,
        results: Sequence[Any],
        as_json: Callable[[Any], Any],
        as_table: Callable[[Any, int], list[Text]],
    ) -> None:
        """Each result as one line of JSON, or as a table for the given width."""
        if self.json:
            self.write_data(b"".join(json_line(as_json(result)) for result in results))
            return
        width, page = self.answers.width, io.StringIO()
        colour = self.answers.is_terminal and not os.environ.get("NO_COLOR")
        console = Console(file=page, width=width, color_system="256" if colour else None)
        for index, result in enumerate(results):
            console.print(*[Text()] * (index > 0), *as_table(result, width), sep="\n")
        self.messages.clear()
        with writing("standard output"):
            self.answers.write(page.getvalue().encode())

    def draw(self, panels: list[Any]) -> None:
        from xplain_cli.render.plots.canvas import render

        assert self.plot is not None
        write_whole(self.plot, render(panels, self.plot.suffix.lower()[1:]))


def _number_or_all(name: str, text: str) -> int | Literal["all"]:
    if text.strip().lower() == "all":
        return "all"
    if not text.strip().isdecimal() or int(text) < 1:
        flag = f"--{name.replace('_', '-')}"
        raise UsageError(f"{flag} cannot be {quote(text)}", "give a number from 1 up, or all")
    return int(text)


def _groups(texts: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in texts:
        name, _, listed = text.partition("=")
        columns = [column for column in next(csv.reader([listed]), []) if column.strip()]
        if not name.strip() or not columns:
            raise UsageError(f"--group cannot be {quote(text)}", "write it as NAME=a,b,c")
        if groups.setdefault(name.strip(), columns) is not columns:
            raise UsageError(f"Two groups are called {quote(name)}", "rename one")
    return groups
