"""One dot per row: the beeswarm, and contribution against value."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap

from xplain_cli.analysis.buckets import as_numbers, bucket
from xplain_cli.analysis.summary import ClassSummary, Summary
from xplain_cli.arrays import Array
from xplain_cli.explanation import Explanation, select
from xplain_cli.render.plots.canvas import (
    DOWN,
    GREY,
    UP,
    Panel,
    by_rows,
    label,
    plain_ticks,
    rows_height,
)
from xplain_cli.render.wording import axis_label, caption, rows_title, strongest
from xplain_cli.text import printable, shorten

_MOST_DOTS = 1500
_MOST_LEVELS = 10
_LOW_TO_HIGH = LinearSegmentedColormap.from_list("value", [DOWN, "#D9D2C0", UP]).with_extremes(
    bad=GREY
)
# Dots go into an SVG as one image, which keeps the file small.
_DOTS = {"s": 9, "linewidths": 0, "rasterized": True}


def _some_rows(sample: Explanation) -> Explanation:
    return select(sample, np.random.default_rng(0).permutation(len(sample))[:_MOST_DOTS])


def _spread(sizes: Array, span: float) -> Array:
    """Offsets that fan out the dots of near-equal size."""
    bins = pd.Series(np.round(sizes / (span or 1.0) * 90))
    turn = bins.groupby(bins).cumcount().to_numpy()
    offsets = (turn + 1) // 2 * np.where(turn % 2, 1, -1)
    return np.asarray(offsets * min(0.08, 0.38 / max(np.abs(offsets).max(), 1)))


def _shades(cells: pd.Series) -> Array | None:
    """Each value's rank from 0 to 1, or None for levels with no order."""
    if pd.api.types.infer_dtype(cells) == "boolean":
        return np.asarray(cells.astype(float))
    if as_numbers(cells) is None and cells.dtype.kind != "M":
        return None
    ranks = cells.infer_objects().rank().to_numpy(float, na_value=np.nan)
    return np.asarray((ranks - np.nanmin(ranks)) / (np.nanmax(ranks) - np.nanmin(ranks) or 1.0))


def beeswarm(summary: Summary, each: ClassSummary, top: int) -> Panel:
    shown, sample = each.ranked[:top], _some_rows(each.sample)
    setting = replace(summary.setting, class_=each.class_)

    def draw(axes: Any) -> None:
        span = np.ptp(sample.contributions[:, shown])
        for place, feature in enumerate(shown):
            sizes, shades = (
                sample.contributions[:, feature],
                _shades(sample.values.iloc[:, feature]),
            )
            colours = GREY if shades is None else _LOW_TO_HIGH(shades)
            axes.scatter(sizes, place + _spread(sizes, span), color=colours, alpha=0.8, **_DOTS)
            if shades is None:  # Colour cannot say which level is where, so words do.
                for effect, side in zip(
                    strongest(each.effects[feature]), ("left", "right"), strict=True
                ):
                    if effect and abs(effect.mean_contribution) > 0.01 * span:
                        words = printable(shorten(effect.value, 20))
                        box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.6}
                        axes.text(
                            effect.mean_contribution,
                            place - 0.3,
                            words,
                            size=7.5,
                            ha=side,
                            va="center",
                            bbox=box,
                        )
        axes.axvline(0, color=GREY, lw=0.8, zorder=0.9)
        title = f"Contributions over {rows_title(summary.rows, summary.rows_in_file)}"
        below = f"contribution to {axis_label(setting)}\n{caption(setting)}"
        by_rows(axes, [summary.features[feature] for feature in shown], title, below)
        scale = axes.figure.colorbar(
            ScalarMappable(cmap=_LOW_TO_HIGH), ax=axes, aspect=40, pad=0.02
        )
        scale.set_ticks([0, 1], labels=["low", "high"])
        scale.set_label("value (grey: level or blank)", labelpad=-14, size=9)
        scale.outline.set_visible(False)

    return max(2.8, rows_height(len(shown)) + 0.06 * len(shown)), draw


def against_value(each: ClassSummary, feature: int) -> Panel:
    sample = _some_rows(each.sample)
    cells, sizes = sample.values.iloc[:, feature], sample.contributions[:, feature]
    colours = np.where(sizes > 0, UP, DOWN)

    def draw(axes: Any) -> None:
        numbers = as_numbers(cells)
        name = sample.features[feature]
        if numbers is not None and cells.nunique() > _MOST_LEVELS:
            axes.scatter(numbers, sizes, color=colours, alpha=0.5, **_DOTS)
            axes.axhline(0, color=GREY, lw=0.8)
            axes.set_ylabel("contribution")
            blanks = np.isnan(numbers)
            note = f" (blanks, not drawn: mean {sizes[blanks].mean():+.2g})" if blanks.any() else ""
            axes.set_xlabel(f"value{note}", size=9)
            axes.locator_params(nbins=5)
            plain_ticks(axes.yaxis)
        else:
            names, codes = bucket(cells)
            common = np.sort(np.argsort(-np.bincount(codes), kind="stable")[:_MOST_LEVELS])
            kept = np.isin(codes, common)
            places = np.searchsorted(common, codes[kept])
            jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(places))
            axes.scatter(sizes[kept], places + jitter, color=colours[kept], alpha=0.5, **_DOTS)
            axes.axvline(0, color=GREY, lw=0.8)
            note = f" ({len(common)} commonest values)" * (len(common) < len(names))
            by_rows(axes, [shorten(names[code], 18) for code in common], "", f"contribution{note}")
            axes.xaxis.label.set_size(9)
            axes.locator_params(axis="x", nbins=4)
        axes.tick_params(labelsize=8)
        axes.set_title(label(name, 26), size=10)

    return 2.7, draw
