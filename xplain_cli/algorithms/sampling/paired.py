"""Paired coalition sampling, in which each pair's chance π of being in the sample is known.

A *pair* is a coalition and its complement, against one background row. A background row with k
differing players has a Poisson stream of draws. A draw has a size s uniform on 1..k−1, and repeats
are dropped. So by time t,

    π = 1 − exp(−2 rate t / ((k − 1) C(k, s))).

Source for pairing: Covert and Lee, Improving KernelSHAP (AISTATS 2021). The sample's arrays have
one line per pair, in order of background row.
"""

import numpy as np
import pandas as pd

from xplain_cli.algorithms.cost import coalitions_between
from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask


class PairedSample:
    """The pairs drawn so far for one explained row, with the model's scores for them.

    Attributes:
        background_row: (pairs,).
        member, size: (pairs, players) the coalition, and (pairs,) its number of players.
        inside, outside: (pairs, outputs) the scores of the coalition, and of its complement.
    """

    def __init__(self, instance: InstanceGame, rng: np.random.Generator) -> None:
        self._instance = instance
        self._rng = rng
        sizes = instance.sizes
        players = instance.differing.shape[1]
        # A background row whose score is far from the row's has more to share out, so more draws.
        distance = np.abs(instance.totals).max(axis=1)
        rates = instance.shares * np.sqrt((0.3 + distance / (distance.mean() or 1.0)) * (sizes + 1))
        self._rates = rates / rates.sum()
        self._available = coalitions_between(np.minimum(sizes, 61)) / 2  # each one's pairs
        self._time = 0.0
        self.complete = sizes < 2  # the background rows of which every pair is in the sample
        # A pair's key is a hash: the sum of these odd numbers for its background row and members.
        halves = rng.integers(2**63, size=players + 1, dtype=np.uint64)
        self._salts = halves * np.uint64(2) + np.uint64(1)
        self._keys = np.empty(0, np.uint64)
        # The sample, in order of background row:
        self.background_row = np.empty(0, np.intp)
        self.member = np.empty((0, players), bool)
        self.size = np.empty(0, np.intp)
        self.inside = self.outside = np.empty((0, len(instance.outputs)))

    def __len__(self) -> int:
        return len(self.size)

    def weights(self) -> tuple[FloatArray, FloatArray]:
        """For each sampled pair: its chance π, and its Shapley weight over π."""
        k = self._instance.sizes[self.background_row]
        size = self.size
        # In logarithms, since C(k, s) overflows past a thousand players.
        log_factorial = np.append(0.0, np.cumsum(np.log(np.arange(1, k.max(initial=0) + 1))))
        log_ways = log_factorial[k] - log_factorial[size] - log_factorial[k - size]
        one_way = np.exp(-np.minimum(log_ways, 500))
        intensity = 2 * self._rates[self.background_row] * self._time / (k - 1) * one_way
        chance = np.where(self.complete[self.background_row], 1.0, -np.expm1(-intensity))
        return chance, 2 * k / (size * (k - size)) * one_way / chance

    def extend(self, more: int) -> None:
        """Evaluate up to `more` further pairs."""
        background_row, member, keys = self._draw(more)
        inside, outside = self._instance.both_sides(background_row, member)
        order = np.argsort(np.concatenate([self.background_row, background_row]), kind="stable")
        self._keys = np.concatenate([self._keys, keys])
        self.background_row = np.concatenate([self.background_row, background_row])[order]
        self.member = np.vstack([self.member, member]).take(order, axis=0)
        self.size = np.concatenate([self.size, np.einsum("np->n", member, dtype=np.intp)])[order]
        self.inside = np.vstack([self.inside, inside])[order]
        self.outside = np.vstack([self.outside, outside])[order]

    def _draw(self, more: int) -> tuple[IndexArray, Mask, Array]:
        """Run the streams on until they have given about `more` new pairs, or have no more to give.

        Returns the new pairs' background rows, their (pairs, players) coalitions and their keys.
        """
        have = np.bincount(self.background_row, minlength=len(self.complete))
        background_row = self.background_row[:0]
        member = self.member[:0]
        keys = self._keys[:0]
        for _ in range(8):
            room = more - len(background_row)
            rates = self._rates * ~self.complete
            if room <= 0.02 * more or not rates.any():
                break
            step = 1.3 * room / rates.sum()  # Some will be repeats, and any surplus is cut off.
            lacking = self._available - have - np.bincount(background_row, minlength=len(have))
            exhausted = self._to_exhaust(lacking, rates * (self._time + step), room)
            self.complete[exhausted] = True

            new_row, new_member, times = self._arrivals(exhausted, step)
            new_keys = new_member @ self._salts[1:] + new_row.astype(np.uint64) * self._salts[0]
            fresh = _first_appearances(new_keys, np.concatenate([self._keys, keys]))
            self._time += step if len(fresh) <= room else times[fresh[room]]
            fresh = fresh[:room]
            background_row = np.append(background_row, new_row[fresh])
            keys = np.append(keys, new_keys[fresh])
            member = np.vstack([member, new_member[fresh]])
        return background_row, member, keys

    def _to_exhaust(self, lacking: FloatArray, expected_draws: FloatArray, room: int) -> IndexArray:
        """The background rows that are to give all the pairs that they lack, within `room` pairs.

        They are those whose streams would be mostly repeats, or all of them if there is room.
        """
        if lacking[~self.complete].sum() <= room:
            exhausted = np.flatnonzero(~self.complete)
        else:
            exhausted = np.flatnonzero(~self.complete & (self._available <= expected_draws))
        exhausted = exhausted[np.argsort(lacking[exhausted], kind="stable")]
        return exhausted[np.cumsum(lacking[exhausted]) <= room]

    def _arrivals(self, exhausted: IndexArray, step: float) -> tuple[IndexArray, Mask, FloatArray]:
        """All pairs of the `exhausted` rows, and then the others' draws over a time of `step`.

        Returns their background rows, their coalitions, and the times at which they arrive.
        """
        rng = self._rng
        sizes = self._instance.sizes
        # Taking each player with one uniform chance gives a size uniform on 0..k.
        rates = self._rates * ~self.complete * (sizes + 1) / np.maximum(sizes - 1, 1)
        edges = np.cumsum(rates)
        draws = rng.poisson(edges[-1] * step)
        background_row = edges.searchsorted(rng.random(draws) * edges[-1], "right")
        times = np.sort(rng.random(draws)) * step
        differing = self._instance.differing[background_row]
        member = rng.random(differing.shape, np.float32) < rng.random((draws, 1), np.float32)
        # Of a coalition and its complement, keep the one without the first player.
        member ^= member[np.arange(draws), differing.argmax(axis=1), None]
        member &= differing
        proper = member.any(axis=1)

        listed_row, listed_member = self._every_pair(exhausted)
        return (
            np.concatenate([listed_row, background_row[proper]]),
            np.vstack([listed_member, member[proper]]),
            np.concatenate([np.zeros(len(listed_row)), times[proper]]),
        )

    def _every_pair(self, rows: IndexArray) -> tuple[IndexArray, Mask]:
        """The background row and the coalition of every pair that these background rows have."""
        differing = self._instance.differing
        counts = self._available[rows].astype(np.intp)
        background_row = np.repeat(rows, counts)
        # Each differing player reads one bit of a code. Even codes leave out the first player.
        firsts = np.repeat(np.cumsum(counts) - counts, counts)
        codes = 2 * (1 + np.arange(len(background_row)) - firsts)
        bit = np.maximum(np.cumsum(differing[rows], axis=1) - 1, 0).repeat(counts, axis=0)
        return background_row, (codes[:, None] >> bit & 1).astype(bool) & differing[background_row]


def _first_appearances(keys: Array, known: Array) -> IndexArray:
    """The places of the `keys` that are neither `known` nor repeats of an earlier one."""
    # Keys are numbered as they first appear, so a new one raises the running maximum.
    codes, _ = pd.factorize(np.concatenate([known, keys]))
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1)[len(known) :])
