"""Which features matter only together?"""

from typing import Any

from xplain_cli.core.errors import UsageError
from xplain_cli.core.text import option
from xplain_cli.questions.interactions import InteractionsParameters
from xplain_cli.questions.interactions.answer import interactions
from xplain_cli.questions.interactions.display import INTERACTIONS
from xplain_cli.questions.interactions.pairs import table_pairs
from xplain_cli.questions.interactions.pairs_display import PAIRS
from xplain_cli.render.result import Result
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.preparing import BackgroundNeeds, Needs
from xplain_cli.runtime.unused import no_effect, notice_unused


def run(inputs: Inputs, asked: InteractionsParameters) -> Result[Any]:
    """Answer `interactions`: for a picked row or a table of one row, and else for all pairs."""
    is_table = not inputs.options.picks_row and len(inputs.data_source.first.cells) > 1
    if is_table:
        job = inputs.prepare()
        if job.table.valid_rows > 1:
            return _over_table(inputs, job, asked)
    if inputs.options.method == "sample":
        problem = "One row's interactions are always exact"
        raise UsageError(problem, f"leave out {option('method', 'sample')}")
    job = inputs.prepare(Needs(one_row=True, background=BackgroundNeeds(order=asked.order)))
    parts = interactions(job, asked.order)
    notice_unused(inputs, job, always_exact=True)
    no_effect([name for name in ("rows", "pair") if getattr(asked, name)], "one row is shown")
    return Result(parts, inputs.options, INTERACTIONS)


def _over_table(inputs: Inputs, job: Job, asked: InteractionsParameters) -> Result[Any]:
    """Measure every pair of features over the table's rows."""
    if asked.order != 2:
        fix = f"leave out {option('order')}, or pick a row with {option('row', 'N')}"
        raise UsageError("Over a table, only pairs are measured", fix)
    wanted = [job.engine.game.players.named(name, "pair") for name in asked.pair]
    if wanted and (len(wanted) != 2 or wanted[0] == wanted[1]):
        raise UsageError(f"{option('pair')} needs two features", "name each one once")
    parts = table_pairs(job, asked.rows, (wanted[0], wanted[1]) if wanted else None)
    return Result(parts, inputs.options, PAIRS)
