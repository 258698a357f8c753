"""Match a table's columns to a model's."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.text import count, name_key, names, nearest, option, quote
from xplain_cli.io.source import Source
from xplain_cli.models.column import UNKNOWN, Column, Kind
from xplain_cli.models.model import Model

MAX_FEATURES = 5_000  # A model that takes more columns is refused.


def match(wanted: Sequence[str], header: Sequence[str]) -> list[list[int]]:
    """For each wanted name, its positions in the header: exact ones, else those spelled alike."""
    exact = defaultdict(list)
    similar = defaultdict(list)
    cleaned = defaultdict(list)
    taken = set(wanted)
    for position, name in enumerate(header):
        exact[name].append(position)
        if name not in taken:
            similar[name_key(name)].append(position)
            cleaned[re.sub(r"^(?=\d)|[^\w+]", "_", name)].append(position)  # as skl2onnx writes it
    matches = [exact[name] or similar[name_key(name)] or cleaned[name] for name in wanted]
    claims = [positions[0] for positions in matches if len(positions) == 1]
    if len(set(claims)) < len(claims):  # One column cannot stand for two.
        matches = [[] if len(hits) == 1 and claims.count(hits[0]) > 1 else hits for hits in matches]
    return matches


def locate(name: str, header: Sequence[str], named_by: str, where: str) -> int:
    """The position of the column that an option names. Raises unless just one fits.

    For the message, `named_by` is the option and `where` is the table's name.
    """
    (hits,) = match([name], header)
    if len(hits) > 1:
        raise XplainError(f"{where} has {len(hits)} columns like {quote(name)}", "rename one")
    if not hits:
        close = nearest(name, header)
        raise XplainError(
            f"{named_by} names {quote(name)}, but {where} has no such column",
            f"the nearest is {quote(close)}" if close else f"choose from {names(header)}",
        )
    return hits[0]


def name_columns(model: Model, source: Source, options: Options) -> tuple[Column, ...]:
    """The model's columns. If it stored no names, they get the table's, by position."""
    header = source.header
    ignored = {locate(name, header, option("ignore"), source.name) for name in options.ignore}
    if model.named:
        _check_none_is_ignored(model, header, ignored)
        columns = model.columns
    else:
        kept = _feature_names(model, source, options, ignored)
        columns = _by_position(model, kept, source)
    if len(columns) > MAX_FEATURES:
        raise XplainError(
            f"The model takes {len(columns):,} columns, and the limit is {MAX_FEATURES:,}",
            "explain a pipeline that starts from fewer columns",
        )
    return columns


def _check_none_is_ignored(model: Model, header: Sequence[str], ignored: set[int]) -> None:
    used = [column.name for column in model.columns if column.kind != Kind.UNUSED]
    for hits in match(used, header):
        if len(hits) == 1 and hits[0] in ignored:
            raise XplainError(
                f"The model needs the column {quote(header[hits[0]])}",
                f"take it out of {option('ignore')}",
            )


def _feature_names(model: Model, source: Source, options: Options, ignored: set[int]) -> list[str]:
    """The table's names, less the `ignored` positions and columns such as the id or the target."""
    header = source.header
    left_out = set(ignored)
    for keyword, name in options.own_columns:
        # A weight or an exposure may be a feature too. An id or a target never is.
        fills_up = len(header) - len(left_out) == len(model.columns)
        is_feature = fills_up and keyword not in ("id_column", "target")
        is_elsewhere = keyword in ("target", "weight") and not match([name], header)[0]
        if not is_feature and not is_elsewhere:
            left_out.add(locate(name, header, option(keyword), source.name))
    return [name for position, name in enumerate(header) if position not in left_out]


def _by_position(model: Model, kept: list[str], source: Source) -> tuple[Column, ...]:
    """The model's columns under the `kept` names, in order. Raises if their numbers differ."""
    width = len(model.columns) or len(kept)
    if len(kept) != width or not kept:
        extra = len(kept) - width
        raise XplainError(
            f"The model takes {count(width, 'column')} and stored no names, "
            f"but {source.name} has {len(kept)}: {names(kept, 100)}",
            f"leave out the {extra} that it was not trained on with {option('ignore', 'COL')}"
            if extra > 0
            else "give every column that it was trained on, in the same order, or the steps that "
            f"make them with {option('prepare', 'STEP')}",
        )
    if model.columns and width > 1 and source.path:
        notice("The model stored no column names, so the columns are taken in the file's order.")
    columns = model.columns or (UNKNOWN,) * width
    return tuple(replace(column, name=name) for column, name in zip(columns, kept, strict=True))


def positions(columns: Sequence[Column], source: Source) -> list[int | None]:
    """Where each of the model's columns is: None for one that is absent and that it never reads."""
    matches = match([column.name for column in columns], source.header)
    missing = []
    for column, hits in zip(columns, matches, strict=True):
        if len(hits) > 1 and column.kind != Kind.UNUSED:
            raise XplainError(
                f"{source.name} has {len(hits)} columns that fit {quote(column.name)}: "
                f"{names(source.header[hit] for hit in hits)}",
                "remove or rename all but one",
            )
        if not hits and column.kind != Kind.UNUSED:
            missing.append(column.name)
    if missing:
        taken = {hit for hits in matches for hit in hits}
        spare = [name for position, name in enumerate(source.header) if position not in taken]
        raise _missing_columns(missing, spare, source, nothing_fits=not taken)
    return [hits[0] if hits else None for hits in matches]


def _missing_columns(
    missing: list[str], spare: list[str], source: Source, nothing_fits: bool
) -> XplainError:
    """The error for a table that lacks columns. One of its `spare` ones may be misspelled."""
    close = nearest(missing[0], spare)
    them = "it" if len(missing) == 1 else "them"
    fix = (
        f"add {them}, or compute {them} with {option('derive', 'COL=FORMULA')} or "
        f"{option('prepare', 'FILE.py:NAME')}"
    )
    if close:
        fix = f"the nearest name to {quote(missing[0])} is {quote(close)}, so rename that, {fix}"
    elif nothing_fits:
        layout = f"{option('sep')} and {option('skip_rows')}"
        fix = f"its header reads {names(spare, 5)}, so check the file, {layout}, or {fix}"
    return XplainError(
        f"{source.name} lacks {count(len(missing), 'column')} that the model needs: "
        f"{names(missing)}",
        fix,
    )
