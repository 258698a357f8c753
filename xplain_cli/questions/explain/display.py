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

_RECORDS_SHOWN = 10  # lines in the table of several records
_PLACES = ("Largest", "Second", "Third")  # the contributions that each of those lines shows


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
    """One record's table. With `--words`, its text comes first, coloured by contribution."""
    notes = []
    above: list[Block] = []
    if record._words is not None:
        above = [
            Text.assemble(*(shaded(piece, share) for piece, share in text_pieces(record))),
            Text(),
        ]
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
    """Cut one record's text into its words and what lies between them.

    Each piece comes with its contribution, as a share from -1 to 1 of the largest word's.
    """
    assert record._words is not None
    document = record._words[0]
    contributions = dict(zip(record.features, record.contributions[0].tolist(), strict=True))
    largest = max(abs(contributions.get(span.name, 0)) for span in document.spans) or 1
    pieces = []
    end = 0
    for span in document.spans:
        share = contributions.get(span.name, 0) / largest
        pieces.append((document.text[end : span.start], 0.0))
        pieces.append((document.text[span.start : span.end], share))
        end = span.end
    pieces.append((document.text[end:], 0.0))
    return [(re.sub(r"\s+", " ", piece), share) for piece, share in pieces]


def records_table(explanation: Records, options: Options) -> list[Block]:
    """A line for each of the first few records, with its three largest contributions."""
    title = f"{count(len(explanation), 'record')}, {count(len(explanation.features), 'feature')}"
    first = explanation[:_RECORDS_SHOWN]
    if not len(first):
        return [text(title, "bold")]
    ranking = rank(first, None)
    digits = Digits.fitting(ranking.contribution[:, 0])
    places = _PLACES[: len(first.features)]
    errors = options.z * np.hypot(ranking.std_error, ranking.background_error)
    has_errors = errors.any()

    rows = []
    for record, label in enumerate(first.index):
        row: list[Cell] = [str(label), first.id[record] or "", first.class_[record] or ""]
        row.append(digits.plain(first.prediction[record]))
        for place in range(len(places)):
            feature = f"{ranking.feature[record, place]} = {cell(ranking.value[record, place])}"
            margin = f"±{digits.plain(errors[record, place])}" if has_errors else ""
            row.append(shorten(feature, 60))
            row.append(signed_cell(digits, ranking.contribution[record, place]))
            row.append(text(margin, "dim"))
        rows.append(row)
    columns = [words("Index"), words("Id"), words("Class"), figures("Prediction")]
    for heading in places:
        columns += [words(heading), figures(), figures()]

    footers = []
    if len(first) < len(explanation):
        footers.append(f"And {len(explanation) - len(first):,} more.")
    setting = replace(Setting.of(first), class_=None)
    method = method_words(sorted(set(explanation.method)), setting.is_whole)
    footers.append(caption(setting, method, options.confidence if has_errors else None))
    return framed(title, [table(columns, rows)], *footers)


def waterfall(record: Records, options: Options, top: int) -> Panel:
    """A plot that steps from the baseline to one record's prediction, a feature at a time."""
    contributions = _contributions(record, options, top)
    return contributions.waterfall([axis_label(Setting.of(record)), contributions.caption])


EXPLANATION: Display[Records] = Display(
    lambda record, top: next(json_records(record, top)),
    Records.to_frame,
    explanation_table,
    lambda record, options, top: [waterfall(record, options, top)],
)
