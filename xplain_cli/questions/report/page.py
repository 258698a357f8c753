"""One offline HTML page, for a reviewer without Python."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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
from xplain_cli.questions.related import notice_related
from xplain_cli.questions.report import brief
from xplain_cli.questions.report.explore import Explorable
from xplain_cli.questions.report.names import name_markup, shorten_apart, wrapping_markup
from xplain_cli.questions.report.pictures import Picture, draw_all
from xplain_cli.questions.report.sections import (
    Section,
    accuracy_section,
    by_section,
    effect_section,
    page_check,
    score_sentence,
)
from xplain_cli.questions.summary.answer import (
    ClassSummary,
    Summary,
    summarise,
)
from xplain_cli.questions.summary.display import feature_sizes
from xplain_cli.questions.summary.plots import against_value, beeswarm
from xplain_cli.render.ranked import Line, RankedTable
from xplain_cli.render.wording import (
    axis_label,
    background_words,
    method_words,
    record_title,
    weight_words,
)
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.scanning import Rows

# These limits keep the page short enough to read.
_MOST_FEATURES = 40
_MOST_IN_BEESWARM = 20
_MOST_CLASSES = 12
_MOST_MESSAGES = 50  # warnings, and as many notices
# The page shows scatter plots two to a line: three lines, or one for each of several classes.
_SCATTERS = 6
_SCATTERS_FOR_ONE_OF_SEVERAL = 2


@dataclass(frozen=True)
class Report:
    """Everything that was computed for the page."""

    job: Job
    summary: Summary
    chosen: list[Records]  # to show as waterfalls; with none, three notable rows are
    explorable: Explorable | None
    top: int
    accuracy: Accuracy | None = None
    gaps: Sequence[Sequence[list[Gap]]] = ()  # for each column, as `by_section` takes them
    effects: Sequence[Effect] = ()

    @classmethod
    def of(
        cls, job: Job, chosen: Sequence[Rows], asked: RowCount, top: int, explore: bool
    ) -> "Report":
        """Explain the `asked` number of rows and the `chosen` ones, and give any notices."""
        if min(top, len(job.engine.game.players)) > _MOST_FEATURES:
            notice(
                f"The page shows at most {_MOST_FEATURES} features, whatever {option('top')} is."
            )
        top = min(top, _MOST_FEATURES)
        named = [job.for_every_class().explain_row(rows)[0] for rows in chosen]
        by_prediction = job.engine.classes is None
        singles = [
            record
            for row in named
            for record in split(row)
            if not by_prediction or record.class_ == record._predicted
        ]
        summary = summarise(job, asked)
        notice_related(job, summary.features, summary.sizes.values)
        explorable = Explorable.of(summary, named, job, top) if explore else None
        return cls(job, summary, singles, explorable, top)

    def page(
        self,
        provenance: dict[str, Any],
        command: str,
        messages: Collected,
        separate_background: bool,
    ) -> bytes:
        """The page's HTML. `command` is the shell's line, or the Python, that makes it again."""
        summary = self.summary
        setting = summary.setting
        options = self.job.options
        waterfalls = self._waterfalls()
        extra_sections = self._extra_sections()
        class_sections = self._class_sections()

        # If the page runs out of room, the last of these are left out.
        pictures = [shown.picture for shown in waterfalls]
        for section in extra_sections:
            pictures += [part for part in section.parts if isinstance(part, Picture)]
        for class_section in class_sections:
            pictures += class_section.beeswarms + class_section.scatters
        draw_all(pictures)

        exact = setting.is_whole and summary.rows == summary.rows_in_file
        names = {role: file["name"] for role, file in provenance["files"].items()}
        page = _TEMPLATES.get_template("report.html").render(
            summary=summary,
            model=self.job.engine.model.description,
            names=names,
            separate_background=separate_background,
            predicted=brief.what_is_predicted(summary, brief.outcome_column(self.job)),
            rows=brief.which_rows(self.job, summary, names.get("data", "the data")),
            findings=[score_sentence(self.accuracy)] if self.accuracy else [],
            checks=[page_check(effect, options) for effect in self.effects],
            drivers=brief.drivers(summary),
            background=background_words(setting.background_rows, setting.background_of),
            weighted=weight_words(setting.weighted_by),
            methods=method_words(summary.methods, exact),
            confidence=f"{100 * options.confidence:g}%",
            sections=class_sections,
            extra_sections=extra_sections,
            waterfalls=waterfalls,
            explorable=self.explorable,
            warnings=messages.warnings[:_MOST_MESSAGES],
            notices=messages.notices[:_MOST_MESSAGES],
            provenance=provenance,
            command=shorten(command, 20_000),
        )
        return page.encode()

    def _waterfalls(self) -> list["_Waterfall"]:
        """One for each chosen row, or else for three notable ones."""
        rows = [("", record) for record in self.chosen] or _notable(self.summary)
        return [
            _Waterfall(
                why=why,
                title=record_title(record),
                text=[] if record._words is None else text_pieces(record),
                picture=Picture(
                    waterfall(record, self.job.options, self.top), record_title(record)
                ),
            )
            for why, record in rows
        ]

    def _extra_sections(self) -> list[Section]:
        """The sections that `target`, `by` and `expect` ask for."""
        options = self.job.options
        sections = [accuracy_section(self.accuracy, options, self.top)] if self.accuracy else []
        sections += [by_section(gaps, options, self.top) for gaps in self.gaps]
        sections += [effect_section(effect, options, self.top) for effect in self.effects]
        return sections

    def _class_sections(self) -> list["_ClassSection"]:
        """A section for each class with the largest contributions, in the model's order."""
        classes = self.summary.classes
        largest = np.argsort([-of_class.importance.sum() for of_class in classes])[:_MOST_CLASSES]
        return [
            _class_section(self.summary, classes[place], self.job.options, self.top)
            for place in sorted(largest)
        ]


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__.rpartition(".")[0], ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_TEMPLATES.filters.update(label_words=label_words, name=name_markup, wrapping=wrapping_markup)


