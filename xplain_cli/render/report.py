"""One offline HTML page, for a reviewer without Python."""

import base64
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from xplain_cli.analysis.summary import ClassSummary, Summary
from xplain_cli.explanation import Explanation, join, select, split
from xplain_cli.feedback import Collected
from xplain_cli.options import Options
from xplain_cli.render.plots.bars import waterfall
from xplain_cli.render.plots.canvas import Panel, render
from xplain_cli.render.plots.points import against_value, beeswarm
from xplain_cli.render.wording import (
    Digits,
    axis_label,
    background_words,
    is_whole,
    method_words,
    record_title,
    rows_title,
    size_lines,
    strongest,
)
from xplain_cli.text import as_arguments, printable, shorten

MOST_CHOSEN_ROWS = 20
MOST_FEATURES = 40
_MOST_CLASSES = 12
_PICTURE_BYTES = 1_750_000  # so that the page stays under 2 MB


def report_page(
    summary: Summary,
    chosen: Sequence[Explanation],
    model: str,
    provenance: dict[str, Any],
    messages: Collected,
    options: Options,
    top: int,
) -> bytes:
    """`chosen` are the rows to show as waterfalls. With none, three notable ones are."""
    top, room = min(top, MOST_FEATURES), _PICTURE_BYTES

    def embed(panels: list[Panel], columns: int) -> str | None:
        """None once there is no room for more."""
        nonlocal room
        if room <= 0:
            return None
        content = base64.b64encode(render(panels, "svg", columns)).decode()
        room -= len(content)
        return f"data:image/svg+xml;base64,{content}" if room >= 0 else None

    singles = [("", record) for each in chosen for record in split(each)]
    waterfalls = [
        {
            "why": why,
            "title": record_title(record),
            "picture": embed([waterfall(record, options, top, with_title=False)], 1),
        }
        for why, record in singles or _notable(summary)
    ]
    largest = np.argsort([-each.importance.sum() for each in summary.classes])[:_MOST_CLASSES]
    sections = [_section(summary, summary.classes[n], options, top, embed) for n in sorted(largest)]
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    setting = summary.setting
    exact = is_whole(setting) and summary.rows == summary.rows_in_file
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    page = environment.from_string(template).render(
        summary=summary,
        model=model,
        rows=rows_title(summary.rows, summary.rows_in_file),
        background=background_words(setting.background_rows, setting.background_of),
        score=axis_label(setting),
        methods=method_words(summary.methods, exact),
        confidence=f"{100 * options.confidence:g}%",
        sections=sections,
        waterfalls=waterfalls,
        warnings=messages.warnings[:50],
        notices=messages.notices[:50],
        provenance=provenance,
        command=shorten(_command(provenance), 20_000),
    )
    return page.encode()


def _command(provenance: dict[str, Any]) -> str:
    """The command that makes this page again, in a folder that holds its files."""
    names = {role: file["name"] for role, file in provenance["files"].items()}
    imports = [name for role, name in names.items() if role.startswith("import")]
    keywords = {"background": names.get("background"), "imports": imports, **provenance["options"]}
    start = shlex.join(["xplain", "report", names["model"], names["data"], "-o", "report.html"])
    return f"{start} {as_arguments(keywords)}"


def _notable(summary: Summary) -> list[tuple[str, Explanation]]:
    """Rows with a high, a middling and a low prediction."""
    records = summary.classes[0].sample
    if len(summary.classes) > 1:
        records = join([each.sample for each in summary.classes])
        records = select(records, records.class_ == records._predicted)
    order = np.argsort(records.prediction, kind="stable")
    picks = {order[-1]: "A high", order[len(order) // 2]: "A middling", order[0]: "A low"}
    what = "score for its predicted class" if len(summary.classes) > 1 else "prediction"
    return [(f"{why} {what}", select(records, np.array([index]))) for index, why in picks.items()]


def _section(
    summary: Summary,
    each: ClassSummary,
    options: Options,
    top: int,
    embed: Callable[[list[Panel], int], str | None],
) -> dict[str, Any]:
    """One class's table and pictures."""
    digits, shown = Digits.fitting(each.importance), each.ranked[:top]
    several = len(summary.classes) > 1
    names, sizes, errors = zip(*size_lines(summary, each, options, top)[:top], strict=True)
    lines = [
        {
            "feature": shorten(name, 120),
            "size": digits.plain(size),
            "error": error,
            "percent": round(100 * size / (sizes[0] or 1.0), 1),
            "pushes": [
                effect and (shorten(effect.value, 60), digits.signed(effect.mean_contribution))
                for effect in strongest(each.effects[feature])
            ],
        }
        for feature, name, size, error in zip(
            shown, names, sizes, digits.margins(errors), strict=True
        )
    ]
    scatters = [against_value(each, feature, options) for feature in shown[: 2 if several else 6]]
    return {
        "class": None if each.class_ is None else shorten(each.class_, 120),
        "score": axis_label(replace(summary.setting, class_=each.class_)),
        "baseline": digits.plain(each.sample.baseline[0]),
        "lines": lines,
        "more": len(summary.features) - len(shown),
        "beeswarm": None if several else embed([beeswarm(summary, each, options, top)], 1),
        "against_value": embed(scatters, 2),
    }
