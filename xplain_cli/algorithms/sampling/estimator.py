"""From a paired sample to Shapley values and their variances.

Against a background row with k differing players and a total D, a pair with a coalition S of size s
has u = 1_S − s/k, an odd part y = (v(S) − v(Sᶜ))/2 − (s/k − ½) D, and a weight
a = 2k / (s (k − s) C(k, s)). Then

    φ = D/k + Σ (a/π) u y

is the Horvitz–Thompson estimator (JASA 47, 1952): unbiased, and with the right total. Most of y is
first explained by `control_variate` and `surrogate`, whose Shapley values are known, so that only
the residuals are summed in this way. Values are (outputs, players).
"""

import numpy as np

from xplain_cli.algorithms.sampling.control_variate import ControlVariate
from xplain_cli.algorithms.sampling.design import CoalitionDesign, single
from xplain_cli.algorithms.sampling.instance import InstanceGame, RowEstimate
from xplain_cli.algorithms.sampling.paired import PairedSample
from xplain_cli.algorithms.sampling.shortcuts import without_error
from xplain_cli.algorithms.sampling.surrogate import fit_surrogates
from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.uncertainty import in_groups

# Left-out residuals share most of a fit, so they are not quite independent. With this factor on
# the standard error, the benchmark's intervals hold their share of the true values.
_WIDENING = 1.12
# For n normal residuals the concentration is 3/n, and Student's t is about 1 + 1.2/n times z.
_WIDENING_IF_CONCENTRATED = 0.5
# A tiny `max_evals` leaves so few pairs that they may all agree, and show no error. A sample of
# fewer than these has its variance raised, in proportion to the outputs' ranges.
_HANDFUL = 100
_FEW_BACKGROUND_ROWS = 20  # With fewer visited, the control variate has too little to go by.
_TINY = 1e-20  # keeps divisors above 0


def estimate(instance: InstanceGame, pairs: PairedSample, control: ControlVariate) -> RowEstimate:
    """Estimate one row's Shapley values and their errors, from the pairs sampled so far."""
    result = without_error(instance.even_split.copy())
    if len(pairs):
        design = CoalitionDesign(instance, pairs)
        for output in range(len(result.values)):
            odd = (pairs.inside[:, output] - pairs.outside[:, output]) / 2
            odd -= (design.fraction - 0.5) * instance.totals[pairs.background_row, output]
            correction = _correction(instance, design, control, output, odd)
            for total, part in zip(result, correction, strict=False):
                total[output] += part
    if len(pairs) < _HANDFUL:  # So few draws may well have missed what matters.
        unknown = (instance.shares * ~pairs.complete) @ instance.differing
        result.variances[:] += (unknown * instance.ranges[:, None] / (2 + len(pairs))) ** 2
    return result


def _correction(
    instance: InstanceGame,
    design: CoalitionDesign,
    control: ControlVariate,
    output: int,
    odd: FloatArray,
) -> tuple[FloatArray, ...]:
    """The (players,) values to add to the even split for one output, from its (pairs,) `odd` parts.

    Unless the sample holds every pair, their variances and replicates follow.
    """
    if design.complete.all() and design.covered.all():
        u = design.member - design.per_pair(design.differing) * design.fraction[:, None]
        return ((design.weight * odd) @ u,)
    # In this unit, no output is too large or too small for float32.
    unit = max(np.abs(odd).max(), np.abs(instance.totals[:, output]).max()) or 1.0
    odd = single(odd / unit)
    shares = instance.shares[design.background_rows]

    # Explain what can be explained, first by the control variate and then by the surrogates.
    guesses, mean_guess = control.fit(design, output, odd)
    left = odd - design.odd_part(guesses)
    totals = single(instance.totals[design.background_rows, output] / design.sizes / unit)
    expected = guesses + design.differing * totals[:, None]
    surrogates = fit_surrogates(design, left, _importance(design, shares, expected, left))

    # A drawn pair stands for itself, and for 1/π - 1 pairs that no fit has seen.
    unseen = (1 - design.chance) * design.weight * surrogates.unseen_residuals
    residuals = design.chance * design.weight * surrogates.residuals + unseen
    values = (
        mean_guess
        + single(shares) @ design.centred(surrogates.values)
        + single(residuals) @ design.u
    )

    squares = single(unseen * design.weight * surrogates.unseen_residuals)
    variances = _WIDENING**2 * _variances(squares, design.u_squared)
    deviations = np.copysign(_WIDENING * np.sqrt(squares), single(unseen))[:, None] * design.u
    # The sums are in float32, so the last digits of the total are restored.
    playing = design.differing.any(axis=0)
    values = values - playing * values.sum() / playing.sum()
    return unit * values, unit**2 * variances, unit * in_groups(deviations).astype(float)


def _variances(squares: FloatArray, u_squared: FloatArray) -> FloatArray:
    """(players,): sums over the pairs of (pairs,) `squares` times (pairs, players) `u_squared`.

    A sum that rests on a few large terms runs low whenever the sample misses one. So each is
    widened about as by Student's t, with degrees of freedom from Satterthwaite's rule.
    """
    largest = float(np.abs(squares).max(initial=0)) or 1.0
    terms = squares / np.float32(largest)  # so that their squares stay within float32
    sums = (terms @ u_squared).astype(float)
    sums_of_squares = (terms**2 @ u_squared**2).astype(float)
    concentration = np.minimum(sums_of_squares / np.maximum(sums**2, _TINY), 1)
    return np.asarray(largest * sums * (1 + _WIDENING_IF_CONCENTRATED * concentration) ** 2)


def _importance(
    design: CoalitionDesign, shares: FloatArray, expected: FloatArray, left: FloatArray
) -> FloatArray:
    """How much each player seems to matter at each visited background row, as (visited, players).

    It mixes the size of the player's `expected` value at that row with its size over all rows.
    `left` is what the control variate leaves of each pair's odd part.
    """
    sizes = np.abs(expected)
    overall = np.sqrt(
        np.einsum("vp,vp->p", sizes, sizes) / np.maximum(np.einsum("vp->p", design.differing), 1)
    )
    if len(shares) < _FEW_BACKGROUND_ROWS:  # The draws themselves must then say.
        rough = expected + design.sum_by_background_row(design.weight * left) / single(
            shares[:, None]
        )
        overall = np.sqrt((rough**2).mean(axis=0))
    mixed = sizes * (2 * len(overall) / (np.einsum("vp->v", sizes)[:, None] + _TINY))
    mixed += overall / (overall.mean() + _TINY) + 1e-6
    return np.asarray(design.differing * mixed * np.sqrt(np.sqrt(mixed)))


def average(batches: list[tuple[int, RowEstimate]]) -> RowEstimate:
    """The mean of independent estimates, each weighted by the number of pairs given with it."""
    if len(batches) == 1:
        return batches[0][1]
    total = sum(size for size, _ in batches)
    weighted = [(size / total, batch) for size, batch in batches]
    return RowEstimate(
        values=np.sum([share * batch.values for share, batch in weighted], axis=0),
        variances=np.sum([share**2 * batch.variances for share, batch in weighted], axis=0),
        replicates=np.sum([share * batch.replicates for share, batch in weighted], axis=0),
    )
