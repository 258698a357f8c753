"""Which algorithm explains which row. A plan is made once and never changes.

| Model             | Data background          | Uniform reference            |
|-------------------|--------------------------|------------------------------|
| A plain sum       | `ExactSums`              | `ExactSums`                  |
| Any, if cheap     | `Enumeration`            | `GridEnumeration`            |
| A link over a sum | `LinkSampler`            | the same, on a draw from it  |
| Any               | `Sampler`                | the same, on a draw from it  |

If a model fails its check as a sum, the fallback is a new plan that leaves out its sums.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.base import Algorithm
from xplain_cli.algorithms.enumeration import Enumeration
from xplain_cli.algorithms.grid import MAX_GRID, GridEnumeration
from xplain_cli.algorithms.link.sampler import FIRST_DRAWS, LinkSampler
from xplain_cli.algorithms.sampling.sampler import Sampler
from xplain_cli.algorithms.sampling.stopping import SHARE_OF_RANGE, StoppingRule
from xplain_cli.algorithms.sums import ExactSums, used_players
from xplain_cli.arrays import Array
from xplain_cli.errors import XplainError
from xplain_cli.feedback import notice
from xplain_cli.games.background import UniformBackground
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.game import Batch, Game
from xplain_cli.models.decomposition import decompose
from xplain_cli.models.sums import LinkedSum
from xplain_cli.models.trees import UnsupportedModel
from xplain_cli.options import Options
from xplain_cli.text import amount, count, duration, option

_FEW_ROWS = 10
_MOST_EVALUATIONS = 2.0**50


@dataclass(frozen=True)
class Plan:
    """`exact` takes the rows that cost at most `row_limit` model rows, and a sampler the rest."""

    samples: Batch  # a few of the rows to explain
    options: Options
    sums: LinkedSum | None
    exact: Algorithm | None
    row_limit: float
    new_sampler: Callable[[], Algorithm]
    method: str  # for a typical row, as are the next three
    evaluations: float
    seconds: float
    compiled: bool  # The work is outside the interpreter, so threads can share it.

    @cached_property
    def sampler(self) -> Algorithm:
        return self.new_sampler()

    @cached_property
    def used(self) -> Array:
        return _used(self.sums, self.samples.game)

    @cached_property
    def fallback(self) -> "Plan":
        return make_plan(self.samples, None, self.options)

    @property
    def raw_is_exact(self) -> bool:
        model = self.samples.game.encoder.model
        return self.sums is not None and self.sums.link is not None and model.adapter.has_link()

    def assign(self, batch: Batch) -> list[tuple[Algorithm, Array]]:
        """Algorithms, each with the rows that it is to explain."""
        if self.exact is None:
            return [(self.sampler, np.arange(len(batch)))]
        costs = self.exact.cost_of_rows(batch)
        if self.options.method in ("exact", "enumerate"):
            self._refuse_if_costly(costs.max(), 1)
        fits = costs <= self.row_limit
        shares = [(self.exact, np.flatnonzero(fits))] if fits.any() else []
        return shares if fits.all() else [*shares, (self.sampler, np.flatnonzero(~fits))]

    def check_affordable(self, rows: int) -> None:
        """Refuse at once a run of exact enumeration that would take hours."""
        if self.exact is not None and self.options.method in ("exact", "enumerate") and rows > 1:
            costs = self.exact.cost_of_rows(self.samples)
            self._refuse_if_costly(costs.max(), 1)
            self._refuse_if_costly(costs.mean(), rows)

    def _refuse_if_costly(self, evaluations: float, rows: int) -> None:
        game, options = self.samples.game, self.options
        _check_exact(game, options, evaluations, rows, self.row_limit, self.raw_is_exact)


def read_sums(encoder: Encoder, options: Options) -> LinkedSum | None:
    """The model as a link over sums, if it is one and the options leave a use for that."""
    if options.method == "enumerate":
        return None
    try:
        sums = decompose(encoder.model, encoder.steps)
        if sums is not None and sums.trees is not None and not sums.trees.trees:
            raise UnsupportedModel("it has no trees")
    except UnsupportedModel as reason:
        report_fallback(reason)
        return None
    return sums


def report_fallback(reason: UnsupportedModel) -> None:
    notice(f"This model needs a general method, which is slower, because {reason}.")


def make_plan(samples: Batch, sums: LinkedSum | None, options: Options) -> Plan:
    """Raises `UnsupportedModel` if the model, read as `sums`, fails its checks."""
    game = samples.game
    with_link = sums if _suits_link_sampler(sums, game, options) else None
    new_sampler = partial(_new_sampler, game, sums, with_link, options)
    plan = partial(Plan, samples, options, sums)
    if sums is not None and sums.link is None and options.method != "sample":
        tree = ExactSums(sums, samples)
        return plan(tree, np.inf, new_sampler, tree.name, *cost.of_exact_sums(game, sums), True)
    exact, limit, typical = _enumeration(samples, sums, with_link is not None, options)
    if exact is not None and (typical <= limit or options.method != "auto"):
        estimates = cost.of_enumeration(exact.game, typical)
        return plan(exact, limit, new_sampler, exact.name, *estimates, False)
    if with_link is None:
        estimates = cost.of_sampling(game, options.max_evals if options.error == 0 else None)
    else:
        estimates = cost.of_link_sampling(game, with_link)
    sampled = plan(exact, limit, new_sampler, "sample", *estimates, with_link is not None)
    sampled.sampler  # noqa: B018 - its checks come before any output
    return sampled


def _suits_link_sampler(sums: LinkedSum | None, game: Game, options: Options) -> bool:
    """A fixed or tiny budget of model rows goes further with the model-agnostic sampler."""
    if sums is None or sums.link is None or options.error == 0 or not _used(sums, game).any():
        return False
    if sums.trees is not None and len(sums.trees.joined("left")) > 2 * cost.MOST_LEAVES_WITH_LINK:
        report_fallback(
            UnsupportedModel(f"it has over {amount(cost.MOST_LEAVES_WITH_LINK)} leaves")
        )
        return False
    return (options.max_evals or np.inf) >= 2 * FIRST_DRAWS * len(game.players)


def _used(sums: LinkedSum | None, game: Game) -> Array:
    """A mask of the players that are not known to be null."""
    if sums is None:
        return np.ones(len(game.players), bool)
    return used_players(sums, game.background.pool, len(game.players))


def _enumeration(
    samples: Batch, sums: LinkedSum | None, has_link_sampler: bool, options: Options
) -> tuple[Algorithm | None, float, float]:
    """The model-agnostic exact algorithm, if any, its limit for a row, and a typical row's cost."""
    if options.method == "sample":
        return None, 0, 0
    game, background, cap = samples.game, samples.game.background, options.max_evals or np.inf
    seconds = cost.seconds_per_evaluation(game.encoder, background.pool)
    forced = options.method != "auto"
    if isinstance(background, UniformBackground):
        budget = cost.enumeration_budget(seconds, False)
        if forced:
            raw_is_exact = sums is not None and game.encoder.model.adapter.has_link()
            _check_exact(game, options, background.grid_size, 1, MAX_GRID, raw_is_exact)
        elif background.grid_size > cost.HEADROOM * budget:
            return None, 0, 0
        grid = GridEnumeration(game, background)
        typical = float(np.median(grid.cost_of_rows(samples)))
        return grid, min(cap, MAX_GRID if forced else budget), typical
    # A background of a few rows says little of the data, so each row is judged alone.
    budget, few = cost.enumeration_budget(seconds, has_link_sampler), len(background) < _FEW_ROWS
    typical = cost.typical_evaluations(samples.keys if few else background.keys, background.keys)
    if forced or few:
        return Enumeration(game), min(cap, _MOST_EVALUATIONS if forced else budget), typical
    exact = Enumeration(game) if typical <= budget else None
    return exact, min(cap, cost.HEADROOM * budget), typical


