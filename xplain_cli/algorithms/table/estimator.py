"""The sampling loop for every figure about a whole table.

A statistic is estimated from independent passes. Each pass has its own seed, and they are read in
order, so no digit depends on how many workers ran them. Sampling stops at the first of these:

- the stated error is reached;
- with no stated error, every value's sampling error is small beside its population error, which is
  how far the value would move if the table's rows were drawn again;
- the budget is spent.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import progress, shortfall
from xplain_cli.core.options import Options
from xplain_cli.core.text import option

# A sampling error of this share of the population error widens the whole interval by 4%.
_SHARE_OF_POPULATION_ERROR = 0.3
# An error of this share of all the values together is too small to show in a table.
_SHARE_OF_TOTAL = 0.001
_MOST_PASSES = 256  # unless an error is stated; a small table's budget would buy far more
_GROWTH = 1.5  # in the number of passes between two looks at the errors

Pass = TypeVar("Pass")
Result = TypeVar("Result")


class Estimate(NamedTuple):
    """Values and their standard errors. The arrays have one shape, which ends in the players."""

    values: Array
    sampling_error: Array  # of the passes alone, with any bias that they leave
    std_error: Array  # of all the computing: the passes, and the use of only some rows
    population_error: Array  # of drawing the table's rows again


class Statistic(ABC, Generic[Pass, Result]):
    """A way to estimate some figures by passes. It is pickled once for each worker process."""

    label: str  # for the progress bar
    cost: Cost  # of one pass
    is_compiled: bool  # A pass releases the GIL, so threads can run it.
    fewest_passes = 8  # They are run whatever the budget, since fewer give a rough error.
    most_passes = math.inf  # A statistic may run out of rows, or know that no more are of use.
    stream = 0  # Statistics in different streams get independent random numbers from one seed.

    @abstractmethod
    def run_pass(self, number: int, rng: np.random.Generator) -> Pass:
        """One pass's figures. All its randomness must come from `rng`."""

    @abstractmethod
    def combine(self, passes: Sequence[Pass]) -> Result:
        """What these passes give together."""

    @abstractmethod
    def estimate_of(self, result: Result) -> Estimate:
        """The figures that the stopping rule judges."""

    def is_too_coarse(self, passes: Sequence[Pass], result: Result) -> bool:
        """Whether what keeps the error up is something that more of these passes cannot shrink."""
        return False


class Pool(Protocol):
    def map(
        self, context: Any, work: Callable[[Any, Any], Any], tasks: Iterable[Any]
    ) -> Iterator[Any]:
        """`work(context, task)` for each task, in order."""


# Gives a pool for work that is compiled, or is not.
Workers = Callable[[bool], AbstractContextManager[Pool]]


class _Task(NamedTuple):
    seed: int
    number: int


def estimate(
    designs: Iterable[Statistic[Pass, Result]], budget: Budget, workers: Workers
) -> Result:
    """Run passes of the first design until the stopping rule is met, and combine them.

    `designs` are one or more ever finer statistics for the same figures. Sampling starts again with
    the next only if one proves too coarse, so a generator may prepare them as they are needed.
    """
    for statistic in designs:
        with workers(statistic.is_compiled) as pool:
            result, is_too_coarse = _sample(statistic, budget, pool)
        if not is_too_coarse:
            break
    report_if_short(statistic.estimate_of(result), budget.options)
    return result


def report_if_short(estimate: Estimate, options: Options) -> None:
    """Say so if an error was stated and has not been reached."""
    if options.error and not _is_close(estimate, options):
        shortfall(f"Sampling stopped short of {option('error')}; the errors say how close it is.")


def _sample(statistic: Statistic[Pass, Result], budget: Budget, pool: Pool) -> tuple[Result, bool]:
    """The result of one design's passes, and whether they stopped because it is too coarse."""
    options = budget.options
    affordable = min(budget.most(statistic.cost), statistic.most_passes)
    if options.error is None:
        affordable = min(affordable, _MOST_PASSES)
    most = max(statistic.fewest_passes, int(affordable))

    # A stated error is usually reached long before its budget, so that would foretell nothing.
    expected = None if options.error else most

    passes: list[Pass] = []
    while True:
        grown = max(int(_GROWTH * len(passes)), len(passes) + 1)
        wanted = min(most, max(statistic.fewest_passes, grown))
        tasks = [_Task(options.seed, number) for number in range(len(passes), wanted)]
        for finished in pool.map(statistic, _run_pass, tasks):
            passes.append(finished)
            progress(statistic.label, len(passes), expected)
        result = statistic.combine(passes)
        if _is_close(statistic.estimate_of(result), options):
            return result, False
        is_too_coarse = statistic.is_too_coarse(passes, result)
        if is_too_coarse or len(passes) == most:
            return result, is_too_coarse


def _run_pass(statistic: Statistic[Pass, Any], task: _Task) -> Pass:
    rng = np.random.default_rng([task.seed, statistic.stream, task.number])
    return statistic.run_pass(task.number, rng)


def _is_close(estimate: Estimate, options: Options) -> bool:
    if options.error is not None:
        return bool(options.z * estimate.std_error.max() <= options.error)
    negligible = _SHARE_OF_TOTAL * np.abs(estimate.values).sum(axis=-1, keepdims=True)
    target = np.maximum(_SHARE_OF_POPULATION_ERROR * estimate.population_error, negligible)
    return bool((estimate.sampling_error <= target).all())
