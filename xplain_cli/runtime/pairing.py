"""Set the second of two compared models to explain the first one's classes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import doubt, notice
from xplain_cli.core.text import names, option
from xplain_cli.engine import Engine

_LEAST_CORRELATION = 0.3


def comparable(first: Engine, other: Engine, frames: list[pd.DataFrame]) -> Engine:
    """The second model under the first one's labels. `frames` are some rows, as each reads them."""
    if first.model.scale != other.model.scale and len(first.labels) == len(other.labels):
        raise XplainError(
            f"The models' scales differ: {first.model.scale} and {other.model.scale}",
            f"{'leave out' if first.options.raw else 'try'} {option('raw')}",
        )
    if set(first.labels) == set(other.labels):
        return other
    codes = [str(code) for code in range(len(first.labels))]
    one, two = ("none" if each.labels == [None] else names(each.labels) for each in (first, other))
    if len(other.labels) != len(codes) or codes not in (first.labels, other.labels):
        raise XplainError(
            f"The models have different classes: {one}, against {two}",
            "compare models that were trained on the same labels",
        )
    if (partners := _partners(first, other, frames)) is None:
        doubt(
            "classes",
            f"The predictions do not show which of the classes {one} is which of {two}. Name the "
            f"numbered ones with {option('classes')}, in that model's own .toml file.",
        )
    labels = [first.labels[index] for index in partners or range(len(codes))]
    notice(f"The second model's classes {two} are taken for {names(labels)}, in that order.")
    return replace(other, labels=labels)


def _partners(first: Engine, other: Engine, frames: list[pd.DataFrame]) -> list[int] | None:
    """For each class of the second, the first's whose scores follow it, if that is clear."""
    ours, theirs = (e.model.predict(rows) for e, rows in zip((first, other), frames, strict=True))
    if len(ours) < 5 or not (np.ptp(ours, axis=0).all() and np.ptp(theirs, axis=0).all()):
        return None
    correlations = np.corrcoef(theirs.T, ours.T)[: ours.shape[1], ours.shape[1] :]
    best = correlations.argmax(axis=1).tolist()
    is_clear = len(set(best)) == len(best) and correlations.max(axis=1).min() > _LEAST_CORRELATION
    return best if is_clear else None
