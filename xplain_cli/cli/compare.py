"""`xplain compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xplain_cli.cli.flags import ID, PLOT, ROW, ROWS, TOP, DataFile, command

if TYPE_CHECKING:
    from xplain_cli.cli.run import Run


First = Annotated[str, typer.Argument(metavar="MODEL_A", help="The first model.")]
Second = Annotated[
    str, typer.Argument(metavar="MODEL_B", help="The second. Differences are B - A.")
]


@command(*ROW, *ID, *ROWS, *TOP, *PLOT)
def compare(run: "Run", model_a: First, model_b: Second, data: DataFile) -> None:
    """Do two models agree for the same reasons?"""
    from xplain_cli.analysis.compare import compare_file, compare_row
    from xplain_cli.errors import UsageError
    from xplain_cli.render.tables import comparison_table

    models = [model_a, model_b]
    if run.options.row is None and run.options.id is None:
        results = compare_file(run.open(models, data).prepare(), run.rows)
    elif run.rows is None:
        results = compare_row(run.open(models, data).prepare(one_row=True))
    else:
        raise UsageError("--rows is for a whole file, and --row for one row", "give only one")
    if Path(model_a).name != Path(model_b).name:
        models = [Path(model).name for model in models]
    if run.plot:
        from xplain_cli.render.plots.bars import paired_bars

        run.draw([paired_bars(each, models, run.options, run.shown) for each in results])
    run.answer(
        results,
        lambda each: each.to_json(run.top),
        lambda each, width: comparison_table(each, models, run.shown, width),
    )
