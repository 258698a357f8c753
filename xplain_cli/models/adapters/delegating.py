"""The base of the adapters of xplain's own wrappers: a mean, an offset, and steps on the output."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from xplain_cli.models.adapters.base import Adapter


class Delegating(Adapter, ABC):
    """Answers as its `inner` adapter does about what the outputs mean and how it was trained.

    Nothing that takes rows, describes the inputs or states the model's form is passed on. A wrapper
    changes the rows or the scores, so the inner answer would be wrong, where `Adapter`'s only says
    that it is not known. Columns, blanks and rounds are read from the inner estimator itself.
    """

    @property
    @abstractmethod
    def inner(self) -> Adapter:
        """The adapter of the estimator that is wrapped."""

    @abstractmethod
    def scores(self, rows: Any, scale: str) -> Any: ...

    def check_usable(self) -> None:
        self.inner.check_usable()

    def notices(self) -> list[str]:
        return self.inner.notices()

    @cached_property
    def classes(self) -> list[Any] | None:
        return self.inner.classes

    @property
    def stores_labels(self) -> bool:
        return self.inner.stores_labels

    @property
    def multilabel(self) -> bool:
        return self.inner.multilabel

    @property
    def only_ranks(self) -> bool:
        return self.inner.only_ranks

    def decision_threshold(self) -> float | None:
        return self.inner.decision_threshold()

    def scale(self, raw: bool) -> str:
        return self.inner.scale(raw)

    def has_link(self) -> bool:
        return self.inner.has_link()

    def offsets_in_training(self) -> list[str]:
        return self.inner.offsets_in_training()

    def may_need_offset(self) -> bool:
        return self.inner.may_need_offset()

    def seconds_per_row(self) -> float:
        return self.inner.seconds_per_row()
