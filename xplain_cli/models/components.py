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

from xplain_cli.core.arrays import Array
from xplain_cli.models import links
from xplain_cli.models.heads import Head
from xplain_cli.models.links import Link
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.trees import TreeEnsemble

Step = Callable[[Any], Any]


@dataclass(frozen=True)
class Component:
    """Of `body`, only the trees or weights count here: the rest is in the other fields."""

    body: TreeEnsemble | LinearTerms | Head
    mix: Array  # (outputs of the body, sums)
    steps: tuple[Step, ...]  # from the rows to the body's features; equal steps are run once
    sources: Array | None  # the column of the rows behind each feature; None: the same column
    absent: float  # what an entry left out of a sparse matrix means

    @property
    def features(self) -> Array:
        """Those that the body reads."""
        if isinstance(self.body, LinearTerms):
            return np.arange(len(self.body.weights))
        if isinstance(self.body, Head):
            return np.arange(self.body.width)
        tested = [tree.feature[tree.left >= 0] for tree in self.body.trees]
        return np.unique(np.concatenate([[0], *tested]).astype(np.intp))


@dataclass(frozen=True)
class Decomposition:
    components: tuple[Component, ...]
    intercept: Array  # (sums,)
    outputs: int
    link: Link | None = None

    @classmethod
    def of(cls, body: TreeEnsemble | LinearTerms | Head, absent: float = 0.0) -> "Decomposition":
        """The plain sum of one set of trees or terms."""
        sums, steps = len(body.intercept), (body.recode,) if body.recode else ()
        component = Component(body, np.eye(sums), steps, body.sources, absent)
        return cls((component,), np.asarray(body.intercept, float), sums)

    @property
    def is_plain(self) -> bool:
        """Whether it is only trees and linear terms."""
        return self.link is None and not any(isinstance(e.body, Head) for e in self.components)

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
        mixed = tuple(replace(each, mix=each.mix @ matrix) for each in self.components)
        return Decomposition(mixed, self.intercept @ matrix + offset, outputs)

    def behind(self, steps: Sequence[Step], sources: Array | int) -> "Decomposition":
        """Run `steps` first. `sources` is the input behind each column they give, or all."""

        def moved(part: Component) -> Component:
            own = np.arange(part.features[-1] + 1) if part.sources is None else part.sources
            found = np.full(len(own), sources) if isinstance(sources, int) else sources[own]
            return replace(part, steps=(*steps, *part.steps), sources=found)

        return replace(self, components=tuple(map(moved, self.components)))


def summed_weights(components: Sequence[Component]) -> Array:
    """(features, sums), for linear components that read the same features."""
    weights = [
        each.body.weights @ each.mix for each in components if isinstance(each.body, LinearTerms)
    ]
    return np.asarray(np.sum(weights, axis=0))


def side_by_side(parts: Sequence[Decomposition]) -> Decomposition:
    """The outputs of all the parts, one part after another."""
    sizes = [len(part.intercept) for part in parts]
    places = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    components = tuple(
        replace(component, mix=component.mix @ place)
        for part, place in zip(parts, places, strict=True)
        for component in part.components
    )
    own = [part.link for part in parts]
    if all(link is None for link in own) or len(parts) == 1 or set(own) == {links.sigmoid}:
        link = own[0]
    else:
        link = links.side_by_side(own, sizes)
    intercept = np.concatenate([part.intercept for part in parts])
    return Decomposition(components, intercept, sum(part.outputs for part in parts), link)


def weighted_sum(parts: Sequence[Decomposition], matrices: Sequence[Array]) -> Decomposition:
    """Σ part @ matrix. All the parts that have no link share one sum for each output."""
    pairs = list(zip(parts, matrices, strict=True))
    linked = [(part, matrix) for part, matrix in pairs if part.link is not None]
    if plain := [part.affine(matrix) for part, matrix in pairs if part.link is None]:
        components = tuple(component for part in plain for component in part.components)
        intercept = np.sum([part.intercept for part in plain], axis=0)
        linked.append(
            (Decomposition(components, intercept, len(intercept)), np.eye(len(intercept)))
        )
    together = side_by_side([part for part, _ in linked])
    return together.affine(np.vstack([matrix for _, matrix in linked]))


def mean(parts: Sequence[Decomposition], weights: Sequence[float] | None = None) -> Decomposition:
    shares = np.ones(len(parts)) if weights is None else np.asarray(weights, float)
    identity = np.eye(parts[0].outputs)
    return weighted_sum(parts, [identity * share for share in shares / shares.sum()])
