"""Weighted means and variances, gathered a chunk at a time, and the error of such a mean.

Chunks are joined by the pairwise update of Chan, Golub and LeVeque (1979). The textbook formula,
the mean square less the squared mean, loses every digit for values such as 1.7e9 ± 60.
"""

from dataclasses import dataclass, field

import numpy as np

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.uncertainty import student_widening

# With fewer effective rows than this, in effect there is one row, and it shows no spread.
_FEWEST_ROWS = 1.5


def _zero() -> FloatArray:
    return np.zeros(())


@dataclass(frozen=True)
class Moments:
    """The total weight of some rows, and the weighted mean and variance of their values.

    Adding two gives the moments of all their rows. `Moments()` is that of no rows.
    """

    mass: float = 0.0
    mean: FloatArray = field(default_factory=_zero)
    variance: FloatArray = field(default_factory=_zero)

    @classmethod
    def of(cls, values: FloatArray, weights: FloatArray) -> "Moments":
        """The moments over the first axis of (rows, ...) values, with (rows,) weights."""
        mass = float(weights.sum())
        if not mass:
            return cls()
        shares = weights / mass
        # Measured from one row, so that equal values have a variance of exactly 0.
        offsets = np.asarray(values, float) - values[0]
        mean_offset = np.tensordot(shares, offsets, 1)
        offsets -= mean_offset
        variance = np.tensordot(shares, np.square(offsets, out=offsets), 1)
        return cls(mass, values[0] + mean_offset, variance)

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows: the variance within them, plus that between them."""
        if not self.mass:
            return other
        if not other.mass:
            return self
        mass = self.mass + other.mass
        own_share = self.mass / mass
        other_share = other.mass / mass
        step = other.mean - self.mean
        within = own_share * self.variance + other_share * other.variance
        between = own_share * other_share * step**2
        return Moments(mass, self.mean + other_share * step, within + between)


@dataclass(frozen=True)
class RunningMean:
    """A weighted mean, with what it takes to say how far it would move on other rows."""

    weighted: Moments = field(default_factory=Moments)
    by_squared_weights: Moments = field(default_factory=Moments)

    @classmethod
    def of(cls, values: FloatArray, weights: FloatArray) -> "RunningMean":
        """The mean over the first axis of (rows, ...) values, with (rows,) weights."""
        weighted = Moments.of(values, weights)
        if (weights == 1).all():
            return cls(weighted, weighted)
        return cls(weighted, Moments.of(values, weights**2))

    def __add__(self, other: "RunningMean") -> "RunningMean":
        return RunningMean(
            self.weighted + other.weighted, self.by_squared_weights + other.by_squared_weights
        )

    @property
    def mean(self) -> FloatArray:
        return self.weighted.mean

    @property
    def size(self) -> float:
        """Kish's effective number of rows, (Σw)² / Σw²."""
        return self.weighted.mass**2 / self.by_squared_weights.mass

    @property
    def sampling_variance(self) -> FloatArray:
        """The variance of the mean m if the rows were drawn again: Σ w² (x - m)² / (Σw)².

        Unlike the values' variance over `size`, this holds also where the heavy rows are unusual.
        """
        squared = self.by_squared_weights
        return np.asarray((squared.variance + (squared.mean - self.weighted.mean) ** 2) / self.size)

    @property
    def std_error(self) -> FloatArray:
        """The mean's standard error, widened for few rows. NaN if there is only one."""
        size = self.size
        if size < _FEWEST_ROWS:
            return np.full(self.weighted.mean.shape, np.nan)
        unbiased = self.sampling_variance * size / (size - 1)
        return np.asarray(student_widening(size) * np.sqrt(unbiased))