def _new_sampler(
    game: Game, sums: LinkedSum | None, with_link: LinkedSum | None, options: Options
) -> Algorithm:
    rule = StoppingRule(options.error, options.z, options.max_evals, options.seed)
    if isinstance(space := game.background, UniformBackground):
        size = _rows_to_draw(space, options)
        if space.grid_size <= size:
            game = replace(game, background=space.grid(game.encoder))
        else:  # The draw's own error is to fit in the rest.
            game = replace(game, background=space.draw(game.encoder, size, options.seed))
            rule = replace(rule, error=options.error and 0.8 * options.error)
    if with_link is None:
        return Sampler(game, rule, _used(sums, game))
    return LinkSampler(with_link, game, rule)


def _rows_to_draw(space: UniformBackground, options: Options) -> int:
    """So many that their choice takes at most a third of the allowed variance."""
    size = 4.0 * (options.max_evals or 0)
    if options.error != 0:
        error = options.error or np.maximum(SHARE_OF_RANGE * np.ptp(space.scores, axis=0), 1e-300)
        size = 3 * np.max((options.z * space.scores.std(axis=0) / error) ** 2)
    return int(np.clip(size, 4096, max(4096, 2**23 // len(space.levels))))


def _check_exact(
    game: Game, options: Options, evaluations: float, rows: int, limit: float, raw_is_exact: bool
) -> None:
    """Refuse `rows` rows of so many model rows each, if that is past the limit or takes hours."""
    total, last_resort = evaluations * rows, ""
    if evaluations > limit:
        whose = option("max_evals") if limit == options.max_evals else "the limit"
        problem = f"and {whose} is {amount(limit)}"
    elif options.max_evals is not None or total <= cost.ENUMERATED_ROWS:
        return
    elif (seconds := total * cost.measured_seconds(game)) > cost.LONGEST_EXACT_SECONDS:
        problem = f"which takes {duration(seconds)} on one core"
        last_resort = f", or set {option('max_evals')} high enough to run it anyway"
    else:
        return
    work = f"{amount(total)} model rows" + f" for {count(rows, 'row')}" * (rows > 1)
    fixes = [f"{option('raw')} (exact and fast)"] * raw_is_exact + [option("method", "sample")]
    fixes.append(option("group") if game.background.is_listed else option("reference", "data"))
    hint = f"use {', '.join(fixes)} or a smaller {option('background_size')}{last_resort}"
    raise XplainError(f"Exact values need {work}, {problem}", hint)
