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
from xplain_cli.core.arrays import Array


class PairedSample:
    def __init__(self, instance: InstanceGame, rng: np.random.Generator) -> None:
        self._instance, self._rng = instance, rng
        sizes, players = instance.sizes, instance.differing.shape[1]
        # Points whose score is far from the row's have more to share out, so they get more draws.
        distance = np.abs(instance.totals).max(axis=1)
        rates = instance.shares * np.sqrt((0.3 + distance / (distance.mean() or 1.0)) * (sizes + 1))
        self._rates = rates / rates.sum()
        self._available = coalitions_between(np.minimum(sizes, 61)) / 2
        self._time = 0.0
        self.complete = sizes < 2  # the background rows of which every pair is in the sample
        self._salts = rng.integers(2**63, size=players + 1, dtype=np.uint64) * np.uint64(
            2
        ) + np.uint64(1)
        self._keys = np.empty(0, np.uint64)
        # The sample, in order of background row:
        self.background_row = np.empty(0, np.intp)
        self.member = np.empty((0, players), bool)
        self.size = np.empty(0, np.intp)
        self.inside = self.outside = np.empty((0, len(instance.outputs)))

    def __len__(self) -> int:
        return len(self.size)

    def weights(self) -> tuple[Array, Array]:
        """For each sampled pair: its chance π, and its Shapley weight over π."""
        k, size = self._instance.sizes[self.background_row], self.size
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

    def _draw(self, more: int) -> tuple[Array, Array, Array]:
        """Run the streams on until they have given `more` new pairs, or have no more to give."""
        have = np.bincount(self.background_row, minlength=len(self.complete))
        background_row, member, keys = self.background_row[:0], self.member[:0], self._keys[:0]
        for _ in range(8):
            room, rates = more - len(background_row), self._rates * ~self.complete
            if room <= 0.02 * more or not rates.any():
                break
            step = 1.3 * room / rates.sum()  # Some will be repeats, and any surplus is cut off.
            # A background row whose stream would be mostly repeats gives all of its pairs instead.
            lacking = self._available - have - np.bincount(background_row, minlength=len(have))
            exhausted = np.flatnonzero(
                ~self.complete & (self._available <= rates * (self._time + step))
            )
            if lacking[~self.complete].sum() <= room:
                exhausted = np.flatnonzero(~self.complete)
            exhausted = exhausted[np.argsort(lacking[exhausted], kind="stable")]
            exhausted = exhausted[np.cumsum(lacking[exhausted]) <= room]
            self.complete[exhausted] = True
            new_point, new_member, times = self._arrivals(exhausted, step)
            new_keys = new_member @ self._salts[1:] + new_point.astype(np.uint64) * self._salts[0]
            known = np.concatenate([self._keys, keys])
            # Keys are numbered as they first appear, so a new one raises the running maximum.
            codes = pd.factorize(np.concatenate([known, new_keys]))[0]
            fresh = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1)[len(known) :])
            self._time += step if len(fresh) <= room else times[fresh[room]]
            fresh = fresh[:room]
            background_row, keys = (
                np.append(background_row, new_point[fresh]),
                np.append(keys, new_keys[fresh]),
            )
            member = np.vstack([member, new_member[fresh]])
        return background_row, member, keys

    def _arrivals(self, exhausted: Array, step: float) -> tuple[Array, Array, Array]:
        """All pairs of the `exhausted` rows, then the others' draws over `step`, with times."""
        rng, sizes, differing = self._rng, self._instance.sizes, self._instance.differing
        # Taking each player with one uniform chance gives a size uniform on 0..k.
        rates = self._rates * ~self.complete * (sizes + 1) / np.maximum(sizes - 1, 1)
        edges = np.cumsum(rates)
        background_row = edges.searchsorted(
            rng.random(rng.poisson(edges[-1] * step)) * edges[-1], "right"
        )
        times = np.sort(rng.random(len(background_row))) * step
        mine = differing[background_row]
        member = rng.random(mine.shape, np.float32) < rng.random(
            (len(background_row), 1), np.float32
        )
        # Of a coalition and its complement, keep the one without the first player.
        member ^= member[np.arange(len(background_row)), mine.argmax(axis=1), None]
        member &= mine
        proper = member.any(axis=1)
        counts = self._available[exhausted].astype(np.intp)
        every = np.repeat(exhausted, counts)
        codes = 2 * (1 + np.arange(len(every)) - np.repeat(np.cumsum(counts) - counts, counts))
        bit = np.maximum(np.cumsum(differing[exhausted], axis=1) - 1, 0).repeat(counts, axis=0)
        listed = (codes[:, None] >> bit & 1).astype(bool) & differing[every]
        return (
            np.concatenate([every, background_row[proper]]),
            np.vstack([listed, member[proper]]),
            np.concatenate([np.zeros(len(every)), times[proper]]),
        )
