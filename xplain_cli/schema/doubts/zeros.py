"""Whether XGBoost was trained with zeros as numbers or, from a sparse matrix, as blanks.

It does not store which. But where a split sends blanks one way and zeros the other, the share of
the training rows that went left shows what they were.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from xplain_cli.core.errors import ModelError
from xplain_cli.core.feedback import notice
from xplain_cli.models.chain.steps import Zeros, steps_in_front
from xplain_cli.models.memory import Shares
from xplain_cli.models.model import Model
from xplain_cli.schema.doubts.observation import (
    Memories,
    Observed,
    Place,
    observe,
    remembered_inputs,
)
from xplain_cli.schema.probing import Probe
from xplain_cli.schema.reader import Reader

_ROWS = 1000  # enough to measure a share to within 0.02
_CLEAR = 0.1  # a difference in misfit that is no accident of the trees


def takes_absent_for_blank(model: Model) -> bool:
    """Whether the model reads the entries that a sparse matrix leaves out as blanks."""
    return bool(np.isnan(model.adapter.absent_value() or 0.0))


def fits_better_turned(columns: Sequence[Observed], to_blanks: bool) -> bool:
    """Whether the columns fit far better with their zeros as blanks, or their blanks as zeros."""
    trees = [(column, column.memory) for column in columns if isinstance(column.memory, Shares)]
    # Where training saw no blanks, they go the same way at every split.
    ways = np.concatenate([[], *(memory.blanks_left for _, memory in trees)])
    if not len(ways) or (to_blanks and ways.min() == ways.max()):
        return False
    gains = []
    for column, memory in trees:
        if not len(memory.cuts):
            continue
        if to_blanks:
            values = column.values[column.values != 0]
            blanks = column.blanks + len(column.values) - len(values)
        else:
            values = np.sort(np.append(column.values, np.zeros(column.blanks)))
            blanks = 0
        gains.append(column.misfit - memory.misfit(values, blanks))
    won = sum(gain for gain in gains if gain > 0)
    lost = -sum(gain for gain in gains if gain < 0)
    rows = len(columns[0].values) + columns[0].blanks
    return bool(won > _CLEAR + 1 / np.sqrt(rows) and won > 4 * lost)


def zeros_step(model: Model, reader: Reader, known: Memories) -> Any:
    """The step that is missing between a chain and its XGBoost model, if one is.

    People often make the output of their steps dense, or sparse, by hand.
    """
    added = steps_in_front(model.estimator)[0]
    if not added or len(added) < len(model.steps) or isinstance(added[-1], Zeros):
        return None
    if not takes_absent_for_blank(model):
        return None
    sample = Probe(model).sample(reader, _ROWS)
    if sample is None:
        return None
    try:
        rows = model.start(sample.frame, len(added))
    except ModelError:
        return None
    columns = remembered_inputs([], model.adapter.estimator, rows.shape[1], known)
    observed = observe(model, Place(len(added), columns, False), reader, sample.frame)
    to_blanks = not sparse.issparse(rows)
    if not fits_better_turned(observed, to_blanks):
        return None
    form, zeros = ("sparse", "blanks") if to_blanks else ("dense", "numbers")
    notice(f"The trees show that they were trained on a {form} matrix, so zeros count as {zeros}.")
    return Zeros(to_blanks)
