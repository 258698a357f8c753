"""Dummies that `pd.get_dummies` made before `fit`, such as `sex_male` from `sex`.

A name alone proves little, since `fare_log` is no dummy of `fare`. So a column counts as the origin
of some dummies only if it holds a level that one of them is named after.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.records import plain
from xplain_cli.core.text import listing, name_key, names, option, quote
from xplain_cli.io.numbers import MISSING, parse_number
from xplain_cli.io.source import Source
from xplain_cli.models.chain.preparing import MARKS
from xplain_cli.models.chain.steps import Dummies, Part, Rebuild
from xplain_cli.models.column import Kind
from xplain_cli.models.model import Model
from xplain_cli.schema.matching import match
from xplain_cli.schema.reader import Reader, distinct_cells

_MOST_LEVELS = 10_000  # Once a column has shown so many values, no more of it is read.
_SAMPLE_ROWS = 2000  # They show which levels are common, and which columns look like dummies.
Spellings = dict[Any, list[str]]  # how a column's values are written, by their `_key`
Suffixes = dict[str, str]  # for one origin, the level that each dummy's name ends in


def with_dummies(model: Model, sources: Sequence[Source]) -> Model:
    """The model behind a step that builds its dummies, if the data has only their origins.

    Otherwise it is the model as it was.
    """
    if not model.named:
        return model
    header = sources[0].header
    inputs = [column.name for column in model.columns]
    matches = match(inputs, header)
    absent = [
        column.name
        for column, hits in zip(model.columns, matches, strict=True)
        if not hits and column.kind != Kind.UNUSED
    ]
    if not absent:
        return model
    # For each of the table's columns that the model takes, the model's name for it.
    taken = {header[hits[0]]: name for name, hits in zip(inputs, matches, strict=True) if hits}

    splits = {name: _splits(name, header) for name in absent}
    possible_origins = {origin for by_origin in splits.values() for origin in by_origin}
    if not all(splits.values()):  # A dummy with no prefix may come from any spare column.
        possible_origins = possible_origins | set(header).difference(taken)
    values = _read_spellings(possible_origins, sources)

    dummies = _with_prefix(splits, values, taken)
    placed = {name for suffixes in dummies.values() for name in suffixes}
    spare = {name: values[name] for name in values if name not in taken and name not in dummies}
    dummies |= _without_prefix([name for name in absent if name not in placed], inputs, spare)
    if not dummies:
        return model

    parts = [
        _part(taken.get(origin, origin), suffixes, values[origin])
        for origin, suffixes in dummies.items()
    ]
    notice(
        f"The model takes dummies of {names(dummies)}. They are built as pd.get_dummies builds "
        "them, and each column is explained as one feature."
    )
    _report_doubts(parts, [values[origin] for origin in dummies], sources)
    return model.behind(Rebuild(parts, inputs, model.takes_array))


def _with_prefix(
    splits: dict[str, dict[str, str]], values: dict[str, Spellings], taken: Collection[str]
) -> dict[str, Suffixes]:
    """By origin, the dummies whose names start with the origin's.

    `splits` has `_splits` of each input that the table lacks. The `taken` columns are inputs too.
    """
    holders = {
        name: [origin for origin, suffix in by_origin.items() if _key(suffix) in values[origin]]
        for name, by_origin in splits.items()
    }
    origins = {origin for holding in holders.values() for origin in holding}
    # A few rows may hold none of the levels that have a dummy.
    for name, by_origin in splits.items():
        for origin, suffix in by_origin.items():
            if (
                not holders[name]
                and origin not in taken
                and _may_be_dropped(values[origin], suffix)
            ):
                origins.add(origin)

    dummies: dict[str, Suffixes] = defaultdict(dict)
    for name, by_origin in splits.items():
        # With no row to show it, `heat_qc_poor` is taken for a level of `heat_qc`, not of `heat`.
        longest = sorted((origin for origin in by_origin if origin in origins), key=len)[-1:]
        origin_of_name = _only_origin(name, holders[name] or longest)
        if origin_of_name is not None:
            dummies[origin_of_name][name] = by_origin[origin_of_name]
    # Among many numbers, one may equal a suffix by chance, as in `sales_1` for a lag.
    return {
        origin: suffixes
        for origin, suffixes in dummies.items()
        if any(isinstance(key, str) for key in values[origin])
        or len(values[origin]) <= 2 * len(suffixes)
    }


def _only_origin(name: str, origins: list[str]) -> str | None:
    """The one column that a dummy comes from, if any. Raises if it could come from several."""
    if len(origins) > 1:
        raise XplainError(
            f"The model's column {quote(name)} could be a dummy of any of {names(origins)}",
            "give a file that holds the dummies, or rename the column that it is not from",
        )
    return origins[0] if origins else None


def _may_be_dropped(values: Spellings, suffix: str) -> bool:
    """Whether a few rows, or a segment, could hold only the level that `drop_first` dropped.

    That level sorts before the dummy's. A word or two that training lacked may stand beside it. A
    suffix such as `len` or `count` marks a computed column, not a level.
    """
    if re.fullmatch(f"{MARKS}|len|length|freq|count|flag", suffix, re.I):
        return False
    level = _key(suffix)
    sort_first = [isinstance(key, str) == isinstance(level, str) and key < level for key in values]
    return 0 < len(sort_first) <= (3 if isinstance(level, str) else 1) and all(sort_first)


def _without_prefix(
    absent: list[str], inputs: list[str], values: dict[str, Spellings]
) -> dict[str, Suffixes]:
    """By origin, the dummies named after the level alone, as `get_dummies` names a Series'."""
    dummies: dict[str, Suffixes] = defaultdict(dict)
    for name in absent:
        key = _key(name)
        holders = [
            column for column, held in values.items() if isinstance(key, str) and key in held
        ]
        origin = _only_origin(name, holders)
        if origin is not None:
            dummies[origin][name] = name
    # The dummies of one column stand together, so a name between two of them is one too.
    for suffixes in dummies.values():
        places = [inputs.index(name) for name in suffixes]
        between = inputs[min(places) : max(places)]
        suffixes.update({name: name for name in between if name in absent})
    return dummies


