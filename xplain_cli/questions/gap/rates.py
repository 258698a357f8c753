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
    value: float
    low: float
    high: float


class Rate(NamedTuple):
    """A share of a group's rows."""

    share: float
    size: float  # the number of unweighted rows that would fix the share as closely

    @classmethod
    def of(cls, flags: RunningMean) -> "Rate":
        """The rate of one column of ones and zeros."""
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


def rate_ratio(top: Rate, bottom: Rate, z: float) -> Ratio | None:
    """`top` over `bottom`, with its interval at `z` standard errors. None if `bottom` is 0."""
    if not bottom.share:
        return None
    inverse_low = _lowest_ratio(bottom, top, z)
    high = 1 / inverse_low if inverse_low else math.inf
    return Ratio(top.share / bottom.share, _lowest_ratio(top, bottom, z), high)


def _lowest_ratio(top: Rate, bottom: Rate, z: float) -> float:
    """The ratio r at which the interval for top - r · bottom starts at 0.

    That is the smaller root of a r² - 2 b r + c, written so that it holds also where a is 0.
    """
    top_low = top.interval(z).low
    bottom_high = bottom.interval(z).high
    a = bottom_high * (2 * bottom.share - bottom_high)
    b = top.share * bottom.share
    c = top_low * (2 * top.share - top_low)
    return c / (b + math.sqrt(max(b**2 - a * c, 0))) if c else 0.0
