"""A text with some of its words deleted: as a string, or as the counts that a vectorizer gives."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from xplain_cli.core.arrays import IndexArray, Mask
from xplain_cli.core.records import Span
from xplain_cli.games.tokens import find_words
from xplain_cli.models.model import Model
from xplain_cli.models.parts import parts
from xplain_cli.models.structure import VECTORIZERS, is_a


class Text(NamedTuple):
    """One cell of text, cut into words."""

    cell: Any  # as the model gets it, which may be a blank
    string: str  # empty for a blank
    words: list[str]  # distinct. A cell with none stands as one word.
    spans: list[Span]  # each occurrence of a word

    @classmethod
    def of(cls, cell: Any, vectorizer: Any) -> "Text":
        string = cell if isinstance(cell, str) else ""
        spans = find_words(string, vectorizer) or [Span(0, len(string), "(no words)")]
        return cls(cell, string, list(dict.fromkeys(span.name for span in spans)), spans)

    @property
    def word_of_span(self) -> IndexArray:
        """For each occurrence, its place among the `words`."""
        places = {word: place for place, word in enumerate(self.words)}
        return np.array([places[span.name] for span in self.spans])

    def keeping(self, coalitions: Mask) -> list[Any]:
        """A text for each line of a (texts, words) mask. With no word kept, it is empty."""
        word_edges = (edge for span in self.spans for edge in (span.start, span.end))
        edges = [0, *word_edges, len(self.string)]
        # The pieces are in turn what lies between two words, and a word.
        pieces = np.array([self.string[start:end] for start, end in pairwise(edges)], object)
        kept = np.ones((len(coalitions), len(pieces)), bool)
        kept[:, 1::2] = coalitions[:, self.word_of_span]
        texts = []
        for kept_pieces, size in zip(kept, coalitions.sum(axis=1).tolist(), strict=True):
            if size == len(self.words):
                texts.append(self.cell)
            else:
                texts.append("".join(pieces[kept_pieces].tolist()) if size else "")
        return texts


def find_vectorizer(model: Model, name: str) -> Any:
    """The fitted vectorizer that reads this column, or None if the model has none."""
    candidates = list(parts(model.estimator))
    for transformer in parts(model.estimator):
        for _, step, columns in getattr(transformer, "transformers_", ()):
            if isinstance(columns, str) and columns == name:
                candidates = list(parts(step))
    for part in candidates:
        if is_a(part, *VECTORIZERS) and (
            hasattr(part, "vocabulary_") or is_a(part, "HashingVectorizer")
        ):
            return part
    return None


class WordCounter:
    """Stands in for a vectorizer of words and n-grams, and counts them with no text built.

    `transform` ignores the texts that it is given. It answers for `coalitions`, a (texts, words)
    mask that is set before each call.
    """

    def __init__(self, vectorizer: Any, text: Text) -> None:
        self._vectorizer = vectorizer
        self._words = text.words
        self.coalitions = np.empty((0, len(text.words)), bool)
        stop_words = vectorizer.get_stop_words() or ()
        vocabulary = vectorizer.vocabulary_
        has_ngrams = vectorizer.ngram_range[1] > 1
        # (words,) Under n-grams, even an unknown word matters: it keeps its neighbours apart.
        self.matters = np.array(
            [word not in stop_words and (has_ngrams or word in vocabulary) for word in text.words]
        )
        tokens = text.word_of_span
        self._tokens = tokens[self.matters[tokens]]
        self._columns = np.array([vocabulary.get(word, -1) for word in text.words], np.int32)
        self._ngram_columns: dict[tuple[int, ...], int] = {}

    def fit(self, _texts: Any) -> None:
        """scikit-learn takes only what has this method for a step."""
        raise NotImplementedError

    def transform(self, _texts: Any) -> Any:
        """The sparse (texts, vocabulary) matrix that the vectorizer would give."""
        from sklearn.preprocessing import normalize

        vectorizer = self._vectorizer
        shortest, longest = vectorizer.ngram_range
        counts = self._word_counts() if shortest == 1 else sparse.csr_matrix(self._shape)
        if longest > 1:
            texts, places = np.nonzero(self.coalitions[:, self._tokens])
            tokens = self._tokens[places]
            for length in range(max(shortest, 2), longest + 1):
                counts = counts + self._ngram_counts(texts, tokens, length)
        if vectorizer.binary:
            counts.data[:] = 1
        if not is_a(vectorizer, "TfidfVectorizer"):
            return counts
        if vectorizer.sublinear_tf:
            counts.data = np.log(counts.data) + 1
        if vectorizer.use_idf:
            counts.data *= vectorizer.idf_[counts.indices]
        return normalize(counts, vectorizer.norm, copy=False) if vectorizer.norm else counts

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.coalitions), len(self._vectorizer.vocabulary_)

    def _word_counts(self) -> Any:
        """The sparse (texts, vocabulary) counts of the single words that each text keeps."""
        occurrences = np.bincount(self._tokens, minlength=len(self._words))
        counted = np.flatnonzero((occurrences > 0) & (self._columns >= 0))
        kept = self.coalitions[:, counted]
        places = np.flatnonzero(kept) % max(len(counted), 1)
        counts = occurrences[counted].astype(float)[places]
        row_starts = np.append(0, kept.sum(axis=1).cumsum())
        return sparse.csr_matrix((counts, self._columns[counted][places], row_starts), self._shape)

    def _ngram_counts(self, texts: IndexArray, tokens: IndexArray, length: int) -> Any:
        """The sparse (texts, vocabulary) counts of the n-grams of this length.

        `tokens` are the words kept in all the texts, in order, and `texts` says in which each is.
        """
        # An n-gram starts wherever the token at its end is still in the same text.
        starts = np.flatnonzero(texts[: 1 - length] == texts[length - 1 :])
        # Each n-gram becomes one number, so that each distinct one is looked up once.
        sides = (len(self._words),) * length
        numbered = np.ravel_multi_index([tokens[starts + step] for step in range(length)], sides)
        codes, distinct = pd.factorize(numbered)
        ngrams = zip(*(words.tolist() for words in np.unravel_index(distinct, sides)), strict=True)
        columns = np.array(list(map(self._column_of, ngrams)), np.int32)[codes]
        is_known = columns >= 0
        rows = texts[starts[is_known]]
        return sparse.csr_matrix((np.ones(len(rows)), (rows, columns[is_known])), self._shape)

    def _column_of(self, ngram: tuple[int, ...]) -> int:
        """The n-gram's place in the vocabulary, or -1."""
        if ngram not in self._ngram_columns:
            term = " ".join(self._words[word] for word in ngram)
            self._ngram_columns[ngram] = self._vectorizer.vocabulary_.get(term, -1)
        return self._ngram_columns[ngram]
