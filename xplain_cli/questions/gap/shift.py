"""How far each feature's contributions have moved from table A to table B.

A feature's shift is the 1-Wasserstein distance between its contributions over A and over B, both
against A, in standard deviations of A's predictions. That distance is the area between the two
distribution functions.

Where exact contributions would be slow, every row of both tables gets the same background rows and
permutations. Their noise is then mostly one offset, which does not change the distance.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.walks import Walks
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import progress
from xplain_cli.core.options import Options
from xplain_cli.core.uncertainty import student_widening
from xplain_cli.engine import ModelView
from xplain_cli.games.background import data_background
from xplain_cli.games.game import Batch, Game
from xplain_cli.questions.gap.effects import Drawn, exact_contributions
from xplain_cli.questions.gap.tables import Side

_SECONDS = 1.0  # by the cost model
_FEWEST_ROWS, _MOST_ROWS, _BACKGROUND_ROWS = 200, 10_000, 2_000
_GROUPS, _FEWEST_DRAWS, _MOST_DRAWS = 8, 2, 64  # draws in each group
_ROWS_AT_ONCE = 256
_MOST_VALUES = 16_000_000


def find_shifts(
    view: ModelView, a: Side, b: Side, outputs: list[int], options: Options, effort: float
) -> Array:
    """(2, outputs, players): the shifts and their errors. NaN where A's predictions do not vary."""
    most = _MOST_VALUES // (2 * _GROUPS * len(outputs) * len(view.players))
    most = int(np.clip(most, _FEWEST_ROWS, _MOST_ROWS))
    held, background = [side.sample.typical(most) for side in (a, b)], a.sample.smallest(a.held)
    rows = view.encoder.encode(held[0].frames[0][:_FEWEST_ROWS])
    budget = int(effort * _SECONDS / cost.seconds_per_evaluation(view.encoder, rows))
    quick = replace(options, method="auto") if not options.wants_exact else options
    exact = exact_contributions(view, held, [background] * 2, outputs, quick, budget)
    if exact is None:
        found, drawn = _sampled(view, (a, b), most, outputs, options.seed, effort)
    else:
        found, drawn = np.vstack(exact).transpose(1, 2, 0)[None], list(map(Drawn.of, held, (a, b)))
    shifts = _distances(found.mean(axis=0, dtype=float), drawn)
    if len(found) > 1:  # The jackknife, over groups of draws.
        total = found.sum(axis=0)
        without = [_distances((total - each) / (_GROUPS - 1), drawn)[0] for each in found]
        error = student_widening(_GROUPS) * np.sqrt((_GROUPS - 1) * np.var(without, axis=0))
        shifts[1] = np.hypot(shifts[1], error)
    spreads = a.spreads[outputs, None]
    return np.asarray(shifts / np.where(spreads > 0, spreads, np.nan))


def _distances(values: Array, drawn: Sequence[Drawn]) -> Array:
    """For (..., rows of A and then of B). Second comes a bound on the error of sampling rows."""
    order, (a, b) = values.argsort(axis=-1), drawn
    widths = np.diff(np.take_along_axis(values, order, axis=-1))
    shares = (np.append(a.shares, 0 * b.shares), np.append(0 * a.shares, b.shares))
    one, two = (each[order].cumsum(axis=-1)[..., :-1] for each in shares)
    noise = one * (1 - one) * a.variance_factor + two * (1 - two) * b.variance_factor
    heights = np.array([np.abs(one - two), np.sqrt(np.abs(noise))])
    return np.asarray((heights * (heights > 1e-12) * widths).sum(axis=-1))


@kernels.with_fallback
def _sampled(
    view: ModelView, sides: Sequence[Side], most: int, outputs: list[int], seed: int, effort: float
) -> tuple[Array, list[Drawn]]:
    """(groups, outputs, players, rows): contributions, from each group of draws."""
    (encoder, players, form), others = view, sides[0].sample.smallest(_BACKGROUND_ROWS)
    background = data_background(encoder, players, others.frames[0], len(others), others.weights)
    game, rng = Game(encoder, players, background), np.random.default_rng(seed)

    def walks_for(size: int) -> tuple[Walks, list[Drawn]]:
        a, b = (side.sample.typical(size) for side in sides)
        frame = a.then([b]).frames[0]
        walks = Walks(Batch(game, frame, *encoder.encode_and_predict(frame)), form, wanted)
        return walks, list(map(Drawn.of, (a, b), sides))

    wanted = sum(min(side.rows, most) for side in sides) * _GROUPS * _MOST_DRAWS / effort
    walks, drawn = walks_for(_FEWEST_ROWS)
    affordable = effort * _SECONDS / walks.seconds_per_draw / _GROUPS
    size = int(min(affordable / (2 * _FEWEST_DRAWS), most))
    if min(size, max(side.rows for side in sides)) > _FEWEST_ROWS:
        walks, drawn = walks_for(size)
    rows = np.arange(len(walks.batch))
    draws = int(np.clip(affordable / len(rows), _FEWEST_DRAWS, _MOST_DRAWS))
    found = np.zeros((_GROUPS, len(outputs), walks.players, len(rows)))
    drawn_rows = walks.draw((_GROUPS, draws), rng).ravel()
    orders = rng.random((len(drawn_rows), walks.players)).argsort(axis=1).astype(np.int32)
    step = walks.draws_at_once(_ROWS_AT_ONCE)
    for low in range(0, len(rows), _ROWS_AT_ONCE):
        block = slice(low, low + _ROWS_AT_ONCE)
        for some in np.split(np.arange(len(orders)), range(step, len(orders), step)):
            steps = np.diff(
                walks.levels(rows[block], drawn_rows[some], orders[some], outputs), axis=3
            )
            steps = steps[:, 0] + steps[:, 1, :, ::-1]
            steps = steps[:, np.arange(len(some))[:, None], orders[some].argsort()]
            groups, starts = np.unique(some // draws, return_index=True)
            found[groups, :, :, block] += np.add.reduceat(steps, starts, axis=1).swapaxes(0, 1)
        progress("Measuring shifts", low, len(rows))
    return walks.restored(found.swapaxes(2, 3) / (2 * draws)).swapaxes(2, 3), drawn
