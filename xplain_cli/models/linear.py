"""Carry a linear model's coefficients back through linear steps that mix columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.arrays import Array
from xplain_cli.models.structure import is_a, library_of
from xplain_cli.models.trees import UnsupportedModel

_AFFINE = (
    "_BasePCA",
    "TruncatedSVD",
    "FastICA",
    "FactorAnalysis",
    "BaseRandomProjection",
    "LinearDiscriminantAnalysis",
    "SelectorMixin",
    "StandardScaler",
    "RobustScaler",
)
_WIDEST = 3000


def coefficients_after(steps: Sequence[Any], weights: Array) -> Array:
    """The coefficients of `steps` followed by `weights`, as (inputs, outputs)."""
    for step in reversed(steps):
        unclipped = is_a(step, "MinMaxScaler", "MaxAbsScaler") and not getattr(step, "clip", False)
        affine = library_of(step) == "sklearn" and (unclipped or is_a(step, *_AFFINE))
        if not affine or step.n_features_in_ > _WIDEST:
            raise UnsupportedModel(f"its {type(step).__name__} step mixes columns")
        basis: Any = np.eye(step.n_features_in_ + 1, step.n_features_in_, -1)
        if hasattr(step, "feature_names_in_"):
            basis = pd.DataFrame(basis, columns=step.feature_names_in_)
        images = np.asarray(step.transform(basis), float)
        weights = (images[1:] - images[0]) @ weights
    return weights
