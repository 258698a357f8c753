"""Gather rows' terms into each pair's size, H² and error.

The terms are against the whole background, or against independent groups of draws from it. The
noise of those draws has three effects, which the spread between the groups measures:

- It moves a size. The error of that is a jackknife's, which leaves out one group at a time.
- It biases a size upwards, since the mean is taken of an absolute value. The error allows for that.
- It adds to both variances of H². That part is subtracted.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.table.estimator import Estimate
from xplain_cli.algorithms.table.pairs.terms import Terms
from xplain_cli.core.arrays import Array
from xplain_cli.core.moments import Moments, RunningMean
from xplain_cli.core.uncertainty import student_widening

# Noise of standard deviation s adds about this many s to the absolute value of a number near 0.
_BIAS_PER_NOISE = 0.7
_FAR_FROM_ZERO = 9  # standard errors; the bias is then under 1e-17 of one


class PairFigures(NamedTuple):
    """Each array is (outputs, pairs)."""

    sizes: Array
    h_squared: Array
    std_errors: Array  # of the sizes: from the choice of rows, the draws and their bias
    biases: Array  # the part of that error which more rows do not shrink

    @property
    def estimate(self) -> Estimate:
        """The sizes as the estimator judges them. They describe this table, and no population."""
        return Estimate(self.sizes, self.std_errors, self.std_errors, np.zeros_like(self.sizes))


@dataclass(frozen=True)
class _Noise:
    """Moments over the rows of what the groups of draws disagree on."""

    # Each of these is (groups, outputs, pairs).
    sizes_without: Moments = field(default_factory=Moments)  # |I| with each group left out
    interaction: Moments = field(default_factory=Moments)  # a group's I less the mean of all
    joint: Moments = field(default_factory=Moments)  # the same for Δ
    near_zero: Moments = field(default_factory=Moments)  # (outputs, pairs) see `_error_near_zero`

    @classmethod
    def of(cls, terms: Terms, interaction: Array, joint: Array, weights: Array) -> "_Noise":
        """`interaction` and `joint` are the means of the `terms` over their groups."""
        groups = len(terms.interaction)
        deviations = terms.interaction - interaction
        return cls(
            sizes_without=_over_rows(np.abs(interaction - deviations / (groups - 1)), weights),
            interaction=_over_rows(deviations, weights),
            joint=_over_rows(terms.joint - joint, weights),
            near_zero=_over_rows(_error_near_zero(interaction, deviations), weights),
        )

    def __add__(self, other: "_Noise") -> "_Noise":
        return _Noise(
            self.sizes_without + other.sizes_without,
            self.interaction + other.interaction,
            self.joint + other.joint,
            self.near_zero + other.near_zero,
        )


@dataclass(frozen=True)
class Tally:
    """Moments over rows, for each output and pair. Adding two gives that of all their rows."""

    size: RunningMean = field(default_factory=RunningMean)
    interaction: Moments = field(default_factory=Moments)
    joint: Moments = field(default_factory=Moments)
    noise: _Noise = field(default_factory=_Noise)  # empty for terms against the whole background

    @classmethod
    def of(cls, terms: Terms, weights: Array) -> "Tally":
        """The tally of some rows with (rows,) weights. A lone group is taken to be exact."""
        if len(terms.interaction) == 1:
            interaction = terms.interaction[0]
            joint = terms.joint[0]
            noise = _Noise()
        else:
            interaction = terms.interaction.mean(axis=0)
            joint = terms.joint.mean(axis=0)
            noise = _Noise.of(terms, interaction, joint, weights)
        size = RunningMean.of(np.moveaxis(np.abs(interaction), -1, 0), weights)
        return cls(size, _over_rows(interaction, weights), _over_rows(joint, weights), noise)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.size + other.size,
            self.interaction + other.interaction,
            self.joint + other.joint,
            self.noise + other.noise,
        )

    def figures(self, left_out: float, rounding: Array) -> PairFigures:
        """Each pair's figures, where `left_out` is the share of the table's rows not tallied.

        A pair whose size is within the (outputs,) `rounding` gets zeros.
        """
        sizes = self.size.mean
        variances = left_out * self.size.sampling_variance
        interaction_variance = self.interaction.variance
        joint_variance = self.joint.variance
        biases = np.zeros_like(sizes)
        if self.noise.near_zero.mass:
            biases = _BIAS_PER_NOISE * self.noise.near_zero.mean
            variances = variances + _jackknife_variance(self.noise.sizes_without.mean) + biases**2
            interaction_variance = interaction_variance - _variance_added(self.noise.interaction)
            joint_variance = joint_variance - _variance_added(self.noise.joint)

        joint_varies = joint_variance > rounding[:, None] ** 2
        h_squared = interaction_variance.clip(0) / np.where(joint_varies, joint_variance, np.inf)
        interacts = sizes > rounding[:, None]
        return PairFigures(
            sizes=np.where(interacts, sizes, 0),
            h_squared=np.where(interacts, h_squared, 0),
            std_errors=np.where(interacts, np.sqrt(variances), 0),
            biases=np.where(interacts, biases, 0),
        )


def _over_rows(values: Array, weights: Array) -> Moments:
    """The moments of (..., rows) values."""
    return Moments.of(np.moveaxis(values, -1, 0), weights)


def _error_near_zero(means: Array, deviations: Array) -> Array:
    """Each mean's standard error, faded out as the mean gets clear of 0, where noise adds no bias.

    `deviations` are (groups, ...), from the (...) means.
    """
    groups = len(deviations)
    errors = np.sqrt(np.einsum("g...,g...->...", deviations, deviations) / (groups * (groups - 1)))
    distances = np.minimum(np.abs(means) / (errors + 1e-300), _FAR_FROM_ZERO)
    return np.asarray(errors * np.exp(-0.5 * distances**2))


def _jackknife_variance(without: Array) -> Array:
    """The variance of an estimate, from its (groups, ...) values with each group left out."""
    groups = len(without)
    return np.asarray(student_widening(groups) ** 2 * (groups - 1) * without.var(axis=0))


def _variance_added(deviations: Moments) -> Array:
    """What noise adds to the variance over the rows of a mean of groups, from their deviations."""
    groups = len(deviations.variance)
    return np.asarray(deviations.variance.sum(axis=0) / (groups * (groups - 1)))
