"""Each command's answer for the terminal."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from rich.text import Text

from xplain_cli.analysis.compare import Comparison
from xplain_cli.analysis.dependence import Dependence
from xplain_cli.analysis.interactions import Interactions
from xplain_cli.analysis.summary import ClassSummary, Summary
from xplain_cli.explanation import Explanation, rank
from xplain_cli.options import Options
from xplain_cli.render.layout import BARS, Block, Cell, bars, figures, table, text, toned, words
from xplain_cli.render.wording import (
    Digits,
    Line,
    caption,
    cell,
    file_caption,
    interaction_lines,
    interactions_caption,
    is_whole,
    margins,
    method_words,
    record_caption,
    record_title,
    row_title,
    rows_title,
    setting_of,
    size_lines,
    strongest,
    titled,
)
from xplain_cli.text import count, shorten

_RECORDS_SHOWN = 10


def _framed(title: str, body: list[Block], *footers: str) -> list[Block]:
    return [text(title, "bold"), Text(), *body, Text(), *(text(each, "dim") for each in footers)]


def _bold(*cells: str) -> list[Cell]:
    return [text(each, "bold") for each in cells]


def _signed(digits: Digits, size: float) -> Text:
    return toned(digits.signed(size), size)


def _margins(digits: Digits, sizes: Iterable[float]) -> list[Text]:
    return [text(each, "dim") for each in digits.margins(sizes)]


def explanation_table(record: Explanation, options: Options, top: int) -> list[Block]:
    ranking = rank(record, top)
    sizes = ranking.contribution[0]
    digits = Digits.fitting(sizes)
    errors = _margins(digits, margins(ranking, options))
    rows = [_bold("Baseline", "", digits.plain(record.baseline[0]))]
    for index, bar in enumerate(bars(sizes, 21)):
        name, value = ranking.feature[0, index], cell(ranking.value[0, index]) * (index < top)
        rows.append([name, value, _signed(digits, sizes[index]), errors[index], bar])
    rows.append(_bold("Prediction", "", digits.plain(record.prediction[0])))
    columns = [words("Feature"), words("Value"), figures("Contribution"), figures("Error"), BARS]
    footers = [record_caption(record, options)]
    if not record.converged[0]:
        footers.append("Sampling stopped at --max-evals, short of --error.")
    return _framed(record_title(record), [table(columns, rows)], *footers)


def records_table(explanation: Explanation, options: Options) -> list[Block]:
    """The first few records, each with its largest contributions."""
    title = f"{count(len(explanation), 'record')}, {count(len(explanation.features), 'feature')}"
    if not len(first := explanation[:_RECORDS_SHOWN]):
        return [text(title, "bold")]
    ranking, rows = rank(first, None), []
    digits, shown = Digits.fitting(ranking.contribution[:, 0]), min(3, len(first.features))
    errors = options.z * np.hypot(ranking.std_error, ranking.background_error)
    for n, name in enumerate(first.index):
        row: list[Cell] = [str(name), first.id[n] or "", first.class_[n] or ""]
        row.append(digits.plain(first.prediction[n]))
        for place in range(shown):
            row.append(
                shorten(f"{ranking.feature[n, place]} = {cell(ranking.value[n, place])}", 60)
            )
            row.append(_signed(digits, ranking.contribution[n, place]))
            row.append(text(f"±{digits.plain(errors[n, place])}" * bool(errors.any()), "dim"))
        rows.append(row)
    columns = [words("Index"), words("Id"), words("Class"), figures("Prediction")]
    for name in ("Largest", "Second", "Third")[:shown]:
        columns += [words(name), figures(), figures()]
    setting = replace(setting_of(first), class_=None)
    method = method_words(sorted(set(explanation.method)), is_whole(setting))
    footers = [f"And {len(explanation) - len(first):,} more."] * (len(first) < len(explanation))
    footers.append(caption(setting, method, options.confidence if errors.any() else None))
    return _framed(title, [table(columns, rows)], *footers)


def dependence_table(result: Dependence, options: Options) -> list[Block]:
    lines, summary = result.by_value, result.summary
    digits = Digits.fitting(size for line in lines for size in (line.low, line.high))
    sizes = [line.mean_contribution for line in lines]
    errors = [options.z * float(np.hypot(n.std_error, n.background_error)) for n in lines]
    rows: list[list[Cell]] = [
        [
            n.value,
            f"{n.rows:,}",
            _signed(digits, size),
            error,
            bar,
            *map(digits.signed, (n.low, n.high)),
        ]
        for n, size, error, bar in zip(
            lines, sizes, _margins(digits, errors), bars(sizes, 15), strict=True
        )
    ]
    columns = [words("Value"), figures("Rows"), figures("Mean"), figures("Error"), BARS]
    name, rows_used = (
        summary.features[result.feature],
        rows_title(summary.rows, summary.rows_in_file),
    )
    spread = "No other feature accounts for much of any spread at one value."
    if result.color is not None:
        other = shorten(summary.features[result.color], 60)
        spread = f"{other} accounts for {result.color_share:.0%} of the spread at one value."
    return _framed(
        titled(f"Contribution of {shorten(name, 60)} over {rows_used}", result.setting.class_),
        [table([*columns, figures("Low"), figures("High")], rows)],
        "Nine rows in ten lie between Low and High.",
        spread,
        file_caption(summary, options, any(errors)),
    )


def interactions_table(result: Interactions, options: Options, top: int) -> list[Block]:
    names, sizes, errors = zip(*interaction_lines(result, options, top), strict=True)
    digits = Digits.fitting(sizes)
    signed = [_signed(digits, size) for size in sizes]
    rows = [
        _bold("Baseline", digits.plain(result.baseline)),
        *zip(names, signed, _margins(digits, errors), bars(sizes, 21), strict=True),
        _bold("Prediction", digits.plain(result.prediction)),
    ]
    return _framed(
        row_title(result.row, result.id, result.setting.class_),
        [table([words("Features"), figures("Interaction"), figures("Error"), BARS], rows)],
        "One feature: its effect alone. Several: what they add by acting together.",
        interactions_caption(result, options),
    )


def comparison_table(
    result: Comparison, models: list[str], options: Options, top: int
) -> list[Block]:
    lines = result.largest(top)
    digits = Digits.fitting(size for line in lines for size in (line.a, line.b, line.difference))
    errors = [_margins(digits, (options.z * n.errors[side] for n in lines)) for side in range(3)]
    has_errors = any(any(line.errors) for line in lines)
    rows: list[list[Cell]] = []
    for index, bar in enumerate(bars([n.difference for n in lines], 7 if has_errors else 15)):
        line = lines[index]
        rows.append([line.feature, cell(line.value) if result.pair and index < top else ""])
        for size, error in zip((line.a, line.b, line.difference), errors, strict=True):
            rows[-1] += [_signed(digits, size) if result.pair else digits.plain(size), error[index]]
        rows[-1] += ["~" * line.within_error, bar]
    names = [name if result.pair else f"|{name}|" for name in ("A", "B", "B − A")]
    titles = [title for name in names for title in (name, "")]
    columns = [words("Feature"), words("Value"), *map(figures, titles), figures(), BARS]
    legend = [f"{side}: {name}" for side, name in zip("AB", models, strict=True)]
    notes = ["~ marks a difference within its error."] * any(n.within_error for n in lines)
    if result.pair is None:
        title = f"Mean absolute contributions over {rows_title(result.rows, result.rows_in_file)}"
        body = [table(columns, rows), Text(), *_most_different(result, digits)]
        footer = file_caption(result, options, has_errors)
        return _framed(titled(title, result.setting.class_), body, *notes, *legend, footer)
    first, second = result.pair

    def total(name: str, a: float, b: float) -> list[Cell]:
        return _bold(name, "", digits.plain(a), "", digits.plain(b), "", digits.signed(b - a))

    rows.insert(0, total("Baseline", first.baseline[0], second.baseline[0]))
    rows.append(total("Prediction", first.prediction[0], second.prediction[0]))
    for side, each in enumerate(result.pair):
        legend[side] += f" · {method_words(list(each.method), is_whole(result.setting))}"
    footer = caption(result.setting, "", options.confidence if has_errors else None)
    return _framed(record_title(first), [table(columns, rows)], *notes, *legend, footer)


def _most_different(result: Comparison, digits: Digits) -> list[Block]:
    """The rows on which the predictions agree but the reasons differ most."""
    agree = f"The predictions agree on {count(result.rows_agreeing, 'row')}."
    if not result.most_different:
        return [text(agree, "bold")]
    scores = Digits.fitting(n for row in result.most_different for n in row.predictions)
    rows: list[list[Cell]] = [
        [
            str(row.row),
            row.id or "",
            *map(scores.plain, row.predictions),
            digits.plain(row.distance),
            row.feature,
            _signed(digits, row.difference),
        ]
        for row in result.most_different
    ]
    columns = [figures("Row"), words("Id"), *map(figures, ("A", "B", "Sum |B − A|"))]
    columns += [words("Most of all"), figures("B − A")]
    return [text(f"{agree} Their reasons differ most on:", "bold"), Text(), table(columns, rows)]


def summary_table(summary: Summary, options: Options, top: int) -> list[Block]:
    body: list[Block] = []
    has_errors = False
    for each in summary.classes:
        if len(summary.classes) > 1:
            body += [Text()] * bool(body) + [text(f"Class {shorten(str(each.class_), 60)}", "bold")]
        lines = size_lines(summary, each, options, top)
        has_errors |= any(error for *_, error in lines)
        body.append(_class_table(each, lines, top))
    title = f"What drives the model over {rows_title(summary.rows, summary.rows_in_file)}"
    return _framed(
        titled(title, summary.setting.class_),
        body,
        "Size: mean absolute contribution. Up, down: the values that push furthest.",
        file_caption(summary, options, has_errors),
    )


def _class_table(each: ClassSummary, lines: list[Line], top: int) -> Block:
    digits = Digits.fitting(each.importance)
    names, sizes, errors = zip(*lines, strict=True)
    cells = (names, map(digits.plain, sizes), _margins(digits, errors), bars(sizes, 7))
    rows = [list(row) for row in zip(*cells, strict=True)]
    for row, index in zip(rows, each.ranked[:top], strict=False):
        for effect in strongest(each.effects[index]):
            row += [effect.value, _signed(digits, effect.mean_contribution)] if effect else ["", ""]
    columns = [words("Feature"), figures("Size"), figures("Error"), BARS]
    return table([*columns, words("Up"), figures(), words("Down"), figures()], rows)
