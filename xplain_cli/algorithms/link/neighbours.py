"""Nearest neighbours along permutations. A step changes one term of each stored row's distance.

A block of stored rows is walked through every draw while it is in the processor's cache, with its
distances in float32 vectors. A first pass finds a distance within which the neighbours must lie. A
second picks the few stored rows within it, and works out their distances in full. Where a tie would
decide the vote, the model itself is asked, since its rounding settles that.

A *state* is a draw's mixed row after some steps that change it, or the complement of that row.
`Heads` holds the walk to the plain version, `Neighbours.predict`, on every run.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.algorithms.compiling import U, in_any_order, inlined, kernel
from xplain_cli.algorithms.link.floats import (
    WIDE,
    WIDTH,
    broadcast_wide,
    lanes_less,
    larger,
    load,
    load_wide,
    multiply_add,
    quarters,
    smaller,
    splat,
    splat_wide,
)
from xplain_cli.algorithms.treeshap.intrinsics import bit_count, lowest_bit, prefetch, store
from xplain_cli.core.arrays import FloatArray, IndexArray, aligned, aligned_zeros
from xplain_cli.models.heads import Neighbours

_FAR = 1e37  # the distance of the lanes that only fill the last block
_DRAWS_AT_ONCE = 32  # in one call of the kernel


class Stored(NamedTuple):
    """The model's stored rows and its rule for voting, as the kernel takes them."""

    rows: FloatArray  # (stored rows, features), centred
    single: FloatArray  # (blocks, features, WIDE) the same in float32
    values: FloatArray  # (stored rows, outputs) what each votes for
    kinds: IndexArray  # (stored rows,) a code that is the same for rows of equal values
    starts: IndexArray  # (players + 1,) where each player's features start
    power: int  # A distance adds up squared gaps for 2, and absolute ones for 1.
    neighbours: int
    by_distance: bool  # whether nearer rows' votes weigh more
    rounding: float  # of the model's own distances
    size: float  # the largest distance from the centre


class NeighbourScratch(NamedTuple):
    """Working space for one explained row. States are numbered across all of its draws."""

    ends: FloatArray  # (blocks, draws + 1, WIDE) from each background row, and then from the row
    first_state: IndexArray  # (draws + 1,) where each draw's states start
    first_move: IndexArray  # (states + 1,) A state's moves lead to the next state.
    moved: IndexArray  # (moves,) where the feature starts in a block
    moves: FloatArray  # (moves, 3) the new value, the old one, and twice the fall
    mixed: FloatArray  # (states, 2, features) the mixed row, and its complement
    state_at: IndexArray  # (draws, players) the state before each step
    least: FloatArray  # (groups of blocks, states, 2, WIDTH) each lane's least distance
    limits: FloatArray  # (states, 2) a distance within which the neighbours lie
    # (states, 2, neighbours + 2) the distances of the neighbours, of the next row after them, and
    # of the next row of another kind than that one
    nearest: FloatArray
    numbers: IndexArray  # which stored rows those are
    votes: FloatArray  # (states, 2, outputs)


