"""The parts from which adapters build a model's link over sums, and how wrappers combine them.

A component is one fitted set of trees or coefficients, or one head. The sums are

    intercept + Σ over components of  body(steps(rows)) @ mix

and the model's outputs are link(sums). While there is no link, any affine map of the outputs
(a mean, a rescaled target, Platt's slope) goes into `mix`, so that the sums stay few.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.models import links
from xplain_cli.models.heads import Head
from xplain_cli.models.links import Link
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.trees import TreeEnsemble

Transform = Callable[[Any], Any]  # from rows to rows, such as a step's `transform`


@dataclass(frozen=True)
class Component:
    """One body's share of the sums: `body(steps(rows)) @ mix`.

    Only the body's trees or weights count. Its `recode` and `sources` have moved to the fields
    here, and its intercept to the `Decomposition`.
    """

    body: TreeEnsemble | LinearTerms | Head
    mix: FloatArray  # (outputs of the body, sums)
    steps: tuple[Transform, ...]  # from the rows to the body's features; equal steps are run once
    sources: IndexArray | None  # the column of the rows behind each feature; None: the same column
    absent: float  # what an entry left out of a sparse matrix means

    @property
    def features(self) -> IndexArray:
        """The sorted positions of the features that the body reads. Trees always include 0."""
        if isinstance(self.body, LinearTerms):
            return np.arange(len(self.body.weights))
        if isinstance(self.body, Head):
            return np.arange(self.body.width)
        tested = [tree.feature[tree.left >= 0] for tree in self.body.trees]
        return np.unique(np.concatenate([[0], *tested]).astype(np.intp))


@dataclass(frozen=True)
class Decomposition:
    """A model's form: its `outputs` are link(intercept + the sum of its components)."""

    components: tuple[Component, ...]
    intercept: FloatArray  # (sums,)
    outputs: int
    link: Link | None = None

    @classmethod
    def of(cls, body: TreeEnsemble | LinearTerms | Head, absent: float = 0.0) -> "Decomposition":
        """The form of one body alone, with no link."""
        sums = len(body.intercept)
        steps = (body.recode,) if body.recode else ()
        component = Component(body, np.eye(sums), steps, body.sources, absent)
        return cls((component,), np.asarray(body.intercept, float), sums)

    @property
    def is_plain(self) -> bool:
        """Whether it is only trees and linear terms."""
        has_head = any(isinstance(part.body, Head) for part in self.components)
        return self.link is None and not has_head

    def then(self, link: Link | None, outputs: int | None = None) -> "Decomposition":
        """Follow the outputs with a link, which keeps their number unless it gives `outputs`."""
        if link is None:
            return self
        return replace(self, link=links.chain(self.link, link), outputs=outputs or self.outputs)

    def affine(self, matrix: Any, offset: Any = 0.0) -> "Decomposition":
        """The outputs times `matrix` (outputs by new outputs, or a number), plus `offset`."""
        matrix = np.asarray(matrix if np.ndim(matrix) else matrix * np.eye(self.outputs), float)
        outputs = matrix.shape[1]
        offset = np.zeros(outputs) + offset
        if np.array_equal(matrix, np.eye(self.outputs)) and not offset.any():
            return self
        if self.link is not None:
            return self.then(links.affine(matrix, offset), outputs)
        mixed = tuple(replace(part, mix=part.mix @ matrix) for part in self.components)
        return Decomposition(mixed, self.intercept @ matrix + offset, outputs)

    def behind(self, steps: Sequence[Transform], sources: IndexArray | int) -> "Decomposition":
        """The same form with `steps` run first.

        `sources` is the input behind each column that they give, or the one input behind all.
        """

        def moved(part: Component) -> Component:
            columns = np.arange(part.features[-1] + 1) if part.sources is None else part.sources
            if isinstance(sources, int):
                inputs = np.full(len(columns), sources)
            else:
                inputs = sources[columns]
            return replace(part, steps=(*steps, *part.steps), sources=inputs)

        return replace(self, components=tuple(map(moved, self.components)))


def summed_weights(components: Sequence[Component]) -> FloatArray:
    """The total (features, sums) weights of linear components that read the same features."""
    weights = [
        part.body.weights @ part.mix for part in components if isinstance(part.body, LinearTerms)
    ]
    return np.asarray(np.sum(weights, axis=0))


def side_by_side(parts: Sequence[Decomposition]) -> Decomposition:
    """One form that gives the outputs of all the parts, one part after another."""
    sizes = [len(part.intercept) for part in parts]
    # For each part, the matrix that moves its sums to their places among all the sums.
    placings = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    components = tuple(
        replace(component, mix=component.mix @ placing)
        for part, placing in zip(parts, placings, strict=True)
        for component in part.components
    )
    part_links = [part.link for part in parts]
    has_no_link = all(link is None for link in part_links)
    # The sigmoid acts on each sum by itself, so one call serves all the parts.
    if has_no_link or len(parts) == 1 or set(part_links) == {links.sigmoid}:
        link = part_links[0]
    else:
        link = links.side_by_side(part_links, sizes)
    intercept = np.concatenate([part.intercept for part in parts])
    return Decomposition(components, intercept, sum(part.outputs for part in parts), link)


def weighted_sum(parts: Sequence[Decomposition], matrices: Sequence[FloatArray]) -> Decomposition:
    """The form of Σ part @ matrix, where each matrix is (the part's outputs, new outputs).

    All the parts that have no link share one sum for each output.
    """
    pairs = list(zip(parts, matrices, strict=True))
    linked = [(part, matrix) for part, matrix in pairs if part.link is not None]
    plain = [part.affine(matrix) for part, matrix in pairs if part.link is None]
    if plain:
        components = tuple(component for part in plain for component in part.components)
        intercept = np.sum([part.intercept for part in plain], axis=0)
        total = Decomposition(components, intercept, len(intercept))
        linked.append((total, np.eye(total.outputs)))
    together = side_by_side([part for part, _ in linked])
    return together.affine(np.vstack([matrix for _, matrix in linked]))


def mean(parts: Sequence[Decomposition], weights: Sequence[float] | None = None) -> Decomposition:
    """The form of the weighted mean of the parts' outputs."""
    shares = np.ones(len(parts)) if weights is None else np.asarray(weights, float)
    identity = np.eye(parts[0].outputs)
    return weighted_sum(parts, [identity * share for share in shares / shares.sum()])
