"""A block's columns as a model's trees see them."""

import numpy as np

from xplain_cli.arrays import Array
from xplain_cli.games.blocks import Block
from xplain_cli.models.trees import TreeEnsemble


def tested_numbers(ensemble: TreeEnsemble, block: Block, features: Array) -> Array:
    """(features, rows), with NaN for whatever the trees count as missing."""
    if ensemble.recode is None:
        numbers = block.numbers(features)
    else:
        numbers = ensemble.recode(block.whole()).T[features]
    if ensemble.tiny:
        numbers = np.where(np.abs(numbers) <= ensemble.tiny, 0.0, numbers.astype(float))
        zero_is_missing = np.isin(features, list(ensemble.zero_is_missing))
        numbers[(numbers == 0) & zero_is_missing[:, None]] = np.nan
    return numbers
