"""A model in the form g(f(x)): a few sums f of trees, linear terms and heads, and a cheap link g.

Adapters state this form, and the model-specific algorithms work from it alone. It is never trusted
as read: every run compares it with the model's own predict.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.models.heads import Head
from xplain_cli.models.links import Link
from xplain_cli.models.trees import TreeEnsemble


@dataclass(frozen=True)
class LinearTerms:
    """`intercept` plus features times `weights`. `recode` and `sources` are as for trees."""

    weights: FloatArray  # (features, sums)
    intercept: FloatArray  # (sums,)
    recode: Callable[[Any], Any] | None = None  # may give a sparse matrix
    sources: IndexArray | None = None


@dataclass(frozen=True)
class LinkedSum:
    """The model's outputs are link(trees + terms + heads). Any of the four may be absent."""

    trees: TreeEnsemble | None = None
    terms: LinearTerms | None = None
    link: Link | None = None
    heads: tuple[
        tuple[Head, FloatArray], ...
    ] = ()  # each with a matrix from its outputs to the sums
    constant: FloatArray | float = 0.0  # the intercept, if there are only heads

    @property
    def is_plain(self) -> bool:
        """Whether its Shapley values have a closed form."""
        return self.link is None and not self.heads
