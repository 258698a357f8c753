"""Which algorithm explains which row. A plan is made once and never changes.

Each algorithm offers a cost for the problem, or declines. The first exact one to offer takes the
rows within its limit, and the quickest sampler the rest. If a model fails a check of its form, the
fallback is a new plan without that form.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xplain_cli.algorithms import enumeration, grid, sums
from xplain_cli.algorithms.base import Algorithm, Offer, Problem
from xplain_cli.algorithms.form import used_players
from xplain_cli.algorithms.link import sampler as link_sampler
from xplain_cli.algorithms.refusals import check_exact
from xplain_cli.algorithms.sampling import sampler
from xplain_cli.core.arrays import IndexArray, Mask
from xplain_cli.games.game import Batch
from xplain_cli.models.sums import LinkedSum

EXACT = (sums.offer, grid.offer, enumeration.offer)
SAMPLERS = (link_sampler.offer, sampler.offer)


@dataclass(frozen=True)
class Plan:
    """An exact algorithm, if any offered, and a sampler for the rows that are past its limit."""

    problem: Problem
    exact: Algorithm | None
    row_limit: float  # the most model rows that `exact` spends on a row
    sampling: Offer
    typical: Offer  # the one that most rows will take

    @cached_property
    def sampler(self) -> Algorithm:
        return self.sampling.make()

    @cached_property
    def used(self) -> Mask:
        """A mask of the players that the model may read."""
        return used_players(self.problem.form, self.problem.samples.game)

    def for_form(self, form: LinkedSum | None, rows: int) -> "Plan":
        """This plan or, once its form has failed a check, one without it for a job of `rows`."""
        if form is self.problem.form:
            return self
        self.fallback.check_affordable(rows)
        return self.fallback

    @cached_property
    def fallback(self) -> "Plan":
        return make_plan(self.problem._replace(form=None, has_quick_sampler=False))

    def assign(self, batch: Batch) -> list[tuple[Algorithm, IndexArray]]:
        """Algorithms, each with the rows that it is to explain."""
        if self.exact is None:
            return [(self.sampler, np.arange(len(batch)))]
        costs = self.exact.cost_of_rows(batch)
        if self.problem.options.wants_exact:
            check_exact(self.problem, costs.max(), 1, self.row_limit)
        fits = costs <= self.row_limit
        assigned = []
        if fits.any():
            assigned.append((self.exact, np.flatnonzero(fits)))
        if not fits.all():
            assigned.append((self.sampler, np.flatnonzero(~fits)))
        return assigned

    def check_affordable(self, rows: int) -> None:
        """Refuse at once a run of exact enumeration that would take hours."""
        if self.exact is not None and self.problem.options.wants_exact and rows > 1:
            costs = self.exact.cost_of_rows(self.problem.samples)
            check_exact(self.problem, costs.max(), 1, self.row_limit)
            check_exact(self.problem, costs.mean(), rows, self.row_limit)


def make_plan(problem: Problem) -> Plan:
    """Gather the algorithms' offers, and choose among them.

    Raises `UnsupportedModel` if the model, read in its form, fails a check.
    """
    offers = filter(None, (offer(problem) for offer in SAMPLERS))
    sampling = min(offers, key=lambda offer: (not offer.compiled, offer.seconds))
    problem = problem._replace(has_quick_sampler=sampling.compiled)
    method = problem.options.method
    exact = None
    if method != "sample":
        exact = next(filter(None, (offer(problem) for offer in EXACT)), None)
    if exact is None:
        plan = Plan(problem, None, 0, sampling, sampling)
    else:
        is_typical = exact.evaluations <= exact.row_limit or method != "auto"
        typical = exact if is_typical else sampling
        plan = Plan(problem, exact.make(), exact.row_limit, sampling, typical)
    if plan.typical is sampling:
        plan.sampler  # noqa: B018 - Its checks come before any output.
    return plan
