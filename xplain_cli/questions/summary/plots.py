"""One dot per row: the beeswarm, and contribution against value."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap

from xplain_cli.core.arrays import FloatArray, by_priority
from xplain_cli.core.options import Options
from xplain_cli.core.records import Records, select
from xplain_cli.core.text import printable, shorten
from xplain_cli.questions.buckets import as_numbers, bucket
from xplain_cli.questions.summary.answer import BucketMean, ClassSummary, Summary, strongest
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

_MOST_DOTS = 1500  # More would only lie over each other.
_MOST_LEVELS = 10  # strips in one plot; numbers with more distinct values get a scatter plot
_FEW_ROWS = 5  # A level with fewer rows must be stronger than a common one to get a strip.
_TOO_NARROW_FOR_WORDS = 5  # inches
_LETTER = 0.016  # a small letter's width, as a share of the beeswarm's
LOW_TO_HIGH = LinearSegmentedColormap.from_list("value", [DOWN, "#D9D2C0", UP]).with_extremes(
    bad=GREY
)
# Dots go into an SVG as one image, which keeps the file small.
_DOTS = {"s": 9, "linewidths": 0, "rasterized": True}


def some_rows(sample: Records, most: int = _MOST_DOTS) -> Records:
    """At most so many records, in a fixed random order. Heavy rows are likelier to be drawn."""
    rng = np.random.default_rng(0)
    if sample._weights is not None:
        sample = select(sample, by_priority(sample._weights, most, rng)[0])
    return select(sample, rng.permutation(len(sample))[:most])


def _fan_out(contributions: FloatArray, span: float) -> FloatArray:
    """Vertical offsets that part the dots of near-equal contribution, as in a beeswarm.

    The axis, which is `span` long, is cut into 90 bins. The dots of a bin go above and below the
    line by turns, and stay within 0.38 of it, where the next feature's line is 1 away.
    """
    bins = pd.Series(np.round(contributions / (span or 1.0) * 90))
    turn = bins.groupby(bins).cumcount().to_numpy()
    offsets = (turn + 1) // 2 * np.where(turn % 2, 1, -1)
    return np.asarray(offsets * min(0.08, 0.38 / max(np.abs(offsets).max(), 1)))


def shades_of(cells: pd.Series) -> FloatArray | None:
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


def _name_levels(axes: Any, effects: list[BucketMean], y: float, span: float) -> None:
    """Write the strongest levels' names above their dots, since colour cannot tell them apart."""
    for effect in filter(None, strongest(effects)):
        x = effect.mean_contribution
        if abs(x) > 0.01 * span:
            words = printable(shorten(effect.value, 26))
            width = _LETTER * len(words) * span
            # Toward 0 only if the words end before it, since the other label lies beyond.
            end = x - np.sign(x) * width if abs(x) > width else x + np.sign(x) * width
            axes.text(x, y, words, size=7.5, ha="left" if end > x else "right", va="center")
            axes.update_datalim([(end, y)])


def beeswarm(summary: Summary, of_class: ClassSummary, options: Options, top: int) -> Panel:
    """A line of dots for each feature, coloured by the feature's value."""
    shown = of_class.ranked[:top]
    sample = some_rows(of_class.sample)
    setting = replace(summary.setting, class_=of_class.class_)

    def draw(axes: Any) -> None:
        span = np.ptp(sample.contributions[:, shown])
        for place, feature in enumerate(shown):
            sizes = sample.contributions[:, feature]
            shades = shades_of(sample.values.iloc[:, feature])
            offsets = _fan_out(sizes, span)
            if shades is None and axes.figure.get_figwidth() > _TOO_NARROW_FOR_WORDS:
                _name_levels(axes, of_class.effects[feature], place - 0.36, span)
                offsets = 0.1 + 0.6 * offsets  # clear of the words
            colours = GREY if shades is None else LOW_TO_HIGH(shades)
            axes.scatter(sizes, place + offsets, color=colours, alpha=0.8, **_DOTS)
        axes.axvline(0, color=GREY, lw=0.8, zorder=0.9)
        errors = typical_margins(sample, options)
        what = f"contribution to {axis_label(setting)}"
        if any(errors):
            what += " (±: a dot's typical error)"
        how = file_caption(replace(summary, setting=setting), options, any(errors))
        title = f"Contributions over {rows_title(summary.rows, summary.rows_in_file)}"
        names = [summary.features[feature] for feature in shown]
        by_rows(axes, names, titled(title, of_class.class_), f"{what}\n{how}")
        if any(errors):
            _write_margins(axes, [errors[feature] for feature in shown])
        _add_colour_bar(axes)

    return max(2.8, rows_height(len(shown)) + 0.06 * len(shown)), draw


