"""Why this prediction?"""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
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

_FEWEST_WORDS = 3
# A column that repeats so few texts holds levels, such as "no checking account".
_MOST_LEVELS = 20


def run(inputs: Inputs, _asked: ExplainParameters) -> Result[Records]:
    return as_result(explained(inputs, one_row=True), inputs.options)


def as_result(records: Records, options: Options) -> Result[Records]:
    return Result(split(records), options, EXPLANATION)


def explained(inputs: Inputs, one_row: bool) -> Records:
    """The records of the picked row, or of every row."""
    job = inputs.prepare(Needs(one_row, background=BackgroundNeeds.by_words(inputs.options)))
    notice_unused(inputs, job)
    if one_row or job.table.size == 1:
        records = job.explain_row(None if one_row else job.table.head)[0]
        _notice_text(job, records)
        if not one_row and job.table.head and job.table.head.weights is not None:
            records = replace(records, _weights=job.table.head.weights.repeat(len(records)))
    else:
        records = join([chunk.result for chunk in job.run(_for_keeping)])
    table, index = inputs.data, None
    if isinstance(table, pd.DataFrame) or (
        isinstance(table, pd.Series) and len(table) == job.table.size
    ):
        index = table.index[records.row]
    elif isinstance(table, pd.Series) and table.name is not None:
        index = pd.Index([table.name] * len(records))
    again = partial(_for_every_class, job) if job.engine.classes is None else None
    return replace(records, _index=index, _confidence=job.options.confidence, _every_class=again)


def _notice_text(job: Job, records: Records) -> None:
    leading = int(np.abs(records.contributions[0]).argmax())
    if records._words is None and isinstance(cell := records.values.iloc[0, leading], str):
        name, column = (
            records.features[leading],
            job.engine.model.columns[job.engine.game.players.members[leading][0]],
        )
        texts = job.compared[0][column.name]
        is_free_text = len(cell.split()) >= _FEWEST_WORDS and texts.nunique() > min(
            _MOST_LEVELS, len(texts) // 2
        )
        if column.kind in (Kind.TEXT, Kind.AS_GIVEN) and is_free_text:
            flag = option("words", quote(name) if " " in name else name)
            notice(
                f"The text in {quote(name)} matters most. To see which of its words do, add {flag}."
            )


def _for_every_class(job: Job, rows: Array) -> Records:
    """These rows, in their order. It is called after the job's own call has ended."""
    with ExitStack() as cleanup, one_thread(), collecting():  # It was all said before.
        job, numbers = replace(job, cleanup=cleanup).for_every_class(), np.unique(rows)
        found = join([chunk.result for chunk in job.run(_for_keeping, Choice.exactly(numbers))])
    by_row = np.arange(len(found)).reshape(len(numbers), -1)
    return found[by_row[numbers.searchsorted(rows)].ravel()]


def _for_keeping(explanations: list[Records]) -> Records:
    return without_replicates(explanations[0])
