"""Check what the model's outputs are taken to mean."""

import numpy as np

from xplain_cli.core.feedback import doubt
from xplain_cli.core.labels import Position
from xplain_cli.core.records import plain
from xplain_cli.core.text import names, option, quote
from xplain_cli.io.numbers import MISSING, parse_number
from xplain_cli.models.model import Model
from xplain_cli.models.model_code import model_code
from xplain_cli.schema.probing import ProbeRows
from xplain_cli.schema.reader import distinct_cells


def check_own_labels(model: Model, sample: ProbeRows) -> None:
    """A model that also gives labels should mostly give the class that scores highest."""
    if not model.adapter.gives_labels or len(sample.frame) < 10:
        return
    rows = model.start(sample.frame, len(model.steps))
    with model_code():
        own = np.ravel(model.adapter.own_labels(rows)).astype(str)
    highest = np.array(model.labels(sample.scores), str)[sample.scores.argmax(axis=1)]
    if len(own) == len(highest) and (agreeing := int((own == highest).sum())) < len(own) / 2:
        doubt(
            "classes",
            f"The model's scores are highest for its own label on only {agreeing} of {len(own)} "
            "rows, so they may not be a score for each class. Export it with probabilities.",
        )


def check_class_asked(model: Model, sample: ProbeRows, wanted: str | None) -> None:
    """Where only positions were stored, the class `5` may be a position or the label."""
    labels = model.labels(sample.scores)
    if wanted is None or not isinstance(labels[0], Position):
        return
    source, found = sample.reader.source, []
    for position in set(range(len(source.header))) - set(sample.reader.positions):
        cells = {str(plain(cell)).strip() for cell in distinct_cells(source.first, position)}
        if len(cells := cells - MISSING) == len(labels):  # It may be the target.
            found.append(sorted(cells, key=lambda cell: (parse_number(cell, ".") or 0, cell)))
    others = [each for each in found if wanted in each]
    if labels in found or (len(labels) == 2 and not others and wanted in labels):
        return
    doubt(
        "classes",
        f"The model stored no labels, only the positions {names(labels)}, so the class "
        f"{quote(wanted)} is unclear. Give the labels in their order with {option('classes')}.",
        *({"classes": each} for each in others or [list(map(str, labels))] * (wanted in labels)),
    )
