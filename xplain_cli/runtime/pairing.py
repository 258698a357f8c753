"""Set the second of two compared models to explain the first one's classes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.text import names, option
from xplain_cli.engine import Engine

# Two models' classes are taken for the same one only if their scores correlate by more than this.
_LEAST_CORRELATION = 0.3
_FEWEST_ROWS = 5  # for a correlation to mean anything


def comparable(first: Engine, other: Engine, frames: list[pd.DataFrame]) -> Engine:
    """Return the second engine with the first one's class labels, or raise if they cannot match.

    If one model has the classes 0, 1, ... and the other has names, as when only one was trained on
    encoded labels, they are matched by their scores on `frames`. Those hold some rows, as each
    model reads them.
    """
    if first.model.scale != other.model.scale and len(first.labels) == len(other.labels):
        raise XplainError(
            f"The models' scales differ: {first.model.scale} and {other.model.scale}",
            f"{'leave out' if first.options.raw else 'try'} {option('raw')}",
        )
    if set(first.labels) == set(other.labels):
        return other
    codes = [str(code) for code in range(len(first.labels))]
    first_classes = _listed_classes(first)
    other_classes = _listed_classes(other)
    if len(other.labels) != len(codes) or codes not in (first.labels, other.labels):
        raise XplainError(
            f"The models have different classes: {first_classes}, against {other_classes}",
            "compare models that were trained on the same labels",
        )
    partners = _partners(first, other, frames)
    if partners is None:
        doubt(
            "classes",
            f"The predictions do not show which of the classes {first_classes} is which of "
            f"{other_classes}. Name the numbered ones with {option('classes')}, "
            "in that model's own .toml file.",
        )
    labels = [first.labels[index] for index in partners or range(len(codes))]
    notice(
        f"The second model's classes {other_classes} are taken for {names(labels)}, in that order."
    )
    return replace(other, labels=labels)


def _listed_classes(engine: Engine) -> str:
    return "none" if engine.labels == [None] else names(engine.labels)


def _partners(first: Engine, other: Engine, frames: list[pd.DataFrame]) -> list[int] | None:
    """For each class of the second model, the first's class whose scores correlate most with it.

    Returns None if that gives no clear one-to-one match.
    """
    first_frame, other_frame = frames
    first_scores = first.model.predict(first_frame)
    other_scores = other.model.predict(other_frame)
    if len(first_scores) < _FEWEST_ROWS:
        return None
    all_vary = np.ptp(first_scores, axis=0).all() and np.ptp(other_scores, axis=0).all()
    if not all_vary:
        return None
    classes = first_scores.shape[1]
    correlations = np.corrcoef(other_scores.T, first_scores.T)[:classes, classes:]
    best = correlations.argmax(axis=1).tolist()
    is_clear = len(set(best)) == len(best) and correlations.max(axis=1).min() > _LEAST_CORRELATION
    return best if is_clear else None
