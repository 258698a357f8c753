"""Do two models agree for the same reasons?"""

from dataclasses import replace
from pathlib import Path

from xplain_cli.core.errors import UsageError
from xplain_cli.core.options import Options
from xplain_cli.core.text import option
from xplain_cli.questions.compare import CompareParameters
from xplain_cli.questions.compare.answer import ModelComparison, compare_file, compare_row
from xplain_cli.questions.compare.decisions import compare_decisions
from xplain_cli.questions.compare.display import COMPARISON
from xplain_cli.render.result import Result
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.preparing import Needs
from xplain_cli.runtime.selection import Threshold
from xplain_cli.runtime.unused import notice_unused


def run(inputs: Inputs, asked: CompareParameters) -> Result[ModelComparison]:
    """Answer `compare`, for the row that is picked or else for the whole file."""
    options = inputs.options
    threshold = Threshold.of(asked.above, asked.below)
    one_row = options.picks_row
    if one_row:
        _refuse_file_options(asked, options)
    job = inputs.prepare(Needs(one_row, outcomes=options.target is not None))
    decisions = compare_decisions(job, threshold, asked.rows)
    parts = compare_row(job) if one_row else compare_file(job, asked.rows, decisions.swaps)
    notice_unused(inputs, job, draws_rows=parts[0].rows < parts[0].rows_in_file)
    names = _model_names(inputs, job)
    parts = [replace(part, models=names, scores=decisions.scores) for part in parts]
    return Result(parts, options, COMPARISON)


def _refuse_file_options(asked: CompareParameters, options: Options) -> None:
    """Stop if an option is given that has no meaning for one row."""
    for_files = {
        "rows": asked.rows,
        "above": asked.above,
        "below": asked.below,
        "target": options.target,
    }
    for name, value in for_files.items():
        if value is not None:
            problem = f"{option(name)} is for a whole file, and {option('row')} for one row"
            raise UsageError(problem, "give only one")


def _model_names(inputs: Inputs, job: Job) -> list[str]:
    """Each model's file name, or its whole path if the two are alike, or else its description."""
    paths = [
        str(given.file or given.model) if isinstance(given.model, str | Path) else None
        for given in inputs.models
    ]
    names = [
        schema.model.description if path is None else Path(path).name
        for path, schema in zip(paths, job.schemas, strict=True)
    ]
    if names[0] == names[1]:
        return [path or name for path, name in zip(paths, names, strict=True)]
    return names