def _write_margins(axes: Any, margins: list[str]) -> None:
    """Write each line's ± to the right of the plot."""
    side = axes.secondary_yaxis("right")
    side.set_yticks(range(len(margins)), margins, size=8, color=GREY)
    side.tick_params(length=0)
    side.spines["right"].set_visible(False)


def _add_colour_bar(axes: Any) -> None:
    scale = axes.figure.colorbar(ScalarMappable(cmap=LOW_TO_HIGH), ax=axes, aspect=40, pad=0.02)
    scale.set_ticks([0, 1], labels=["low", "high"])
    scale.set_label("value (grey: level or blank)", labelpad=-14, size=9)
    scale.outline.set_visible(False)


def against_value(of_class: ClassSummary, feature: int, options: Options) -> Panel:
    """One feature's contributions: a scatter plot for numbers, or a strip for each level."""
    sample = some_rows(of_class.sample)
    cells = sample.values.iloc[:, feature]
    contributions = sample.contributions[:, feature]
    what = f"contribution {typical_margins(sample, options)[feature]}".strip()

    def draw(axes: Any) -> None:
        numbers = as_numbers(cells)
        if numbers is not None and cells.nunique() > _MOST_LEVELS:
            _draw_scatter(axes, numbers, contributions, what, of_class.effects[feature])
        else:
            _draw_strips(axes, cells, contributions, what)
        axes.tick_params(labelsize=8)
        name = label(sample.features[feature], 60)
        axes.set_title(titled(f"Contribution of {name}", of_class.class_))

    return 3.0, draw


def _draw_scatter(
    axes: Any, numbers: FloatArray, contributions: FloatArray, what: str, effects: list[BucketMean]
) -> None:
    """Blanks have no place on the axis, so its label gives their mean contribution."""
    colours = np.where(contributions > 0, UP, DOWN)
    axes.scatter(numbers, contributions, color=colours, alpha=0.5, **_DOTS)
    axes.axhline(0, color=GREY, lw=0.8)
    axes.set_ylabel(what)
    x_label = "value"
    if np.isnan(numbers).any():
        of_blanks = effects[-1]
        x_label += f" (blanks, not drawn: mean {of_blanks.mean_contribution:+.2g})"
    axes.set_xlabel(x_label, size=9)
    # Smaller numbers may be years, which take no comma.
    plain_ticks(axes.xaxis, "," if np.nanmax(np.abs(numbers)) >= 1e4 else "")
    plain_ticks(axes.yaxis)


def _draw_strips(axes: Any, cells: pd.Series, contributions: FloatArray, what: str) -> None:
    """A strip of dots for each of the levels with the largest mean contributions."""
    names, codes = bucket(cells, most_levels=len(cells))
    counts = np.bincount(codes)
    strength = np.abs(np.bincount(codes, contributions)) / np.maximum(counts, _FEW_ROWS)
    shown = np.sort(np.argsort(-strength, kind="stable")[:_MOST_LEVELS])
    is_shown = np.isin(codes, shown)
    places = np.searchsorted(shown, codes[is_shown])
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(places))
    colours = np.where(contributions[is_shown] > 0, UP, DOWN)
    axes.scatter(contributions[is_shown], places + jitter, color=colours, alpha=0.5, **_DOTS)
    axes.axvline(0, color=GREY, lw=0.8)
    if len(shown) < len(names):
        what += f" ({len(shown)} strongest of {len(names):,} values)"
    by_rows(axes, [names[code] for code in shown], "", what, 22)
    axes.locator_params(axis="x", nbins=4)
