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
    """One way to word a reason, and the condition under which it is used."""

    code: str | None
    text: str
    when: CellTest | None = None  # on one of the model's columns
    column: str = ""  # that column, as the data names it


class Wording(NamedTuple):
    """The sentences for one feature, which is one column or a group of them."""

    columns: tuple[str, ...]  # as the data names them
    sentences: list[Sentence]  # The first whose condition holds is used.

    def stored(self) -> list[str | None]:
        """Each sentence's code, text and any condition, in one flat list for a checkpoint."""
        cells: list[str | None] = []
        for sentence in self.sentences:
            cells += [sentence.code, sentence.text]
            if sentence.when:
                cells.append(str(sentence.when.condition))
        return cells


class _Line(NamedTuple):
    """One line of the wording file, as text."""

    code: str
    wording: str
    columns: str  # one name, or several separated by ";"
    when: str


def read_wording(table: Any, reader: Reader, cleanup: ExitStack) -> dict[str, Wording]:
    """Read a wording file into each feature's wording, for the model that `reader` serves.

    A line with several columns makes them one feature, named `a;b`. Every feature of the model
    needs a line. Lines may repeat their columns only while the line before has a condition.
    """
    source = open_source(table, "wording", _HEADER, Options(), cleanup)
    labels = [reader.label(index) for index in range(len(reader.columns))]
    header = reader.source.header
    only_in_file = [name for place, name in enumerate(header) if place not in reader.positions]
    known = labels + only_in_file

    wordings: dict[str, Wording] = {}
    seen: set[str] = set()
    feature_names: dict[frozenset[str], str] = {}  # The first line for a group sets its name.
    for line in _lines(source):
        named = _named_columns(line, known, source.name, reader.source.name)
        columns = tuple(label for label in named if label in labels)
        feature = feature_names.setdefault(frozenset(named), ";".join(columns))
        if feature in wordings:
            may_repeat = wordings[feature].sentences[-1].when is not None
        else:  # Lines about columns that the model does not take are not kept, so may repeat.
            may_repeat = not columns and seen >= set(named)
        for label in named:
            if (label in seen and not may_repeat) or named.count(label) > 1:
                fix = "keep only one, or give every line for it but the last a condition under when"
                raise XplainError(f"{source.name} names {quote(label)} twice", fix)
        seen.update(named)
        if columns:
            sentence = _sentence(line, labels, reader, source.name)
            wordings.setdefault(feature, Wording(columns, [])).sentences.append(sentence)

    needed = [
        label for label, column in zip(labels, reader.columns, strict=True) if column.is_feature
    ]
    lacking = [label for label in needed if label not in seen]
    if lacking:
        raise XplainError(
            f"{source.name} has no line for {names(lacking)}",
            "give every feature a wording, so that no reason can be left out",
        )
    _notice_shared_texts(wordings, source.name)
    spare = sorted(seen - set(labels))
    if spare:
        notice(f"{option('wording')} has lines for {names(spare)}, which the model does not take.")
    return wordings


def _named_columns(line: _Line, known: list[str], wording_file: str, data_file: str) -> list[str]:
    """The line's columns, spelled as in `known`. A column's own name may hold a semicolon."""
    (whole_matches,) = match([line.columns], known)
    parts = [line.columns] if whole_matches else line.columns.split(";")
    given = [part.strip() for part in parts]
    return [known[locate(name, known, wording_file, data_file)] for name in given if name]


def _notice_shared_texts(wordings: dict[str, Wording], file_name: str) -> None:
    """Say if two features have the same text, since a row could get it twice."""
    texts: list[str] = []
    for wording in wordings.values():
        texts += {sentence.text for sentence in wording.sentences}
    repeated = [text for text in dict.fromkeys(texts) if texts.count(text) > 1]
    if repeated:
        notice(
            f"Several lines of {file_name} read {names(repeated)}, so a row may get that reason "
            "twice. Put their columns on one line, separated by ';', to count them as one feature."
        )


def _sentence(line: _Line, labels: list[str], reader: Reader, file_name: str) -> Sentence:
    """The line's sentence, with any condition parsed as a test of one of the model's columns."""
    if not line.when:
        return Sentence(line.code or None, line.wording)
    try:
        condition = Condition.parse(line.when, "wording", labels)
    except UsageError as error:
        raise XplainError(f"{file_name} has {quote(line.when)} under when", error.hint) from None
    condition = replace(condition, named_by=f"{file_name}, under when,")
    column = locate(condition.column, labels, file_name, "the model")
    position = reader.positions[column]
    if position is None or not reader.columns[column].is_feature:
        raise condition.refusal("the model does not use that column", "name one that it does")

    test = CellTest(condition, reader, position)
    # A value that no row has may be misspelt. Running the test shows whether any has it.
    test(reader.source.first.cells[position], lenient=True)
    if not test.has_met_value:
        test.doubt_spelling(f"cell of column {quote(condition.column)}")
    return Sentence(line.code or None, line.wording, test, labels[column])


def _lines(source: Source) -> Iterator[_Line]:
    """The file's lines. One that is malformed, or lacks its wording or columns, is an error."""
    places = match((*_HEADER, "when"), source.header)
    if any(len(hits) != 1 for hits in places[: len(_HEADER)]):
        raise XplainError(
            f"The header of {source.name} reads {names(source.header, 5)}",
            f"start the file with the line {','.join(_HEADER)}",
        )
    for chunk in source.chunks():
        table = chunk.cells[[hits[0] for hits in places if hits]]
        for row, *cells in table.itertuples():
            texts = [(as_text(plain(cell)) or "").strip() for cell in cells]
            if len(texts) == len(_HEADER):  # The column `when` is optional.
                texts.append("")
            line = _Line(*texts)
            where = (
                f"The line of {source.name} for {quote(line.code or line.wording or line.columns)}"
            )
            problem = chunk.broken.get(row, "")
            if "field" in problem:  # It has more or fewer fields than the header.
                fix = f"put any cell that holds {quote(source.sep)} in double quotes"
                raise XplainError(f"{where} {problem}", fix)
            if not line.wording or not line.columns.strip("; "):
                lacking = "columns" if line.wording else "wording"
                raise XplainError(f"{where} has no {lacking}", "fill it in")
            yield line
