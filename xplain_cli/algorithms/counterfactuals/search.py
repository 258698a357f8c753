"""The search for the fewest and smallest moves that take a row across a threshold.

A move gives one feature another value, and a candidate is a few moves, each of another feature.
Candidates are tried exhaustively, by their number of moves and then by distance, while the budget
lasts. Past that, a beam search extends the best-scoring candidates by one move at a time, and
coordinate descent then shrinks or drops each move of its answers.

Candidates are (n, k) arrays of move numbers, in ascending order along each line.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from xplain_cli.core.arrays import Array, IndexArray

_BLOCK = 8192  # candidates tried between two looks at whether the search is done
# Where not every candidate can be tried, the exhaustive stage gets this share of the budget.
_EXHAUSTIVE_SHARE = 0.65
_SHRINKING_SHARE = 0.1  # The beam leaves this share of the budget for shrinking its answers.
# A size with this many times more candidates than the budget is left to the beam, since even its
# nearest part says little.
_TOO_MANY_TIMES = 3
_BEST_SINGLE_MOVES = 3  # The beam uses these of each feature,
_COARSE_MOVES = 10  # and these from near to far.
_BEAM_STEPS_LEFT = 4  # The beam is narrow enough for so many more steps.
_SHRUNK_PER_ANSWER = 8  # Several answers of the beam may shrink to the same one.
_FINE_MOVES = 64  # of one feature, in one round of shrinking
_DISTANCE_DIGITS = 12  # Sums that differ only by rounding are a tie.

FeatureSet = frozenset[int]


class SearchResult(NamedTuple):
    answers: list[tuple[int, ...]]  # each one's move numbers, best first
    is_complete: bool  # No better or further answer can exist.
    evaluations: int
    best_margin: float  # of all the candidates tried; -inf if there were none


class _Crossing(NamedTuple):
    """A candidate that crosses the threshold. The lesser of two is the better."""

    distance: float
    minus_margin: float
    moves: tuple[int, ...]


def search(
    owner: Array, distance: Array, margin: Callable[[Array], Array], wanted: int, budget: int
) -> SearchResult:
    """Find up to `wanted` answers, by trying at most `budget` candidates.

    `owner` (moves,) is each move's feature, in ascending order, and `distance` (moves,) ascends
    within each feature. `margin` says how far candidates are past the threshold, if positive.
    """
    return _Search(owner, distance, margin, wanted, budget).run()


class _Search:
    def __init__(
        self,
        owner: Array,
        distance: Array,
        margin: Callable[[Array], Array],
        wanted: int,
        budget: int,
    ) -> None:
        self._owner = owner
        self._distance = distance
        self._margin = margin
        self._wanted = wanted
        self._budget = budget
        self._left = budget
        self._best_margin = -np.inf
        self._single_margins = np.full(len(owner), -np.inf)  # of each move by itself
        self._best: dict[FeatureSet, _Crossing] = {}  # by the features that it changes

    def run(self) -> SearchResult:
        """Search exhaustively as far as the budget allows, and then by the guided search."""
        moves_per_feature = np.unique(self._owner, return_counts=True)[1]
        all_fit = np.log(moves_per_feature + 1.0).sum() <= np.log(self._budget + 1.0)
        reserve = 0 if all_fit else int((1 - _EXHAUSTIVE_SHARE) * self._budget)
        is_complete = self._exhaustive(reserve)
        if not is_complete:
            self._guided()
        answers = [self._best[features].moves for features in self._answers()]
        return SearchResult(answers, is_complete, self._budget - self._left, self._best_margin)

    def _exhaustive(self, reserve: int) -> bool:
        """Try candidates in order, until none is left or the wanted answers cannot be bettered.

        Returns False if the budget, less the `reserve`, ends first or is far too small for the
        candidates with one more move.
        """
        moves = len(self._owner)
        next_features_move = self._owner.searchsorted(self._owner, "right")
        candidates = np.arange(moves)[:, None]
        while len(candidates):
            distances = self._distances(candidates)
            order = np.argsort(distances, kind="stable")
            done = 0
            while done < len(order):
                if self._left <= reserve:
                    return False
                block = candidates[order[done : done + min(_BLOCK, self._left - reserve)]]
                self._keep(block, self._try(block))
                done += len(block)
                answers = self._answers()
                if len(answers) == self._wanted:
                    last_moves = np.array([self._best[answers[-1]].moves])
                    if done == len(order) or distances[order[done]] > self._distances(last_moves):
                        return True

            # Extend each candidate by every move of a later feature.
            size = candidates.shape[1]
            just_crossed = [features for features in self._best if len(features) == size]
            candidates = self._without(candidates, just_crossed)
            starts = next_features_move[candidates[:, -1]]
            counts = moves - starts
            if counts.sum() > _TOO_MANY_TIMES * (self._left - reserve):
                return False
            added = _concatenated_ranges(starts, counts)
            candidates = np.column_stack([candidates.repeat(counts, axis=0), added])
            candidates = self._without(candidates, self._best)
        return True

    def _guided(self) -> None:
        """Add the answers of a beam search, once shrunk, to those of the exhaustive stage."""
        settled = set(self._best)
        self._beam(int(_SHRINKING_SHARE * self._budget), settled)
        guesses = [
            self._best[features].moves for features in self._ranked() if features not in settled
        ]
        # An answer that was not shrunk may hold a needless change.
        self._best = {features: self._best[features] for features in settled}
        for moves in guesses[: _SHRUNK_PER_ANSWER * self._wanted]:
            self._shrink(list(moves))

    def _beam(self, reserve: int, settled: set[FeatureSet]) -> None:
        """Extend the candidates that came closest, a move at a time, until enough have crossed."""
        moves = self._coarse_moves()
        beam = np.empty((1, 0), np.intp)
        while len(self._answers()) < self._wanted or not beam.shape[1]:
            parents = beam.repeat(len(moves), axis=0)
            added = np.tile(moves, len(beam))
            is_new_feature = (self._owner[parents] != self._owner[added, None]).all(axis=1)
            candidates = np.sort(np.column_stack([parents, added])[is_new_feature], axis=1)
            candidates = np.unique(candidates, axis=0)
            candidates = self._without(candidates, settled.union(self._answers()))
            candidates = _spaced(candidates, self._left - reserve)
            if not len(candidates):
                return
            margins = self._try(candidates)
            self._keep(candidates, margins)
            width = max(1, (self._left - reserve) // _BEAM_STEPS_LEFT // len(moves))
            beam = self._closest(candidates, margins, width)

    def _coarse_moves(self) -> Array:
        """For each feature, the moves that did best alone, and a few from near to far."""
        feature_starts = np.flatnonzero(np.diff(self._owner)) + 1
        kept = []
        for moves in np.split(np.arange(len(self._owner)), feature_starts):
            kept.append(moves[np.argsort(-self._single_margins[moves])[:_BEST_SINGLE_MOVES]])
            kept.append(_spaced(moves, _COARSE_MOVES))
        return np.unique(np.concatenate(kept))

    def _closest(self, candidates: Array, margins: Array, width: int) -> Array:
        """Pick at most `width` of the candidates that fell short, preferring the closest.

        Up to half are each the best of their set of features, so that the beam does not narrow to
        one set. These come before the rest.
        """
        short = np.flatnonzero(margins <= 0)
        ranked = candidates[short[np.argsort(-margins[short], kind="stable")]]
        varied = np.sort(self._first_of_each_set(ranked))[: width // 2]
        rest = np.setdiff1d(np.arange(min(width, len(ranked))), varied)[: width - len(varied)]
        return np.asarray(ranked[np.concatenate([varied, rest])])

    def _shrink(self, moves: list[int]) -> None:
        """Drop or shorten this answer's moves while it still crosses, and then keep it.

        The answer is lost if the budget ends first.
        """
        while self._left > len(moves):
            if len(moves) > 1:
                fewer = np.array([np.delete(moves, place) for place in range(len(moves))])
                crossing = fewer[self._try(fewer) > 0]
                if len(crossing):
                    moves = self._nearest(crossing)
                    continue
            # Enough is left to test the next answer for needless moves.
            nearer = _spaced(self._with_a_nearer_move(moves), (self._left - len(moves) - 2) // 2)
            candidates = np.vstack([nearer, moves])
            margins = self._try(candidates)
            crossing = nearer[margins[:-1] > 0]
            if not len(crossing):
                self._keep(candidates, margins)
                return
            moves = self._nearest(crossing)

    def _with_a_nearer_move(self, moves: list[int]) -> Array:
        """Candidates in which one of these moves gives way to a nearer one of its feature."""
        variants = []
        for place, move in enumerate(moves):
            nearer = np.arange(self._owner.searchsorted(self._owner[move]), move)
            nearer = nearer[self._distance[nearer] < self._distance[move]]
            nearer = np.union1d(_spaced(nearer, _FINE_MOVES), nearer[-_FINE_MOVES:])
            candidates = np.tile(moves, (len(nearer), 1))
            candidates[:, place] = nearer
            variants.append(candidates)
        return np.vstack(variants)

    def _try(self, candidates: Array) -> Array:
        """The candidates' margins, which are paid for from the budget."""
        self._left -= len(candidates)
        margins = self._margin(candidates)
        self._best_margin = max(self._best_margin, float(margins.max()))
        if candidates.shape[1] == 1:
            self._single_margins[candidates[:, 0]] = margins
        return margins

    def _keep(self, candidates: Array, margins: Array) -> None:
        """Note the nearest that crosses, for each set of features. The larger margin wins a tie."""
        crosses = margins > 0
        candidates = candidates[crosses]
        margins = margins[crosses]
        distances = self._distances(candidates)
        order = np.lexsort((-margins, distances))
        for index in order[self._first_of_each_set(candidates[order])]:
            moves = candidates[index]
            crossing = _Crossing(distances[index], -margins[index], tuple(moves.tolist()))
            features = frozenset(self._owner[moves].tolist())
            self._best[features] = min(crossing, self._best.get(features, crossing))

    def _ranked(self) -> list[FeatureSet]:
        """The sets of features that have crossed, by their size and then their distance."""
        return sorted(self._best, key=lambda features: (len(features), self._best[features]))

    def _answers(self) -> list[FeatureSet]:
        """The best sets so far. One that holds all of an earlier one is no different answer."""
        chosen: list[FeatureSet] = []
        for features in self._ranked():
            if len(chosen) == self._wanted:
                break
            if not any(earlier <= features for earlier in chosen):
                chosen.append(features)
        return chosen

    def _without(self, candidates: Array, feature_sets: Iterable[FeatureSet]) -> Array:
        """The candidates that do not change all the features of any of these sets."""
        for features in feature_sets:
            shared = np.isin(self._owner, list(features))[candidates].sum(axis=1)
            candidates = candidates[shared < len(features)]
        return candidates

    def _first_of_each_set(self, candidates: Array) -> Array:
        """The place of the first candidate that changes each distinct set of features."""
        return np.asarray(np.unique(self._owner[candidates], axis=0, return_index=True)[1])

    def _distances(self, candidates: Array) -> Array:
        return np.asarray(self._distance[candidates].sum(axis=1).round(_DISTANCE_DIGITS))

    def _nearest(self, candidates: Array) -> list[int]:
        return list(candidates[self._distances(candidates).argmin()].tolist())


def _concatenated_ranges(starts: IndexArray, counts: Array) -> Array:
    """So many consecutive numbers from each start: [3, 7] and [2, 1] give [3, 4, 7]."""
    places = counts.cumsum() - counts
    return np.asarray(np.arange(counts.sum()) + np.repeat(starts - places, counts))


def _spaced(items: Array, most: int) -> Array:
    """At most so many items, evenly from the first to the last."""
    if len(items) <= most:
        return items
    return np.asarray(items[np.linspace(0, len(items) - 1, max(most, 0)).round().astype(np.intp)])
