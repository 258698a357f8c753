"""The mean of several models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import XplainError
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.adapters.base import PROBABILITY, Adapter
from xplain_cli.models.adapters.delegating import Delegating
from xplain_cli.models.components import Decomposition, mean
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.links import Link
from xplain_cli.models.pipelines import behind_steps
from xplain_cli.models.structure import unroll


@dataclass(frozen=True)
class _Member:
    """One of the models: its own steps, and the adapter of the estimator after them."""

    model: Any
    steps: list[Any]
    adapter: Adapter

    @classmethod
    def of(cls, model: Any) -> "_Member":
        steps, final = unroll(model)
        return cls(model, steps, adapter_for(final))

    def prepared(self, rows: Any) -> Any:
        """The rows after the member's steps, as its estimator takes them."""
        rows = rows.copy()  # A step may write to its input.
        for step in self.steps:
            rows = step.transform(rows)
        return rows

    def behind_steps(self, form: Decomposition) -> Decomposition:
        """The form of the whole member, from the `form` of its estimator."""
        names, width = model_inputs(self.model)
        return behind_steps(form, self.steps, names or [""] * (width or 0))


class MeanOfModels(Delegating):
    """The models have the same classes and kind of output, so the first speaks for all on those."""

    @cached_property
    def _members(self) -> list[_Member]:
        return [_Member.of(model) for model in self.estimator.members]

    @property
    def inner(self) -> Adapter:
        return self._members[0].adapter

    @property
    def description(self) -> str:
        kinds = dict.fromkeys(member.adapter.description for member in self._members)
        return f"the mean of {len(self._members)} models ({', '.join(kinds)})"

    @property
    def stores_labels(self) -> bool:
        return any(member.adapter.stores_labels for member in self._members)

    @property
    def only_ranks(self) -> bool:
        return any(member.adapter.only_ranks for member in self._members)

    def decision_threshold(self) -> None:
        return None  # A member's was chosen for that member's own scores.

    def scale(self, raw: bool) -> str:
        """The members' usual scale. The mean comes after their links, so it has no raw score."""
        return self.inner.scale(False)

    def has_link(self) -> bool:
        return False

    def _is_binary(self, outputs: int) -> bool:
        """Whether a member's outputs are for two classes, so that the second alone will do."""
        return outputs == 2 and len(self.classes or ()) == 2 and not self.multilabel

    def scores(self, rows: Any, scale: str) -> Any:
        by_member = []
        for member in self._members:
            answer = member.adapter.scores(member.prepared(rows), scale)
            scores = np.asarray(answer, float).reshape(rows.shape[0], -1)
            by_member.append(scores[:, 1:] if self._is_binary(scores.shape[1]) else scores)
        return np.mean(by_member, axis=0)

    def decompose(self, scale: str) -> Decomposition | None:
        forms = []
        for member in self._members:
            form = member.adapter.decompose(scale)
            if form is None:
                return None
            form = member.behind_steps(form)
            is_binary = scale == PROBABILITY and self._is_binary(form.outputs)
            forms.append(form.affine([[0], [1]]) if is_binary else form)
        return mean(forms)

    def offsets_in_training(self) -> list[str]:
        return max((member.adapter.offsets_in_training() for member in self._members), key=len)

    def may_need_offset(self) -> bool:
        return any(member.adapter.may_need_offset() for member in self._members)

    def link_after_offset(self) -> Link | None:
        """The members' common link, if an offset to each of them amounts to one to their mean.

        That holds with no link, and for exp: mean(exp(raw + offset)) is
        exp(log(mean(exp(raw))) + offset).
        """
        member_links = {member.adapter.link_after_offset() for member in self._members}
        if member_links not in ({None}, {np.exp}):
            raise self.takes_no_offset()
        return member_links.pop()

    def takes_no_offset(self) -> XplainError:
        return XplainError(
            "The mean of these models has no single raw score that xplain can add an offset to",
            "add it in a Python function, and give that as score.py:predict",
        )

    def raw_with_offset(self, rows: Any, offset: FloatArray) -> FloatArray:
        """(rows,) the score that `link_after_offset` turns into the members' mean output."""
        raw_scores = [
            member.adapter.raw_with_offset(member.prepared(rows), offset)
            for member in self._members
        ]
        if self.link_after_offset() is None:
            return np.asarray(np.mean(raw_scores, axis=0))
        return np.asarray(np.logaddexp.reduce(raw_scores, axis=0) - np.log(len(raw_scores)))

    def decompose_before_offset(self) -> Decomposition | None:
        link = self.link_after_offset()
        forms = []
        for member in self._members:
            form = member.adapter.decompose_before_offset()
            if form is None:
                return None
            forms.append(member.behind_steps(form).then(link))
        return mean(forms).then(None if link is None else np.log)

    def seconds_per_row(self) -> float:
        return sum(member.adapter.seconds_per_row() for member in self._members)
