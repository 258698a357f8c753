"""Which method explains which row. The choice rests on the model and data, never on a clock."""

import time
from dataclasses import replace
from functools import cached_property

import numpy as np

from xplain_cli.algorithms.enumeration import Enumeration, typical_cost
from xplain_cli.algorithms.grid import MAX_POINTS, Grid, grid_size
from xplain_cli.algorithms.linear import read_additive
from xplain_cli.algorithms.method import Method
from xplain_cli.algorithms.sampling.method import Sampler
from xplain_cli.arrays import Array
from xplain_cli.errors import XplainError, describe
from xplain_cli.feedback import notice
from xplain_cli.games.game import Batch
from xplain_cli.models.trees import NeedsRaw, UnsupportedModel
from xplain_cli.options import Options
from xplain_cli.text import amount, count, duration

# `auto` enumerates when a typical row takes no more model rows, and estimated seconds, than these.
_AUTO_EVALUATIONS = 2**18
_AUTO_SECONDS = 2.0
_HEADROOM = 8  # for an unusual row among typical ones, and for a grid that all rows share
_FEW_POINTS = 10
_LONGEST_EXACT_SECONDS = 3600


class Choice:
    def __init__(self, samples: Batch, options: Options) -> None:
        self._samples, self._options = samples, options
        self.game = samples.game
        self._must_be_exact = options.method in ("exact", "enumerate")
        self.raw_is_exact = False
        self.formula: Method | None = None
        if options.method in ("auto", "exact"):
            try:
                self.formula = _read_formula(samples)
            except NeedsRaw:
                self.raw_is_exact = self.game.encoder.reaches_predictor
            except UnsupportedModel as reason:
                self.give_up_formula(reason)

    def give_up_formula(self, reason: UnsupportedModel) -> None:
        notice(f"This model needs a general method, which is slower, because {reason}.")
        self.formula = None

    @cached_property
    def usual(self) -> Method:
        """The method for a typical row."""
        return self.general(self._samples, typical=True)[0][0] if not self.formula else self.formula

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.game, self._options)

    @cached_property
    def _exact(self) -> tuple[Method | None, float]:
        """The general exact method, if there is one, and the most that it may spend on a row."""
        game, options = self.game, self._options
        if options.method == "sample":
            return None, 0
        budget = min(_AUTO_EVALUATIONS, _AUTO_SECONDS / game.seconds_per_evaluation)
        cap = options.max_evals or np.inf
        if game.levels is not None:
            size = grid_size(game)
            if self._must_be_exact:
                if size > MAX_POINTS:
                    raise self._refusal(size, 1, f"and the limit is {amount(MAX_POINTS)}")
                self._check_time(size, 1)
                return Grid(game), min(cap, MAX_POINTS)
            return (Grid(game) if size <= _HEADROOM * budget else None), min(cap, budget)
        # A background of a few rows says little of the data, so each row is judged alone.
        few = len(game.background) < _FEW_POINTS
        method = Enumeration(
            game, typical_cost(game, self._samples.keys if few else game.point_keys)
        )
        if self._must_be_exact or few:
            return method, min(cap, np.inf if self._must_be_exact else budget)
        return (method if method.evaluations <= budget else None), min(cap, _HEADROOM * budget)

    def general(self, play: Batch, typical: bool = False) -> list[tuple[Method, Array]]:
        """General methods, each with the rows that it is to explain. The commonest comes first."""
        exact, limit = self._exact
        if exact is None:
            return [(self.sampler, np.arange(len(play)))]
        costs = exact.cost_of_rows(replace(play, game=exact.game))
        if self._must_be_exact:
            if not typical:
                self._check_row(costs.max(), limit)
            return [(exact, np.arange(len(play)))]
        fits = costs <= limit
        shares = [(exact, np.flatnonzero(fits))] if fits.any() else []
        if not fits.all():
            shares.append((self.sampler, np.flatnonzero(~fits)))
        return sorted(shares, key=lambda share: -len(share[1]))

    def check_affordable(self, rows: int) -> None:
        """Refuse at once a run of exact enumeration that would take hours."""
        if self._must_be_exact and self.formula is None and rows > 1:
            exact = self.usual
            costs = exact.cost_of_rows(replace(self._samples, game=exact.game))
            self._check_row(costs.max(), self._exact[1])
            self._check_time(float(costs.mean()), rows)

    def _check_row(self, evaluations: float, limit: float) -> None:
        if evaluations > min(limit, 2.0**50):
            by_flag = limit == self._options.max_evals
            more = (
                f"and {'--max-evals' if by_flag else 'the limit'} is {amount(min(limit, 2.0**50))}"
            )
            raise self._refusal(evaluations, 1, more)
        self._check_time(evaluations, 1)

    def _check_time(self, evaluations: float, rows: int) -> None:
        if self._options.max_evals is not None or evaluations * rows <= _AUTO_EVALUATIONS:
            return
        seconds = evaluations * rows * self.measured_seconds
        if seconds > _LONGEST_EXACT_SECONDS:
            raise self._refusal(evaluations, rows, f"which takes {duration(seconds)} on one core")

    @cached_property
    def measured_seconds(self) -> float:
        """The time for one model row. It serves estimates and refusals, and no result."""
        points, size = self.game.background.points, 16
        while True:
            start = time.perf_counter()
            self.game.score(points[:, np.arange(size) % points.shape[1]])
            elapsed = time.perf_counter() - start
            if elapsed > 0.05 or size > 10_000:
                return elapsed / size
            size *= 8

    def _refusal(self, evaluations: float, rows: int, and_so: str) -> XplainError:
        work = f"{amount(evaluations * rows)} model rows"
        work += f" for {count(rows, 'row')}" if rows > 1 else ""
        fixes = ["--raw (exact and fast)"] * self.raw_is_exact + ["--method sample"]
        fixes.append("--group" if self.game.levels is None else "--reference data")
        hint = f"use {', '.join(fixes)} or a smaller --background-size"
        if "takes" in and_so:
            hint += ", or set --max-evals high enough to run it anyway"
        return XplainError(f"Exact values need {work}, {and_so}", hint)


def _read_formula(samples: Batch) -> Method | None:
    game = samples.game
    model = game.encoder.model
    try:
        if (additive := read_additive(game, samples)) is not None:
            return additive
        ensemble = model.adapter.trees(model.scale)
    except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
        raise UnsupportedModel(
            f"its library stores it in an unknown way ({describe(error)})"
        ) from error
    if ensemble is None:
        return None
    if not game.encoder.reaches_predictor:
        raise UnsupportedModel("a step before its trees may mix columns")
    if not ensemble.trees:
        raise UnsupportedModel("it has no trees")
    from xplain_cli.algorithms.treeshap.method import Trees  # Starting numba takes half a second.

    return Trees(game, ensemble, samples)