def _splits(name: str, header: Sequence[str]) -> dict[str, str]:
    """The ways to split a name into a column and a suffix: `sex_male` gives {"sex": "male"}."""
    cuts = [place for place, letter in enumerate(name) if letter == "_"]
    suffixes = {name_key(name[:place]): name[place + 1 :] for place in reversed(cuts)}
    keys = {column: name_key(column) for column in header}
    return {column: suffixes[key] for column, key in keys.items() if key in suffixes}


def _key(level: Any) -> Any:
    """What a level shares with the suffix made of it: its number, or else its `name_key`.

    The two may be spelled differently, since LightGBM writes '_' for a space.
    """
    text = str(plain(level))
    is_word = text.strip().lower() in ("true", "false") or text.strip() in MISSING
    number = None if is_word else parse_number(text, ".")
    return name_key(text) if number is None or np.isnan(number) else number


def _read_spellings(columns: set[str], sources: Sequence[Source]) -> dict[str, Spellings]:
    """The values of each of these columns, from a pass over every table."""
    values: dict[str, Spellings] = {name: {} for name in columns}
    for source in sources:
        hits = dict(zip(values, match(list(values), source.header), strict=True))
        for raw in source.chunks():
            for name, known in values.items():
                if len(hits[name]) == 1 and len(known) < _MOST_LEVELS:
                    _add_spellings(known, distinct_cells(raw, hits[name][0]))
    for known in values.values():
        known.pop("", None)
    return values


def _add_spellings(known: Spellings, cells: list[object]) -> None:
    for cell in cells:
        spellings = known.setdefault(_key(cell), [])
        text = str(plain(cell))
        if text not in spellings:
            spellings.append(text)


def _part(origin: str, suffixes: Suffixes, values: Spellings) -> Part:
    """The part of a step that makes these dummies from their origin."""
    keys = [_key(suffix) for suffix in suffixes.values()]
    without_dummy = {
        key: spellings[0]
        for key, spellings in values.items()
        if key not in keys and spellings[0].strip() not in MISSING
    }
    numeric = not any(isinstance(key, str) and key != "nan" for key in (*keys, *without_dummy))
    levels = tuple(_level_of(suffix, values, numeric) for suffix in suffixes.values())
    if len(set(levels)) < len(levels):
        raise XplainError(
            f"Two of the model's columns {names(suffixes)} stand for one level of {quote(origin)}",
            "give a file that holds the dummies",
        )
    rest = sorted(map(plain, without_dummy) if numeric else without_dummy.values())
    # `drop_first` drops one level. Any further ones are reported as the model never saw them.
    return Part(Dummies(levels, tuple(rest[:1])), [origin], list(suffixes))


def _level_of(suffix: str, values: Spellings, numeric: bool) -> Any:
    """The level that a dummy's suffix stands for, as the table would have spelled it."""
    if suffix == "nan":  # from `dummy_na`
        return np.nan
    if numeric:
        return plain(_key(suffix))
    spellings = values.get(_key(suffix), [])
    if suffix in spellings or not spellings:
        return suffix
    spaced = next((text for text in spellings if text.replace(" ", "_") == suffix), None)
    if spaced:
        return spaced
    return spellings[0] if "_" in suffix else suffix


