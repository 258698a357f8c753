"""A known total broken down among the players, with the errors of the parts.

Each part is a mean over the rows of one table, or over the pairs of rows of two. If the tables were
drawn again, its variance would be the sum, over the tables, of var(v) / rows, where v is what one
row adds (Hoeffding, 1948). The same variances give the error of using only a sample of a table.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.table.estimator import Estimate
from xplain_cli.algorithms.table.rows import SampleSizes
from xplain_cli.core.arrays import Array
from xplain_cli.core.uncertainty import student_widening

_FEWEST_FOR_SPREAD = 1.5  # effective rows; fewer are in effect one row
_CANCELS = 1e-9  # A sum that is this small beside its terms is rounding.


def error_of_mean(passes: Array) -> Array:
    """The standard error of the mean of independent (passes, ...). A single pass is exact."""
    count = len(passes)
    if count == 1:
        return np.zeros(passes.shape[1:])
    return np.asarray(student_widening(count) * passes.std(axis=0, ddof=1) / count**0.5)


class RowValues(NamedTuple):
    """What each of some rows adds to the parts, estimated twice with independent noise."""

    first: Array  # (rows, ..., players)
    second: Array
    weights: Array  # (rows,) in any unit
    sizes: SampleSizes

    @classmethod
    def exact(cls, values: Array, weights: Array, sizes: SampleSizes) -> "RowValues":
        return cls(values, values, weights, sizes)

    def variance(self) -> Array:
        """(..., players): the variance over the table's rows, widened where it rests on few."""
        rows = self.sizes.sample
        if rows < _FEWEST_FOR_SPREAD:
            # One row shows no spread, so its error is taken to be as large as its values.
            return np.asarray(self._mean((self.first + self.second) / 2) ** 2)
        # The two estimates' noise drops out of their covariance.
        covariance = self._mean(self._centred(self.first) * self._centred(self.second))
        unbiased = np.maximum(covariance, 0) * rows / (rows - 1)
        return np.asarray(unbiased * student_widening(rows) ** 2)

    def covariance_with_total(self) -> Array:
        """(..., players): the covariance, over the rows, of each part with the sum of the parts."""
        centred = self._centred((self.first + self.second) / 2)
        return self._mean(centred * centred.sum(axis=-1, keepdims=True))

    def mapped(self, function: Callable[[Array], Array]) -> "RowValues":
        first = function(self.first)
        second = first if self.second is self.first else function(self.second)
        return self._replace(first=first, second=second)

    def _mean(self, values: Array) -> Array:
        return np.asarray(np.tensordot(self.weights / self.weights.sum(), values, 1))

    def _centred(self, values: Array) -> Array:
        return np.asarray(values - self._mean(values))


class Breakdown(NamedTuple):
    """Estimates of the parts. Each array ends in the players, and is linear in them."""

    passes: Array  # (passes, ..., players) independent estimates; a single one is exact
    bias: Array  # (..., players) an estimate of what more passes would leave
    tables: Sequence[RowValues]

    @classmethod
    def exact(cls, values: Array, tables: Sequence[RowValues]) -> "Breakdown":
        return cls(values[None], np.zeros(values.shape), tables)

    @property
    def values(self) -> Array:
        return np.asarray(self.passes.mean(axis=0))

    def estimate(self) -> Estimate:
        """The parts with their errors."""
        sampling_error = np.hypot(error_of_mean(self.passes), self.bias)
        computing_variance = sampling_error**2
        population_variance = np.zeros(sampling_error.shape)
        for table in self.tables:
            variance = table.variance()
            computing_variance += variance * table.sizes.variance_factor
            population_variance += variance / table.sizes.table
        return Estimate(
            self.values, sampling_error, np.sqrt(computing_variance), np.sqrt(population_variance)
        )

    def added_up(self, total: float) -> "Breakdown":
        """The same (players,) parts, with what each pass misses of the known total shared out.

        The total is a control variate: a player takes the share of the miss that its regression on
        the rows' totals predicts. A miss that can only be rounding is shared by the parts' sizes.
        """
        factors = [table.sizes.variance_factor for table in self.tables]
        if not any(factors) and len(self.passes) > 1:
            factors = [1.0] * len(self.tables)
        slopes: Array = np.zeros(self.bias.shape)
        for factor, table in zip(factors, self.tables, strict=True):
            if factor:
                slopes += factor * table.covariance_with_total()
        if not slopes.sum() > _CANCELS * np.abs(slopes).sum():
            slopes = np.abs(self.values) if self.values.any() else np.ones(len(slopes))
        misses = total - self.passes.sum(axis=1, keepdims=True)
        return self._replace(passes=self.passes + misses * slopes / slopes.sum())

    def of_output(self, place: int) -> "Breakdown":
        """One output's (players,) parts, from (outputs, players)."""
        return self.mapped(lambda values: values[..., place, :])

    def mapped(self, function: Callable[[Array], Array]) -> "Breakdown":
        """For other parts, which a linear `function` of (..., players) gives from these."""
        tables = [table.mapped(function) for table in self.tables]
        return Breakdown(function(self.passes), function(self.bias), tables)
