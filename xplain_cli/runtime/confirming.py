"""Check that the columns which a model seemed not to read act in none of a job's rows."""

from functools import partial

import pandas as pd

from xplain_cli.runtime.job import Job
from xplain_cli.runtime.passes import Work
from xplain_cli.runtime.predicting import ROWS_TO_CHECK_COPY, Predictor
from xplain_cli.runtime.scanning import Rows
from xplain_cli.schema.inference import Schema
from xplain_cli.schema.unread import responding_columns, without_presumption


def confirmed_in_every_row(job: Job, side: int, schema: Schema, others: pd.DataFrame) -> Schema:
    """Return the schema, with any column that seemed unread but acts in some row as a feature.

    This is `schema.unread.confirmed` for all the chunks of the job's table, on all the cores.
    `side` is the index of the job's model that the schema is for. `others` are its background's
    rows.
    """
    predictor = Predictor(schema.model, others[:ROWS_TO_CHECK_COPY])
    start = 0
    while schema.presumed_unread:
        trial = partial(_acting_columns, predictor, side, others, schema.presumed_unread)
        # A task is a whole chunk, since each task also pays for a fixed number of mixed rows.
        work = Work("Trying the unread columns", trial, rows_per_task=job.table.size)
        for rows, acting in job.map(work, start=start):
            if acting:
                # These columns now take part in the mixes, so later chunks need other work.
                schema = without_presumption(schema, acting)
                start = int(rows.numbers[-1]) + 1
                break
        else:
            break
    return schema


def _acting_columns(
    predictor: Predictor,
    side: int,
    others: pd.DataFrame,
    columns: frozenset[int],
    rows: Rows,
    _threads: int,
) -> set[int]:
    """Those of the `columns` that the model responds to in one task's rows."""
    return responding_columns(predictor.model, rows.frames[side], others, columns)
