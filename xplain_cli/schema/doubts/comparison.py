"""Compare a table with the model's training statistics, before the chain and after each step.

A poor fit alone is weak evidence, since people rightly explain drifted data and small segments. So
a doubt needs a rival reading that fits where this one does not, or values that no drift gives.
"""

from collections.abc import Iterator, Sequence

import pandas as pd

from xplain_cli.core.feedback import Doubt
from xplain_cli.core.text import option
from xplain_cli.models.lineage import MIXED
from xplain_cli.models.model import Model
from xplain_cli.schema.doubts.blank_codes import code_doubts, code_for_blanks
from xplain_cli.schema.doubts.lost_scaler import lost_scaler
from xplain_cli.schema.doubts.observation import Observed, Place, observe, spare_values
from xplain_cli.schema.doubts.order import misplaced, order_doubt
from xplain_cli.schema.doubts.scale import changed_by_steps, off_scale, scale_doubt, scaled_already
from xplain_cli.schema.doubts.zeros import fits_better_turned, takes_absent_for_blank
from xplain_cli.schema.reader import Reader


def doubts_about(
    model: Model, places: Sequence[Place], reader: Reader, rows: pd.DataFrame
) -> Iterator[Doubt]:
    """Yield the doubts that a sample of a table's valid rows raises.

    At each of the `places` that has training statistics, it checks the columns' order, then codes
    for blanks, then their scale. With no such place, it can only look for a lost scaler.
    """
    if not places:
        doubt = lost_scaler(model, reader, rows)
        if doubt:
            yield doubt
    table = reader.source.name
    earlier_misfits: dict[int, float] = {}  # by the model's column
    for place in places:
        columns = observe(model, place, reader, rows)
        moved = misplaced(columns, spare_values(model, place, rows)) if place.by_position else []
        if moved:
            yield order_doubt(moved, table)
            return

        # Drift that an earlier part has let pass may look like anything once it is transformed.
        seen = [column for column in columns if column.remembered.source in earlier_misfits]
        new = [column for column in columns if column not in seen]
        code_by_column = {column: code_for_blanks(column) for column in new}
        codes = {column: code for column, code in code_by_column.items() if code is not None}
        yield from code_doubts(codes, model, reader, rows)

        new = [column for column in new if column not in codes]
        off = off_scale(new) or scaled_already(seen) or changed_by_steps(seen, earlier_misfits)
        if off:
            yield scale_doubt(off, table, after_steps=place.steps > 0)
        elif _was_trained_sparse(model, columns):
            yield _sparse_doubt(reader)
        for column in new:
            if column.remembered.source != MIXED:
                earlier_misfits[column.remembered.source] = column.misfit


def _was_trained_sparse(model: Model, columns: Sequence[Observed]) -> bool:
    if model.steps or not takes_absent_for_blank(model):
        return False
    return fits_better_turned(columns, to_blanks=True)


def _sparse_doubt(reader: Reader) -> Doubt:
    return Doubt(
        "sparse",
        "This XGBoost model seems to have been trained on a sparse matrix, where zeros count as "
        f"missing, but {reader.source.name} gives them as numbers. If so, add "
        f"{option('missing', 0)}.",
        [{"missing": [*reader.source.missing, "0"]}],
    )
