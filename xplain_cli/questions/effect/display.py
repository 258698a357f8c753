"""An effect curve as a table, and as a plot over the rows' own curves."""

from typing import Any

import numpy as np
from rich.text import Text

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.checks import Check
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, number, shorten
from xplain_cli.questions.effect.answer import Effect, Point, Violations
from xplain_cli.render.axes import (
    DOWN,
    GREY,
    UP,
    Panel,
    by_rows,
    label,
    plain_ticks,
    rows_height,
    set_title,
)
from xplain_cli.render.layout import (
    BARS,
    Block,
    Cell,
    bars,
    figures,
    framed,
    margin_cells,
    signed_cell,
    table,
    text,
    words,
)
from xplain_cli.render.result import Display
from xplain_cli.render.wording import Digits, axis_label, cell, rows_title, titled, weight_words

_TAIL = 3  # An end of the curve is cut off if it alone is this many times as wide as the rest.
_FEW_POINTS = 20  # A curve with no more has each point marked, and is never cut off.
_LEAST_WITH_COMMAS = 1e4  # Smaller values on the x axis get no commas, since they may be years.


def _title(result: Effect) -> str:
    return titled(f"Partial dependence on {shorten(result.feature, 60)}", result.class_)


def _caption(result: Effect, options: Options) -> str:
    rows = rows_title(result.rows, result.rows_in_file) + weight_words(result.weighted_by)
    is_sample = result.rows < result.rows_in_file
    interval = f" · ± at {100 * options.confidence:g}%" if is_sample else ""
    return f"{axis_label(result)} · {rows}{interval}"


def violation_words(result: Effect, violations: Violations) -> str:
    """The outcome of the check, in a sentence or two."""
    name = shorten(result.feature, 60)
    wrong = "falls" if violations.expected == "increasing" else "rises"
    checked = count(violations.rows_checked, "row")
    worst = violations.worst
    if worst is None and violations.is_proof:
        return (
            f"As {name} goes up, no row's prediction {wrong} at any split of the trees, which is a "
            f"proof for these rows ({checked} checked)."
        )
    if worst is None:
        return (
            f"As {name} goes up, no row's prediction {wrong} at the "
            f"{count(violations.values, 'value')} tried ({checked} checked). That is no proof for "
            "other values."
        )
    share = "under 0.1%" if violations.share < 0.001 else f"{violations.share:.1%}"
    size = number(float(f"{abs(worst.change):.3g}"))
    return (
        f"As {name} goes up, the prediction {wrong} somewhere for {violations.rows:,} of {checked} "
        f"({share}). The worst is row {worst.row}: its prediction {wrong} by {size} as {name} goes "
        f"from {cell(worst.start)} to {cell(worst.end)}."
    )


def monotone_checks(result: Effect, _options: Options) -> list[Check]:
    """The check that no row moves against the expected direction, if one is expected."""
    violations = result.violations
    if violations is None:
        return []
    check = Check(
        name="monotone",
        subject=result.feature,
        value=violations.rows,
        low=None,
        high=None,
        limit=0,
        status="passed" if violations.passed else "failed",
        message=violation_words(result, violations),
    )
    return [check]


def _places_shown(means: list[float], top: int) -> list[int]:
    """The places of at most `top` points on a curve, to show in a table.

    They are evenly spaced, but two inner ones may be moved to the curve's highest and lowest.
    """
    evenly = np.linspace(0, len(means) - 1, min(len(means), top)).round().astype(int)
    places: list[int] = evenly.tolist()
    movable = places[1:-1]
    for extreme in (max, min):
        if not movable:
            break
        # Of equal heights, one that is already shown is taken.
        wanted = extreme([*places, *range(len(means))], key=means.__getitem__)
        if wanted not in places:
            nearest = movable[int(np.abs(np.subtract(movable, wanted)).argmin())]
            places[places.index(nearest)] = wanted
        movable = [place for place in movable if place in places and place != wanted]
    return sorted(places)


def effect_table(result: Effect, options: Options, top: int) -> list[Block]:
    """The terminal's answer: a line for each of `top` values, and the outcome of any check."""
    ordered = result.points[: len(result.axis)]
    unordered = result.points[len(result.axis) :]
    places = _places_shown([point.partial_dependence for point in ordered], top)
    points = [ordered[place] for place in places] + unordered[:top]
    changes = [point.partial_dependence - result.mean_prediction for point in points]
    digits = Digits.fitting(changes)

    def row(point: Point, margin: Cell, bar: Cell) -> list[Cell]:
        local_effect = point.accumulated_effect
        return [
            cell(point.value),
            digits.plain(point.partial_dependence),
            margin,
            bar,
            digits.plain(point.low),
            digits.plain(point.high),
            "" if local_effect is None else signed_cell(digits, local_effect),
        ]

    margins = margin_cells(digits, (options.z * point.std_error for point in points))
    rows = list(map(row, points, margins, bars(changes, 15)))
    columns = [words("Value"), figures("Mean"), figures("Error"), BARS]
    columns += [figures("5%"), figures("95%"), figures("ALE")]
    body: list[Block] = [table(columns, rows)]
    for check in monotone_checks(result, options):
        body += [Text(), text(check.message, "bold")]

    notes = [
        "Mean: the mean prediction if every row had this value. With their real values, it is "
        f"{digits.plain(result.mean_prediction)}.",
        "5%, 95%: percentiles of the rows' predictions at this value.",
    ]
    if len(ordered) > 1:
        notes.append(
            "ALE: the accumulated local effect, centred on 0. It is like Mean, but changes each "
            "row's value only a little."
        )
    if len(points) < len(result.points):
        notes.append(f"These are {len(points)} of {len(result.points)} values; --top shows more.")
    return framed(_title(result), body, *notes, _caption(result, options))


