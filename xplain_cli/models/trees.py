"""One form for every library's trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask


class UnsupportedModel(Exception):
    """The model is not a plain sum of trees or terms. The message says why."""


@dataclass(frozen=True)
class Tree:
    """Arrays by node, the root first. A leaf has `left` < 0.

    A row goes left if its value is at most `threshold` or, at a node in `categories`, is one of
    the listed codes. NaN goes where `missing_left` says.
    """

    left: IndexArray
    right: IndexArray
    feature: IndexArray
    threshold: FloatArray
    missing_left: Mask
    value: FloatArray  # (nodes, outputs of this tree)
    first_output: int = 0  # the ensemble's output that the first column of `value` adds to
    categories: dict[int, Sequence[int]] = field(default_factory=dict)
    cover: FloatArray | None = (
        None  # the number or weight of the training rows that reached each node
    )


@dataclass(frozen=True)
class TreeEnsemble:
    """A model whose output is `intercept` plus the leaves that a row reaches.

    Every tree has the same number of outputs, and its `first_output` is a multiple of that number.
    """

    trees: list[Tree]
    intercept: FloatArray  # (outputs,)
    single_precision: bool  # the model rounds its input to float32
    tolerance: float = 1e-9  # the relative error of the model's own sum
    # Maps the model's input to the (rows, features) numbers that its trees test.
    recode: Callable[[object], FloatArray] | None = None
    zero_is_missing: frozenset[int] = frozenset()  # features whose zeros go where blanks do
    tiny: float = 0.0  # values no larger than this act as zero
    sources: IndexArray | None = None  # the input column behind each feature; None: the same column
    saw_blanks: frozenset[int] = frozenset()  # features that show signs of blanks in training

    @property
    def roots(self) -> IndexArray:
        """The number of each tree's root, with the nodes numbered through all the trees."""
        return np.cumsum([0] + [len(tree.left) for tree in self.trees[:-1]])

    def joined(self, field: str) -> Array:
        """One of `Tree`'s arrays, for all the trees end to end. Children are not renumbered."""
        return np.concatenate([getattr(tree, field) for tree in self.trees])
