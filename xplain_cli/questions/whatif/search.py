"""The search for the fewest and smallest changes that take a row across a threshold.

A move gives one feature another value, and a candidate is a few moves, each of another feature.
Candidates are tried in full, by their number of moves and then by distance, while the budget lasts.
Past that, a beam search extends the best-scoring candidates by one move at a time, and coordinate
descent then shrinks or drops each move of its answers.

Candidates are (n, k) arrays of move numbers, in ascending order along each line.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from xplain_cli.core.arrays import Array

_BLOCK = 8192  # candidates tried between two looks at whether the search is done
_COARSE_MOVES = 10  # of each feature, for the beam
_FINE_MOVES = 64  # of one feature, in one round of shrinking
_IN_FULL_SHARE, _SHRINKING_SHARE = 0.65, 0.1  # of the budget


@dataclass
class Search:
    owner: Array  # (moves,) each one's feature, in ascending order
    distance: Array  # (moves,) ascending within each feature
    margin: Callable[[Array], Array]  # how far candidates are past the threshold, if positive
    wanted: int
    left: int  # the budget, in candidates
    best_margin: float = -np.inf
    # By the set of features changed: the distance, minus the margin, and the moves.
    _best: dict[frozenset[int], tuple[float, float, tuple[int, ...]]] = field(default_factory=dict)

    def run(self) -> tuple[list[tuple[int, ...]], bool]:
        """The answers, best first, and whether no better or further one can exist."""
        budget, sizes = self.left, np.unique(self.owner, return_counts=True)[1]
        fits = np.log(sizes + 1.0).sum() <= np.log(budget + 1.0)
        self._singles = np.full(len(self.owner), -np.inf)
        complete = self._in_full(0 if fits else int((1 - _IN_FULL_SHARE) * budget))
        if not complete:
            settled = set(self._best)
            self._beam(int(_SHRINKING_SHARE * budget), settled)
            ranked = sorted(self._best.items(), key=lambda item: (len(item[0]), item[1]))
            guesses = [moves for features, (*_, moves) in ranked if features not in settled]
            # An answer that was not shrunk may hold a needless change.
            self._best = {features: self._best[features] for features in settled}
            for moves in guesses[: 8 * self.wanted]:
                self._shrink(list(moves))
        return self._answers(), complete

    def _answers(self) -> list[tuple[int, ...]]:
        """One that changes all of an earlier one's features, and more, is no different way."""
        chosen: list[frozenset[int]] = []
        for features in sorted(self._best, key=lambda each: (len(each), self._best[each])):
            if len(chosen) < self.wanted and not any(each <= features for each in chosen):
                chosen.append(features)
        return [self._best[features][2] for features in chosen]

    def _try(self, candidates: Array) -> Array:
        self.left -= len(candidates)
        margins = self.margin(candidates)
        self.best_margin = max(self.best_margin, float(margins.max()))
        if candidates.shape[1] == 1:
            self._singles[candidates[:, 0]] = margins
        return margins

    def _keep(self, candidates: Array, margins: Array) -> None:
        """The nearest that crosses, for each set of features. The larger margin wins a tie."""
        candidates, margins = candidates[margins > 0], margins[margins > 0]
        distances = self._distances(candidates)
        order = np.lexsort((-margins, distances))
        firsts = np.unique(self.owner[candidates[order]], axis=0, return_index=True)[1]
        for index in order[firsts]:
            entry = (distances[index], -margins[index], tuple(candidates[index].tolist()))
            features = frozenset(self.owner[candidates[index]].tolist())
            self._best[features] = min(entry, self._best.get(features, entry))

    def _distances(self, candidates: Array) -> Array:
        return np.asarray(self.distance[candidates].sum(axis=1).round(12))

    def _without(self, candidates: Array, answers: "set[frozenset[int]]") -> Array:
        for features in answers:
            inside = np.isin(self.owner, list(features))[candidates].sum(axis=1)
            candidates = candidates[inside < len(features)]
        return candidates

    def _in_full(self, reserve: int) -> bool:
        """Try every candidate in order. False if the budget, less the `reserve`, ends first."""
        moves = len(self.owner)
        later = self.owner.searchsorted(self.owner, "right")  # the next feature's first move
        candidates = np.arange(moves)[:, None]
        while len(candidates):
            distances = self._distances(candidates)
            order = np.argsort(distances, kind="stable")
            done, size = 0, candidates.shape[1]
            while done < len(order):
                if self.left <= reserve:
                    return False
                block = order[done : done + min(_BLOCK, self.left - reserve)]
                self._keep(candidates[block], self._try(candidates[block]))
                done += len(block)
                if len(answers := self._answers()) == self.wanted:
                    worst = self._distances(np.array(answers[-1:]))[0]
                    if done == len(order) or distances[order[done]] > worst:
                        return True
            candidates = self._without(candidates, {f for f in self._best if len(f) == size})
            starts = later[candidates[:, -1]]
            counts = moves - starts
            if counts.sum() > 3 * (self.left - reserve):  # Even its nearest part says little.
                return False
            added = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
            candidates = np.column_stack([candidates.repeat(counts, axis=0), added])
            candidates = self._without(candidates, set(self._best))
        return True

    def _coarse_moves(self) -> Array:
        """For each feature, the moves that did best alone, and some from near to far."""
        kept = []
        for moves in np.split(np.arange(len(self.owner)), np.flatnonzero(np.diff(self.owner)) + 1):
            kept += [moves[np.argsort(-self._singles[moves])[:3]], _spaced(moves, _COARSE_MOVES)]
        return np.unique(np.concatenate(kept))

    def _beam(self, reserve: int, settled: "set[frozenset[int]]") -> None:
        moves, beam = self._coarse_moves(), np.empty((1, 0), np.intp)
        while len(self._answers()) < self.wanted or not beam.shape[1]:
            parent, move = np.divmod(np.arange(len(beam) * len(moves)), len(moves))
            is_new = (self.owner[beam[parent]] != self.owner[moves[move], None]).all(axis=1)
            candidates = np.sort(np.column_stack([beam[parent], moves[move]])[is_new], axis=1)
            answers = {frozenset(self.owner[list(each)].tolist()) for each in self._answers()}
            candidates = self._without(np.unique(candidates, axis=0), settled | answers)
            if not len(candidates := _spaced(candidates, self.left - reserve)):
                return
            margins = self._try(candidates)
            self._keep(candidates, margins)
            short = np.flatnonzero(margins <= 0)
            short = short[np.argsort(-margins[short], kind="stable")]
            width = max(1, (self.left - reserve) // 4 // len(moves))
            # Half the beam is the best of each set of features, so that it does not narrow to one.
            firsts = np.unique(self.owner[candidates[short]], axis=0, return_index=True)[1]
            varied = np.sort(firsts)[: width // 2]
            rest = np.setdiff1d(np.arange(min(width, len(short))), varied)[: width - len(varied)]
            beam = candidates[short[np.concatenate([varied, rest])]]

    def _shrink(self, moves: list[int]) -> None:
        """Keep this answer once no move can be dropped or made smaller, if the budget allows."""
        while True:
            size = len(moves)
            if self.left < size + 1:
                return
            fewer = np.array([moves[:i] + moves[i + 1 :] for i in range(size)], np.intp)
            if size > 1 and len(crossing := fewer[self._try(fewer) > 0]):
                moves = crossing[self._distances(crossing).argmin()].tolist()
                continue
            trials = []
            for place, move in enumerate(moves):
                nearer = np.arange(self.owner.searchsorted(self.owner[move]), move)
                nearer = nearer[self.distance[nearer] < self.distance[move]]
                nearer = np.union1d(_spaced(nearer, _FINE_MOVES), nearer[-_FINE_MOVES:])
                trials.append(np.tile(moves, (len(nearer), 1)))
                trials[-1][:, place] = nearer
            # Enough is left to test the next answer for needless moves.
            some = _spaced(np.vstack(trials), (self.left - size - 2) // 2)
            candidates = np.vstack([some, moves])
            margins = self._try(candidates)
            if not len(crossing := some[margins[:-1] > 0]):
                self._keep(candidates, margins)
                return
            moves = crossing[self._distances(crossing).argmin()].tolist()


def _spaced(items: Array, most: int) -> Array:
    """At most so many, evenly from the first to the last."""
    if len(items) <= most:
        return items
    return np.asarray(items[np.linspace(0, len(items) - 1, max(most, 0)).round().astype(np.intp)])