class NeighboursWalk:
    """The walk for nearest neighbours, as `heads` describes walks."""

    def __init__(self, head: Neighbours, features: IndexArray, starts: IndexArray) -> None:
        self._head = head
        self._features = features
        self._player = np.arange(len(starts) - 1).repeat(np.diff(starts))
        self._centre = np.median(head.stored, axis=0)[features]
        # Like rows would otherwise share the few lanes that bound the distance.
        order = np.random.default_rng(0).permutation(len(head.stored))
        rows = self._centred(head.stored[order][:, features])
        single = np.pad(rows, ((0, -len(rows) % WIDE), (0, 0)))
        largest_norm = (np.abs(head.stored) ** head.power).sum(axis=1).max()
        largest_centred_norm = (np.abs(rows) ** head.power).sum(axis=1).max()
        is_single = (head.stored == head.stored.astype(np.float32)).all()
        self._stored = Stored(
            rows=rows,
            single=aligned(single.reshape(-1, WIDE, rows.shape[1]).transpose(0, 2, 1)),
            values=np.ascontiguousarray(head.values[order]),
            kinds=np.unique(head.values[order], axis=0, return_inverse=True)[1].ravel(),
            starts=starts,
            power=head.power,
            neighbours=int(head.count),
            by_distance=head.by_distance,
            rounding=float(largest_norm * (1e-6 if is_single else 1e-13)),
            size=float(largest_centred_norm),
        )

    def _centred(self, rows: FloatArray) -> FloatArray:
        """(rows, features) less the stored rows' median, padded with zeros to a multiple of 8."""
        return np.pad(np.ascontiguousarray(rows - self._centre), ((0, 0), (0, -rows.shape[1] % 8)))

    def _new_scratch(self, draws: int, players: int) -> NeighbourScratch:
        """Working space for so many draws, each of at most one state for each player."""
        blocks, width, _ = self._stored.single.shape
        count = self._head.count
        states = draws * players
        floats = partial(aligned_zeros, dtype=np.float32)
        return NeighbourScratch(
            ends=floats((blocks, draws + 1, WIDE)),
            first_state=np.zeros(draws + 1, U),
            first_move=np.zeros(states + 1, U),
            moved=np.empty(draws * width, U),
            moves=floats((draws * width, 3)),
            mixed=np.empty((states + 1, 2, width)),
            state_at=np.empty((draws, players), U),
            least=floats((-(-2 * count // WIDTH), states, 2, WIDTH)),
            limits=floats((states, 2)),
            nearest=np.empty((states, 2, count + 2)),
            numbers=np.zeros((states, 2, count + 2), U),
            votes=np.empty((states, 2, self._head.values.shape[1])),
        )

    def __call__(
        self, explained: FloatArray, background: FloatArray, orders: IndexArray
    ) -> FloatArray:
        """The (rows, 2, draws, players + 1, outputs) votes after each step, both ways."""
        explained = explained.T
        background = background.T
        players = orders.shape[1]
        outputs = self._head.values.shape[1]
        parts = []
        for start in range(0, len(orders), _DRAWS_AT_ONCE):
            part = slice(start, start + _DRAWS_AT_ONCE)
            draws = len(orders[part])
            rows = self._centred(np.vstack([background[start : start + draws], explained]))
            out = np.zeros((len(explained), 2, draws, players + 1, outputs))
            _walk(self._stored, rows, orders[part], self._new_scratch(draws, players), out)
            parts.append(out)
        out = np.concatenate(parts, axis=2)
        self._settle_ties(explained, background, orders, out)
        return out

    def _settle_ties(
        self, explained: FloatArray, background: FloatArray, orders: IndexArray, out: FloatArray
    ) -> None:
        """Replace each NaN in `out` by the head's own prediction. Rows are (rows, features)."""
        is_tied = np.isnan(out[..., 0])
        if not is_tied.any():
            return
        players = orders.shape[1]
        row, way, draw, step = np.nonzero(is_tied)
        places = orders.argsort(axis=1)[draw][:, self._player]
        is_present = np.where(way[:, None], players - 1 - places, places) < step[:, None]
        mixed = np.where(is_present, explained[row], background[draw])[:, self._features.argsort()]
        # Equal rows are predicted once.
        as_bytes = np.ascontiguousarray(mixed).view(f"V{8 * explained.shape[1]}").ravel()
        _, first, which = np.unique(as_bytes, return_index=True, return_inverse=True)
        out[is_tied] = self._head.predict(mixed[first])[which]


@inlined
def _distances(block: FloatArray, row: FloatArray, power: int) -> Any:
    """The distances from one row to a (features, WIDE) block of stored rows, as a wide vector."""
    zero = total = splat_wide(0.0)
    for feature in range(len(row)):
        gap = load_wide(block, feature * WIDE) - splat_wide(row[feature])
        total = multiply_add(gap, gap, total) if power == 2 else total + larger(gap, zero - gap)
    return total


@inlined
def _list_states(
    stored: Stored, rows: FloatArray, row: FloatArray, orders: IndexArray, scratch: NeighbourScratch
) -> None:
    """Fill in the states of every draw for one explained `row`, and the moves between them.

    `rows` starts with the draws' background rows. A draw's last state is left out, since it is the
    complement of its first.
    """
    state = move = 0
    mixed = scratch.mixed
    for draw in range(len(orders)):
        first = state
        background_row = rows[draw]
        for feature in range(len(row)):
            mixed[state, 0, feature] = background_row[feature]
            mixed[state, 1, feature] = row[feature]
        for step in range(orders.shape[1]):
            scratch.state_at[draw, step] = state
            player = orders[draw, step]
            before = move
            for feature in range(stored.starts[player], stored.starts[player + 1]):
                new = row[feature]
                old = background_row[feature]
                if new != old:
                    scratch.moved[move] = feature * WIDE
                    line = scratch.moves[move]
                    line[0] = new
                    line[1] = old
                    line[2] = 2 * (old - new)
                    move = move + 1
            if move > before:
                state += 1
                scratch.first_move[state] = move
                for way in range(2):
                    same = mixed[state - 1, way]
                    changed = mixed[state, way]
                    for feature in range(len(row)):
                        changed[feature] = same[feature]
                    for feature in range(stored.starts[player], stored.starts[player + 1]):
                        changed[feature] = background_row[feature] if way else row[feature]
        state = max(state, first + 1)
        scratch.first_state[draw + 1] = state
        scratch.first_move[state] = move


@inlined
def _next_state(
    stored: Stored, scratch: NeighbourScratch, block: FloatArray, state: int, distances: Any
) -> Any:
    """Return a block's distances from the next state, given those from this one.

    Squared distances lack a term that is the same for all stored rows, so their order is right.
    """
    for move in range(scratch.first_move[state], scratch.first_move[state + 1]):
        values = load_wide(block, scratch.moved[U(move)])
        if stored.power == 2:
            distances = multiply_add(values, broadcast_wide(scratch.moves, 3 * move + 2), distances)
        else:
            new = broadcast_wide(scratch.moves, 3 * move)
            old = broadcast_wide(scratch.moves, 3 * move + 1)
            change = larger(new - values, values - new) - larger(old - values, values - old)
            distances = distances + change
    return distances


@inlined
def _note_least(least: FloatArray, at: int, distances: Any) -> None:
    """Lower the `WIDTH` least distances that start `at`, by a wide vector of new ones."""
    a, b, c, d = quarters(distances)
    store(least, at, smaller(load(least, at), smaller(smaller(a, b), smaller(c, d))))


@inlined
def _bound(least: FloatArray, start: int, count: int) -> float:
    """The `count`-th smallest of a state's least distances.

    Each of those is a different stored row's, so the `count` nearest rows lie within it.
    """
    bound = np.float32(-np.inf)
    stride = least.size // len(least)
    for group in range(start, least.size, stride):
        for lane in range(group, group + WIDTH):
            value = least.flat[lane]
            below = 0
            for other in range(start, least.size, stride):
                below += bit_count(lanes_less(load(least, other), splat(value)))
            bound = max(bound, value if below < count else bound)
    return float(bound)


@in_any_order
def _full_distance(row: FloatArray, other: FloatArray, power: int) -> float:
    """The distance between two rows, in float64."""
    total = 0.0
    for feature in range(len(row)):
        gap = abs(row[feature] - other[feature])
        total += gap * gap if power == 2 else gap
    return total


@inlined
def _rank(
    stored: Stored, scratch: NeighbourScratch, state: int, way: int, first: int, lanes: int
) -> None:
    """Insert some stored rows among a state's nearest, by their distance in float64.

    `lanes` has a bit for each of them, counting from stored row `first`.
    """
    nearest = scratch.nearest[state, way]
    numbers = scratch.numbers[state, way]
    count = stored.neighbours
    while lanes:
        number = first + lowest_bit(lanes)
        lanes &= lanes - 1
        if number >= len(stored.rows):
            return
        total = _full_distance(stored.rows[number], scratch.mixed[state, way], stored.power)
        for place in range(count + 1):
            other = nearest[place]
            other_number = np.int64(numbers[place])
            is_nearer = total < other
            nearest[place] = min(total, other)
            numbers[place] = number if is_nearer else other_number
            total = max(total, other)
            number = other_number if is_nearer else number
        if stored.kinds[number] != stored.kinds[numbers[count]]:
            nearest[count + 1] = min(nearest[count + 1], total)


@inlined
def _vote(stored: Stored, nearest: FloatArray, numbers: IndexArray, out: FloatArray) -> None:
    """Write the neighbours' weighted mean into `out` (outputs,), or NaN to leave it to the model.

    That is where rounding could change the vote: rows of different values tie for the last place,
    or votes go by distance and the nearest is almost at 0.
    """
    count = stored.neighbours
    total = 0.0
    last = nearest[stored.neighbours - 1]
    is_undecided = not last < np.inf or (stored.by_distance and nearest[0] < 1e4 * stored.rounding)
    if nearest[count] - last <= stored.rounding:
        is_undecided |= nearest[count + 1] - last <= stored.rounding
        for place in range(count):
            is_other = stored.kinds[numbers[place]] != stored.kinds[numbers[count]]
            is_undecided |= is_other and last - nearest[place] <= stored.rounding
    for output in range(len(out)):
        out[output] = np.nan if is_undecided else 0.0
    for place in range(0 if is_undecided else count):
        weight = nearest[place] ** (-1 / stored.power) if stored.by_distance else 1.0
        total += weight
        for output in range(len(out)):
            out[output] += weight * stored.values[numbers[place], output]
    for output in range(len(out)):
        out[output] /= total


@inlined
def _prefetch_next(block: FloatArray, size: int, draw: int) -> None:
    """Prefetch one draw's share of the `size` bytes after `block`. Memory is slow to answer."""
    for at in range(size + 64 * draw, 2 * size, 64 * _DRAWS_AT_ONCE):
        prefetch(block, at)


@inlined
def _search(stored: Stored, scratch: NeighbourScratch, is_first_pass: bool) -> None:
    """Take every block of stored rows through every state.

    The first pass notes each lane's least distance. The second ranks the rows within the limits. A
    state's distance and its complement's add up to those of the draw's two ends.
    """
    draws = len(scratch.first_state) - 1
    for index in range(len(stored.single)):
        block = stored.single[index]
        ends = scratch.ends[index]
        least = scratch.least[index % len(scratch.least)]
        for draw in range(draws):
            _prefetch_next(block, block.size * 4, draw)
            _prefetch_next(ends, ends.size * 4, draw)
            if not is_first_pass:
                _prefetch_next(stored.rows[index * WIDE :], block.size * 8, draw)
            forward = load_wide(ends, draw * WIDE)
            both = forward + load_wide(ends, draws * WIDE)
            for state in range(scratch.first_state[draw], scratch.first_state[draw + 1]):
                if is_first_pass:
                    _note_least(least, 2 * state * WIDTH, forward)
                    _note_least(least, (2 * state + 1) * WIDTH, both - forward)
                else:
                    near_mixed = lanes_less(forward, broadcast_wide(scratch.limits, 2 * state))
                    near_complement = lanes_less(
                        both - forward, broadcast_wide(scratch.limits, 2 * state + 1)
                    )
                    for way in range(2 * (near_mixed | near_complement != 0)):
                        _rank(
                            stored,
                            scratch,
                            state,
                            way,
                            index * WIDE,
                            near_complement if way else near_mixed,
                        )
                forward = _next_state(stored, scratch, block, U(state), forward)


@inlined
def _set_limits(stored: Stored, scratch: NeighbourScratch) -> None:
    """Between the passes, set each state's limit with room for rounding, and clear its nearest."""
    for draw in range(len(scratch.first_state) - 1):
        ends = scratch.mixed[scratch.first_state[draw]]
        reach = stored.size
        for feature in range(ends.shape[1]):  # Rounding goes by the largest of the distances.
            background_value = ends[0, feature]
            row_value = ends[1, feature]
            reach += (
                row_value * row_value + background_value * background_value
                if stored.power == 2
                else abs(row_value) + abs(background_value)
            )
        margin = 1e-6 * ends.shape[1] * reach + stored.rounding + 1e-30
        for state in range(scratch.first_state[draw], scratch.first_state[draw + 1]):
            for way in range(2):
                nearest = scratch.nearest[state, way]
                bound = _bound(scratch.least, (2 * state + way) * WIDTH, stored.neighbours)
                scratch.limits[state, way] = bound + margin
                for place in range(len(nearest)):
                    nearest[place] = np.inf


@kernel
def _walk(
    stored: Stored, rows: FloatArray, orders: IndexArray, scratch: NeighbourScratch, out: FloatArray
) -> None:
    """Write the votes after each step into `out` (rows, 2, draws, players + 1, outputs).

    `rows` is (draws + rows, features): the draws' background rows, and then the explained ones.
    """
    draws, players = orders.shape

    # Below 0 come the background rows, which need only their own distances.
    for row in range(-draws, len(out)):
        for index in range(len(stored.single)):
            ends = scratch.ends[index, draws + min(row, 0)]
            store(ends, 0, _distances(stored.single[index], rows[draws + row], stored.power))
            for lane in range(len(stored.rows) - index * WIDE, WIDE):
                ends[lane] = _FAR
        if row < 0:
            continue
        _list_states(stored, rows, rows[draws + row], orders, scratch)
        for at in range(0, scratch.least.size, WIDTH):
            store(scratch.least, at, splat(np.inf))
        _search(stored, scratch, True)
        _set_limits(stored, scratch)
        _search(stored, scratch, False)
        for state, way in np.ndindex(int(scratch.first_state[draws]), 2):
            _vote(
                stored,
                scratch.nearest[state, way],
                scratch.numbers[state, way],
                scratch.votes[state, way],
            )
        for draw, step, way in np.ndindex(draws, players, 2):
            state = scratch.state_at[draw, step]
            side = way
            if state == scratch.first_state[draw + 1]:
                state = scratch.first_state[draw]
                side = 1 - way
            for output in range(out.shape[4]):
                place = players - step if way else step
                out[row, way, draw, place, output] = scratch.votes[state, side, output]
