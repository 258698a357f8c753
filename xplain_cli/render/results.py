"""Each answer as a `Result` for Python callers. Plots are imported only when one is drawn."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xplain_cli.analysis.compare import Comparison
from xplain_cli.analysis.dependence import Dependence
from xplain_cli.analysis.interactions import Interactions
from xplain_cli.analysis.summary import Summary, summaries_of
from xplain_cli.explanation import Explanation, records, split
from xplain_cli.options import Options
from xplain_cli.render import tables
from xplain_cli.render.inspection import inspection_table
from xplain_cli.render.notebook import Result, as_html
from xplain_cli.render.wording import DEFAULT_TOP

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from xplain_cli.render.plots.canvas import Panel

_ERRORS = ["std_error", "background_error"]


def explanation_html(explanation: Explanation) -> str:
    options = Options(confidence=explanation._confidence)
    if len(explanation) == 1:
        return as_html(tables.explanation_table(explanation, options, DEFAULT_TOP))
    return as_html(tables.records_table(explanation, options))


def explanation_figure(explanation: Explanation, top: int) -> Figure:
    """A waterfall for each record of one row, or a beeswarm of several rows."""
    from xplain_cli.render.plots.bars import waterfall

    options = Options(confidence=explanation._confidence)
    if len(np.unique(explanation.row)) > 1:
        return summary_result(summaries_of(explanation), options).plot(top)
    return Result(
        split(explanation),
        lambda record, top: next(records(record, top)),
        lambda record, top: tables.explanation_table(record, options, top),
        Explanation.to_frame,
        lambda record, top: [waterfall(record, options, top)],
    ).plot(top)


def inspection_result(found: dict[str, Any]) -> Result[dict[str, Any]]:
    return Result(
        [found],
        lambda each, _top: each,
        lambda each, _top: inspection_table(each),
        lambda each: pd.DataFrame(each["columns"]),
    )


def summary_result(summaries: list[Summary], options: Options) -> Result[Summary]:
    def as_frame(summary: Summary) -> pd.DataFrame:
        lines = [
            (each.class_, summary.features[index], *each.sizes.total([index]))
            for each in summary.classes
            for index in each.ranked
        ]
        return pd.DataFrame(lines, columns=["class", "feature", "mean_abs_contribution", *_ERRORS])

    def as_panels(summary: Summary, top: int) -> list[Panel]:
        from xplain_cli.render.plots.points import beeswarm

        return [beeswarm(summary, each, options, top) for each in summary.classes]

    return Result(
        summaries,
        Summary.to_json,
        lambda each, top: tables.summary_table(each, options, top),
        as_frame,
        as_panels,
    )


def dependence_result(parts: list[Dependence], options: Options) -> Result[Dependence]:
    def as_frame(part: Dependence) -> pd.DataFrame:
        return pd.DataFrame({"class": part.setting.class_, **asdict(e)} for e in part.by_value)

    def as_panels(part: Dependence, _top: int) -> list[Panel]:
        from xplain_cli.render.plots.dependence import dependence_plot

        return [dependence_plot(part, options)]

    return Result(
        parts,
        lambda each, _top: each.to_json(),
        lambda each, _top: tables.dependence_table(each, options),
        as_frame,
        as_panels,
    )


def interactions_result(parts: list[Interactions], options: Options) -> Result[Interactions]:
    def as_frame(part: Interactions) -> pd.DataFrame:
        lines = [*part.largest(None), (("(remainder)",), part.remainder, part.remainder_error)]
        columns = ["class", "features", "interaction", "background_error"]
        return pd.DataFrame([(part.setting.class_, *line) for line in lines], columns=columns)

    def as_panels(part: Interactions, top: int) -> list[Panel]:
        from xplain_cli.render.plots.bars import interaction_bars

        return [interaction_bars(part, options, top)]

    return Result(
        parts,
        Interactions.to_json,
        lambda each, top: tables.interactions_table(each, options, top),
        as_frame,
        as_panels,
    )


def comparison_result(
    parts: list[Comparison], models: list[str], options: Options
) -> Result[Comparison]:
    def as_frame(part: Comparison) -> pd.DataFrame:
        frame = pd.DataFrame(part.largest(None))
        frame.insert(0, "class", part.setting.class_)
        return frame.drop(columns=["errors"] if part.pair else ["errors", "value"])

    def as_panels(part: Comparison, top: int) -> list[Panel]:
        from xplain_cli.render.plots.bars import paired_bars

        return [paired_bars(part, models, options, top)]

    return Result(
        parts,
        Comparison.to_json,
        lambda each, top: tables.comparison_table(each, models, options, top),
        as_frame,
        as_panels,
    )
