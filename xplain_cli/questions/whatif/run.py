"""What would the model say if a row were changed, and what change would cross a threshold?"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.text import number, option
from xplain_cli.questions.derived import doubt_changes
from xplain_cli.questions.whatif import WhatIfParameters
from xplain_cli.questions.whatif.answer import WhatIf
from xplain_cli.questions.whatif.display import WHATIF
from xplain_cli.questions.whatif.files import WaysFormat, as_table
from xplain_cli.questions.whatif.limits import columns_set, read_limits
from xplain_cli.questions.whatif.ways import WayFinder
from xplain_cli.render.result import Result
from xplain_cli.runtime.executors import Executor
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.passes import Work
from xplain_cli.runtime.preparing import BackgroundNeeds, Needs, Use
from xplain_cli.runtime.scanning import Rows
from xplain_cli.runtime.selection import Scorer, Selection, Threshold
from xplain_cli.runtime.streaming import Stream

_ROWS_PER_TASK = 8  # A row takes up to about a second, so a stopped run loses little.
# With many rows, `to_frame()` has the columns of the output file, which say whose line is whose.
_FOR_MANY_ROWS = replace(WHATIF, frame=lambda answer: as_table([answer]))


class _Prepared(NamedTuple):
    job: Job
    finder: WayFinder


def run(inputs: Inputs, asked: WhatIfParameters) -> Result[WhatIf]:
    """Answer for the picked row, or in Python for every row.

    With both changes to set and a threshold, the search starts from those changes.
    """
    options = inputs.options
    has_many = not options.picks_row and len(inputs.data_source.first.cells) > 1
    if has_many and inputs.front.is_python and not (options.where and _keeps_one(inputs)):
        job, finder = _prepare(inputs, asked, one_row=False)
        parts = [answer for _, answers in job.map(_searching(finder)) for answer in answers]
        return Result(parts, options, _FOR_MANY_ROWS)
    if has_many and not options.where:
        fix = f"pick one with {option('row', 'N')}, counting from 0, or take them all with -o FILE"
        raise UsageError(f"{inputs.data_source.name} has more than one row", fix)

    job, finder = _prepare(inputs, asked, one_row=True)
    (answer,) = finder(job.table.picked(job.options))
    threshold = finder.threshold
    if threshold and threshold.holds(np.array(answer.score)) and not asked.set:
        notice(f"Row {answer.row} is already {threshold}, so nothing needs to change.")
    if not answer.options:
        _notice_range(job, finder)
    return Result([answer], options, WHATIF)


def write(inputs: Inputs, asked: WhatIfParameters, stream: Stream) -> None:
    """Write the ways of every row that is not yet past the threshold."""
    stream.begin(inputs, asked)
    job, finder = _prepare(inputs, asked, one_row=False)
    encode = WaysFormat(stream.suffix, "long", None)
    with_way, impossible, unknown = stream.write(job, encode, _searching(finder))
    if finder.threshold:
        notice(
            f"Rows not yet {finder.threshold}: {with_way + impossible + unknown:,}. "
            f"With a way: {with_way:,}. With none: {impossible:,}. "
            f"With none found before the budget ended: {unknown:,}."
        )
        if impossible + unknown and not with_way:
            _notice_range(job, finder)


def _searching(finder: WayFinder) -> Work[list[WhatIf]]:
    return Work("Searching", partial(_search, finder), _ROWS_PER_TASK)


def _search(finder: WayFinder, rows: Rows, _threads: int) -> list[WhatIf]:
    return finder(rows)


def _keeps_one(inputs: Inputs) -> bool:
    """Whether `--where` leaves exactly one row."""
    needs = Needs(one_row=True, background=BackgroundNeeds(Use.VALUES))
    return inputs.prepare(needs).table.valid_rows == 1


def _prepare(inputs: Inputs, asked: WhatIfParameters, one_row: bool) -> _Prepared:
    """Prepare the job and its finder.

    Of many rows, those already past the threshold are left out.
    """
    threshold = Threshold.of(asked.above, asked.below)
    if threshold is None and not asked.set:
        fixes = f"{option('set', 'COL=VALUE')}, {option('above', 'T')} or {option('below', 'T')}"
        raise UsageError("There is no change to try, and no threshold to cross", f"add {fixes}")
    options = replace(inputs.options, all_classes=False)
    scorer = Scorer.of(inputs.schemas[0], options, "A threshold" if threshold else None)
    if threshold:
        threshold.check_range(scorer)

    def keep(selection: Selection) -> None:
        if threshold and not one_row:
            selection.limit(threshold.condition(holds=False), scorer)
            selection.may_be_empty = True

    needs = Needs(
        one_row,
        keep=keep,
        background=BackgroundNeeds(Use.VALUES if threshold else Use.VALUES_IF_ANY),
        set_columns=columns_set(inputs.schemas[0].readers[0], asked),
    )
    job = inputs.prepare(needs)
    limits = read_limits(job, asked)
    columns = {column for members in job.engine.game.players.members for column in members}
    searched = columns - limits.fixed - set(limits.settings) if threshold else set()
    doubt_changes(job, searched, given=limits.settings)
    finder = WayFinder.of(job, scorer, limits, threshold, asked.top)
    if limits.settings:
        _check_settings(job, finder, one_row)
    return _Prepared(job, finder)


def _check_settings(job: Job, finder: WayFinder, one_row: bool) -> None:
    """Stop before any output if the model refuses a row with the values that were set."""

    def check(rows: Rows, _threads: int) -> None:
        for fault in job.table.validators[0].refused(finder.starts(rows)):
            problem = f"With {option('set')}, row {fault.rows[0]} {fault.problem}"
            raise XplainError(problem, "give another value")

    if one_row:
        check(job.table.picked(job.options), 1)
        return
    # The validator holds the open table, so it stays in this process.
    work = Work("Trying the changes", check, job.table.rows_per_chunk)
    for _ in job.map(work, workers=Executor()):
        pass


def _notice_range(job: Job, finder: WayFinder) -> None:
    """Say so if the threshold lies beyond every prediction in the background."""
    scores = finder.scorer(job.sample.smallest(np.inf).frames[0])
    if finder.threshold and not finder.threshold.holds(scores).any():
        notice(
            f"No background row has a prediction {finder.threshold}; choose a threshold among "
            f"theirs, which run from {number(scores.min())} to {number(scores.max())}."
        )
