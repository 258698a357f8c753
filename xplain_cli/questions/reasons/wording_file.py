"""A lender's own reasons: a table of `code`, `wording`, `columns` and `when`."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.records import as_text, plain
from xplain_cli.core.text import names, option, quote
from xplain_cli.io.opening import open_source
from xplain_cli.io.source import Source
from xplain_cli.runtime.conditions import CellTest, Condition
from xplain_cli.schema.matching import locate, match
from xplain_cli.schema.reader import Reader

_HEADER = ("code", "wording", "columns")


class Sentence(NamedTuple):
    code: str | None
    text: str
    when: CellTest | None = None  # on one of the model's columns
    column: str = ""  # that column, as the data names it


class Wording(NamedTuple):
    columns: tuple[str, ...]  # as the data names them
    sentences: list[Sentence]  # The first whose condition holds is used.

    def stored(self) -> list[str | None]:
        """For a checkpoint."""
        lines = (
            (e.code, e.text, *([str(e.when.condition)] if e.when else ())) for e in self.sentences
        )
        return [cell for line in lines for cell in line]


def read_wording(table: Any, reader: Reader, cleanup: ExitStack) -> dict[str, Wording]:
    """By feature, for the model that `reader` serves. Several columns are named `a;b`."""
    source = open_source(table, "wording", _HEADER, Options(), cleanup)
    labels = [reader.label(index) for index in range(len(reader.columns))]
    known = labels + [n for i, n in enumerate(reader.source.header) if i not in reader.positions]
    found: dict[str, Wording] = {}
    seen: set[str] = set()
    earlier: dict[frozenset[str], str] = {}
    for code, text, listed, when in _lines(source):
        parts = [listed] if match([listed], known)[0] else listed.split(";")
        named = [
            known[locate(n, known, source.name, reader.source.name)]
            for n in map(str.strip, parts)
            if n
        ]
        columns = tuple(label for label in named if label in labels)
        feature = earlier.setdefault(frozenset(named), ";".join(columns))
        lines = found[feature].sentences if feature in found else []
        is_alternative = (
            lines[-1].when is not None if lines else not columns and bool(seen >= set(named))
        )
        for label in named:
            if (label in seen and not is_alternative) or named.count(label) > 1:
                fix = "keep only one, or give every line for it but the last a condition under when"
                raise XplainError(f"{source.name} names {quote(label)} twice", fix)
        seen.update(named)
        if columns:
            sentence = Sentence(
                code or None, text, *(_test(when, labels, reader, source.name) if when else ())
            )
            found.setdefault(feature, Wording(columns, [])).sentences.append(sentence)
    needed = [n for n, each in zip(labels, reader.columns, strict=True) if each.is_feature]
    if lacking := [label for label in needed if label not in seen]:
        raise XplainError(
            f"{source.name} has no line for {names(lacking)}",
            "give every feature a wording, so that no reason can be left out",
        )
    texts = [text for each in found.values() for text in {line.text for line in each.sentences}]
    if repeated := [text for text in dict.fromkeys(texts) if texts.count(text) > 1]:
        notice(
            f"Several lines of {source.name} read {names(repeated)}, so a row may get that reason "
            "twice. Put their columns on one line, separated by ';', to count them as one "
            "feature."
        )
    if spare := sorted(seen - set(labels)):
        notice(f"{option('wording')} has lines for {names(spare)}, which the model does not take.")
    return found


def _test(when: str, labels: list[str], reader: Reader, name: str) -> tuple[CellTest, str]:
    try:
        condition = replace(
            Condition.parse(when, "wording", labels), named_by=f"{name}, under when,"
        )
    except UsageError as error:
        raise XplainError(f"{name} has {quote(when)} under when", error.hint) from None
    column = locate(condition.column, labels, name, "the model")
    if (position := reader.positions[column]) is None or not reader.columns[column].is_feature:
        raise condition.refusal("the model does not use that column", "name one that it does")
    test = CellTest(condition, reader, position)
    test(reader.source.first.cells[position], lenient=True)
    if not test.has_met_value:
        test.doubt_spelling(f"cell of column {quote(condition.column)}")
    return test, labels[column]


def _lines(source: Source) -> Iterator[tuple[str, str, str, str]]:
    places = match((*_HEADER, "when"), source.header)
    if any(len(found) != 1 for found in places[:3]):
        raise XplainError(
            f"The header of {source.name} reads {names(source.header, 5)}",
            f"start the file with the line {','.join(_HEADER)}",
        )
    for raw in source.chunks():
        cells = raw.cells[[found[0] for found in places if found]]
        for row, *line in cells.itertuples():
            code, text, listed, when = [*((as_text(plain(c)) or "").strip() for c in line), ""][:4]
            where = f"The line of {source.name} for {quote(code or text or listed)}"
            if "field" in (problem := raw.broken.get(row, "")):
                fix = f"put any cell that holds {quote(source.sep)} in double quotes"
                raise XplainError(f"{where} {problem}", fix)
            if not text or not listed.strip("; "):
                raise XplainError(
                    f"{where} has no {'columns' if text else 'wording'}", "fill it in"
                )
            yield code, text, listed, when
