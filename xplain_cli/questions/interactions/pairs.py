"""Which pairs of features act together, over a whole table?

A pair's size is the mean of |I({i, j})| over the rows. H² is the share of the variance of their
joint effect Δ({i, j}) that is interaction (Friedman and Popescu, 2008).
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.pairs import (
    Terms,
    by_predicting,
    distinct_values,
    from_sums,
    value_codes,
)
from xplain_cli.algorithms.refusals import report_fallback
from xplain_cli.algorithms.sums import Sums
from xplain_cli.core.arrays import Array, by_priority, stratified_sample
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import progress
from xplain_cli.core.records import NOT_READ
from xplain_cli.core.setting import Setting
from xplain_cli.core.text import amount, option
from xplain_cli.core.uncertainty import student_widening
from xplain_cli.games.background import UniformBackground
from xplain_cli.games.encoder import precision
from xplain_cli.games.game import Game
from xplain_cli.models.trees import UnsupportedModel
from xplain_cli.questions import RowCount
from xplain_cli.questions.buckets import bucket
from xplain_cli.questions.sampling_rows import Choice, choose_rows
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.scanning import Rows

MOST_PAIRS = 50_000
_CELLS_AT_ONCE = 10_000_000
_SECONDS = 5.0  # by the cost model, for all pairs and again for the leading ones
_GROUPS, _LEADING = 8, 15
_FEWEST_ROWS, _ROWS_HELD, _ROWS_FOR_ERROR, _ROWS_DRAWN = 16, 20_000, 100, 1000
_LARGEST_GRID, _UNIFORM_DRAWS = 20_000, 8192
_NOISE_IN_SIZES = 0.7  # as for the mean absolute contribution


class Pair(NamedTuple):
    features: tuple[str, str]
    mean_abs_interaction: float
    h_squared: float
    std_error: float
    background_error: float


class CloseUp(NamedTuple):
    """One pair's mean interaction, by buckets of its two features."""

    features: tuple[str, str]
    buckets: tuple[list[str], list[str]]
    means: Array  # NaN where no row lies


@dataclass(frozen=True)
class Pairs:
    setting: Setting
    rows: int
    rows_in_file: int
    methods: list[str]
    pairs: list[Pair]  # largest first
    close_up: CloseUp | None

    def to_json(self, top: int | None) -> dict[str, Any]:
        pairs = [each._asdict() for each in self.pairs[:top]]
        return {**self.setting.to_json(), "rows": self.rows, "pairs": pairs}

    def to_frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.pairs)
        frame.insert(0, "class", self.setting.class_)
        return frame


class _Tally:
    """Weighted sums over rows, for each output and pair."""

    def __init__(self) -> None:
        self._mass = self._squares = 0.0
        self._sums: Any = 0.0
        self._without: Any = 0.0  # the sizes with each group of draws left out

    def add(self, terms: Terms, weights: Array) -> None:
        self._mass, self._squares = self._mass + weights.sum(), self._squares + weights @ weights
        groups = len(terms.interaction)
        own, joint = (each.mean(axis=0) if groups > 1 else each[0] for each in terms)
        sums = [np.abs(own) @ weights, *(e @ weights for e in (own, own**2, joint, joint**2))]
        noise = np.zeros((3, *own.shape[:2]))
        if groups > 1:
            self._without += np.abs(groups * own - terms.interaction) @ weights / (groups - 1)
            # Near 0, noise adds to an absolute value on average, and more rows do not shrink that.
            errors = terms.interaction.std(axis=0, ddof=1) / groups**0.5
            noise[0] = (
                errors * np.exp(-0.5 * (own / (errors + 1e-300)).clip(-9, 9) ** 2)
            ) @ weights
            for place, each in enumerate(terms, start=1):
                centred = each - (each @ weights / weights.sum())[..., None]
                noise[place] = centred.var(axis=0, ddof=1) @ weights / groups
        self._sums += np.array([*sums, *noise])

    def result(self, left_out: float, rounding: Array) -> Array:
        """(3, outputs, pairs): the sizes, H² and the sizes' errors."""
        size, mean, square, joint, joint_square, bias, *noise = self._sums / self._mass
        spread = np.maximum(joint_square - joint**2 - noise[1], 0)
        share = np.maximum(square - mean**2 - noise[0], 0) / np.where(
            spread > rounding**2, spread, np.inf
        )
        variance = np.maximum(square - size**2, 0) * left_out * self._squares / self._mass**2
        if np.ndim(self._without):
            jackknife = (_GROUPS - 1) * (self._without / self._mass).var(axis=0)
            variance += student_widening(_GROUPS) ** 2 * jackknife + (_NOISE_IN_SIZES * bias) ** 2
        return np.asarray(np.array([size, share, np.sqrt(variance)]) * (size > rounding))


