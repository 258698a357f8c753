"""One dot per row: the beeswarm, and contribution against value."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap

from xplain_cli.core.arrays import Array, by_priority
from xplain_cli.core.options import Options
from xplain_cli.core.records import Records, select
from xplain_cli.core.text import printable, shorten
from xplain_cli.questions.buckets import as_numbers, bucket
from xplain_cli.questions.summary.answer import ClassSummary, Effect, Summary, strongest
from xplain_cli.render.axes import (
    DOWN,
    GREY,
    UP,
    Panel,
    by_rows,
    label,
    plain_ticks,
    rows_height,
)
from xplain_cli.render.wording import (
    Digits,
    axis_label,
    file_caption,
    rows_title,
    titled,
)

_MOST_DOTS = 1500
_MOST_LEVELS, _FEW_ROWS = 10, 5
_TOO_NARROW_FOR_WORDS = 5  # inches
_LETTER = 0.016  # a small letter's width, as a share of the beeswarm's
LOW_TO_HIGH = LinearSegmentedColormap.from_list("value", [DOWN, "#D9D2C0", UP]).with_extremes(
    bad=GREY
)
# Dots go into an SVG as one image, which keeps the file small.
_DOTS = {"s": 9, "linewidths": 0, "rasterized": True}


def some_rows(sample: Records, most: int = _MOST_DOTS) -> Records:
    """With weights, heavy rows are likelier to be among them."""
    rng = np.random.default_rng(0)
    if sample._weights is not None:
        sample = select(sample, by_priority(sample._weights, most, rng)[0])
    return select(sample, rng.permutation(len(sample))[:most])


def _fan_out(sizes: Array, span: float) -> Array:
    """Offsets that part the dots of near-equal size."""
    bins = pd.Series(np.round(sizes / (span or 1.0) * 90))
    turn = bins.groupby(bins).cumcount().to_numpy()
    offsets = (turn + 1) // 2 * np.where(turn % 2, 1, -1)
    return np.asarray(offsets * min(0.08, 0.38 / max(np.abs(offsets).max(), 1)))


def shades_of(cells: pd.Series) -> Array | None:
    """Each value's rank from 0 to 1, or None for levels with no order."""
    if pd.api.types.infer_dtype(cells) == "boolean":
        return np.asarray(cells.astype(float))
    if (as_numbers(cells) is None and cells.dtype.kind != "M") or cells.isna().all():
        return None
    ranks = cells.infer_objects().rank().to_numpy(float, na_value=np.nan)
    return np.asarray((ranks - np.nanmin(ranks)) / (np.nanmax(ranks) - np.nanmin(ranks) or 1.0))


def typical_margins(sample: Records, options: Options) -> list[str]:
    """For each feature, the root mean square of its dots' ±. Empty where no dot has an error."""
    variances = sample.std_errors**2 + sample.background_errors**2
    digits = Digits.fitting(np.abs(sample.contributions).mean(axis=0))
    return digits.margins(options.z * np.sqrt(variances.mean(axis=0)))


def _name_levels(axes: Any, effects: list[Effect], y: float, span: float) -> None:
    """Colour cannot say which level is where, so words above the dots do."""
    for effect in filter(None, strongest(effects)):
        x = effect.mean_contribution
        if abs(x) > 0.01 * span:
            words = printable(shorten(effect.value, 26))
            width = _LETTER * len(words) * span
            # Toward 0 only if the words end before it, since the other label lies beyond.
            end = x - np.sign(x) * width if abs(x) > width else x + np.sign(x) * width
            axes.text(x, y, words, size=7.5, ha="left" if end > x else "right", va="center")
            axes.update_datalim([(end, y)])


