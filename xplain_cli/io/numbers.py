"""Numbers as people write them, and which mark a file uses for decimals."""

import re
from collections.abc import Callable, Iterable

from xplain_cli.core.errors import XplainError
from xplain_cli.core.text import option, quote

# What pandas reads as missing, and so what most models were trained with as missing.
MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None", "<NA>"}
    | {"#N/A", "#N/A N/A", "#NA", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)
# The words that read as numbers, in lower case.
_WORDS = {"true": 1.0, "false": 0.0} | {word.lower(): float("nan") for word in MISSING}
_CURRENCY_SIGN = (
    r"(?:[A-Z]{1,2})?\$|[€£¥₹₩₽₺₪₫₴₦฿]|\b(?:USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|kr|zł|Kč)\b"
)
_CURRENCY = re.compile(_CURRENCY_SIGN)
# A number with a currency sign before or after it, perhaps in an accountant's brackets.
_AMOUNT = re.compile(
    rf"(?P<open>\()?(?P<sign>[+\-−]?)(?:{_CURRENCY_SIGN})?\s*"
    rf"(?P<digits>[+\-−]?[\d.,'’\s]*\d)\s*(?:{_CURRENCY_SIGN})?"
    r"(?(open)\))"
)
_SPACES = " '’\u00a0\u202f\u2009"  # Like an apostrophe, any kind of space may set off thousands.


def _grouped(marks: str, decimal: str) -> str:
    """A pattern for a number whose thousands are set off by one of the `marks`.

    Its digits come in threes, or in the Indian twos and a three, and may be followed by decimals.
    """
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{marks}]\d{{2,3}})*[{marks}]\d{{3}}(?:[{decimal}]\d*)?"


def _line(pattern: str) -> re.Pattern[str]:
    """Compile a pattern that must fill a whole line, but for spaces."""
    return re.compile(rf"^ *(?:{pattern}) *$", re.MULTILINE)


# By decimal mark, a number with its thousands set off.
_GROUPED = {
    ".": re.compile(_grouped(f",{_SPACES}", ".")),
    ",": re.compile(_grouped(f".{_SPACES}", ",")),
    None: re.compile(_grouped(_SPACES, ".")),
}
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # the mark in 1,234 may be either kind
_AMBIGUOUS = _line(_EITHER)
# By decimal mark, a cell that can be read only with that mark.
_EVIDENCE = {
    decimal: _line(
        rf"(?!{_EITHER} *$)(?:[+\-−]?[\d{_SPACES}]*[{decimal}]\d+(?:[eE][+-]?\d+)?"
        rf"|{_grouped(other, decimal)})"
    )
    for decimal, other in (".,", ",.")
}


def parse_number(text: str, decimal: str | None) -> float | None:
    """Parse a text with this `decimal` mark. Returns NaN for a blank, and None for a non-number.

    If the mark is not known, a point counts as one, and a text with a comma is no number.
    """
    text = text.strip().replace("−", "-")
    value_of_word = _WORDS.get(text.lower())
    if value_of_word is not None:
        return value_of_word
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^\d{decimal or '.'}+-]", "", text)
    if decimal == ",":
        if "." in text:
            return None
        text = text.replace(",", ".")
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def currency_of(texts: Iterable[str]) -> str | None:
    """The one currency sign that every text with a digit carries, if there is one."""
    amounts = (text for text in texts if any(map(str.isdigit, text)))
    match = _CURRENCY.search(next(amounts, ""))
    if match is None:
        return None
    sign = match[0]
    return sign if all(_CURRENCY.findall(amount) == [sign] for amount in amounts) else None


def without_currency(text: str) -> str:
    """Take the currency sign off an amount: '-$5', '$-5', '-5 €' and '($5)' all become '-5'."""
    amount = _AMOUNT.fullmatch(text.strip())
    if amount is None or not _CURRENCY.search(text):
        return text
    return ("-" if amount["open"] else amount["sign"]) + amount["digits"]


def is_number(text: str) -> bool:
    return any(parse_number(text, decimal) is not None for decimal in ".,")


def find_decimal(sep: str, texts: Iterable[str], place_of: Callable[[str], str]) -> str | None:
    """The decimal mark, from runs of number cells joined by line ends. None if there is no sign.

    It reads on only while the cells so far can be read both ways. `place_of` says where a cell is.
    """
    doubtful = None
    for text in texts:
        if "," not in text and "." not in text:
            if doubtful is None:
                return None
            continue
        marks = [mark for mark, pattern in _EVIDENCE.items() if _may_show(mark, text, pattern)]
        if len(marks) == 1:
            return marks[0]
        if marks:  # With both, the rarer kind of cell is reported as no number.
            return max(marks, key=lambda mark: len(_EVIDENCE[mark].findall(text)))
        # Beside commas as separators, the point in 1.234 is always a decimal point.
        ambiguous = (hit.strip() for hit in _AMBIGUOUS.findall(text))
        doubtful = doubtful or next((hit for hit in ambiguous if "," in hit or sep == ";"), None)
        if doubtful is None:
            return None
    if doubtful is not None:
        raise XplainError(
            f"In {place_of(doubtful)}, the mark in {quote(doubtful)} could set off decimals "
            "or thousands",
            f"name the decimal mark with {option('decimal', ',')} or {option('decimal', '.')}",
        )
    return None


def _may_show(mark: str, text: str, pattern: re.Pattern[str]) -> bool:
    """Whether some cell matches the `pattern` of evidence for this decimal mark.

    A quick test comes first: with no comma, only a number such as 1.234.567 shows a decimal comma.
    """
    possible = "," in text or mark == "." or re.search(r"\.\d{3}\.", text)
    return bool(possible and pattern.search(text))