@kernels.with_fallback
def table_pairs(job: Job, asked: RowCount, wanted: tuple[int, int] | None) -> list[Pairs]:
    """One result for each class. The close-up is of the `wanted` players, or the largest pair."""
    engine, game = job.engine.for_every_class(), _listed(job.engine.game, job.options.seed)
    names, outputs = game.players.names, engine.fixed_outputs or [0]
    if not 1 <= len(names) * (len(names) - 1) // 2 <= MOST_PAIRS:
        raise XplainError(
            f"Over a table, interactions take from 1 to {MOST_PAIRS:,} pairs, and the number of "
            f"features is {len(names):,}",
            f"change {option('group')}, or pick one row with {option('row', 'N')}",
        )
    every = np.array(list(combinations(range(len(names)), 2)))
    is_used = engine.plan.used[every].all(axis=1)
    is_used[0] |= not is_used.any()
    figures, pairs = np.zeros((4, len(outputs), len(every))), every[is_used]
    method: _FromSums | _ByPredicting = _ByPredicting(job, game, outputs)
    form = engine.plan.problem.form
    is_sum = form is not None and form.is_plain and job.options.method != "sample"
    try:
        if form is not None and is_sum and (form.trees is None or kernels.in_use(np.inf)):
            method = _FromSums(job, Sums(form, game), outputs)
        choice, figures[:, :, is_used] = method.sizes(pairs, asked)
    except UnsupportedModel as reason:
        report_fallback(reason)
        choice, figures[:, :, is_used] = (method := _ByPredicting(job, game, outputs)).sizes(
            pairs, asked
        )
    drawn, results = _some(_held(job, choice), _ROWS_DRAWN, job.options.seed), []
    for place, output in enumerate(outputs):
        order = np.argsort(-figures[0, place], kind="stable")
        lines = zip(every[order].tolist(), figures[:, place, order].T.tolist(), strict=True)
        found = [Pair((names[i], names[j]), *sizes) for (i, j), sizes in lines]
        close_up = None
        if wanted or found[0].mean_abs_interaction:
            pair = np.array([wanted or every[order[0]]])
            close_up = _close_up(
                job, drawn, pair[0], method.terms(drawn, pair).interaction[:, place, 0].mean(axis=0)
            )
        results.append(
            Pairs(
                job.setting(engine.labels[output]),
                choice.size,
                choice.of,
                [method.name],
                found,
                close_up,
            )
        )
    return results


def _listed(game: Game, seed: int) -> Game:
    if not isinstance(space := game.background, UniformBackground):
        return game
    is_small = space.grid_size <= _LARGEST_GRID
    listed = (
        space.grid(game.encoder) if is_small else space.draw(game.encoder, _UNIFORM_DRAWS, seed)
    )
    return replace(game, background=listed.materialised())


