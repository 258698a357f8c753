"""Draw a uniform sample of a table's rows in one pass, as the rows with the smallest hashes.

This is bottom-k sampling (Cohen and Kaplan, 2007). A hash of the row's number gives the sample for
a stated size. A hash of the row's values gives one that ignores the order of the file.

With weights, a hash is divided by its row's weight, so that rows are drawn in proportion. This is
priority sampling (Duffield, Lund and Thorup, 2007): a light row that is drawn stands for more.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array, scramble
from xplain_cli.games.blocks import Frame

if TYPE_CHECKING:
    from xplain_cli.runtime.scanning import Rows

_MOST_COUNTED = 2_000_000


class Sample:
    def __init__(self, size: float, seed: int, columns: list[int] | None) -> None:
        """Rows are hashed by their values in the first model's `columns`, or else by number."""
        self._size, self._columns = size, columns
        self._salt = scramble(np.array([seed], np.uint64))
        self._parts: list[Rows] = []
        self._keys: Array = np.empty(0, np.uint64)
        self._limit: Any = np.inf
        self._seen, self._times = np.empty(0, np.uint64), np.empty(0, np.uint64)
        self.population, self.mass = 0, 0.0  # the rows met, and their total weight

    def add(self, rows: "Rows") -> None:
        self.population, self.mass = (
            self.population + len(rows),
            self.mass + rows.weights_or_ones.sum(),
        )
        keys = scramble(self._identities(rows) ^ self._salt)
        if rows.weights is not None:
            keys = keys / 2.0**64 / rows.weights
        kept = keys <= self._limit
        self._parts.append(rows if kept.all() else rows.take(kept))
        self._keys = np.concatenate([self._keys, keys[kept]])
        if len(self._keys) > 1.5 * self._size:
            self._parts = [self._smallest(self._size)]
            self._keys = self._keys[self._places(self._size)]
            self._limit = self._keys.max()

    def add_samples(self, samples: Sequence["Sample"], size: float = np.inf) -> None:
        """About `size` rows of their tables together, from each in proportion to its weight."""
        size, mass = min(size, self._size), sum(each.mass for each in samples)
        is_whole = sum(each.population for each in samples) <= size
        for each in samples:
            if own := each.population if is_whole else round(size * each.mass / mass):
                rows = each.smallest(own)
                if rows.weights is not None:
                    rows = replace(rows, weights=rows.weights * (each.mass / rows.weights.sum()))
                self.add(rows)

    def smallest(self, size: float) -> "Rows":
        """A sample of at most `size` rows, in the table's order."""
        rows = self._smallest(size)
        if rows.weights is None or len(rows) == self.population:
            return rows
        least = 1 / self._keys[self._places(len(rows))].max()
        return replace(rows, weights=np.maximum(rows.weights, least))

    def _smallest(self, size: float) -> "Rows":
        self._parts = [self._parts[0].then(self._parts[1:])]
        size = min(size, self._size)
        return self._parts[0].take(self._places(size)) if size < len(self._keys) else self._parts[0]

    def typical(self, size: int) -> "Rows":
        """A few rows, in the order of their hashes."""
        rows = self.smallest(size)
        return rows.take(self._keys[self._places(len(rows))].argsort())

    def _places(self, size: float) -> Array:
        return np.sort(np.argpartition(self._keys, int(size) - 1)[: int(size)])

    def _identities(self, rows: "Rows") -> Array:
        if self._columns is None:
            return rows.numbers.astype(np.uint64)
        cells = rows.frames[0].iloc[:, self._columns]
        (hashes,) = Frame(cells, np.zeros(cells.shape[1], np.intp)).keys(1)
        return np.asarray(scramble(hashes) + self._earlier_copies(hashes))

    def _earlier_copies(self, hashes: Array) -> Array:
        """Number equal rows, so that each copy is drawn by itself and not all together.

        To bound memory, rows first met after two million distinct ones are numbered within their
        chunk only. The sample is then still uniform, but may depend on the order of those copies.
        """
        within = pd.Series(hashes).groupby(hashes, sort=False).cumcount().to_numpy(np.uint64)
        distinct, codes, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        places = self._seen.searchsorted(distinct)
        known = places < len(self._seen)
        known[known] = self._seen[places[known]] == distinct[known]
        before, counts = np.zeros(len(distinct), np.uint64), counts.astype(np.uint64)
        before[known] = self._times[places[known]]
        self._times[places[known]] += counts[known]
        if len(self._seen) < _MOST_COUNTED:
            self._seen = np.insert(self._seen, places[~known], distinct[~known])
            self._times = np.insert(self._times, places[~known], counts[~known])
        return np.asarray(before[codes] + within)
