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

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs"}


def inspection_table(report: dict[str, Any], _options: Options, _top: int) -> list[Block]:
    facts = [("Model", report["model"] or "not determined (see the problems below)")]
    if (chain := report["chain"]) and (chain["prepare"] or chain["finish"]):
        facts.append(
            ("Steps", " → ".join([*chain["prepare"], chain["key"] or "model", *chain["finish"]]))
        )
    if report["classes"]:
        facts.append(("Classes", listing(report["classes"], 30)))
    if report["threshold"] is not None:
        facts.append(("Threshold", f"{report['threshold']:.4g}, as set or tuned in the model"))
    if report["scale"]:
        facts.append(("Scale", report["scale"]))
    versions = {"Python": report["environment"]["python"], **report["environment"]["versions"]}
    facts.append(("Versions", ", ".join(f"{name} {each}" for name, each in versions.items())))
    if data := report["data"]:
        facts.append(("Data", _reading(data)))
        if data["extra_columns"]:
            facts.append(("Not used", names(data["extra_columns"])))
    if cost := report["cost"]:
        background = report["background"]
        size = background_words(background["rows"], background["of"])
        uniform = "uniform from " * (background["reference"] == "uniform")
        facts += [
            ("Background", f"{uniform}{size}, because {background['reason']}"),
            ("Method", method_words([report["method"]], background["rows"] == background["of"])),
            ("Run time", _cost(cost)),
        ]
    rows: list[list[Cell]] = [[text(name, "bold"), value] for name, value in facts]
    lines: list[Block] = [table([words(""), words("")], rows), Text(), _columns(report)]
    for title, key in (("Notice", "notices"), ("Problem", "problems")):
        for each in report[key]:
            first, *commands = each.split("\n")
            lines += [Text(), Text.assemble((f"{title}: ", "bold"), text(first))]
            lines += map(text, commands)
    return lines


def _reading(data: dict[str, Any]) -> str:
    parts = [data["format"]] + ([] if data["rows"] is None else [count(data["rows"], "row")])
    if data["format"] == "CSV":
        parts += [data["encoding"], _SEPARATORS.get(data["sep"], quote(data["sep"]))]
        parts += ["decimal commas"] * (data["decimal"] == ",")
        parts.append(f"header on line {data['skip_rows'] + 1}")
    if "sheet" in data:
        parts.append(f"sheet {quote(data['sheet'])}")
    return ", ".join(parts)


def _cost(cost: dict[str, Any]) -> str:
    time = f"{duration(cost['seconds_for_file'])} for the file, on one core"
    if cost["evaluations_per_row"]:
        time = f"about {amount(cost['evaluations_per_row'])} model evaluations per row; {time}"
    return time + ("; --raw is exact and far faster" if cost["exact_with_raw"] else "")


def _columns(report: dict[str, Any]) -> Block:
    if not report["columns"]:
        return text("The model does not say which columns it takes.")
    rows: list[list[Cell]] = []
    for index, column in enumerate(report["columns"]):
        name, found = column["name"] or f"(column {index + 1})", column["file_column"]
        in_file = "yes" if found == name else "no" if found is None else f"as {found}"
        levels = [cell(level) for level in column["levels"] or ()]
        shown = f"{len(levels)}: {listing(levels, 6)}" if levels else ""
        rows.append([name, column["type"], in_file * bool(report["data"]), shown])
    return table([words(title) for title in ("Column", "Type", "In the file", "Levels")], rows)


INSPECTION: Display[dict[str, Any]] = Display(
    lambda report, _top: report, lambda report: pd.DataFrame(report["columns"]), inspection_table
)
