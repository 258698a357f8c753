"""The waterfalls of `gap` and `whatif`."""

from typing import Any

import numpy as np

from xplain_cli.analysis.gap import Gap
from xplain_cli.analysis.whatif import WhatIf
from xplain_cli.arrays import Array
from xplain_cli.options import Options
from xplain_cli.render.plots.bars import _signed_bars, _write_at
from xplain_cli.render.plots.canvas import GREY, Panel, by_rows, rows_height
from xplain_cli.render.questions import (
    changed_columns,
    gap_caption,
    gap_title,
    is_chance,
    score_label,
    whatif_title,
)
from xplain_cli.render.wording import Digits
from xplain_cli.text import shorten


def _steps(axes: Any, start: float, sizes: Array, errors: Array) -> None:
    levels = start + np.append(0, np.cumsum(sizes))
    places, digits = np.arange(1, len(levels)), Digits.fitting(sizes)
    axes.vlines(
        levels, np.append(0, places), np.append(places, len(levels)), GREY, lw=0.7, zorder=0.9
    )
    for level, place in ((start, 0), (levels[-1], len(levels))):
        axes.plot(level, place, "D", color="black", markersize=5)
        _write_at(axes, digits.plain(level), level, place, weight="bold")
    _signed_bars(axes, places, sizes, levels[:-1], errors)


def gap_waterfall(result: Gap, options: Options, top: int) -> Panel:
    """From A's mean prediction to B's."""
    shares, (a, b) = result.largest(top), result.groups
    names = [shorten(share.feature, 60) + " ~" * is_chance(share, options) for share in shares]

    def draw(axes: Any) -> None:
        sizes, errors = np.array([(s.contribution, s.margin(options.z)) for s in shares]).T
        _steps(axes, a.mean_prediction, sizes, errors)
        below = gap_caption(result, options)
        if any(is_chance(share, options) for share in shares):
            below += "\n~ marks a share that chance or error could explain"
        by_rows(axes, [f"A: {a.name}", *names, f"B: {b.name}"], gap_title(result), below)

    return rows_height(len(names) + 2), draw


def whatif_waterfalls(result: WhatIf) -> list[Panel]:
    """One for each way. With none, the row alone beside its threshold."""

    def panel(number: int, names: list[str], sizes: Array) -> Panel:
        def draw(axes: Any) -> None:
            below = score_label(result)
            if result.threshold is not None and result.score == result.prediction:
                axes.axvline(result.threshold.value, color="black", lw=0.8, linestyle="--")
                below += f"; wanted: {result.threshold}, the dashed line"
            _steps(axes, result.prediction, sizes, np.zeros(len(sizes)))
            for figure in axes.texts:  # The dashed line passes behind them.
                figure.set_bbox({"facecolor": "white", "linewidth": 0, "pad": 1})
            way = f" · way {number}" * (len(result.options) > 1)
            way += " · no way found" * (not result.options)
            by_rows(axes, ["Now", *names, "After"], whatif_title(result) + way, below)

        return rows_height(len(names) + 2) - 0.3, draw

    return [
        panel(
            number,
            [", ".join("{}: {} → {}".format(*e) for e in changed_columns(c)) for c in changes],
            np.array([change.contribution for change in changes]),
        )
        for number, changes in enumerate([way.changes for way in result.options] or [[]], start=1)
    ]
