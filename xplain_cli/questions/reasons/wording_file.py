"""A lender's own codes and wording for reasons: a table of `code`, `wording` and `columns`."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.records import as_text, plain
from xplain_cli.core.text import names, option, quote
from xplain_cli.io.opening import open_source
from xplain_cli.io.source import Source
from xplain_cli.models.column import Kind
from xplain_cli.schema.matching import locate, match
from xplain_cli.schema.reader import Reader

_HEADER = ("code", "wording", "columns")


class Wording(NamedTuple):
    code: str | None
    text: str
    columns: tuple[str, ...]  # as the data names them


def read_wording(table: Any, reader: Reader, cleanup: ExitStack) -> dict[str, Wording]:
    """By feature, for the model that `reader` serves. Several columns are named `a;b`."""
    source = open_source(table, "wording", _HEADER, Options(), cleanup)
    labels = [reader.label(index) for index in range(len(reader.columns))]
    known = labels + [n for i, n in enumerate(reader.source.header) if i not in reader.positions]
    found: dict[str, Wording] = {}
    seen: set[str] = set()
    for code, text, listed in _lines(source):
        parts = [listed] if match([listed], known)[0] else listed.split(";")
        columns = []
        for name in filter(None, map(str.strip, parts)):
            label = known[locate(name, known, source.name, reader.source.name)]
            if label in seen:
                raise XplainError(f"{source.name} names {quote(label)} twice", "keep only one")
            seen.add(label)
            columns += [label] * (label in labels)
        if columns:
            found[";".join(columns)] = Wording(code or None, text, tuple(columns))
    needed = [n for n, each in zip(labels, reader.columns, strict=True) if each.kind != Kind.UNUSED]
    if lacking := [label for label in needed if label not in seen]:
        raise XplainError(
            f"{source.name} has no line for {names(lacking)}",
            "give every feature a wording, so that no reason can be left out",
        )
    texts = [each.text for each in found.values()]
    if repeated := [text for text in dict.fromkeys(texts) if texts.count(text) > 1]:
        notice(
            f"Several lines of {source.name} read {names(repeated)}, so a row may get that reason "
            "twice. Put their columns on one line, parted by ';', to let them play as one."
        )
    if spare := sorted(seen - set(labels)):
        notice(f"{option('wording')} has lines for {names(spare)}, which the model does not take.")
    return found


def _lines(source: Source) -> Iterator[tuple[str, str, str]]:
    places = match(_HEADER, source.header)
    if any(len(found) != 1 for found in places):
        raise XplainError(
            f"The header of {source.name} reads {names(source.header, 5)}",
            f"start the file with the line {','.join(_HEADER)}",
        )
    for raw in source.chunks():
        cells = raw.cells[[found[0] for found in places]]
        for row, *line in cells.itertuples():
            code, text, listed = ((as_text(plain(cell)) or "").strip() for cell in line)
            where = f"The line of {source.name} for {quote(code or text or listed)}"
            if "field" in (problem := raw.broken.get(row, "")):
                fix = f"put any cell that holds {quote(source.sep)} in double quotes"
                raise XplainError(f"{where} {problem}", fix)
            if not text or not listed.strip("; "):
                raise XplainError(
                    f"{where} has no {'columns' if text else 'wording'}", "fill it in"
                )
            yield code, text, listed
