"""The `inspect` answer as lines for the terminal."""

from typing import Any

import pandas as pd
from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.text import amount, count, duration, listing, names, quote
from xplain_cli.render.layout import Block, Cell, table, text, words
from xplain_cli.render.result import Display
from xplain_cli.render.wording import (
    background_words,
    cell,
    method_words,
)

_Fact = tuple[str, str]  # a heading and its text
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs"}


def inspection_table(report: dict[str, Any], _options: Options, _top: int) -> list[Block]:
    """Facts about the model and the run, the model's columns, and any notices and problems."""
    facts = _model_facts(report) + _run_facts(report)
    rows: list[list[Cell]] = [[text(name, "bold"), value] for name, value in facts]
    lines: list[Block] = [table([words(""), words("")], rows), Text(), _column_table(report)]
    for title, key in (("Notice", "notices"), ("Problem", "problems")):
        for message in report[key]:
            sentence, *commands = message.split("\n")
            lines += [Text(), Text.assemble((f"{title}: ", "bold"), text(sentence))]
            lines += map(text, commands)
    return lines


def _model_facts(report: dict[str, Any]) -> list[_Fact]:
    """What is known without data: the model, its steps, its outputs and its libraries."""
    facts = [("Model", report["model"] or "not determined (see the problems below)")]
    chain = report["chain"]
    if chain and (chain["prepare"] or chain["finish"]):
        steps = [*chain["prepare"], chain["key"] or "model", *chain["finish"]]
        facts.append(("Steps", " → ".join(steps)))
    if report["classes"]:
        facts.append(("Classes", listing(report["classes"], 30)))
    if report["threshold"] is not None:
        facts.append(("Threshold", f"{report['threshold']:.4g}, as set or tuned in the model"))
    if report["scale"]:
        facts.append(("Scale", report["scale"]))
    versions = {"Python": report["environment"]["python"], **report["environment"]["versions"]}
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    facts.append(("Versions", listed))
    return facts


def _run_facts(report: dict[str, Any]) -> list[_Fact]:
    """How the data is read and would be explained. There are none if no data was given."""
    facts = []
    data = report["data"]
    if data:
        facts.append(("Data", _how_it_is_read(data)))
        if data["extra_columns"]:
            facts.append(("Not used", names(data["extra_columns"])))
    if report["cost"]:
        background = report["background"]
        rows = background_words(background["rows"], background["of"])
        if background["reference"] == "uniform":
            rows = f"uniform from {rows}"
        facts += [
            ("Background", f"{rows}, because {background['reason']}"),
            ("Method", method_words([report["method"]], background["rows"] == background["of"])),
            ("Run time", _run_time(report["cost"])),
        ]
    return facts


def _how_it_is_read(data: dict[str, Any]) -> str:
    """A phrase such as "CSV, 1,309 rows, utf-8, commas, header on line 1"."""
    parts = [data["format"]]
    if data["rows"] is not None:
        parts.append(count(data["rows"], "row"))
    if data["format"] == "CSV":
        parts += [data["encoding"], _SEPARATORS.get(data["sep"], quote(data["sep"]))]
        if data["decimal"] == ",":
            parts.append("decimal commas")
        parts.append(f"header on line {data['skip_rows'] + 1}")
    if "sheet" in data:
        parts.append(f"sheet {quote(data['sheet'])}")
    return ", ".join(parts)


def _run_time(cost: dict[str, Any]) -> str:
    time = f"{duration(cost['seconds_for_file'])} for the file, on one core"
    if cost["evaluations_per_row"]:
        time = f"about {amount(cost['evaluations_per_row'])} model evaluations per row; {time}"
    return time + ("; --raw is exact and far faster" if cost["exact_with_raw"] else "")


def _column_table(report: dict[str, Any]) -> Block:
    """The model's columns, each with its type, its levels and whether the file has it."""
    if not report["columns"]:
        return text("The model does not say which columns it takes.")
    rows: list[list[Cell]] = []
    for index, column in enumerate(report["columns"]):
        name = column["name"] or f"(column {index + 1})"
        if not report["data"]:
            in_file = ""
        elif column["file_column"] is None:
            in_file = "no"
        elif column["file_column"] == name:
            in_file = "yes"
        else:
            in_file = f"as {column['file_column']}"
        levels = [cell(level) for level in column["levels"] or ()]
        shown = f"{len(levels)}: {listing(levels, 6)}" if levels else ""
        rows.append([name, column["type"], in_file, shown])
    return table([words(title) for title in ("Column", "Type", "In the file", "Levels")], rows)


INSPECTION: Display[dict[str, Any]] = Display(
    lambda report, _top: report, lambda report: pd.DataFrame(report["columns"]), inspection_table
)
