"""Why this prediction?"""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import IndexArray
from xplain_cli.core.feedback import collecting, notice
from xplain_cli.core.options import Options
from xplain_cli.core.records import Records, join, split, without_replicates
from xplain_cli.core.text import option, quote
from xplain_cli.models.column import Kind
from xplain_cli.questions.explain import ExplainParameters
from xplain_cli.questions.explain.display import EXPLANATION
from xplain_cli.render.result import Result
from xplain_cli.runtime.executors import one_thread
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.passes import Choice
from xplain_cli.runtime.preparing import BackgroundNeeds, Needs
from xplain_cli.runtime.unused import notice_unused

_FEWEST_WORDS = 3  # A shorter cell is taken for a label, not for free text.
# A column that repeats so few texts holds categories, such as "no checking account".
_MOST_LEVELS = 20


def run(inputs: Inputs, _asked: ExplainParameters) -> Result[Records]:
    return as_result(explained(inputs, one_row=True), inputs.options)


def as_result(records: Records, options: Options) -> Result[Records]:
    return Result(split(records), options, EXPLANATION)


def explained(inputs: Inputs, one_row: bool) -> Records:
    """Explain the picked row if `one_row`, and otherwise every row."""
    job = inputs.prepare(Needs(one_row, background=BackgroundNeeds.by_words(inputs.options)))
    notice_unused(inputs, job)
    if one_row or job.table.size == 1:
        records = job.explain_row(None if one_row else job.table.head)[0]
        _suggest_words(job, records)
        if not one_row and job.table.head and job.table.head.weights is not None:
            records = replace(records, _weights=job.table.head.weights.repeat(len(records)))
    else:
        records = join([chunk.result for chunk in job.run(_for_keeping)])

    # Where each row has only its predicted class, `to_shap()` needs a way to get the others.
    every_class = partial(_for_every_class, job) if job.engine.classes is None else None
    return replace(
        records,
        _index=_row_labels(inputs.data, job, records),
        _confidence=job.options.confidence,
        _every_class=every_class,
    )


def _row_labels(table: object, job: Job, records: Records) -> pd.Index | None:
    """Each record's label in the caller's pandas table, or None for any other kind of table."""
    if isinstance(table, pd.DataFrame):
        return table.index[records.row]
    if isinstance(table, pd.Series):
        if len(table) == job.table.size:  # a column, such as of texts
            return table.index[records.row]
        if table.name is not None:  # one row, as from `frame.loc[label]`
            return pd.Index([table.name] * len(records))
    return None


def _suggest_words(job: Job, records: Records) -> None:
    """Suggest `--words` if the row's largest contribution is that of a column of free text."""
    if records._words is not None:
        return
    leading = int(np.abs(records.contributions[0]).argmax())
    cell = records.values.iloc[0, leading]
    if not isinstance(cell, str):
        return
    column = job.engine.model.columns[job.engine.game.players.members[leading][0]]
    texts = job.compared[0][column.name]
    most_levels = min(_MOST_LEVELS, len(texts) // 2)
    is_free_text = len(cell.split()) >= _FEWEST_WORDS and texts.nunique() > most_levels
    if column.kind in (Kind.TEXT, Kind.AS_GIVEN) and is_free_text:
        name = records.features[leading]
        flag = option("words", quote(name) if " " in name else name)
        notice(f"The text in {quote(name)} matters most. To see which of its words do, add {flag}.")


def _for_every_class(job: Job, rows: IndexArray) -> Records:
    """Explain these rows again, in the order given, with a record for each class.

    It is called after the job's own call has ended, so it has its own cleanup.
    """
    distinct = np.unique(rows)
    with ExitStack() as cleanup, one_thread(), collecting():  # Every notice was given before.
        job = replace(job, cleanup=cleanup).for_every_class()
        records = join([chunk.result for chunk in job.run(_for_keeping, Choice.exactly(distinct))])
    by_row = np.arange(len(records)).reshape(len(distinct), -1)  # (rows, classes) of positions
    return records[by_row[distinct.searchsorted(rows)].ravel()]


def _for_keeping(explanations: list[Records]) -> Records:
    """The only model's records, without the replicates, which take most of their memory."""
    return without_replicates(explanations[0])
