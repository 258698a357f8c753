"""Each command's answer for the terminal."""

from rich.text import Text

from xplain_cli.analysis.compare import Comparison
from xplain_cli.analysis.interactions import Interactions
from xplain_cli.analysis.summary import ClassSummary, Summary
from xplain_cli.explanation import Explanation, rank
from xplain_cli.options import Options
from xplain_cli.render.layout import Block, Cell, bars, figures, table, text, toned, words
from xplain_cli.render.wording import (
    Digits,
    caption,
    cell,
    method_words,
    row_title,
    rows_title,
    setting_of,
    strongest,
)
from xplain_cli.text import count, shorten


def _framed(title: str, body: list[Block], *footers: str) -> list[Block]:
    return [text(title, "bold"), Text(), *body, Text(), *(text(each, "dim") for each in footers)]


def _bold(*cells: str) -> list[Cell]:
    return [text(each, "bold") for each in cells]


def _signed(digits: Digits, size: float) -> Text:
    return toned(digits.signed(size), size)


def explanation_table(record: Explanation, options: Options, top: int) -> list[Block]:
    ranking = rank(record, top)
    sizes, errors = ranking.contribution[0], options.z * ranking.std_error[0]
    digits = Digits.fitting(sizes)
    sampled = record.method[0] == "sample"
    rows = [_bold("Baseline", "", digits.plain(record.baseline[0]))]
    for index, bar in enumerate(bars(sizes, 21)):
        value = cell(ranking.value[0, index]) if index < top else ""
        error = text(f"±{digits.plain(errors[index])}" * sampled, "dim")
        rows.append([ranking.feature[0, index], value, _signed(digits, sizes[index]), error, bar])
    rows.append(_bold("Prediction", "", digits.plain(record.prediction[0])))
    columns = [words("Feature"), words("Value"), *map(figures, ("Contribution", "Error", ""))]
    footers = [caption(setting_of(record), method_words(record.method[0], options.confidence))]
    if not record.converged[0]:
        footers.append("Sampling stopped at --max-evals, short of --error.")
    return _framed(row_title(record.row[0], record.id[0]), [table(columns, rows)], *footers)


def interactions_table(result: Interactions, top: int) -> list[Block]:
    lines = [(" × ".join(features), size) for features, size, _ in result.largest(top)]
    lines.append((f"(remainder: sets of more than {result.order})", result.remainder))
    sizes = [size for _, size in lines]
    digits = Digits.fitting(sizes)
    rows = [_bold("Baseline", digits.plain(result.baseline))]
    for (name, size), bar in zip(lines, bars(sizes, 21), strict=True):
        rows.append([name, _signed(digits, size), bar])
    rows.append(_bold("Prediction", digits.plain(result.prediction)))
    return _framed(
        row_title(result.row, result.id),
        [table([words("Features"), figures("Interaction"), figures()], rows)],
        "One feature: its effect alone. Several: what they add by acting together.",
        caption(result.setting, "exact"),
    )


def comparison_table(result: Comparison, models: list[str], top: int) -> list[Block]:
    lines = result.largest(top)
    digits = Digits.fitting(size for line in lines for size in (line.a, line.b, line.difference))
    rows: list[list[Cell]] = []
    for index, bar in enumerate(bars([line.difference for line in lines], 15)):
        line = lines[index]
        value = cell(line.value) if result.pair and index < top else ""
        sizes = (line.a, line.b, line.difference)
        shown = [_signed(digits, size) if result.pair else digits.plain(size) for size in sizes]
        rows.append([line.feature, value, *shown, "~" * line.within_error, bar])
    titles = [name if result.pair else f"Mean |{name}|" for name in ("A", "B", "B − A")]
    columns = [words("Feature"), words("Value"), *map(figures, (*titles, "", ""))]
    legend = [f"{side}: {name}" for side, name in zip("AB", models, strict=True)]
    notes = ["~ marks a difference within sampling error."] * any(n.within_error for n in lines)
    if result.pair is None:
        title = f"Contributions over {rows_title(result.rows, result.rows_in_file)}"
        body = [table(columns, rows), Text(), *_most_different(result, digits)]
        return _framed(title, body, *notes, *legend, caption(result.setting))
    first, second = result.pair

    def total(name: str, a: float, b: float) -> list[Cell]:
        return _bold(name, "", digits.plain(a), digits.plain(b), digits.signed(b - a))

    rows.insert(0, total("Baseline", first.baseline[0], second.baseline[0]))
    rows.append(total("Prediction", first.prediction[0], second.prediction[0]))
    legend = [
        f"{name} · {method_words(e.method[0])}" for name, e in zip(legend, result.pair, strict=True)
    ]
    title = row_title(first.row[0], first.id[0])
    return _framed(title, [table(columns, rows)], *notes, *legend, caption(result.setting))


def _most_different(result: Comparison, digits: Digits) -> list[Block]:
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


def summary_table(summary: Summary, top: int) -> list[Block]:
    body: list[Block] = []
    for each in summary.classes:
        if len(summary.classes) > 1:
            body += [Text()] * bool(body) + [text(f"Class {shorten(str(each.class_), 60)}", "bold")]
        body.append(_class_table(summary, each, top))
    return _framed(
        f"What drives the model over {rows_title(summary.rows, summary.rows_in_file)}",
        body,
        "Size: mean absolute contribution. Up, down: the values that push furthest.",
        caption(summary.setting, ", ".join(map(method_words, summary.methods))),
    )


def _class_table(summary: Summary, each: ClassSummary, top: int) -> Block:
    digits, shown, rest = Digits.fitting(each.importance), each.ranked[:top], each.ranked[top:]
    names = [summary.features[index] for index in shown] + [f"({len(rest):,} more)"] * bool(rest)
    sizes = [*each.importance[shown], *[each.importance[rest].sum()] * bool(rest)]
    rows: list[list[Cell]] = [
        [name, digits.plain(size), bar]
        for name, size, bar in zip(names, sizes, bars(sizes, 7), strict=True)
    ]
    for row, index in zip(rows, shown, strict=False):
        for effect in strongest(each.effects[index]):
            row += [effect.value, _signed(digits, effect.mean_contribution)] if effect else ["", ""]
    columns = [words("Feature"), figures("Size"), figures()]
    return table([*columns, words("Up"), figures(), words("Down"), figures()], rows)
