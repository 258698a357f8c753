"""Whether a model's preprocessing keeps the order of a column's values.

Only steps that are known to be monotone count. Trying a step on some values could not show that it
never turns back between them.
"""

from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.models.chain.steps import Fill, Rebuild, Zeros
from xplain_cli.models.libraries import LIKE_SCIKIT_LEARN
from xplain_cli.models.lineage import Lineages, LineageTracer
from xplain_cli.models.model import Model
from xplain_cli.models.structure import ONE_TO_ONE, is_a, library_of, unroll

# These hand columns on as they are, or to inner steps, which are judged by themselves.
_ROUTING = (
    "Pipeline",
    "ColumnTransformer",
    "FeatureUnion",
    "FrozenEstimator",
    "SelectorMixin",
    "MissingIndicator",
)
_MONOTONE_FUNCTIONS = (np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt, np.arcsinh, np.tanh)


def keeps_order(model: Model, column: int) -> bool:
    """Whether every step that this input column passes through is monotone."""
    steps, final = unroll(model.estimator)
    tracer = _StepsOfColumn(len(model.columns), column)
    tracer.into_estimator(final, tracer.through_all(steps, tracer.inputs))
    return all(_is_monotone(step) for step in tracer.steps)


class _StepsOfColumn(LineageTracer):
    """Lists the steps that one input column, or a column made from it, is given to."""

    def __init__(self, width: int, column: int) -> None:
        super().__init__(width)
        self._column = column
        self.steps: list[Any] = []

    def through(self, step: Any, lineages: Lineages) -> Lineages:
        entering = lineages if isinstance(lineages, list) else [lineages]
        if any(lineage.source == self._column for lineage in entering):
            self.steps.append(step)
        return super().through(step, lineages)


def _is_monotone(step: Any) -> bool:
    """Whether the step itself is known to keep the order of each column's values."""
    if isinstance(step, str | Rebuild | Fill | Zeros):
        return True
    if library_of(step) not in LIKE_SCIKIT_LEARN:
        return False
    if is_a(step, "FunctionTransformer"):
        return step.func is None or step.func in _MONOTONE_FUNCTIONS
    if is_a(step, "SimpleImputer"):
        # An imputer that takes a number for a blank moves that number out of its place.
        return bool(pd.isna(step.missing_values))
    if is_a(step, "KBinsDiscretizer"):
        return bool(step.encode == "ordinal")
    return is_a(step, *ONE_TO_ONE, *_ROUTING)
