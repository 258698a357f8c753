"""A confidence interval for the ratio of two groups' rates, such as of adverse decisions.

Each rate gets Wilson's score interval, and the two are joined by the method of variance estimates
recovery, MOVER (Donner and Zou, Statistical Methods in Medical Research, 2012). Unlike an interval
for the ratio's logarithm, this one exists when a group has no row past the threshold.
"""

import math
from typing import NamedTuple

from xplain_cli.core.moments import RunningMean


class Interval(NamedTuple):
    low: float
    high: float


class Ratio(NamedTuple):
    """A ratio of two rates, and the ends of its confidence interval."""

    value: float
    low: float
    high: float


class Rate(NamedTuple):
    """A share of a group's rows."""

    share: float
    size: float  # the number of unweighted rows that would fix the share as closely

    @classmethod
    def of(cls, flags: RunningMean) -> "Rate":
        """The rate of ones, from the running mean of a single column of ones and zeros."""
        share = min(max(flags.weighted.mean.item(), 0.0), 1.0)
        variance = flags.sampling_variance.item()
        if not (variance and 0 < share < 1):
            return cls(share, flags.size)
        return cls(share, share * (1 - share) / variance)

    def interval(self, z: float) -> Interval:
        """Wilson's score interval, at `z` standard errors."""
        pull = z**2 / self.size
        centre = self.share + pull / 2
        reach = math.sqrt(pull * self.share * (1 - self.share) + pull**2 / 4)
        high = (centre + reach) / (1 + pull)
        # The product of the two ends is known, and this form loses no digits near 0.
        low = self.share**2 / (centre + reach)
        return Interval(low, high)


def rate_ratio(numerator: Rate, denominator: Rate, z: float) -> Ratio | None:
    """The ratio, with its interval at `z` standard errors. None if the denominator is 0."""
    if not denominator.share:
        return None
    inverse_low = _lowest_ratio(denominator, numerator, z)
    high = 1 / inverse_low if inverse_low else math.inf
    return Ratio(
        numerator.share / denominator.share, _lowest_ratio(numerator, denominator, z), high
    )


def _lowest_ratio(numerator: Rate, denominator: Rate, z: float) -> float:
    """The low end of the ratio's interval.

    It is the r at which the interval for numerator - r · denominator starts at 0. That is the
    smaller root of a r² - 2 b r + c, written so that it holds also where a is 0.
    """
    numerator_low = numerator.interval(z).low
    denominator_high = denominator.interval(z).high
    a = denominator_high * (2 * denominator.share - denominator_high)
    b = numerator.share * denominator.share
    c = numerator_low * (2 * numerator.share - numerator_low)
    return c / (b + math.sqrt(max(b**2 - a * c, 0))) if c else 0.0
