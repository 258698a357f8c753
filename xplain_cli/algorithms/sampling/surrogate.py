"""A kernel ridge model of each background row's game, with Shapley values in closed form.

With z = ±1 for a player in or out, the kernel is sinh(Σ ρ_j z_j z'_j). It holds interactions of
every odd order, and pairing has removed the even ones. ρ is large for the players that matter.
Source for a surrogate with a sampled correction: Witter, Liu and Musco, Regression-adjusted Monte
Carlo estimators for Shapley values and probabilistic values (2025). Batches of fits are arrays of
(background rows, pairs, players).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from xplain_cli.algorithms.sampling.design import CoalitionDesign, single
from xplain_cli.core.arrays import FloatArray, IndexArray, Mask

_REACH = 1.5  # Σ ρ
_RIDGE = 0.02 * math.sinh(_REACH)  # a fiftieth of the kernel's diagonal
_FEWEST_PAIRS = 7  # With fewer, a fit takes longer than the draws that it saves.
# The numbers of pairs to which fits are padded, so that they can be done in batches.
_SIZES = np.array([12, 22, 34, 48, 64, 82, 104, 130, 160, 200, 250, 320, 400])
_CELLS_PER_BATCH = 200_000  # in the largest array of a batch of fits
# The Gauss-Legendre rule for the integral in `_shapley`.
_PLACES, _WEIGHTS = map(single, np.polynomial.legendre.leggauss(6))


class SurrogateFit(NamedTuple):
    values: FloatArray  # (visited background rows, players) their Shapley values
    residuals: FloatArray  # (pairs,)
    unseen_residuals: FloatArray  # (pairs,) each from a fit that left that pair out


def fit_surrogates(
    design: CoalitionDesign, left: FloatArray, importance: FloatArray
) -> SurrogateFit:
    """Fit a surrogate for each visited background row, to what is `left` of its pairs' odd parts.

    `importance` is (visited rows, players), and sets ρ. A row with few pairs, or with all of them,
    gets no fit: its values are 0, and its residuals are `left` itself.
    """
    fit = SurrogateFit(np.zeros_like(importance), left.copy(), left.copy())
    # The cost is cubic in the pairs fitted, so a background row's later pairs only test its fit.
    most = int(np.clip(np.cbrt(1e9 / len(design.background_rows)), 64, _SIZES[-1]))
    used = np.minimum(design.counts, most) * (~design.complete & (design.counts >= _FEWEST_PAIRS))
    # Background rows with about as many pairs are padded to one size, and fitted together.
    sizes = np.minimum(_SIZES[np.searchsorted(_SIZES, used)], most)
    for size in np.unique(sizes[used > 0]).astype(int).tolist():
        alike = np.flatnonzero((sizes == size) & (used > 0))
        step = max(1, _CELLS_PER_BATCH // (size * max(size, importance.shape[1])))
        for start in range(0, len(alike), step):
            background_rows = alike[start : start + step]
            rho = importance[background_rows] * (
                _REACH / importance[background_rows].sum(axis=1, keepdims=True)
            )
            _fit_batch(design, left, background_rows, used[background_rows], size, rho, fit)
    return fit


def _fit_batch(
    design: CoalitionDesign,
    left: FloatArray,
    background_rows: IndexArray,
    used: IndexArray,
    size: int,
    rho: FloatArray,
    fit: SurrogateFit,
) -> None:
    """Fit these background rows, each on its first `used` pairs, and write into `fit`.

    Each is padded to `size` pairs. `rho` is (background rows, players).
    """
    slots = np.arange(size + 1)
    real = slots < used[:, None]
    pair = np.where(real, design.bounds[background_rows, None] + slots, 0)
    # A padding slot has z = 0, and so touches nothing. The last is the full coalition, worth 0.
    z = _signs(design.member.take(pair, axis=0))
    z[~real] = 0
    z[:, -1] = 1
    scaled = np.multiply(z.transpose(0, 2, 1), rho[:, :, None], order="C")
    kernel = _sinh(z @ scaled)
    kernel[:, slots, slots] += _RIDGE
    alpha, diagonal = _solve(kernel, left[pair] * real)
    fit.residuals[pair[real]] = _RIDGE * alpha[real]
    fit.unseen_residuals[pair[real]] = alpha[real] / diagonal[real]

    # Pairs beyond those fitted are only predicted.
    for index in np.flatnonzero(design.counts[background_rows] > used):
        end = design.bounds[background_rows[index] + 1]
        for start in range(design.bounds[background_rows[index]] + size, end, 512):
            later = slice(start, min(start + 512, end))
            fitted = _sinh(_signs(design.member[later]) @ scaled[index]) @ alpha[index]
            fit.residuals[later] = fit.unseen_residuals[later] = left[later] - fitted
    fit.values[background_rows] = _shapley(z, alpha * (real | (slots == size)), rho)


def _signs(member: Mask) -> FloatArray:
    """z: 1 for a member, and -1 for any other player."""
    return single(2 * member.view(np.int8) - 1)


def _sinh(values: FloatArray) -> FloatArray:
    """The sinh of `values`, which it overwrites."""
    grown = np.exp(values, out=values)
    grown -= 1 / grown
    grown *= 0.5
    return np.asarray(grown)


def _solve(kernels: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """K⁻¹y and the diagonal of K⁻¹, for a stack of kernels."""
    if kernels.shape[1] < 16:  # A loop in Python would cost more than the arithmetic.
        inverses = np.linalg.inv(kernels)
        return (inverses @ targets[:, :, None])[:, :, 0], np.einsum("bii->bi", inverses)
    for kernel in kernels:  # Each becomes the transposed inverse of its Cholesky factor.
        factor = lapack.spotrf(kernel.T, lower=1, overwrite_a=1)[0]
        kernel.T[:] = lapack.strtri(factor, lower=1, overwrite_c=1)[0]
    alpha = kernels @ (targets[:, None] @ kernels).transpose(0, 2, 1)
    return alpha[:, :, 0], np.einsum("bij,bij->bi", kernels, kernels)


def _shapley(z: FloatArray, alpha: FloatArray, rho: FloatArray) -> FloatArray:
    """The Shapley values of Σ_i α_i K(z_i, ·).

    exp(Σ ρ z z') is a product over players, Π cosh ρ (1 + τ z z') with τ = tanh ρ. Its value
    for player j is τ_j z_j Π cosh ρ ∫ Π_{l≠j} (1 + s τ_l z_l) ds, for s from -1 to 1.
    """
    tau = np.tanh(rho)
    reach = tau[:, :, None] * _PLACES  # s τ, as (background rows, players, places)
    shrink = 1 - reach**2
    scale = np.cosh(rho).prod(axis=1)[:, None] * np.sqrt(shrink.prod(axis=1)) * _WEIGHTS
    products = np.exp(z @ np.arctanh(reach)) * (alpha[:, :, None] * scale[:, None])
    # Dividing out player j's own factor: z / (1 + s τ z) = (z - s τ) / (1 - s² τ²).
    sums = z.transpose(0, 2, 1) @ products - reach * products.sum(axis=1)[:, None]
    return np.asarray(tau * (sums / shrink).sum(axis=2))
