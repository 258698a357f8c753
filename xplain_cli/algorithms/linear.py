"""Shapley values of a linear model, in closed form.

For f(x) = c + Σ_j t_j(x_j), where t_j is player j's features times their coefficients,

    φ_j = t_j(x_j) − mean of t_j over the background.

Source: Štrumbelj and Kononenko, Explaining prediction models and individual predictions with
feature contributions, KAIS 41 (2014). Terms are arrays of (players, rows, sums).
"""

import numpy as np
from scipy import sparse

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.games.blocks import Block, Sparse
from xplain_cli.models.sums import LinearTerms


def player_terms(
    linear: LinearTerms, block: Block, player_of: IndexArray, players: int
) -> FloatArray:
    """Each player's term t_j for these rows, as (players, rows, sums).

    `player_of` gives the player behind each of the model's features.
    """
    features = np.arange(len(player_of))
    if linear.recode is not None:
        numbers = linear.recode(block.whole()).T
    else:
        numbers = block.data.T if isinstance(block, Sparse) else block.numbers(features)
    terms = np.empty((players, len(block), linear.weights.shape[1]))
    for index, weights in enumerate(linear.weights.T):
        by_player = sparse.csr_matrix((weights, (player_of, features)), (players, len(features)))
        summed = by_player.astype(float) @ numbers
        terms[:, :, index] = summed.toarray() if sparse.issparse(summed) else summed
    return terms