def effect_plot(result: Effect, options: Options, top: int) -> list[Panel]:
    """A curve over the feature's numbers or dates, or else a line for each of its levels."""
    if len(result.axis) > 1:
        return [(4.0, lambda axes: _draw_curve(axes, result, options))]
    levels = min(len(result.points), 2 * top)
    return [(rows_height(levels), lambda axes: _draw_levels(axes, result, options, levels))]


def _means_and_ranges(points: list[Point]) -> FloatArray:
    """(3, points): the points' means, their lows and their highs."""
    return np.array([(point.partial_dependence, point.low, point.high) for point in points]).T


def _draw_levels(axes: Any, result: Effect, options: Options, levels: int) -> None:
    """Draw the first so many levels from the highest mean down, each with its range and dots."""
    means, lows, highs = _means_and_ranges(result.points)
    places = np.argsort(-means[:levels], kind="stable")
    heights = np.arange(len(places))
    jitter = np.linspace(-0.25, 0.25, len(result.examples))[:, None]
    single_rows = result.examples[:, places]
    axes.plot(single_rows.ravel(), (heights + jitter).ravel(), ".", color="#B0B0B0", ms=3)
    axes.hlines(heights, lows[places], highs[places], DOWN, lw=1.5)
    axes.plot(means[places], heights, "D", color=DOWN)
    names = [cell(result.points[place].value) for place in places]
    legend = "The mean, the 5th to 95th percentile, and some single rows"
    by_rows(axes, names, _title(result), f"{legend}\n{_caption(result, options)}")


def _draw_curve(axes: Any, result: Effect, options: Options) -> None:
    """Draw the mean curve with its range, over single rows' curves, and the local effects."""
    size = len(result.axis)
    is_date = result.axis.dtype.kind == "M"
    x = (result.axis.dt.tz_localize(None) if is_date else result.axis.astype(float)).to_numpy()
    means, lows, highs = _means_and_ranges(result.points)
    local_effects = np.array([point.accumulated_effect for point in result.points[:size]], float)

    single_rows = axes.plot(x, result.examples[:, :size].T, color=GREY, lw=0.5, alpha=0.3)
    single_rows[0].set_label("Single rows (ICE)")
    axes.fill_between(
        x, lows[:size], highs[:size], color=DOWN, alpha=0.12, lw=0, label="5th–95th percentile"
    )
    style = "o-" if size <= _FEW_POINTS else "-"
    axes.plot(x, means[:size], style, color=DOWN, lw=2.5, label="Mean (PDP)")
    about_mean = local_effects + result.mean_prediction
    axes.plot(x, about_mean, "--", color=UP, lw=1.8, label="Local effect (ALE)")
    if len(means) > size:
        axes.axhline(means[-1], color="black", lw=1, ls=":", label="Mean if blank")

    x_label = label(result.feature, 60)
    if is_date:
        axes.tick_params(axis="x", rotation=30)
    else:
        if size > _FEW_POINTS:
            start, end = _range_without_tails(x)
            axes.set_xlim(start, end)
            if start != x[0] or end != x[-1]:
                x_label += f" (it runs from {number(x[0])} to {number(x[-1])})"
        plain_ticks(axes.xaxis, "," if np.abs(x).max() >= _LEAST_WITH_COMMAS else "")

    # The y axis fits the percentiles, since a few extreme rows would flatten the rest.
    padding = 0.08 * (highs.max() - lows.min())
    if padding:
        axes.set_ylim(lows.min() - padding, highs.max() + padding)
    plain_ticks(axes.yaxis)
    axes.grid(axis="y")
    axes.set_xlabel(f"{x_label}\n{label(_caption(result, options), 90)}", size=9)
    axes.set_ylabel(label(axis_label(result)), size=9)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    set_title(axes, _title(result))


def _range_without_tails(x: FloatArray) -> tuple[float, float]:
    """The range of rising values, less the first or the last if it lies far from the others."""
    inner_width = x[-2] - x[1]
    start = x[1] if x[1] - x[0] > _TAIL * inner_width else x[0]
    end = x[-2] if x[-1] - x[-2] > _TAIL * inner_width else x[-1]
    return start, end


EFFECT = Display(Effect.to_json, Effect.to_frame, effect_table, effect_plot, monotone_checks)
