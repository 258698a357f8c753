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
from xplain_cli.schema.reader import Reader, distinct_cells

_FEWEST_ROWS = 10  # With fewer, the labels may disagree with the scores by chance.


def check_own_labels(model: Model, sample: ProbeRows) -> None:
    """Raise a doubt if a model that also gives labels mostly gives one that does not score best."""
    if not model.adapter.gives_labels or len(sample.frame) < _FEWEST_ROWS:
        return
    rows = model.start(sample.frame, len(model.steps))
    with model_code():
        given = np.ravel(model.adapter.own_labels(rows)).astype(str)
    highest = np.array(model.labels(sample.scores), str)[sample.scores.argmax(axis=1)]
    if len(given) != len(highest):
        return
    agreeing = int((given == highest).sum())
    if agreeing < len(given) / 2:
        doubt(
            "classes",
            f"The model's scores are highest for its own label on only {agreeing} of {len(given)} "
            "rows, so they may not be a score for each class. Export it with probabilities.",
        )


def check_class_asked(model: Model, sample: ProbeRows, wanted: str | None) -> None:
    """Raise a doubt if it is unclear which class is `wanted`, since the model stored no labels.

    Its classes are then positions, and the class `5` may mean the position or the label.
    """
    labels = model.labels(sample.scores)
    if wanted is None or not isinstance(labels[0], Position):
        return
    targets = _possible_targets(sample.reader, len(labels))
    with_wanted = [values for values in targets if wanted in values]
    if labels in targets or (len(labels) == 2 and not with_wanted and wanted in labels):
        return
    suggestions = with_wanted
    if not suggestions and wanted in labels:
        suggestions = [list(map(str, labels))]
    doubt(
        "classes",
        f"The model stored no labels, only the positions {names(labels)}, so the class "
        f"{quote(wanted)} is unclear. Give the labels in their order with {option('classes')}.",
        *({"classes": classes} for classes in suggestions),
    )


def _possible_targets(reader: Reader, classes: int) -> list[list[str]]:
    """The sorted values of each column that is no input, and has one value for each class."""
    source = reader.source
    targets = []
    for position in set(range(len(source.header))) - set(reader.positions):
        cells = {str(plain(cell)).strip() for cell in distinct_cells(source.first, position)}
        cells = cells - MISSING
        if len(cells) == classes:
            targets.append(sorted(cells, key=lambda cell: (parse_number(cell, ".") or 0, cell)))
    return targets
