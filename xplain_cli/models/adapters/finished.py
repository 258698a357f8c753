"""A predictor with steps on its output. Each is one more link, so a sum stays a sum."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import ModelError
from xplain_cli.core.text import option
from xplain_cli.models import links
from xplain_cli.models.adapters import adapter_for
from xplain_cli.models.adapters.base import PROBABILITY, RAW, VALUE, Adapter
from xplain_cli.models.adapters.delegating import Delegating
from xplain_cli.models.chain.finishing import Calibration, Inverse, called
from xplain_cli.models.chunks import in_chunks
from xplain_cli.models.components import Decomposition
from xplain_cli.models.model_code import call_model, model_code
from xplain_cli.models.pipelines import inverted
from xplain_cli.models.structure import is_a

_LEAST = 1e-15  # the nearest to 0 or 1 that a probability may be, before its log-odds are taken


class FinishedModel(Delegating):
    """Of two classes, the steps get and give only the second's score."""

    @cached_property
    def inner(self) -> Adapter:
        return adapter_for(self.estimator.members[0])

    @property
    def _steps(self) -> tuple[Any, ...]:
        return tuple(self.estimator.steps)

    @property
    def description(self) -> str:
        if not self._steps:
            return self.inner.description
        return f"{self.inner.description} with steps on its output"

    def notices(self) -> list[str]:
        is_named_here = self.stores_labels and not self.inner.stores_labels
        return [] if is_named_here else self.inner.notices()

    @property
    def stores_labels(self) -> bool:
        return bool(self.estimator.labels) or self.inner.stores_labels

    @cached_property
    def _labels(self) -> list[Any] | None:
        calibrated = any(isinstance(step, Calibration) for step in self._steps)
        return self.estimator.labels or self.inner.classes or ([0, 1] if calibrated else None)

    @property
    def _is_binary(self) -> bool:
        return len(self._labels or ()) == 2 and not self.multilabel

    @property
    def _ends_in_function(self) -> bool:
        return bool(self._steps) and not isinstance(self._steps[-1], Calibration | Inverse)

    @cached_property
    def classes(self) -> list[Any] | None:
        """A function of the second class's score says nothing of the first."""
        labels = self._labels
        return labels and list(labels[1:] if self._ends_in_function and self._is_binary else labels)

    @property
    def only_ranks(self) -> bool:
        """Whether the scores are still a ranker's. Steps may have made estimates of them."""
        return not self._steps and self.inner.only_ranks

    def decision_threshold(self) -> float | None:
        return None if self._steps else self.inner.decision_threshold()

    def scale(self, raw: bool) -> str:
        if not self._steps:
            own = self.inner.scale(raw)
            return PROBABILITY if own == VALUE and self.estimator.labels else own
        if raw:
            return RAW
        return PROBABILITY if isinstance(self._steps[-1], Calibration) else VALUE

    def _start(self, scale: str) -> str:
        """The predictor's own scale, on which the steps begin."""
        first = self._steps[0] if self._steps else None
        return self.inner.scale(scale == RAW or getattr(first, "on_raw_score", False))

    def _applies_steps(self, scale: str) -> bool:
        return scale != RAW and bool(self._steps)

    def scores(self, rows: Any, scale: str) -> Any:
        scores = self.inner.scores(rows, self._start(scale))
        if not self._applies_steps(scale):
            if scale == PROBABILITY and self.inner.classes is None:
                self._check_probabilities(np.asarray(scores, float).reshape(rows.shape[0], -1))
            return scores
        outputs = np.asarray(scores, float).reshape(rows.shape[0], -1).T
        return self._link(outputs[-1:] if self._is_binary else outputs).T

    def _check_probabilities(self, scores: Array) -> None:
        fits = scores.shape[1] in (len(self._labels or ()), 1 if self._is_binary else None)
        if not fits or scores.min() < -1e-6 or scores.max() > 1 + 1e-6:
            raise ModelError(
                "The model does not give a probability for each of the classes named",
                f"leave out {option('classes')}",
            )

    @cached_property
    def _link(self) -> links.Link:
        link = None
        for place, step in enumerate(self._steps):
            link = links.chain(link, self._link_of(step, place))
        assert link is not None
        return link

    def _link_of(self, step: Any, place: int) -> links.Link:
        if isinstance(step, Inverse):
            return partial(_apply, partial(_inverse, step.transformer))
        if not isinstance(step, Calibration):
            if isinstance(step, np.ufunc):
                return step
            both = self._is_binary and _takes_both_classes(step)
            function = partial(_on_both_classes, step) if both else step
            return partial(_apply, function, chunk_rows=self.estimator.chunk_rows)
        curve = step.calibrator
        needs_log_odds = step.on_raw_score and not place and self.inner.scale(True) != RAW
        first = links.log_odds(None, _LEAST) if needs_log_odds else None
        if is_a(curve, "IsotonicRegression"):
            return links.chain(first, links.Isotonic(curve.X_thresholds_, curve.y_thresholds_))
        if is_a(curve, "LogisticRegression"):
            line = links.affine(curve.coef_, curve.intercept_)
            return links.chain(links.chain(first, line), links.sigmoid)
        return links.chain(first, partial(_apply, curve.predict))

    def decompose(self, scale: str) -> Decomposition | None:
        parts = self.inner.decompose(self._start(scale))
        if parts is None or not self._applies_steps(scale):
            return parts
        if self._is_binary and parts.outputs == 2:
            parts = parts.affine([[0], [1]])
        for place, step in enumerate(self._steps):
            if isinstance(step, Inverse):
                parts = inverted(parts, step.transformer)
            else:
                parts = parts.then(self._link_of(step, place))
        return parts

    def has_link(self) -> bool:
        if self.inner.scale(True) != self.inner.scale(False) or not self._steps:
            return self.inner.has_link()
        parts = self.inner.decompose(self.inner.scale(True))
        return parts is not None and parts.is_plain

    # The rows reach the predictor as they are, and an offset is added before the steps.

    def as_numbers(self, rows: Any) -> Any:
        return self.inner.as_numbers(rows)

    def absent_value(self) -> float | None:
        return self.inner.absent_value()

    def link_after_offset(self) -> links.Link | None:
        own = self.inner.link_after_offset()
        if not self._steps:
            return own
        return links.chain(None if self._start(VALUE) == RAW else own, self._link)

    def raw_with_offset(self, rows: Any, offset: Array) -> Array:
        return self.inner.raw_with_offset(rows, offset)

    def decompose_before_offset(self) -> Decomposition | None:
        return self.inner.decompose_before_offset()


def _apply(function: Any, sums: Array, chunk_rows: int | None = None) -> Array:
    """The user's function as a link. It gets (rows, outputs) in float64."""
    outputs = np.array(sums.reshape(len(sums), -1).T, float)
    call = partial(call_model, partial(called, function), may_fail_by_chance=True)
    finished = in_chunks(call, outputs, chunk_rows)
    return np.asarray(finished, sums.dtype).T.reshape(-1, *sums.shape[1:])


def _inverse(transformer: Any, outputs: Array) -> Any:
    return pd.DataFrame(transformer.inverse_transform(outputs.reshape(len(outputs), -1)))


def _takes_both_classes(function: Any) -> bool:
    """Whether it was written for the two columns of `predict_proba`."""
    try:
        with model_code():
            called(function, np.array([[0.2], [0.4], [0.7]]))
    except ModelError:
        return True
    return False


def _on_both_classes(function: Any, second: Array) -> Any:
    return called(function, np.column_stack([1 - second, second]))[:, -1]
