"""Each command's answer as lines for the terminal."""

from rich.text import Text

from xplain_cli.analysis.compare import Comparison
from xplain_cli.analysis.interactions import Interactions
from xplain_cli.analysis.summary import ClassSummary, Summary
from xplain_cli.explanation import Explanation, rank
from xplain_cli.options import Options
from xplain_cli.render.layout import Bar, Cell, Field, layout, text, toned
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

_FEATURE, _VALUE = Field("Feature", shrinks=True), Field("Value", shrinks=True)


def _framed(title: str, lines: list[Text], *footers: str) -> list[Text]:
    return [text(title, "bold"), Text(), *lines, Text(), *(text(each, "dim") for each in footers)]


def _bold(*cells: str) -> list[Cell]:
    return [text(each, "bold") for each in cells]


def explanation_table(record: Explanation, options: Options, top: int, width: int) -> list[Text]:
    ranking = rank(record, top)
    sizes, errors = ranking.contribution[0], ranking.std_error[0]
    digits = Digits.fitting(sizes)
    sampled = record.method[0] == "sample"
    rows: list[list[Cell]] = [_bold("Baseline", "", digits.plain(record.baseline[0]))]
    for index, (name, value) in enumerate(zip(ranking.feature[0], ranking.value[0], strict=True)):
        error = [text(f"±{digits.plain(options.z * errors[index])}", "dim")] * sampled
        shown = cell(value) if index < top else ""
        rows.append(
            [
                name,
                shown,
                toned(digits.signed(sizes[index]), sizes[index]),
                *error,
                Bar(sizes[index]),
            ]
        )
    rows.append(_bold("Prediction", "", digits.plain(record.prediction[0])))
    fields = [
        _FEATURE,
        _VALUE,
        Field("Contribution", True),
        *[Field("Error", True)] * sampled,
        Field(""),
    ]
    footer = caption(setting_of(record), method_words(record.method[0], options.confidence))
    unfinished = (
        [] if record.converged[0] else ["Sampling stopped at --max-evals, short of --error."]
    )
    return _framed(
        row_title(record.row[0], record.id[0]), layout(fields, rows, width), footer, *unfinished
    )


def interactions_table(result: Interactions, top: int, width: int) -> list[Text]:
    lines = [(" × ".join(features), size) for features, size in result.largest(top)]
    lines.append((f"(remainder: sets of more than {result.order})", result.remainder))
    digits = Digits.fitting(size for _, size in lines)
    rows = [_bold("Baseline", digits.plain(result.baseline))]
    rows += [[name, toned(digits.signed(size), size), Bar(size)] for name, size in lines]
    rows.append(_bold("Prediction", digits.plain(result.prediction)))
    fields = [Field("Features", shrinks=True), Field("Interaction", True), Field("")]
    note = "One feature: its effect alone. Several: what they add by acting together."
    table = layout(fields, rows, width)
    return _framed(row_title(result.row, result.id), table, note, caption(result.setting, "exact"))


def comparison_table(result: Comparison, models: list[str], top: int, width: int) -> list[Text]:
    lines = result.largest(top)
    digits = Digits.fitting(size for line in lines for size in (line.a, line.b, line.difference))
    rows: list[list[Cell]] = []
    for index, line in enumerate(lines):
        figures = (line.a, line.b, line.difference)
        value = [cell(line.value) if index < top else ""] if result.pair else []
        shown = [toned(digits.signed(n), n) if result.pair else digits.plain(n) for n in figures]
        rows.append([line.feature, *value, *shown, "~" * line.within_error, Bar(line.difference)])
    legend = [f"{side}: {shorten(name, 50)}" for side, name in zip("AB", models, strict=True)]
    notes = ["~ marks a difference within sampling error."] * any(n.within_error for n in lines)
    ends = [Field(""), Field("")]
    if result.pair is None:
        fields = [_FEATURE, *(Field(f"Mean |{n}|", True) for n in ("A", "B", "B − A")), *ends]
        table = layout(fields, rows, width, 15) + _most_different(result, digits, width)
        title = f"Contributions over {rows_title(result.rows, result.rows_in_file)}"
        return _framed(title, table, *notes, *legend, caption(result.setting))
    first, second = result.pair

    def total(name: str, a: float, b: float) -> list[Cell]:
        return _bold(name, "", digits.plain(a), digits.plain(b), digits.signed(b - a))

    rows.insert(0, total("Baseline", first.baseline[0], second.baseline[0]))
    rows.append(total("Prediction", first.prediction[0], second.prediction[0]))
    fields = [_FEATURE, _VALUE, *(Field(name, True) for name in ("A", "B", "B − A")), *ends]
    legend = [
        f"{name} · {method_words(e.method[0])}" for name, e in zip(legend, result.pair, strict=True)
    ]
    title = row_title(first.row[0], first.id[0])
    return _framed(title, layout(fields, rows, width, 15), *notes, *legend, caption(result.setting))


def _most_different(result: Comparison, digits: Digits, width: int) -> list[Text]:
    agree = f"The predictions agree on {count(result.rows_agreeing, 'row')}."
    if not result.most_different:
        return [Text(), text(agree, "bold")]
    ids = any(row.id is not None for row in result.most_different)
    scores = Digits.fitting(n for row in result.most_different for n in row.predictions)
    rows: list[list[Cell]] = [
        [
            str(row.row),
            *[row.id or ""] * ids,
            *map(scores.plain, row.predictions),
            digits.plain(row.distance),
            row.feature,
            toned(digits.signed(row.difference), row.difference),
        ]
        for row in result.most_different
    ]
    fields = [
        Field("Row", True),
        *[Field("Id", shrinks=True)] * ids,
        *(Field(name, True) for name in ("A", "B", "Sum |B − A|")),
        Field("Most of all", shrinks=True),
        Field("B − A", True),
    ]
    heading = text(f"{agree} Their reasons differ most on:", "bold")
    return [Text(), heading, Text(), *layout(fields, rows, width)]


def summary_table(summary: Summary, top: int, width: int) -> list[Text]:
    lines: list[Text] = []
    for each in summary.classes:
        if len(summary.classes) > 1:
            lines += [Text()] * bool(lines) + [
                text(f"Class {shorten(str(each.class_), 60)}", "bold")
            ]
        lines += _class_table(summary, each, top, width)
    return _framed(
        f"What drives the model over {rows_title(summary.rows, summary.rows_in_file)}",
        lines,
        "Size: mean absolute contribution. Up, down: the values that push furthest.",
        caption(summary.setting, ", ".join(map(method_words, summary.methods))),
    )


def _class_table(summary: Summary, each: ClassSummary, top: int, width: int) -> list[Text]:
    digits = Digits.fitting(each.importance)
    rows: list[list[Cell]] = []
    for index in each.ranked[:top]:
        size = each.importance[index]
        rows.append([summary.features[index], digits.plain(size), Bar(size)])
        for effect in strongest(each.effects[index]):
            mean = effect.mean_contribution if effect else 0
            rows[-1] += [effect.value, toned(digits.signed(mean), mean)] if effect else ["", ""]
    if rest := each.ranked[top:]:
        size = each.importance[rest].sum()
        rows.append([f"({len(rest):,} more)", digits.plain(size), Bar(size)])
    fields = [_FEATURE, Field("Size", True), Field("")]
    fields += [
        Field("Up", shrinks=True),
        Field("", True),
        Field("Down", shrinks=True),
        Field("", True),
    ]
    return layout(fields, rows, width, 7)
