"""The stopping rule and the budget that every figure about a whole table shares."""

from functools import partial

import numpy as np
import pytest

from xplain_cli.algorithms.table.breakdown import error_of_mean
from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.algorithms.table.estimator import Estimate, Statistic, estimate
from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import Options
from xplain_cli.runtime.workers import local_workers


class NoisyMean(Statistic):
    """A pass is 1 plus standard normal noise. The usual budget buys 200 of them."""

    label = "Passes"
    cost = Cost(seconds=0.03, evaluations=1000)
    is_compiled = True

    def __init__(self, population_error=0.0, is_coarse=False, stream=0):
        self.population_error = population_error
        self.is_coarse = is_coarse
        self.stream = stream

    def run_pass(self, number, rng):
        return rng.normal(1, size=1)

    def combine(self, passes):
        return np.array(passes)

    def estimate_of(self, result):
        error = error_of_mean(result)
        return Estimate(result.mean(axis=0), error, error, np.full(1, self.population_error))

    def is_too_coarse(self, passes, result):
        return self.is_coarse


def passes_of(*designs, cores=1, effort=1, **options):
    return estimate(designs, Budget(Options(**options), effort), partial(local_workers, cores))


def test_sampling_stops_once_its_error_is_small_beside_the_population_error():
    assert len(passes_of(NoisyMean(population_error=10))) == 8
    passes = passes_of(NoisyMean(population_error=0.5))
    assert error_of_mean(passes) <= 0.15 < error_of_mean(passes[: len(passes) * 2 // 3])


def test_the_budget_goes_by_effort_or_by_max_evals():
    assert len(passes_of(NoisyMean())) == 200
    assert len(passes_of(NoisyMean(), effort=0.75)) == 150
    assert len(passes_of(NoisyMean(), max_evals=30_000)) == 30
    assert len(passes_of(NoisyMean(), max_evals=1)) == 8


def test_a_stated_error_is_reached_past_the_usual_budget_or_is_said_to_be_missed():
    passes = passes_of(NoisyMean(population_error=10), error=0.1)
    assert len(passes) > 200 and 1.96 * error_of_mean(passes) <= 0.1
    with pytest.warns(UserWarning, match="stopped short"):
        assert len(passes_of(NoisyMean(), error=0.1, max_evals=30_000)) == 30


def test_a_design_that_is_too_coarse_gives_way_to_the_next():
    finer = NoisyMean(stream=1)
    unneeded = NoisyMean(stream=2)
    passes = passes_of(NoisyMean(is_coarse=True), finer, unneeded)
    assert np.array_equal(passes, passes_of(finer))


def test_the_passes_depend_on_the_seed_and_not_on_the_workers():
    passes = passes_of(NoisyMean())
    assert np.array_equal(passes, passes_of(NoisyMean(), cores=3))
    assert not np.isin(passes, passes_of(NoisyMean(), seed=1)).any()


def test_an_exact_method_is_taken_if_it_is_quick_or_asked_for_and_is_refused_past_the_limit():
    quick = Cost(seconds=1, evaluations=1e6)
    slow = quick.times(10)
    assert Budget(Options()).chooses_exact(quick)
    assert not Budget(Options()).chooses_exact(slow)
    assert not Budget(Options(max_evals=1000)).chooses_exact(quick)
    assert not Budget(Options(method="sample")).chooses_exact(quick)
    asked = Budget(Options(method="exact"))
    assert asked.chooses_exact(slow)
    with pytest.raises(XplainError, match="Exact gains would take"):
        asked.check_exact(slow.times(1000), "gains", "use fewer rows")
