"""An effect curve as a table, and as a plot over the rows' own curves."""

from typing import Any

import numpy as np
from rich.text import Text

from xplain_cli.core.checks import Check
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, number, shorten
from xplain_cli.questions.effect.answer import Effect, Violations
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


def _title(result: Effect) -> str:
    return titled(f"Partial dependence on {shorten(result.feature, 60)}", result.class_)


def _caption(result: Effect, options: Options) -> str:
    rows = rows_title(result.rows, result.rows_in_file) + weight_words(result.weighted_by)
    interval = f" · ± at {100 * options.confidence:g}%" * (result.rows < result.rows_in_file)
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
    """Evenly spaced places on a curve, moved so that its highest and lowest are among them."""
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
    size = len(result.axis)
    places = _places_shown([point.partial_dependence for point in result.points[:size]], top)
    points = [result.points[each] for each in places] + result.points[size : size + top]
    changes = [each.partial_dependence - result.mean_prediction for each in points]
    digits = Digits.fitting(changes)
    cells = (
        [cell(each.value) for each in points],
        [digits.plain(each.partial_dependence) for each in points],
        margin_cells(digits, (options.z * each.std_error for each in points)),
        bars(changes, 15),
        [digits.plain(each.low) for each in points],
        [digits.plain(each.high) for each in points],
        [
            "" if e.accumulated_effect is None else signed_cell(digits, e.accumulated_effect)
            for e in points
        ],
    )
    columns = [words("Value"), figures("Mean"), figures("Error"), BARS]
    columns += map(figures, ("5%", "95%", "ALE"))
    body: list[Block] = [table(columns, list(zip(*cells, strict=True)))]
    for check in monotone_checks(result, options):
        body += [Text(), text(check.message, "bold")]
    notes = [
        "Mean: the mean prediction if every row had this value. With their real values, it is "
        f"{digits.plain(result.mean_prediction)}.",
        "5%, 95%: percentiles of the rows' predictions at this value.",
    ]
    if size > 1:
        notes.append(
            "ALE: the accumulated local effect, which moves each row only near its real value."
        )
    if len(points) < len(result.points):
        notes.append(f"These are {len(points)} of {len(result.points)} values; --top shows more.")
    return framed(_title(result), body, *notes, _caption(result, options))


def effect_plot(result: Effect, options: Options, top: int) -> list[Panel]:
    size = len(result.axis)
    means, lows, highs = np.array([(e.partial_dependence, e.low, e.high) for e in result.points]).T

    def levels(axes: Any) -> None:
        places = np.argsort(-means[: 2 * top], kind="stable")
        lines = np.arange(len(places))
        spread = np.linspace(-0.25, 0.25, len(result.examples))[:, None]
        axes.plot(
            result.examples[:, places].ravel(), (lines + spread).ravel(), ".", color="#B0B0B0", ms=3
        )
        axes.hlines(lines, lows[places], highs[places], DOWN, lw=1.5)
        axes.plot(means[places], lines, "D", color=DOWN)
        below = (
            "The mean, the 5th to 95th percentile, and some single "
            f"rows\n{_caption(result, options)}"
        )
        by_rows(axes, [cell(result.points[each].value) for each in places], _title(result), below)

    def curve(axes: Any) -> None:
        is_date = result.axis.dtype.kind == "M"
        x = (result.axis.dt.tz_localize(None) if is_date else result.axis.astype(float)).to_numpy()
        axes.plot(x, result.examples[:, :size].T, color=GREY, lw=0.5, alpha=0.3)[0].set_label(
            "Single rows (ICE)"
        )
        axes.fill_between(
            x, lows[:size], highs[:size], color=DOWN, alpha=0.12, lw=0, label="5th–95th percentile"
        )
        axes.plot(
            x, means[:size], "o-" if size <= 20 else "-", color=DOWN, lw=2.5, label="Mean (PDP)"
        )
        path = np.array([each.accumulated_effect for each in result.points[:size]], float)
        axes.plot(
            x, path + result.mean_prediction, "--", color=UP, lw=1.8, label="Local effect (ALE)"
        )
        if len(means) > size:
            axes.axhline(means[-1], color="black", lw=1, ls=":", label="Mean if blank")
        below = label(result.feature, 60)
        if size > 20 and not is_date:
            width = x[-2] - x[1]
            ends = [
                1 if x[1] - x[0] > _TAIL * width else 0,
                -2 if x[-1] - x[-2] > _TAIL * width else -1,
            ]
            axes.set_xlim(*x[ends])
            below += f" (it runs from {number(x[0])} to {number(x[-1])})" * (ends != [0, -1])
        if is_date:
            axes.tick_params(axis="x", rotation=30)
        else:
            plain_ticks(axes.xaxis, "," * bool(np.abs(x).max() >= 1e4))
        if room := 0.08 * (highs.max() - lows.min()):  # A few extreme rows would flatten the rest.
            axes.set_ylim(lows.min() - room, highs.max() + room)
        plain_ticks(axes.yaxis)
        axes.grid(axis="y")
        axes.set_xlabel(f"{below}\n{label(_caption(result, options), 90)}", size=9)
        axes.set_ylabel(label(axis_label(result)), size=9)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
        set_title(axes, _title(result))

    return [(4.0, curve) if size > 1 else (rows_height(min(len(means), 2 * top)), levels)]


EFFECT = Display(Effect.to_json, Effect.to_frame, effect_table, effect_plot, monotone_checks)
