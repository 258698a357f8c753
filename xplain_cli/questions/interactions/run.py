"""Which features matter only together?"""

from xplain_cli.core.errors import UsageError
from xplain_cli.core.text import option
from xplain_cli.questions.interactions import InteractionsParameters
from xplain_cli.questions.interactions.answer import Interactions, interactions
from xplain_cli.questions.interactions.display import INTERACTIONS
from xplain_cli.render.result import Result
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.preparing import Needs
from xplain_cli.runtime.unused import notice_unused


def run(inputs: Inputs, asked: InteractionsParameters) -> Result[Interactions]:
    if inputs.options.method == "sample":
        raise UsageError("Interactions are always exact", f"leave out {option('method', 'sample')}")
    job = inputs.prepare(Needs(one_row=True, order=asked.order))
    parts = interactions(job, asked.order)
    notice_unused(inputs, job, always_exact=True)
    return Result(parts, inputs.options, INTERACTIONS)
