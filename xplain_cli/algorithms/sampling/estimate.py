"""From sampled pairs to contributions and their variances."""

from dataclasses import dataclass

import numpy as np

from xplain_cli.algorithms.sampling.design import Design, single
from xplain_cli.algorithms.sampling.instance import InstanceGame
from xplain_cli.algorithms.sampling.pairs import Pairs
from xplain_cli.algorithms.sampling.surrogate import fit_surrogates
from xplain_cli.algorithms.sampling.trend import Trend
from xplain_cli.arrays import Array

# Left-out residuals share most of a fit, so they are not quite independent. With this factor on
# the standard error, the benchmark's intervals hold their share of the true values.
_WIDENING = 1.12
_HANDFUL = 100
_TINY = 1e-20


@dataclass(frozen=True)
class Estimate:
    values: Array  # (outputs, players)
    variances: Array


def estimate(instance: InstanceGame, pairs: Pairs, trend: Trend) -> Estimate:
    even = instance.even_split.copy()
    variances = np.zeros(even.shape)
    if len(pairs.point):
        design = Design(instance, pairs)
        for output in range(len(even)):
            totals = instance.totals[pairs.point, output]
            odd = (pairs.inside[:, output] - pairs.outside[:, output]) / 2
            odd -= (design.fraction - 0.5) * totals
            correction, variances[output] = _correction(instance, design, trend, output, odd)
            even[output] += correction
    if instance.drawn:  # Points with one differing player take no draws, but are a sample too.
        squares = instance.totals.T**2 * instance.shares * (instance.sizes == 1)
        variances += squares @ instance.differing / len(instance.shares)
    if len(pairs.point) < _HANDFUL:  # So few draws may well have missed what matters.
        unknown = (instance.shares * ~pairs.complete) @ instance.differing
        spread = (instance.highest - instance.lowest)[:, None]
        variances += (unknown * spread / (2 + len(pairs.point))) ** 2
    return Estimate(even, variances)


def _correction(
    instance: InstanceGame, design: Design, trend: Trend, output: int, odd: Array
) -> tuple[Array, Array]:
    """What to add to the even split: trend, plus surrogates, plus the weighted residuals."""
    if design.complete.all() and design.settled.all() and not instance.drawn:
        u = design.member - design.per_pair(design.differing) * design.fraction[:, None]
        return (design.weight * odd) @ u, np.zeros(u.shape[1])
    # In this unit, no output is too large or too small for float32.
    unit = max(np.abs(odd).max(), np.abs(instance.totals[:, output]).max()) or 1.0
    odd, shares = single(odd / unit), instance.shares[design.points]
    guesses, mean_guess = trend.fit(design, output, odd)
    left = odd - design.odd_part(guesses)
    totals = single(instance.totals[design.points, output] / design.sizes / unit)
    expected = guesses + design.differing * totals[:, None]
    fit = fit_surrogates(design, left, _importance(design, shares, expected, left))
    # A drawn pair stands for itself, and for 1/π - 1 pairs that no fit has seen.
    unseen = (1 - design.chance) * design.weight * fit.unseen_residuals
    residuals = design.chance * design.weight * fit.residuals + unseen
    values = mean_guess + single(shares) @ design.centred(fit.values) + single(residuals) @ design.u
    squares = single(unseen * design.weight * fit.unseen_residuals)
    variances = _WIDENING**2 * (squares @ design.u_squared).astype(float)
    if instance.drawn:  # The points are themselves a sample, of the feature space.
        variances += (expected.var(axis=0) + variances * len(odd)) / len(instance.shares)
    # The sums are in float32, so the last digits of the total are restored.
    playing = design.differing.any(axis=0)
    return unit * (values - playing * values.sum() / playing.sum()), unit**2 * variances


def _importance(design: Design, shares: Array, expected: Array, left: Array) -> Array:
    """How much each player seems to matter at each visited point."""
    sizes = np.abs(expected)
    overall = np.sqrt(
        np.einsum("vp,vp->p", sizes, sizes) / np.maximum(np.einsum("vp->p", design.differing), 1)
    )
    if len(shares) < 20:  # There are too few points for a trend, so the draws must say.
        rough = expected + design.sum_by_point(design.weight * left) / single(shares[:, None])
        overall = np.sqrt((rough**2).mean(axis=0))
    mixed = sizes * (2 * len(overall) / (np.einsum("vp->v", sizes)[:, None] + _TINY))
    mixed += overall / (overall.mean() + _TINY) + 1e-6
    return np.asarray(design.differing * mixed * np.sqrt(np.sqrt(mixed)))


def average(batches: list[tuple[int, Estimate]]) -> Estimate:
    """Of independent estimates, each given with its number of pairs."""
    if len(batches) == 1:
        return batches[0][1]
    total = sum(size for size, _ in batches)
    values = np.sum([size / total * each.values for size, each in batches], axis=0)
    variances = np.sum([(size / total) ** 2 * each.variances for size, each in batches], axis=0)
    return Estimate(values, variances)
