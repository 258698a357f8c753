"""Cut a text into the words that a model's vectorizer sees, and place each in the original text.

A vectorizer first rewrites the text, for example into lower case with no accents, and then cuts it.
The words are therefore found in the rewritten text, and traced back to the characters that they
came from. Those are the characters that are coloured, and deleted.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from xplain_cli.core.records import Span

_JOINERS = "\u200c\u200d"  # They shape letters within a word, in Persian and Indic scripts.
_BETWEEN_SPACES = re.compile(r"\S+")


def find_words(text: str, vectorizer: Any) -> list[Span]:
    """Each occurrence of a word, in order. With no vectorizer, or no word of its, plain words."""
    spans = [] if vectorizer is None else _vectorizer_words(text, vectorizer)
    plain = _word_pattern(text, with_apostrophes=True)
    return spans or [Span(*match.span(), match[0].lower()) for match in plain.finditer(text)]


def _word_pattern(text: str, with_apostrophes: bool) -> re.Pattern[str]:
    """Matches runs of letters and digits, with the combining marks that `re` takes for neither."""
    marks = sorted(char for char in set(text) if unicodedata.category(char).startswith("M"))
    run = rf"\w[\w{''.join(marks)}{_JOINERS}]*"
    return re.compile(f"{run}(?:['’]{run})*" if with_apostrophes else run)


def _vectorizer_words(text: str, vectorizer: Any) -> list[Span]:
    """Each occurrence of one of the vectorizer's words, placed in the original text.

    It is empty if the vectorizer has no notion of a word, or if its words cannot be placed.
    """
    if vectorizer.analyzer not in ("word", "char_wb"):
        return []
    preprocess = vectorizer.build_preprocessor()
    rewritten = preprocess(text)
    if vectorizer.analyzer == "char_wb":  # Its runs of characters stay within these words.
        tokenize = _BETWEEN_SPACES.findall
        matches = _matches(_BETWEEN_SPACES, rewritten)
    elif vectorizer.tokenizer is None:
        tokenize = vectorizer.build_tokenizer()
        matches = _matches(re.compile(vectorizer.token_pattern), rewritten)
    else:
        tokenize = vectorizer.tokenizer
        matches = _located(list(tokenize(rewritten)), rewritten)

    def tokens_of(piece: str) -> list[str]:
        return [token for token in tokenize(preprocess(piece)) if token]

    spans = _traced_back(matches, text, preprocess)
    # A stemmer's "run" is found in "running", but deleting it would leave a new word.
    if spans and not tokens_of(_without(spans, text)):
        return spans
    cuts = (_word_pattern(text, False), _word_pattern(text, True), _BETWEEN_SPACES)
    for cut in cuts:
        by_pieces = _piece_by_piece(cut.finditer(text), tokens_of(text), tokens_of)
        if by_pieces:
            return by_pieces
    return spans


def _matches(pattern: re.Pattern[str], text: str) -> list[Span]:
    """The pattern's matches. As in `findall`, the word is the pattern's group if it has one."""
    matches = pattern.finditer(text)
    return [
        Span(*match.span(), match[pattern.groups]) for match in matches if match[pattern.groups]
    ]


def _located(tokens: list[str], text: str) -> list[Span]:
    """The tokens' places in the text, one after another. Empty if one of them is not there."""
    spans = []
    end = 0
    for token in filter(None, tokens):
        match = re.compile(re.escape(token), re.IGNORECASE).search(text, end)
        if match is None:
            return []
        spans.append(Span(*match.span(), token))
        end = match.end()
    return spans


def _traced_back(spans: list[Span], text: str, preprocess: Callable[[str], str]) -> list[Span]:
    """Spans of the preprocessed text, as spans of the original.

    Empty unless the preprocessing rewrites each character by itself.
    """
    rewritten = {char: preprocess(char) for char in set(text)}
    pieces = [rewritten[char] for char in text]
    # Case is folded because a Greek sigma has another small form at the end of a word.
    if "".join(pieces).casefold() != preprocess(text).casefold():
        return []
    ends = np.cumsum([len(piece) for piece in pieces])
    traced = []
    for span in spans:
        first = int(ends.searchsorted(span.start, "right"))
        last = int(ends.searchsorted(span.end, "left"))
        # A stripped accent goes with the letter before it.
        while (
            last + 1 < len(text) and not pieces[last + 1] and unicodedata.combining(text[last + 1])
        ):
            last += 1
        traced.append(Span(first, last + 1, span.name))
    overlap = any(earlier.end > later.start for earlier, later in pairwise(traced))
    return [] if overlap else traced


def _without(spans: list[Span], text: str) -> str:
    """The text with these spans deleted."""
    starts = [0, *(span.end for span in spans)]
    ends = [*(span.start for span in spans), len(text)]
    return "".join(text[start:end] for start, end in zip(starts, ends, strict=True))


def _piece_by_piece(
    pieces: Iterator[re.Match[str]], tokens: list[str], tokens_of: Callable[[str], list[str]]
) -> list[Span]:
    """Name each piece of a text by what the vectorizer makes of it alone.

    A piece that does not give the next of the text's `tokens` is one that the preprocessing
    removes, such as an HTML tag. The result is empty unless every token is placed.
    """
    spans = []
    placed = 0
    for piece in pieces:
        words = tokens_of(piece[0])
        if words and words == tokens[placed : placed + len(words)]:
            spans.append(Span(*piece.span(), " ".join(words)))
            placed += len(words)
    return spans if placed == len(tokens) else []
