"""The mean of several models."""

from functools import cached_property
from typing import Any

import numpy as np

from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.adapters.base import PROBABILITY, Adapter
from xplain_cli.models.components import Decomposition, mean
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.pipelines import decompose_member
from xplain_cli.models.structure import unroll


class MeanOfModels(Adapter):
    @cached_property
    def _members(self) -> list[tuple[list[Any], Adapter]]:
        return [(steps, adapter_for(final)) for steps, final in map(unroll, self.estimator.members)]

    @property
    def _first(self) -> Adapter:
        return self._members[0][1]

    @property
    def description(self) -> str:
        kinds = dict.fromkeys(adapter.description for _, adapter in self._members)
        return f"the mean of {len(self._members)} models ({', '.join(kinds)})"

    def notices(self) -> list[str]:
        return self._first.notices()

    @cached_property
    def classes(self) -> list[Any] | None:
        return self._first.classes

    @property
    def multilabel(self) -> bool:
        return self._first.multilabel

    def scale(self, raw: bool) -> str:
        """The mean comes after each model's link, so there is no one raw score."""
        return self._first.scale(False)

    def _is_binary(self, outputs: int) -> bool:
        return outputs == 2 == len(self.classes or ()) and not self.multilabel

    def scores(self, rows: Any, scale: str) -> Any:
        found = []
        for steps, adapter in self._members:
            own = rows.copy()  # A step may write to its input.
            for step in steps:
                own = step.transform(own)
            scores = np.asarray(adapter.scores(own, scale), float).reshape(rows.shape[0], -1)
            found.append(scores[:, 1:] if self._is_binary(scores.shape[1]) else scores)
        return np.mean(found, axis=0)

    def decompose(self, scale: str) -> Decomposition | None:
        parts = []
        for member in self.estimator.members:
            names, width = model_inputs(member)
            if (part := decompose_member(member, scale, names or [""] * (width or 0))) is None:
                return None
            is_binary = scale == PROBABILITY and self._is_binary(part.outputs)
            parts.append(part.affine([[0], [1]]) if is_binary else part)
        return mean(parts)

    def seconds_per_row(self) -> float:
        return sum(adapter.seconds_per_row() for _, adapter in self._members)


ADAPTER = MeanOfModels