def _held(job: Job, choice: Choice) -> Rows:
    """The chosen rows, or a sample of them that fits in memory."""
    parts = [
        _some(
            choice.weighted_rows(rows), -(-len(rows) * _ROWS_HELD // choice.size), job.options.seed
        )
        for rows in job.table.chunks(0, choice.numbers)
        if len(rows)
    ]
    return parts[0].then(parts[1:])


def _some(rows: Rows, size: int, seed: int) -> Rows:
    rng = np.random.default_rng([seed, len(rows)])
    if rows.weights is None:
        return rows.take(np.sort(rng.permutation(len(rows))[:size]))
    places, weights = by_priority(rows.weights, size, rng)
    return replace(rows.take(places), weights=weights)


def _close_up(job: Job, rows: Rows, pair: Array, sizes: Array) -> CloseUp:
    values = job.engine.game.players.values(rows.frames[0]).iloc[:, pair]
    values = values.assign(
        **dict.fromkeys(job.engine.unread & set(values) if not sizes.any() else (), NOT_READ)
    )
    (one, first), (two, second) = (bucket(cells, 6, rows.weights) for _, cells in values.items())
    cells, shape = first * len(two) + second, (len(one), len(two))
    totals, masses = (
        np.bincount(cells, each, np.prod(shape)) for each in (sizes * rows.counts, rows.counts)
    )
    means = totals / np.where(masses > 0, masses, np.nan)
    return CloseUp((values.columns[0], values.columns[1]), (one, two), means.reshape(shape))


def _background_errors(game: Game, by_fold: Array) -> Array:
    """For (folds, outputs, pairs, rows). The rows' mean error bounds that of their mean."""
    if len(by_fold) == 1:
        return np.asarray(np.abs(by_fold[0]).mean(axis=-1))
    return np.asarray(
        np.sqrt(game.background.error_from(np.moveaxis(by_fold, 0, -2)).variances).mean(axis=-1)
    )


class _FromSums:
    def __init__(self, job: Job, sums: Sums, outputs: list[int]) -> None:
        self._job, self._sums, self._outputs = job, sums, outputs
        self.name = "additive" if sums.forest is None else "tree"

    def terms(self, rows: Rows, pairs: Array, shares: Array | None = None) -> Terms:
        sums, game = self._sums, self._sums.game
        batch = replace(self._job.engine, game=game).batch(
            rows.frames[0], self._job.one_row_request()
        )
        sums.check_masked_samples(batch)
        sums.check(sums.predict(sums.features(batch.rows)), batch.predictions, "the explained rows")
        shares = game.background.shares if shares is None else shares / shares.sum()
        return from_sums(sums, batch.rows, pairs, self._outputs, shares, self._job.cores)

    def sizes(self, pairs: Array, asked: RowCount) -> tuple[Choice, Array]:
        job, forest, game = self._job, self._sums.forest, self._sums.game
        seconds = 2e-8 * len(pairs) + (
            1e-10 * forest.size_of(forest.roots) * forest.players_on_path**2 if forest else 0
        )
        choice, tally, done = (
            choose_rows(job, asked, seconds=seconds * len(self._outputs)),
            _Tally(),
            0,
        )
        step = max(1, _CELLS_AT_ONCE // (len(pairs) * len(self._outputs)))
        for chunk in map(choice.weighted_rows, job.table.chunks(0, choice.numbers)):
            for rows in (chunk.take(slice(n, n + step)) for n in range(0, len(chunk), step)):
                tally.add(self.terms(rows, pairs), rows.counts)
                progress("Explaining", done := done + len(rows), choice.size)
        found = tally.result(
            1 - choice.size / choice.of, 1e-12 * game.magnitudes[self._outputs, None]
        )
        cut = np.zeros(found.shape[1:])
        if game.background.variance_factor:
            few = _some(_held(job, choice), min(_ROWS_FOR_ERROR, step), job.options.seed)
            cut = _background_errors(
                game,
                np.vstack(
                    [self.terms(few, pairs, fold).interaction for fold in game.background.folds]
                ),
            )
        return choice, np.vstack([found, cut[None]])


class _ByPredicting:
    """Exact where that is quick. Otherwise the leading pairs get a second, closer estimate."""

    def __init__(self, job: Job, game: Game, outputs: list[int]) -> None:
        self._job, self._game, self._outputs, self.name = job, game, outputs, "enumerate"
        self._rng = np.random.default_rng(job.options.seed)
        self._rate = 1 / cost.seconds_per_evaluation(game.encoder, game.background.pool)
        self._budget = job.options.max_evals / 2 if job.options.max_evals else _SECONDS * self._rate

    def _evaluations(self, rows: Rows, pairs: Array) -> int:
        """For each background row."""
        codes = value_codes(self._game.encoder.encode(rows.frames[0]), len(self._game.players))
        return sum(
            len(distinct_values(codes, each)[0]) for each in (*np.unique(pairs)[:, None], *pairs)
        )

    def terms(self, rows: Rows, pairs: Array, draws: float = 256) -> Terms:
        game, background = self._game, self._game.background
        if draws >= len(background):
            others, shares = np.arange(len(background)), background.shares[None]
        else:
            each, order = (
                max(2, int(draws) // _GROUPS),
                background.scores[:, -1].argsort(kind="stable"),
            )
            others = order[
                stratified_sample(background.shares[order], (_GROUPS, each), self._rng).ravel()
            ]
            shares = np.eye(_GROUPS).repeat(each, axis=1) / each
        return by_predicting(
            game, game.encoder.encode(rows.frames[0]), pairs, self._outputs, others, shares
        )

    def sizes(self, pairs: Array, asked: RowCount) -> tuple[Choice, Array]:
        choice = choose_rows(self._job, asked or "all")
        held, options, background = (
            _held(self._job, choice),
            self._job.options,
            self._game.background,
        )
        if options.wants_exact:
            needed = self._evaluations(held, pairs) * len(background)
            if needed > (options.max_evals or cost.LONGEST_INTERACTIONS_SECONDS * self._rate):
                problem = f"Exact interactions would take {amount(needed)} model rows"
                raise XplainError(
                    problem, f"leave out {option('method')}, or lower {option('rows')}"
                )
            self._budget = np.inf
        rows, found = self._estimate(held, pairs, choice.of)
        if (
            found[2].any()
            and len(pairs) > _LEADING
            and (self.name == "sample" or rows < choice.size)
        ):
            leading = np.argsort(-(found[0] + found[2]).max(axis=0))[:_LEADING]
            found[:, :, leading] = self._estimate(held, pairs[leading], choice.of)[1]
        cut = np.zeros(found.shape[1:])
        if background.variance_factor:  # The spread of single background rows gives it.
            few, draws = _some(held, _FEWEST_ROWS, options.seed), 2 * _GROUPS
            groups = self.terms(few, pairs, min(draws, len(background) - 1)).interaction
            cut = (groups.std(axis=0, ddof=1) * np.sqrt(2 * background.variance_factor)).mean(
                axis=-1
            )
        return choice._replace(size=rows), np.vstack([found, cut[None]])

    def _estimate(self, held: Rows, pairs: Array, population: int) -> tuple[int, Array]:
        """The rows used, and the figures. Rows are halved until the draws are about as many."""
        background, size, tally = self._game.background, len(held), _Tally()
        if self._budget < np.inf:
            size = min(
                size,
                max(_FEWEST_ROWS, _CELLS_AT_ONCE // (_GROUPS * len(pairs) * len(self._outputs))),
            )
        while True:
            rows = _some(held, size, int(self._rng.integers(2**32)))
            draws = self._budget / self._evaluations(rows, pairs)
            if draws >= min(size / 2, len(background)) or size <= _FEWEST_ROWS:
                break
            size = max(_FEWEST_ROWS, size // 2)
        if self._job.options.method == "sample":
            draws = min(draws, len(background) - 1)
        self.name = "sample" if draws < len(background) else self.name
        tally.add(self.terms(rows, pairs, draws), rows.counts)
        rounding = precision(background.scores) / 100 * self._game.magnitudes[self._outputs, None]
        return size, tally.result(1 - size / population, rounding)
