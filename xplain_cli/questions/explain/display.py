"""One row's contributions as a table and a waterfall."""

import re
from dataclasses import replace

import numpy as np
from rich.text import Text

from xplain_cli.core.options import Options
from xplain_cli.core.records import Records, json_records, rank
from xplain_cli.core.setting import Setting
from xplain_cli.core.text import count, shorten
from xplain_cli.render.axes import Panel, with_value
from xplain_cli.render.layout import (
    BARS,
    Block,
    Cell,
    figures,
    framed,
    shaded,
    signed_cell,
    table,
    text,
    words,
)
from xplain_cli.render.ranked import Line, RankedTable, Total, margin_column, size_column
from xplain_cli.render.result import Display
from xplain_cli.render.wording import (
    Digits,
    axis_label,
    caption,
    cell,
    margins,
    method_words,
    record_caption,
    record_title,
)

_RECORDS_SHOWN = 10


def _contributions(record: Records, options: Options, top: int) -> RankedTable:
    """One record's `top` largest contributions, between its baseline and its prediction."""
    ranking = rank(record, top)
    lines = []
    for place, margin in enumerate(margins(ranking, options)):
        name = ranking.feature[0, place]
        value = ranking.value[0, place]
        size = ranking.contribution[0, place]
        if place < top:
            line = Line(name, size, [margin], cells=[cell(value)], label=with_value(name, value))
        else:
            line = Line(name, size, [margin])  # The rest, which has no value.
        lines.append(line)
    return RankedTable(
        [words("Feature"), words("Value"), size_column("Contribution"), margin_column(), BARS],
        lines,
        Digits.fitting(line.size for line in lines),
        title=record_title(record),
        caption=record_caption(record, options),
        totals_above=[Total("Baseline", record.baseline[0])],
        totals_below=[Total("Prediction", record.prediction[0])],
        bar_width=21,
    )


def explanation_table(record: Records, options: Options, top: int) -> list[Block]:
    notes = []
    above: list[Block] = []
    if record._words is not None:
        above = [Text.assemble(*(shaded(*piece) for piece in text_pieces(record))), Text()]
        notes.append(
            "In the text, orange words push up and blue ones down. Value is the word's count."
        )
    blocks = _contributions(record, options, top).as_blocks(notes, above)
    if not record.converged[0]:
        blocks.append(
            text(
                "Sampling reached --max-evals before the error was as small as --error asks.", "dim"
            )
        )
    return blocks


def text_pieces(record: Records) -> list[tuple[str, float]]:
    """One record's text, with each piece's contribution as a share of the largest word's."""
    assert record._words is not None
    words, sizes = (
        record._words[0],
        dict(zip(record.features, record.contributions[0].tolist(), strict=True)),
    )
    largest, pieces, end = max(abs(sizes.get(span.name, 0)) for span in words.spans) or 1, [], 0
    for span in words.spans:
        pieces += [
            (words.text[end : span.start], 0.0),
            (words.text[span.start : span.end], sizes.get(span.name, 0) / largest),
        ]
        end = span.end
    return [
        (re.sub(r"\s+", " ", piece), size) for piece, size in [*pieces, (words.text[end:], 0.0)]
    ]


def records_table(explanation: Records, options: Options) -> list[Block]:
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
            row.append(signed_cell(digits, ranking.contribution[n, place]))
            row.append(text(f"±{digits.plain(errors[n, place])}" * bool(errors.any()), "dim"))
        rows.append(row)
    columns = [words("Index"), words("Id"), words("Class"), figures("Prediction")]
    for name in ("Largest", "Second", "Third")[:shown]:
        columns += [words(name), figures(), figures()]
    setting = replace(Setting.of(first), class_=None)
    method = method_words(sorted(set(explanation.method)), setting.is_whole)
    footers = [f"And {len(explanation) - len(first):,} more."] * (len(first) < len(explanation))
    footers.append(caption(setting, method, options.confidence if errors.any() else None))
    return framed(title, [table(columns, rows)], *footers)


def waterfall(record: Records, options: Options, top: int) -> Panel:
    """From the baseline to one record's prediction, a feature at a time."""
    contributions = _contributions(record, options, top)
    return contributions.waterfall([axis_label(Setting.of(record)), contributions.caption])


EXPLANATION: Display[Records] = Display(
    lambda record, top: next(json_records(record, top)),
    Records.to_frame,
    explanation_table,
    lambda record, options, top: [waterfall(record, options, top)],
)