def beeswarm(summary: Summary, each: ClassSummary, options: Options, top: int) -> Panel:
    """A line of dots for each feature, coloured by the feature's value."""
    shown, sample = each.ranked[:top], some_rows(each.sample)
    setting = replace(summary.setting, class_=each.class_)

    def draw(axes: Any) -> None:
        span = np.ptp(sample.contributions[:, shown])
        for place, feature in enumerate(shown):
            sizes = sample.contributions[:, feature]
            shades, offsets = shades_of(sample.values.iloc[:, feature]), _fan_out(sizes, span)
            if shades is None and axes.figure.get_figwidth() > _TOO_NARROW_FOR_WORDS:
                _name_levels(axes, each.effects[feature], place - 0.36, span)
                offsets = 0.1 + 0.6 * offsets  # clear of the words
            colours = GREY if shades is None else LOW_TO_HIGH(shades)
            axes.scatter(sizes, place + offsets, color=colours, alpha=0.8, **_DOTS)
        axes.axvline(0, color=GREY, lw=0.8, zorder=0.9)
        errors = typical_margins(sample, options)
        what = f"contribution to {axis_label(setting)}" + " (±: a dot's typical error)" * any(
            errors
        )
        how = file_caption(replace(summary, setting=setting), options, any(errors))
        title = f"Contributions over {rows_title(summary.rows, summary.rows_in_file)}"
        names = [summary.features[feature] for feature in shown]
        by_rows(axes, names, titled(title, each.class_), f"{what}\n{how}")
        if any(errors):
            margin = axes.secondary_yaxis("right")
            margin.set_yticks(range(len(shown)), [errors[n] for n in shown], size=8, color=GREY)
            margin.tick_params(length=0)
            margin.spines["right"].set_visible(False)
        scale = axes.figure.colorbar(ScalarMappable(cmap=LOW_TO_HIGH), ax=axes, aspect=40, pad=0.02)
        scale.set_ticks([0, 1], labels=["low", "high"])
        scale.set_label("value (grey: level or blank)", labelpad=-14, size=9)
        scale.outline.set_visible(False)

    return max(2.8, rows_height(len(shown)) + 0.06 * len(shown)), draw


def against_value(each: ClassSummary, feature: int, options: Options) -> Panel:
    """One feature's contributions: a scatter plot for numbers, or a strip for each level."""
    sample = some_rows(each.sample)
    cells, sizes = sample.values.iloc[:, feature], sample.contributions[:, feature]
    colours = np.where(sizes > 0, UP, DOWN)
    what = f"contribution {typical_margins(sample, options)[feature]}".strip()

    def draw(axes: Any) -> None:
        numbers = as_numbers(cells)
        name = sample.features[feature]
        if numbers is not None and cells.nunique() > _MOST_LEVELS:
            axes.scatter(numbers, sizes, color=colours, alpha=0.5, **_DOTS)
            axes.axhline(0, color=GREY, lw=0.8)
            axes.set_ylabel(what)
            blanks = np.isnan(numbers)
            note = (
                f" (blanks, not drawn: mean {each.effects[feature][-1].mean_contribution:+.2g})"
                * bool(blanks.any())
            )
            axes.set_xlabel(f"value{note}", size=9)
            plain_ticks(axes.xaxis, "," * bool(np.nanmax(np.abs(numbers)) >= 1e4))
            plain_ticks(axes.yaxis)
        else:
            names, codes = bucket(cells, most_levels=len(cells))
            counts = np.bincount(codes)
            # A level of a few rows must be stronger to show than a common one.
            strength = np.abs(np.bincount(codes, sizes)) / np.maximum(counts, _FEW_ROWS)
            common = np.sort(np.argsort(-strength, kind="stable")[:_MOST_LEVELS])
            kept = np.isin(codes, common)
            places = np.searchsorted(common, codes[kept])
            jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(places))
            axes.scatter(sizes[kept], places + jitter, color=colours[kept], alpha=0.5, **_DOTS)
            axes.axvline(0, color=GREY, lw=0.8)
            note = f" ({len(common)} strongest of {len(names):,} values)" * (
                len(common) < len(names)
            )
            by_rows(axes, [names[code] for code in common], "", f"{what}{note}", 22)
            axes.locator_params(axis="x", nbins=4)
        axes.tick_params(labelsize=8)
        axes.set_title(titled(f"Contribution of {label(name, 60)}", each.class_))

    return 3.0, draw
