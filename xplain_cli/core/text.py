"""Wording shared by messages, tables and plots."""

import difflib
import json
import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# Control characters, line separators and the marks that reorder text.
_UNPRINTABLE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# A number that stands as a word of its own.
_NUMBER_WORD = re.compile(r"(?<![^ =])[+-]?\d[\d.e+-]{0,14}(?![^ ,])")
# Unicode's noncharacters are reserved for a program's own use, so no user's text holds them.
_OPTION_START = "\ufdd0"
_OPTION_END = "\ufdd1"
_MAPPING = "__json"  # ends the name of an option whose value is a mapping
_OPTION = re.compile(f"{_OPTION_START}(\\w+) (.*?){_OPTION_END}", re.DOTALL)


def printable(text: str) -> str:
    """Spell out the characters that a terminal or a page would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def shorten(text: str, width: int) -> str:
    """Cut the middle out, since long names often differ only at one end. No number is split."""
    if len(text) <= width:
        return text
    tail = (width - 1) // 3
    start = width - 1 - tail
    end = len(text) - tail
    for match in _NUMBER_WORD.finditer(text):
        if match.start() < start < match.end():
            start = match.start()
        if match.start() < end < match.end():
            end = match.end()
    return f"{text[:start]}…{text[end:]}"


def quote(value: Any) -> str:
    return f"'{shorten(str(value), 60)}'"


def listing(items: Sequence[Any], most: int = 12) -> str:
    """The first `most` items with commas between them, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def names(items: Iterable[Any], most: int = 12) -> str:
    """As `listing`, with each item in quotes."""
    return listing([quote(item) for item in items], most)


def count(number: int, noun: str) -> str:
    """A number with its noun, such as '1 row' or '1,200 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def others(number: int, noun: str = "feature") -> str:
    """The name of the line that sums all that is past `top`."""
    return f"({count(number, f'other {noun}')})"


def amount(number: float) -> str:
    """A rough size, which may be astronomical."""
    if number >= 1e12:
        return f"{number:.1e}" if number < 1e300 else "more than 1e+300"
    for size, word in ((1e9, "billion"), (1e6, "million")):
        if number >= size:
            return f"{number / size:.3g} {word}"
    return f"{number:,.0f}"


def number(value: float) -> str:
    """A data value, short enough for a table. Years and codes stay as they are."""
    if value == int(value) and abs(value) < 1e15:
        return str(int(value))
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"


def duration(seconds: float) -> str:
    """A rough length of time in words, such as 'about 3 hours'."""
    if seconds < 1:
        return "under a second"
    if seconds > 3.2e10:
        return "over a thousand years"
    units = ((3.156e7, "year"), (86400, "day"), (3600, "hour"), (60, "minute"))
    for size, unit in units:
        if seconds >= 1.5 * size:
            return f"about {count(round(seconds / size), unit)}"
    return f"about {count(round(seconds), 'second')}"


def nearest(name: str, candidates: Iterable[str]) -> str | None:
    """The candidate that is spelt most like `name`, in any letter case, if one is close."""
    folded = {candidate.casefold(): candidate for candidate in candidates}
    close = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.5)
    return folded[close[0]] if close else None


def loose(text: str) -> str:
    """A spelling with letter case, spacing and Unicode's alternative forms taken out."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def name_key(name: str) -> str:
    """What stays the same across spellings of one column name."""
    return loose(name.replace("_", " "))


def option(name: str, value: object = "") -> str:
    """A marker that names an option in a message. `name` is the option's Python keyword.

    Each front end spells the marker in its own way, with `as_flags` or `as_keywords`.
    """
    if isinstance(value, Mapping):
        name = f"{name}{_MAPPING}"
        value = json.dumps(value)
    return f"{_OPTION_START}{name} {value}{_OPTION_END}"


def flag_of(keyword: str) -> str:
    """The command-line flag for a Python keyword."""
    return "--import" if keyword == "imports" else f"--{keyword.rstrip('_').replace('_', '-')}"


def as_arguments(keywords: Mapping[str, Any]) -> str:
    """Options as a shell would take them again. Those that are None or False are left out."""
    words = []
    for name, value in keywords.items():
        if name == "classes" and value:
            value = ",".join(map(_as_field, value))
        if isinstance(value, Mapping):
            lists = {group: ",".join(map(_as_field, value[group])) for group in value}
            value = [f"{group}={columns}" if columns else group for group, columns in lists.items()]
        arguments = value if isinstance(value, list | tuple) else [value]
        for argument in arguments:
            if argument is True:
                words.append(flag_of(name))
            elif argument is not None and argument is not False:
                words += [flag_of(name), str(argument)]
    return shlex.join("tab" if word == "\t" else word for word in words)


def _as_field(text: str) -> str:
    """The text as a CSV field, which is quoted if it holds a comma or a quotation mark."""
    return '"{}"'.format(text.replace('"', '""')) if re.search('[",]', text) else text


def as_flags(message: str) -> str:
    """Spell a message's options as on the command line: --background-size all."""

    def spell(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name.endswith(_MAPPING):
            return as_arguments({name.removesuffix(_MAPPING): json.loads(value)})
        return f"{flag_of(name)} {value}".rstrip()

    return _OPTION.sub(spell, message)


def as_keywords(message: str) -> str:
    """Spell a message's options as in Python: background_size='all'."""

    def spell(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name.endswith(_MAPPING):
            return f"{name.removesuffix(_MAPPING)}={json.loads(value)!r}"
        name = "sample" if name == "rows" else name  # In Python, `rows` is the table.
        if not value:
            return f"`{name}`"
        # Capitals, as in FILE, stand for the caller's own value, and get no quotes.
        is_word = re.fullmatch("[a-z][a-z-]*|[.,]", value)
        return f"{name}={value!r}" if is_word else f"{name}={value}"

    return _OPTION.sub(spell, message)
