"""When to stop sampling: once z standard errors are within the allowed error for every player.

This is the rule m = z²σ²/ε² of Štrumbelj and Kononenko (JMLR 2010), with σ from the draws so far.
"""

from dataclasses import dataclass

import numpy as np

from xplain_cli.core.arrays import FloatArray

# The default error is the smaller of the first two, and no less than the third.
SHARE_OF_RANGE = 0.005
_SHARE_OF_LARGEST = 0.05
_LEAST_SHARE_OF_RANGE = 0.00002


@dataclass(frozen=True)
class StoppingRule:
    error: float | None  # None for the default
    z: float
    max_evals: int | None
    seed: int

    def shortfall(
        self, values: FloatArray, variances: FloatArray, ranges: FloatArray, noise: FloatArray
    ) -> FloatArray:
        """The widest interval over the allowed error, for (..., c, players) estimates.

        `ranges` are the outputs', and no error is asked for below the model's rounding `noise`.
        """
        allowed = np.clip(
            _SHARE_OF_LARGEST * np.abs(values).max(axis=-1),
            _LEAST_SHARE_OF_RANGE * ranges,
            SHARE_OF_RANGE * ranges,
        )
        allowed = np.maximum(allowed if self.error is None else self.error, noise + 1e-150)
        return np.asarray((self.z * np.sqrt(variances.max(axis=-1)) / allowed).max(axis=-1))
