"""Why this prediction?"""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import collecting
from xplain_cli.core.options import Options
from xplain_cli.core.records import Records, join, split, without_replicates
from xplain_cli.questions.explain import ExplainParameters
from xplain_cli.questions.explain.display import EXPLANATION
from xplain_cli.render.result import Result
from xplain_cli.runtime.executors import one_thread
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.preparing import Needs
from xplain_cli.runtime.unused import notice_unused


def run(inputs: Inputs, _asked: ExplainParameters) -> Result[Records]:
    return as_result(explained(inputs, one_row=True), inputs.options)


def as_result(records: Records, options: Options) -> Result[Records]:
    return Result(split(records), options, EXPLANATION)


def explained(inputs: Inputs, one_row: bool) -> Records:
    """The records of the picked row, or of every row."""
    notice_unused(inputs, job := inputs.prepare(Needs(one_row)))
    if one_row or job.table.size == 1:
        records = job.explain_row(None if one_row else job.table.head)[0]
    else:
        records = join([chunk.result for chunk in job.run(_for_keeping)])
    table, index = inputs.data, None
    if isinstance(table, pd.DataFrame):
        index = table.index[records.row]
    elif isinstance(table, pd.Series) and table.name is not None:
        index = pd.Index([table.name] * len(records))
    again = partial(_for_every_class, job) if job.engine.classes is None else None
    return replace(records, _index=index, _confidence=job.options.confidence, _every_class=again)


def _for_every_class(job: Job, rows: Array) -> Records:
    """These rows, in their order. It is called after the job's own call has ended."""
    with ExitStack() as cleanup, one_thread(), collecting():  # It was all said before.
        job, numbers = replace(job, cleanup=cleanup).for_every_class(), np.unique(rows)
        found = join([chunk.result for chunk in job.run(_for_keeping, numbers)])
    by_row = np.arange(len(found)).reshape(len(numbers), -1)
    return found[by_row[numbers.searchsorted(rows)].ravel()]


def _for_keeping(explanations: list[Records]) -> Records:
    return without_replicates(explanations[0])
