"""One offline HTML page, for a reviewer without Python."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jinja2
import numpy as np

from xplain_cli.core.feedback import Collected, notice
from xplain_cli.core.labels import label_words
from xplain_cli.core.options import Options
from xplain_cli.core.records import Records, join, select, split
from xplain_cli.core.text import option, printable, shorten
from xplain_cli.questions import RowCount
from xplain_cli.questions.accuracy.answer import Accuracy
from xplain_cli.questions.effect.answer import Effect
from xplain_cli.questions.explain.display import text_pieces, waterfall
from xplain_cli.questions.gap.answer import Gap
from xplain_cli.questions.report.explore import Explorable
from xplain_cli.questions.report.sections import accuracy_section, by_section, effect_section
from xplain_cli.questions.summary.answer import (
    ClassSummary,
    Summary,
    notice_related,
    strongest,
    summarise,
)
from xplain_cli.questions.summary.display import size_lines
from xplain_cli.questions.summary.plots import against_value, beeswarm
from xplain_cli.render.axes import Panel
from xplain_cli.render.figures import render
from xplain_cli.render.wording import (
    Digits,
    axis_label,
    background_words,
    method_words,
    record_title,
    rows_title,
    weight_words,
)
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.scanning import Rows

_MOST_FEATURES = 40
_MOST_CLASSES = 12
_PICTURE_BYTES = 1_750_000  # so that the page stays under 2 MB


@dataclass(frozen=True)
class Report:
    summary: Summary
    chosen: list[Records]  # to show as waterfalls; with none, three notable rows are
    explorable: Explorable | None
    model: str
    options: Options
    top: int
    accuracy: Accuracy | None = None
    gaps: Sequence[Sequence[list[Gap]]] = ()  # for each column, as `by_section` takes them
    effects: Sequence[Effect] = ()

    @classmethod
    def of(
        cls, job: Job, chosen: Sequence[Rows], asked: RowCount, top: int, explore: bool
    ) -> "Report":
        """Explains the rows, and gives every notice that the page should hold."""
        if min(top, len(job.engine.game.players)) > _MOST_FEATURES:
            notice(
                f"The page shows at most {_MOST_FEATURES} features, whatever {option('top')} is."
            )
        top = min(top, _MOST_FEATURES)
        singles = [record for rows in chosen for record in split(job.explain_row(rows)[0])]
        notice_related(job, summary := summarise(job, asked))
        explorable = Explorable.of(summary, job.options, top) if explore else None
        model = job.engine.model.description
        return cls(summary, singles, explorable, model, job.options, top)

    def page(
        self,
        provenance: dict[str, Any],
        command: str,
        messages: Collected,
        separate_background: bool,
    ) -> bytes:
        """`command` is the shell's line, or the Python, that makes the page again."""
        summary, options, top, room = self.summary, self.options, self.top, _PICTURE_BYTES

        def embed(panels: list[Panel], columns: int) -> str | None:
            """None once there is no room for more."""
            nonlocal room
            if room <= 0:
                return None
            content = base64.b64encode(render(panels, "svg", columns)).decode()
            room -= len(content)
            return f"data:image/svg+xml;base64,{content}" if room >= 0 else None

        waterfalls = [
            {
                "why": why,
                "title": record_title(record),
                "text": [] if record._words is None else text_pieces(record),
                "picture": embed([waterfall(record, options, top, with_title=False)], 1),
            }
            for why, record in [("", each) for each in self.chosen] or _notable(summary)
        ]
        more = [accuracy_section(self.accuracy, options, top)] if self.accuracy else []
        more += [by_section(each, options, top) for each in self.gaps]
        more += [effect_section(each, options, top) for each in self.effects]
        largest = np.argsort([-each.importance.sum() for each in summary.classes])[:_MOST_CLASSES]
        shown = [summary.classes[index] for index in sorted(largest)]
        setting = summary.setting
        exact = setting.is_whole and summary.rows == summary.rows_in_file
        names = {role: file["name"] for role, file in provenance["files"].items()}
        page = _TEMPLATES.get_template("report.html").render(
            summary=summary,
            model=self.model,
            names=names,
            separate_background=separate_background,
            rows=rows_title(summary.rows, summary.rows_in_file),
            background=background_words(setting.background_rows, setting.background_of),
            weighted=weight_words(setting.weighted_by),
            score=axis_label(setting),
            methods=method_words(summary.methods, exact),
            confidence=f"{100 * options.confidence:g}%",
            sections=[_section(summary, each, options, top, embed) for each in shown],
            more=more,
            embed=embed,
            waterfalls=waterfalls,
            explorable=self.explorable,
            warnings=messages.warnings[:50],
            notices=messages.notices[:50],
            provenance=provenance,
            command=shorten(command, 20_000),
        )
        return page.encode()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__.rpartition(".")[0], ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_TEMPLATES.filters["label_words"] = label_words


def _notable(summary: Summary) -> list[tuple[str, Records]]:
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
