"""One offline HTML page, for a reviewer without Python."""

import base64
from collections.abc import Sequence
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
    method_words,
    row_title,
    rows_title,
    strongest,
)
from xplain_cli.text import printable, shorten

MOST_CHOSEN_ROWS = 20
_MOST_FEATURES = 40
_MOST_CLASSES = 12
_PICTURE_BYTES = 1_750_000  # so that the page stays under 2 MB


class _Pictures:
    def __init__(self) -> None:
        self.room = _PICTURE_BYTES

    def embed(self, panels: list[Panel], columns: int = 1) -> str | None:
        """None once there is no room for more."""
        if self.room <= 0:
            return None
        content = base64.b64encode(render(panels, "svg", columns)).decode()
        self.room -= len(content)
        return f"data:image/svg+xml;base64,{content}" if self.room >= 0 else None


def report_page(
    summary: Summary,
    chosen: Sequence[Explanation],
    model: str,
    provenance: dict[str, Any],
    messages: Collected,
    options: Options,
    top: int,
) -> bytes:
    top, pictures = min(top, _MOST_FEATURES), _Pictures()
    singles = [("", record) for each in chosen for record in split(each)]
    waterfalls = [
        {
            "why": why,
            "title": row_title(record.row[0], record.id[0]),
            "picture": pictures.embed([waterfall(record, options, top)]),
        }
        for why, record in singles or _notable(summary)
    ]
    classes = sorted(summary.classes, key=lambda each: -each.importance.sum())[:_MOST_CLASSES]
    classes.sort(key=lambda each: [other.class_ for other in summary.classes].index(each.class_))
    sections = [_section(summary, each, top, pictures, len(classes) > 1) for each in classes]
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    page = environment.from_string(template).render(
        summary=summary,
        model=model,
        rows=rows_title(summary.rows, summary.rows_in_file),
        score=axis_label(summary.setting),
        methods=", ".join(map(method_words, summary.methods)),
        confidence=f"{100 * options.confidence:g}%",
        sections=sections,
        waterfalls=waterfalls,
        warnings=messages.warnings[:50],
        notices=messages.notices[:50],
        provenance=provenance,
        options={
            f"--{name.replace('_', '-')}": shorten(str(value), 2000)
            for name, value in provenance["options"].items()
            if value is not None and value is not False and value not in ((), [], {})
        },
    )
    return page.encode()


def _notable(summary: Summary) -> list[tuple[str, Explanation]]:
    records = summary.classes[0].sample
    if len(summary.classes) > 1:
        records = join([each.sample for each in summary.classes])
        records = select(records, records.class_ == records._predicted)
    order = np.argsort(records.prediction, kind="stable")
    picks = {order[-1]: "A high", order[len(order) // 2]: "A middling", order[0]: "A low"}
    what = "score for its predicted class" if len(summary.classes) > 1 else "prediction"
    return [(f"{why} {what}", select(records, np.array([index]))) for index, why in picks.items()]


def _section(
    summary: Summary, each: ClassSummary, top: int, pictures: _Pictures, several: bool
) -> dict[str, Any]:
    digits, shown = Digits.fitting(each.importance), each.ranked[:top]
    lines = [
        {
            "feature": shorten(summary.features[feature], 120),
            "size": digits.plain(each.importance[feature]),
            "percent": round(100 * each.importance[feature] / (each.importance.max() or 1.0), 1),
            "pushes": [
                (shorten(effect.value, 60), digits.signed(effect.mean_contribution))
                if effect
                else None
                for effect in strongest(each.effects[feature])
            ],
        }
        for feature in shown
    ]
    scatters = [against_value(each, feature) for feature in shown[: 2 if several else 6]]
    return {
        "class": shorten(str(each.class_), 120) if several else None,
        "score": axis_label(replace(summary.setting, class_=each.class_)),
        "baseline": digits.plain(each.sample.baseline[0]),
        "lines": lines,
        "more": len(summary.features) - len(shown),
        "beeswarm": None if several else pictures.embed([beeswarm(summary, each, top)]),
        "against_value": pictures.embed(scatters, columns=2),
    }