def _report_doubts(
    parts: Sequence[Part], values: Sequence[Spellings], sources: Sequence[Source]
) -> None:
    """Report the dummies that fit no value, and the values that have no dummy.

    Either alone gets a notice. Both in one column raise a doubt: they may be spelled differently.
    """
    dropped = []
    always_zero = []
    for part, known in zip(parts, values, strict=True):
        dummies = part.transformer
        origin = part.inputs[0]
        levels = [level for level in dummies.levels if not pd.isna(level)]
        pairs = zip(part.outputs, dummies.levels, strict=True)
        unmet = [name for name, level in pairs if level in levels and _key(level) not in known]
        keys = set(map(_key, dummies.levels))
        stray = [
            spellings[0]
            for key, spellings in known.items()
            if key not in keys and spellings[0] not in MISSING
        ]
        # A rare level may be new since training, and the first common one may have been dropped.
        stray = sorted(_common(stray, origin, sources), key=lambda cell: str(_key(cell)))
        if stray and all(_sorts_before(stray[0], level) for level in levels):
            stray = stray[1:]
        if unmet and stray:
            doubt(
                "levels",
                f"No value of {quote(origin)} fits {names(unmet, 5)}, and no dummy fits its "
                f"{names(stray, 5)}. If they are the same levels, spell them as the model does.",
            )
        dropped += [f"{quote(level)} in {quote(origin)}" for level in dummies.others]
        always_zero += unmet
    if dropped:
        notice(f"These levels have no dummy, as after drop_first: {listing(dropped, 6)}.")
    if always_zero:
        notice(f"No row has the level of {names(always_zero, 6)}, so that is 0 throughout.")


def _sorts_before(cell: str, level: Any) -> bool:
    """Whether a cell comes before a level, in the order in which pandas lists dummies."""
    if isinstance(level, str):
        return cell < level
    key = _key(cell)
    return isinstance(key, str) or bool(key < level)


def _common(levels: list[str], column: str, sources: Sequence[Source]) -> list[str]:
    """The levels that fill a tenth of the longer table's first rows, and at least six of them."""
    source = max(sources, key=lambda source: len(source.first.cells))
    hits = match([column], source.header)[0] if levels else []
    if not hits:
        return []
    cells = source.first.cells[hits[0]][:_SAMPLE_ROWS]
    counts = Counter(str(plain(cell)) for cell in cells.tolist())
    return [level for level in levels if counts[level] >= max(6, len(cells) / 10)]


def suggest_groups(reader: Reader) -> None:
    """If the table itself holds sets of dummies, give a notice with the options that group them."""
    by_prefix = _number_columns_by_prefix(reader)
    labels = set(map(reader.label, range(len(reader.columns))))
    groups: dict[str, list[int]] = {}
    for prefix in sorted(by_prefix, key=len):
        members = by_prefix[prefix]
        is_new = prefix not in labels and not any(members[0] in group for group in groups.values())
        if len(members) > 1 and is_new and _are_dummies(reader, members):
            longest = max((other for other in by_prefix if by_prefix[other] == members), key=len)
            groups[prefix if longest in labels else longest] = members
    if groups:
        columns = {name: list(map(reader.label, members)) for name, members in groups.items()}
        flags = option("group", columns)
        notice(
            f"The columns for {names(groups)} look like dummies, and mixing them apart makes rows "
            f"that cannot occur. To explain each set as one feature, add {flags}"
        )


def _number_columns_by_prefix(reader: Reader) -> dict[str, list[int]]:
    """The indexes of the number columns, under each start of their name that precedes a '_'."""
    by_prefix = defaultdict(list)
    for index, column in enumerate(reader.columns):
        if column.kind != Kind.NUMBER:
            continue
        label = reader.label(index)
        for place, letter in enumerate(label):
            if letter == "_" and place > 0:
                by_prefix[label[:place]].append(index)
    return by_prefix


def _are_dummies(reader: Reader, members: list[int]) -> bool:
    """Whether these columns hold only 0 and 1 in the first rows, and no row has two 1s."""
    cells = reader.source.first.cells.iloc[:_SAMPLE_ROWS]
    total = 0
    for index in members:
        column = cells[reader.positions[index]]
        if column.nunique() > 2:
            return False
        flags = reader.convert_texts(index, reader.columns[index], list(map(str, column)))
        if not flags.isin([0, 1]).all():
            return False
        total = total + flags
    return bool(np.max(total) == 1 and np.mean(total) > 0 and len(cells) >= 10)
