"""The label of one of a model's outputs. It is text, which also says what kind of output it is."""

from xplain_cli.core.text import shorten


class Position(str):
    """A class whose label was not stored, known by its place from 0."""


class Target(str):
    """One of several outputs that are no classes, such as a mean and a variance."""


def label_words(label: str) -> str:
    nouns = {Position: "class at position", Target: "output"}
    return f"{nouns.get(type(label), 'class')} {shorten(label, 30)}"