def _notable(summary: Summary) -> list[tuple[str, Records]]:
    """Rows with a high, a middling and a low prediction, each after the words that say which."""
    records = summary.classes[0].sample
    if len(summary.classes) > 1:
        records = join([of_class.sample for of_class in summary.classes])
        records = select(records, records.class_ == records._predicted)
    order = np.argsort(records.prediction, kind="stable")
    picks = {order[-1]: "A high", order[len(order) // 2]: "A middling", order[0]: "A low"}
    what = "score for its predicted class" if len(summary.classes) > 1 else "prediction"
    return [(f"{why} {what}", select(records, np.array([index]))) for index, why in picks.items()]


class _Waterfall(NamedTuple):
    """One row's part of the page."""

    why: str  # it was picked, such as "A high prediction"; empty if the user chose it
    title: str
    text: list[tuple[str, float]]  # with --words, as `text_pieces` gives it
    picture: Picture


class _Push(NamedTuple):
    """The value of a feature that pushes furthest one way, and its mean contribution."""

    value: str
    size: str


class _TableRow(NamedTuple):
    """One line of a class's table, as report.html takes it."""

    name: str
    size: str
    margin: str
    percent: float  # the length of its bar
    pushes: list[_Push | None]  # up, and then down


class _ClassSection(NamedTuple):
    """One class's part of the page."""

    class_: str | None
    score: str  # what is predicted, such as "probability of class 1"
    baseline: str
    lines: list[_TableRow]
    swarmed: int  # the number of features in the beeswarm
    beeswarms: list[Picture]  # one, or none
    scatters: list[Picture]


def _pushes(line: Line) -> list[_Push | None]:
    """The values in a line of `feature_sizes` that push furthest up and down, where any does."""
    if not line.cells:
        return [None, None]
    up, up_size, down, down_size = map(str, line.cells)
    values = shorten_apart([up, down], 60)
    return [
        _Push(value, size) if size else None
        for value, size in zip(values, (up_size, down_size), strict=True)
    ]


def _table_rows(sizes: RankedTable, top: int) -> list[_TableRow]:
    """The lines of `feature_sizes`. The rest gets no bar, since it may dwarf every feature's."""
    largest = sizes.lines[0].size or 1.0
    rows = []
    for place, line in enumerate(sizes.lines):
        (margin,) = sizes.margin_texts(line)
        percent = round(100 * line.size / largest, 1) if place < top else 0
        size = sizes.digits.plain(line.size)
        rows.append(_TableRow(shorten(line.name, 120), size, margin, percent, _pushes(line)))
    return rows


def _class_section(
    summary: Summary, of_class: ClassSummary, options: Options, top: int
) -> _ClassSection:
    """One class's table and pictures. With several classes, each gets fewer pictures."""
    sizes = feature_sizes(summary, of_class, options, top)
    shown = of_class.ranked[:top]
    swarmed = min(len(shown), _MOST_IN_BEESWARM)
    beeswarms = []
    scattered = shown[:_SCATTERS_FOR_ONE_OF_SEVERAL]
    if len(summary.classes) == 1:
        swarm = beeswarm(summary, of_class, options, swarmed)
        beeswarms.append(Picture(swarm, "Each row's contributions, by feature"))
        scattered = shown[:_SCATTERS]
    scatters = [
        Picture(
            against_value(of_class, feature, options),
            f"Contribution of {summary.features[feature]}",
            is_small=True,
        )
        for feature in scattered
    ]
    return _ClassSection(
        class_=of_class.class_,
        score=axis_label(replace(summary.setting, class_=of_class.class_)),
        baseline=sizes.digits.plain(of_class.sample.baseline[0]),
        lines=_table_rows(sizes, top),
        swarmed=swarmed,
        beeswarms=beeswarms,
        scatters=scatters,
    )
