"""The adapter for a predictor with steps on its output, or with names given to its classes.

A step is a calibration, the inverse of a transform of the target, or the user's function. Each is
one more link, so a sum stays a sum.
"""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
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
        """The predictor's notices, unless its classes had no labels and have been given some."""
        is_named_here = self.stores_labels and not self.inner.stores_labels
        return [] if is_named_here else self.inner.notices()

    @property
    def stores_labels(self) -> bool:
        return bool(self.estimator.labels) or self.inner.stores_labels

    @cached_property
    def _labels(self) -> list[Any] | None:
        """The classes that were named, or else the predictor's. A calibration implies two."""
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
        """The class of each output. A function of the second's score says nothing of the first."""
        labels = self._labels
        if not labels:
            return labels
        return list(labels[1:] if self._ends_in_function and self._is_binary else labels)

    @property
    def only_ranks(self) -> bool:
        """Whether the scores are still a ranker's. Steps may have made estimates of them."""
        return not self._steps and self.inner.only_ranks

    def decision_threshold(self) -> float | None:
        return None if self._steps else self.inner.decision_threshold()

    def scale(self, raw: bool) -> str:
        if not self._steps:
            inner_scale = self.inner.scale(raw)
            return PROBABILITY if inner_scale == VALUE and self.estimator.labels else inner_scale
        if raw:
            return RAW
        return PROBABILITY if isinstance(self._steps[-1], Calibration) else VALUE

    def _inner_scale(self, scale: str) -> str:
        """The predictor's own scale, on which the steps begin."""
        first = self._steps[0] if self._steps else None
        return self.inner.scale(scale == RAW or getattr(first, "on_raw_score", False))

    def _applies_steps(self, scale: str) -> bool:
        return scale != RAW and bool(self._steps)

    def scores(self, rows: Any, scale: str) -> Any:
        scores = self.inner.scores(rows, self._inner_scale(scale))
        if not self._applies_steps(scale):
            if scale == PROBABILITY and self.inner.classes is None:
                self._check_probabilities(np.asarray(scores, float).reshape(rows.shape[0], -1))
            return scores
        outputs = np.asarray(scores, float).reshape(rows.shape[0], -1).T
        return self._link(outputs[-1:] if self._is_binary else outputs).T

    def _check_probabilities(self, scores: FloatArray) -> None:
        """Refuse (rows, outputs) scores that are not a probability for each class named."""
        outputs = scores.shape[1]
        fits = outputs == len(self._labels or ()) or (self._is_binary and outputs == 1)
        if not fits or scores.min() < -1e-6 or scores.max() > 1 + 1e-6:
            raise ModelError(
                "The model does not give a probability for each of the classes named",
                f"leave out {option('classes')}",
            )

    @cached_property
    def _link(self) -> links.Link:
        """All the steps, one after another, as one link."""
        link = None
        for place, step in enumerate(self._steps):
            link = links.chain(link, self._link_of(step, place))
        assert link is not None
        return link

    def _link_of(self, step: Any, place: int) -> links.Link:
        """The step at this place among the steps, as a link."""
        if isinstance(step, Inverse):
            return partial(_apply, partial(_inverse, step.transformer))
        if isinstance(step, Calibration):
            return self._calibration_link(step, is_first=place == 0)
        if isinstance(step, np.ufunc):
            return step
        takes_both = self._is_binary and _takes_both_classes(step)
        function = partial(_on_both_classes, step) if takes_both else step
        return partial(_apply, function, chunk_rows=self.estimator.chunk_rows)

    def _calibration_link(self, step: Calibration, is_first: bool) -> links.Link:
        curve = step.calibrator
        # For a predictor that has no raw score, the log-odds of its probability stand in.
        needs_log_odds = step.on_raw_score and is_first and self.inner.scale(True) != RAW
        before = links.log_odds(None, _LEAST) if needs_log_odds else None
        if is_a(curve, "IsotonicRegression"):
            return links.chain(before, links.Isotonic(curve.X_thresholds_, curve.y_thresholds_))
        if is_a(curve, "LogisticRegression"):
            line = links.affine(curve.coef_, curve.intercept_)
            return links.chain(links.chain(before, line), links.sigmoid)
        return links.chain(before, partial(_apply, curve.predict))

    def decompose(self, scale: str) -> Decomposition | None:
        form = self.inner.decompose(self._inner_scale(scale))
        if form is None or not self._applies_steps(scale):
            return form
        if self._is_binary and form.outputs == 2:
            form = form.affine([[0], [1]])
        for place, step in enumerate(self._steps):
            if isinstance(step, Inverse):
                form = inverted(form, step.transformer)
            else:
                form = form.then(self._link_of(step, place))
        return form

    def has_link(self) -> bool:
        """Whether the raw scores are a plain sum, followed by the predictor's link or by steps."""
        if self.inner.scale(True) != self.inner.scale(False) or not self._steps:
            return self.inner.has_link()
        form = self.inner.decompose(self.inner.scale(True))
        return form is not None and form.is_plain

    # The rows reach the predictor as they are, and an offset is added before the steps.

    def as_numbers(self, rows: Any) -> Any:
        return self.inner.as_numbers(rows)

    def absent_value(self) -> float | None:
        return self.inner.absent_value()

    def link_after_offset(self) -> links.Link | None:
        inner_link = self.inner.link_after_offset()
        if not self._steps:
            return inner_link
        return links.chain(None if self._inner_scale(VALUE) == RAW else inner_link, self._link)

    def raw_with_offset(self, rows: Any, offset: FloatArray) -> FloatArray:
        return self.inner.raw_with_offset(rows, offset)

    def decompose_before_offset(self) -> Decomposition | None:
        return self.inner.decompose_before_offset()


def _apply(function: Any, sums: FloatArray, chunk_rows: int | None = None) -> FloatArray:
    """Call the user's function as a link, on (outputs, ...) sums.

    The function is given them as (rows, outputs) in float64, at most `chunk_rows` at a time.
    """
    outputs = np.array(sums.reshape(len(sums), -1).T, float)
    call = partial(call_model, partial(called, function), may_fail_by_chance=True)
    finished = in_chunks(call, outputs, chunk_rows)
    return np.asarray(finished, sums.dtype).T.reshape(-1, *sums.shape[1:])


def _inverse(transformer: Any, outputs: FloatArray) -> Any:
    return pd.DataFrame(transformer.inverse_transform(outputs.reshape(len(outputs), -1)))


def _takes_both_classes(function: Any) -> bool:
    """Whether the function fails on one column, and so must want both of `predict_proba`'s."""
    try:
        with model_code():
            called(function, np.array([[0.2], [0.4], [0.7]]))
    except ModelError:
        return True
    return False


def _on_both_classes(function: Any, second: FloatArray) -> Any:
    """The last output of a function of both classes' probabilities, given only the second's."""
    return called(function, np.column_stack([1 - second, second]))[:, -1]
