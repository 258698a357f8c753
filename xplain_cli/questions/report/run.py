"""Write the report, with the command or the Python call that makes it again."""

import shlex
from dataclasses import replace
from functools import partial
from typing import Any

from xplain_cli.core.checks import Check
from xplain_cli.core.errors import UsageError
from xplain_cli.core.options import Options
from xplain_cli.core.text import as_arguments
from xplain_cli.io.destination import check_destination, write_whole
from xplain_cli.questions.accuracy.run import accuracy_of
from xplain_cli.questions.effect.answer import Effect
from xplain_cli.questions.effect.display import monotone_checks
from xplain_cli.questions.effect.run import find_effect
from xplain_cli.questions.gap import GapParameters
from xplain_cli.questions.gap.run import find_gaps
from xplain_cli.questions.report import ReportParameters
from xplain_cli.questions.summary.answer import Summary
from xplain_cli.questions.summary.display import SUMMARY
from xplain_cli.render.result import Result
from xplain_cli.render.wording import DEFAULT_TOP
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.preparing import Needs
from xplain_cli.runtime.provenance import provenance, stored_options
from xplain_cli.runtime.unused import notice_unused


def run(inputs: Inputs, asked: ReportParameters) -> Result[Summary]:
    """Returns the summary that the page shows."""
    from xplain_cli.questions.report.page import Report  # It needs matplotlib.

    if asked.output is None:
        raise UsageError("A report needs a file to go to", "add -o report.html")
    is_python = inputs.front.is_python
    check_destination(
        asked.output, "report()" if is_python else "-o", (".html", ".htm"), inputs.files
    )
    needs = Needs(also_find=asked.row, outcomes=inputs.options.target is not None)
    job = plain = inputs.prepare(needs._replace(words=inputs.options.words is not None))
    if inputs.options.words is not None and (needs.outcomes or asked.expect):
        plain = inputs.prepare(needs)  # These take the text as one feature.
    numbers = list(dict.fromkeys([*asked.row, *job.table.rows_with_id]))
    chosen = list(map(job.table.row, numbers))
    scored = [False] if inputs.options.target is None else [False, True]
    accuracy = accuracy_of(plain, inputs.options) if any(scored) else None
    gaps = [
        [find_gaps(inputs, GapParameters(by=by), e) for e in scored]
        for by in dict.fromkeys(asked.by)
    ]
    effects = [find_effect(plain, *each, asked.rows)[0] for each in asked.expectations]
    made = Report.of(job, chosen, asked.rows, asked.top or DEFAULT_TOP, asked.explore)
    made = replace(made, accuracy=accuracy, gaps=gaps, effects=effects)
    notice_unused(inputs, job, draws_rows=made.summary.rows < made.summary.rows_in_file)
    own = {
        "row": numbers,
        "rows": asked.rows,
        "top": asked.top,
        "explore": asked.explore,
        "by": list(asked.by),
        "expect": list(asked.expect),
    }
    origin = provenance(inputs) if is_python else provenance(inputs, id=None, **own)
    again = _as_call(origin, own) if is_python else _as_command(origin)
    said = inputs.front.said().without_folders(inputs.files)
    write_whole(asked.output, made.page(origin, again, said, len(inputs.sources) > 1))
    display = replace(SUMMARY, checks=partial(_page_checks, effects))
    return Result([made.summary], inputs.options, display)


def _page_checks(effects: list[Effect], _summary: Summary, options: Options) -> list[Check]:
    """The checks on the page. They belong to its summary, which is the result's only part."""
    return [check for effect in effects for check in monotone_checks(effect, options)]


def _as_command(provenance: dict[str, Any]) -> str:
    """The command that makes this page again, in a folder that holds its files."""
    names = {
        role: "-" if file["name"] == "standard input" else file["name"]
        for role, file in provenance["files"].items()
    }
    imports = [name for role, name in names.items() if role.startswith("import")]
    keywords = {"background": names.get("background"), "imports": imports, **provenance["options"]}
    start = shlex.join(["xplain", "report", names["model"], names["data"], "-o", "report.html"])
    return f"{start} {as_arguments(keywords)}"


def _as_call(origin: dict[str, Any], asked: dict[str, Any]) -> str:
    """The Python that makes a report again, in a folder that holds any files that it came from."""
    names = {role: file["name"] for role, file in origin["files"].items()}
    model, background, rows = (
        repr(names[role]) if role in names else role for role in ("model", "background", "data")
    )
    defaults = stored_options(Options())
    given = {k: v for k, v in origin["options"].items() if v != defaults.get(k)}
    given["imports"] = [name for role, name in names.items() if role.startswith("import")] or None
    given["class_"] = given.pop("class", None)
    first = "".join(f", {name}={value!r}" for name, value in given.items() if value is not None)
    second = "".join(f", {name}={value!r}" for name, value in asked.items() if value)
    second = second.replace(", rows=", ", sample=")
    return (
        f"xplain_cli.Explainer({model}, {background}{first}).report({rows}, 'report.html'{second})"
    )
