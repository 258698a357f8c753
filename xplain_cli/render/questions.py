"""The tables of `reasons`, `gap` and `whatif`, and the words that their plots share."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich.text import Text

from xplain_cli.analysis.common import Setting
from xplain_cli.analysis.gap import Gap, Share
from xplain_cli.analysis.gap_tables import Shift
from xplain_cli.analysis.reasons import Reasons
from xplain_cli.analysis.whatif import NONE_EXISTS, Change, WhatIf
from xplain_cli.options import Options, check_whole
from xplain_cli.render.layout import BARS, Block, Cell, bars, figures, table, text, toned, words
from xplain_cli.render.notebook import Result
from xplain_cli.render.wording import (
    Digits,
    axis_label,
    cell,
    record_caption,
    record_title,
    row_title,
    titled,
)
from xplain_cli.text import count, number, shorten

if TYPE_CHECKING:
    from xplain_cli.render.plots.canvas import Panel

NOT_CAUSES = "This describes the model, not causes in the world."
_ROWS_SHOWN = 10


def score_label(result: Gap | WhatIf) -> str:
    return axis_label(Setting(result.class_, result.scale, "data", 0, 0))


def reasons_table(result: Reasons, opening: str, options: Options) -> list[Block]:
    """For one row."""
    found, (record,) = result.explanation, result.records()
    reasons = record["reasons"]
    page: list[Block] = [text(record_title(found), "bold"), text(opening), Text()]
    page += [text(f"Prediction: {number(record['prediction'])}", "bold"), Text()]
    if reasons:
        sizes = [each["contribution"] for each in reasons]
        digits = Digits.fitting(sizes)
        errors = [abs(complex(each["std_error"], each["background_error"])) for each in reasons]
        margins = digits.margins(options.z * error for error in errors)
        rows: list[list[Cell]] = [
            [
                str(place + 1),
                each["code"] or "",
                each["wording"],
                cell(each["value"]),
                toned(digits.signed(sizes[place]), sizes[place]),
                text(margins[place], "dim"),
                text("protected" * each["protected"], "bold"),
            ]
            for place, each in enumerate(reasons)
        ]
        columns = [figures(), words("Code"), words("Reason"), words("Value")]
        page.append(table([*columns, figures("Contribution"), figures("Error"), words("")], rows))
    else:
        page.append(text("No feature pushes toward the adverse side by more than its error."))
    if record["close_call"]:
        rival = result.wordings[result.runner_up[0]].text
        page += [Text(), text(f"Close call: reason {len(reasons)} cannot be told from: {rival}")]
    return [*page, Text(), text(record_caption(found, options), "dim")]


def _rows_table(result: Reasons, opening: str) -> list[Block]:
    """The first few of several rows, a line for each."""
    first = result[:_ROWS_SHOWN]
    digits = Digits.fitting(first.explanation.prediction)
    rows = [
        [
            str(label),
            record["id"] or "",
            digits.plain(record["prediction"]),
            "; ".join(
                each["wording"] + " (protected)" * each["protected"] for each in record["reasons"]
            ),
            "close call" * record["close_call"],
        ]
        for label, record in zip(first.explanation.index, first.records(), strict=True)
    ]
    columns = [words("Index"), words("Id"), figures("Prediction"), words("Reasons"), words("")]
    more = len(result) - len(rows)
    ending = [text(f"And {count(more, 'more row')}; to_frame() has all.", "dim")] * bool(more)
    return [text(opening), Text(), table(columns, rows), *ending]


def _is_same(shift: Shift) -> bool:
    return abs(shift.a - shift.b) <= 1e-12 * abs(shift.a)


def _shift_words(shift: Shift, with_name: bool) -> str:
    if shift.is_date:
        a, b = (pd.Timestamp(round(mean), unit="s").date() for mean in (shift.a, shift.b))
        moved = f"mean {a} → {b}"
    elif shift.is_mean:
        digits = Digits.fitting([shift.a, shift.b])
        moved = f"mean {digits.plain(shift.a)} → {digits.plain(shift.b)}"
    else:
        moved = f"{shorten(cell(shift.level), 30)} {shift.a:.1%} → {shift.b:.1%}"
    if _is_same(shift):
        moved = "same mean" if shift.is_mean else "same shares"
    return f"{shift.column}: {moved}" if with_name else moved


def is_chance(share: Share, options: Options) -> bool:
    return abs(share.contribution) <= share.margin(options.z)


def gap_title(result: Gap) -> str:
    a, b = (shorten(group.name, 40) for group in result.groups)
    start = "From" if result.by is None else f"{shorten(result.by, 40)}: from"
    return titled(f"{start} {a} to {b}", result.class_)


def gap_caption(result: Gap, options: Options) -> str:
    method = "sampled" if any(share.std_error for share in result.shares) else "exact"
    return f"mean {score_label(result)} · {method} · ± at {100 * options.confidence:g}%"


def gap_table(result: Gap, options: Options, top: int) -> list[Block]:
    shares = result.largest(top)
    sizes = [share.contribution for share in shares]
    digits = Digits.fitting(sizes)
    computing = digits.margins(options.z * share.std_error for share in shares)
    chance = digits.margins(options.z * share.population_error for share in shares)
    rows: list[list[Cell]] = [
        [
            share.feature,
            ", ".join(
                _shift_words(each, each.column != share.feature) for each in share.shifts[:3]
            ),
            toned(digits.signed(sizes[index]), sizes[index]),
            text(computing[index], "dim"),
            text(chance[index], "dim"),
            "~" * is_chance(share, options),
            bar,
        ]
        for index, (share, bar) in enumerate(zip(shares, bars(sizes, 15), strict=True))
    ]
    a, b = (
        (f"{side}: {shorten(name, 40)}", count(size, "row"), digits.plain(mean))
        for side, (name, size, mean) in zip("AB", result.groups, strict=True)
    )
    first, *last = (
        [text(each, "bold") for each in line]
        for line in (a, b, ("Gap", "", digits.signed(result.gap)))
    )
    columns = [
        words("Feature"),
        words("A → B"),
        *map(figures, ("Share", "Error", "Chance", "")),
        BARS,
    ]
    notes = ["Chance: how far a share would move if both tables were drawn again."]
    notes += ["~ marks a share that chance or error could explain."] * any(
        is_chance(s, options) for s in shares
    )
    if any(s.shifts and all(map(_is_same, s.shifts)) and not is_chance(s, options) for s in shares):
        notes.append("A feature can have a share by its spread, or by what it now occurs with.")
    footers = (text(each, "dim") for each in (*notes, gap_caption(result, options)))
    body = table(columns, [first, *rows, *last])
    return [text(gap_title(result), "bold"), Text(), body, Text(), *footers]


def whatif_title(result: WhatIf) -> str:
    return row_title(result.row, result.id, result.class_)


def changed_columns(change: Change) -> list[tuple[str, str, str]]:
    """The name, old value and new value. A group has those of each column that changes."""
    name, old, new, _ = change
    if not isinstance(old, dict):
        return [(name, cell(old), cell(new))]
    return [(each, cell(old[each]), cell(new[each])) for each in old if old[each] != new[each]]


def whatif_table(result: WhatIf) -> list[Block]:
    sizes = [change.contribution for way in result.options for change in way.changes]
    digits = Digits.fitting(sizes or [result.prediction])

    def outcome(prediction: float, score: float) -> str:
        # Under --raw, the threshold is on the other scale.
        return digits.plain(prediction) + f" (@prediction {number(score)})" * (score != prediction)

    goal = "" if result.threshold is None else f"; wanted: {result.threshold}"
    now = f"Now: {outcome(result.prediction, result.score)}{goal}"
    page: list[Block] = [text(whatif_title(result), "bold"), text(now), Text()]
    rows: list[list[Cell]] = []
    for index, way in enumerate(result.options):
        lines: list[list[Cell]] = []
        for change in way.changes:
            lines += [["", *each, "", ""] for each in changed_columns(change)]
            lines[-1][4] = toned(digits.signed(change.contribution), change.contribution)
        if lines:
            lines[0][0] = str(index + 1) * (result.threshold is not None)
            lines[-1][5] = text(outcome(way.prediction, way.score), "bold")
        rows += [[""], *lines] if rows else lines
    if rows:
        columns = [figures("Way"), words("Feature"), words("From"), words("To")]
        page.append(table([*columns, figures("Contribution"), figures("Prediction")], rows))
    elif result.options:
        page.append(text("Nothing changes."))
    elif result.status == NONE_EXISTS:
        page.append(text("No way exists: every allowed mix of the background's values was tried."))
    else:
        page.append(
            text(f"No way was found in {count(result.evaluations, 'trial')}; one may exist.")
        )
    if result.nearest is not None:
        page.append(text(f"The nearest that any change came is {number(result.nearest)}."))
    how = [score_label(result)]
    if result.evaluations:
        kind = "complete" if result.complete else "partial"
        how.append(f"{kind} search of {count(result.evaluations, 'row')}")
    return [*page, Text(), text(NOT_CAUSES, "dim"), text(" · ".join(how), "dim")]


@dataclass(frozen=True, eq=False, repr=False)
class _ReasonsResult(Result[Reasons]):
    """A part for each row. They stay in one `Reasons`, since there may be millions."""

    _parts: Any

    def __getitem__(self, index: int | slice) -> "_ReasonsResult":
        return replace(self, _parts=self._parts[index])

    def to_dict(self, top: int | None = None) -> Any:
        check_whole("top", top, 1)
        lines = [each | {"reasons": each["reasons"][:top]} for each in self._parts.records()]
        return lines[0] if len(lines) == 1 else lines

    def to_frame(self) -> pd.DataFrame:
        return self._parts.to_frame().set_axis(self._parts.explanation.index)

    def _pages(self) -> list[list[Block]]:
        return [self._as_table(self._parts, _ROWS_SHOWN)] if len(self) else super()._pages()


def reasons_result(found: Reasons, opening: str, options: Options) -> Result[Reasons]:
    def as_table(part: Reasons, _top: int) -> list[Block]:
        is_one = len(part) == 1
        return reasons_table(part, opening, options) if is_one else _rows_table(part, opening)

    return _ReasonsResult(found, lambda part, _: next(part.records()), as_table, Reasons.to_frame)


def gap_result(parts: list[Gap], options: Options) -> Result[Gap]:
    def as_panels(part: Gap, top: int) -> "list[Panel]":
        from xplain_cli.render.plots.questions import gap_waterfall

        return [gap_waterfall(part, options, top)]

    return Result(
        parts, Gap.to_json, lambda each, top: gap_table(each, options, top), Gap.to_frame, as_panels
    )


def whatif_result(result: WhatIf) -> Result[WhatIf]:
    def as_panels(part: WhatIf, _top: int) -> "list[Panel]":
        from xplain_cli.render.plots.questions import whatif_waterfalls

        return whatif_waterfalls(part)

    return Result(
        [result],
        lambda each, _top: each.to_json(),
        lambda each, _top: whatif_table(each),
        WhatIf.to_frame,
        as_panels,
    )
