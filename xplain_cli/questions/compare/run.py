"""Do two models agree for the same reasons?"""

from dataclasses import replace
from pathlib import Path

from xplain_cli.core.errors import UsageError
from xplain_cli.core.text import option
from xplain_cli.questions.compare import CompareParameters
from xplain_cli.questions.compare.answer import Comparison, compare_file, compare_row
from xplain_cli.questions.compare.decisions import compare_decisions
from xplain_cli.questions.compare.display import COMPARISON
from xplain_cli.render.result import Result
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.preparing import Needs
from xplain_cli.runtime.selection import Threshold
from xplain_cli.runtime.unused import notice_unused


def run(inputs: Inputs, asked: CompareParameters) -> Result[Comparison]:
    options, threshold = inputs.options, Threshold.of(asked.above, asked.below)
    one_row = options.picks_row
    for_files = {"rows": asked.rows, "above": asked.above, "below": asked.below}
    for name, value in (for_files | {"target": options.target}).items():
        if one_row and value is not None:
            problem = f"{option(name)} is for a whole file, and {option('row')} for one row"
            raise UsageError(problem, "give only one")
    job = inputs.prepare(Needs(one_row, outcomes=options.target is not None))
    scores, swaps = compare_decisions(job, threshold, asked.rows)
    parts = compare_row(job) if one_row else compare_file(job, asked.rows, swaps)
    notice_unused(inputs, job, draws_rows=parts[0].rows < parts[0].rows_in_file)
    given = [
        str(each.file or each.model) if isinstance(each.model, str | Path) else None
        for each in inputs.models
    ]
    names = [
        schema.model.description if path is None else Path(path).name
        for path, schema in zip(given, job.schemas, strict=True)
    ]
    if names[0] == names[1]:
        names = [path or name for path, name in zip(given, names, strict=True)]
    parts = [replace(part, models=names, scores=scores) for part in parts]
    return Result(parts, options, COMPARISON)
