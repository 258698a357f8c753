"""The label of one of a model's outputs. It is text, which also says what kind of output it is."""

from collections.abc import Sequence

from xplain_cli.core.text import loose, shorten


class Position(str):
    """A class whose label was not stored, known by its place from 0."""


class Target(str):
    """One of several outputs that are no classes, such as a mean and a variance."""


def label_words(label: str) -> str:
    """The label as a phrase, such as 'class yes' or 'output mean'."""
    nouns = {Position: "class at position", Target: "output"}
    return f"{nouns.get(type(label), 'class')} {shorten(label, 30)}"


def matching_label(text: str, labels: Sequence[str | None]) -> int | None:
    """The place of the one label that is this text: as written, in any case, or as a number."""
    for spell in (str, loose, _as_number):
        fits = [index for index, label in enumerate(labels) if spell(str(label)) == spell(text)]
        if len(fits) == 1:
            return fits[0]
    return None


def _as_number(label: str) -> object:
    try:
        return float({"true": "1", "false": "0"}.get(loose(label), label))
    except ValueError:
        return label
