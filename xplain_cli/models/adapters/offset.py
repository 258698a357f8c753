"""A model with an exposure or an offset: link(raw score + offset)."""

from functools import cached_property
from typing import Any

import numpy as np

from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.adapters.base import RAW, Adapter
from xplain_cli.models.adapters.delegating import Delegating
from xplain_cli.models.components import Decomposition, weighted_sum
from xplain_cli.models.lineage import separable_steps
from xplain_cli.models.links import Link
from xplain_cli.models.pipelines import behind_mixing_steps
from xplain_cli.models.sums import LinearTerms


class Offset(Delegating):
    """The estimator is a `WithOffset`. Its rows have the model's columns, then the offsets'."""

    @cached_property
    def inner(self) -> Adapter:
        return adapter_for(self.estimator.final)

    @property
    def description(self) -> str:
        return f"{self.estimator.description} with an offset"

    def may_need_offset(self) -> bool:
        return False  # It has been given one.

    def seconds_per_row(self) -> float:
        return self.inner.seconds_per_row() + 1e-6 * len(self.estimator.steps)

    def _link(self, scale: str) -> Link | None:
        return None if scale == RAW else self.inner.link_after_offset()

    def scores(self, rows: Any, scale: str) -> Any:
        model = self.estimator
        inputs = model.own_columns(rows)
        offset = model.offsets(rows).sum(axis=1)
        for step in model.steps:
            inputs = step.transform(inputs)
        raw = self.inner.raw_with_offset(inputs, offset)
        link = self._link(scale)
        return raw if link is None else link(raw[None])[0]

    def decompose(self, scale: str) -> Decomposition | None:
        """The inner model's form behind its steps, plus a term of weight 1 for each offset."""
        model = self.estimator
        form = self.inner.decompose_before_offset()
        if form is None:
            return None
        # `separable` counts the first steps, which work column by column.
        separable, sources = separable_steps(model.steps, model.names[: model.width])
        form = behind_mixing_steps(form, model.steps[separable:])
        form = form.behind(
            [model.own_columns, *(step.transform for step in model.steps[:separable])],
            sources if isinstance(sources, int) else np.array(sources),
        )
        columns = np.array([column for column, _ in model.terms])
        offsets = LinearTerms(np.ones((len(columns), 1)), np.zeros(1), model.offsets, columns)
        total = weighted_sum([form, Decomposition.of(offsets)], [np.eye(1)] * 2)
        return total.then(self._link(scale))
