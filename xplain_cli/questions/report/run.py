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
from xplain_cli.questions.gap.answer import Gap
from xplain_cli.questions.gap.run import find_gaps
from xplain_cli.questions.report import ReportParameters
from xplain_cli.questions.summary.answer import Summary
from xplain_cli.questions.summary.display import SUMMARY
from xplain_cli.render.result import Result
from xplain_cli.render.wording import DEFAULT_TOP
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.preparing import BackgroundNeeds, Needs
from xplain_cli.runtime.provenance import provenance, stored_options
from xplain_cli.runtime.unused import notice_unused


def run(inputs: Inputs, asked: ReportParameters) -> Result[Summary]:
    """Write the page, and return the summary that it shows, with its checks."""
    from xplain_cli.questions.report.page import Report  # It needs matplotlib.

    if asked.output is None:
        raise UsageError("A report needs a file to go to", "add -o report.html")
    named_by = "report()" if inputs.front.is_python else "-o"
    check_destination(asked.output, named_by, (".html", ".htm"), inputs.files)

    options = inputs.options
    has_target = options.target is not None
    needs = Needs(also_find=asked.row, outcomes=has_target)
    job = inputs.prepare(needs._replace(background=BackgroundNeeds.by_words(options)))
    job_by_columns = job
    if options.words is not None and (has_target or asked.expect):
        job_by_columns = inputs.prepare(needs)  # Accuracy and effects take a text as one feature.
    row_numbers = list(dict.fromkeys([*asked.row, *job.table.rows_with_id]))
    chosen_rows = [job.table.row(number) for number in row_numbers]

    accuracy = accuracy_of(job_by_columns, options) if has_target else None
    gaps = [_gaps_by(inputs, column) for column in dict.fromkeys(asked.by)]
    effects = [
        find_effect(job_by_columns, feature, direction, asked.rows)[0]
        for feature, direction in asked.expectations
    ]
    report = Report.of(job, chosen_rows, asked.rows, asked.top or DEFAULT_TOP, asked.explore)
    report = replace(report, accuracy=accuracy, gaps=gaps, effects=effects)
    summary = report.summary
    notice_unused(inputs, job, draws_rows=summary.rows < summary.rows_in_file)

    parameters = {
        "row": row_numbers,
        "rows": asked.rows,
        "top": asked.top,
        "explore": asked.explore,
        "by": list(asked.by),
        "expect": list(asked.expect),
    }
    if inputs.front.is_python:
        origin = provenance(inputs)
        command = _as_call(origin, parameters)
    else:
        origin = provenance(inputs, id=None, **parameters)
        command = _as_command(origin)
    messages = inputs.front.said().without_folders(inputs.files)
    page = report.page(origin, command, messages, separate_background=len(inputs.sources) > 1)
    write_whole(asked.output, page)
    return Result([summary], options, replace(SUMMARY, checks=partial(_page_checks, effects)))


def _gaps_by(inputs: Inputs, column: str) -> list[list[Gap]]:
    """The gaps between a column's levels in the prediction, and with a target also in the score.

    The page shows no shifts, so none are computed.
    """
    asked = GapParameters(by=column)
    gaps = [find_gaps(inputs, asked, in_score=False, with_shifts=False)]
    if inputs.options.target is not None:
        gaps.append(find_gaps(inputs, asked, in_score=True, with_shifts=False))
    return gaps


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
    given = {
        name: value for name, value in origin["options"].items() if value != defaults.get(name)
    }
    given["imports"] = [name for role, name in names.items() if role.startswith("import")] or None
    given["class_"] = given.pop("class", None)
    for_explainer = "".join(
        f", {name}={value!r}" for name, value in given.items() if value is not None
    )
    for_report = "".join(f", {name}={value!r}" for name, value in asked.items() if value)
    for_report = for_report.replace(", rows=", ", sample=")
    explainer = f"xplain_cli.Explainer({model}, {background}{for_explainer})"
    return f"{explainer}.report({rows}, 'report.html'{for_report})"
