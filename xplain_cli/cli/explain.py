"""`xplain explain`."""

from typing import TYPE_CHECKING

from xplain_cli.cli.flags import ID, PLOT, ROW, TOP, DataFile, ModelFile, command

if TYPE_CHECKING:
    from xplain_cli.cli.run import Run


@command(*ROW, *ID, *TOP, *PLOT)
def explain(run: "Run", model: ModelFile, data: DataFile) -> None:
    """Why this prediction?"""
    from xplain_cli.explanation import records, split
    from xplain_cli.render.tables import explanation_table

    (explanation,) = run.open([model], data).prepare(one_row=True).explain_row()
    results = split(explanation)
    if run.plot:
        from xplain_cli.render.plots.bars import waterfall

        run.draw([waterfall(each, run.options, run.shown) for each in results])
    run.answer(
        results,
        lambda each: next(records(each, run.top)),
        lambda each, width: explanation_table(each, run.options, run.shown, width),
    )
