"""`xplain summary`."""

from typing import TYPE_CHECKING

from xplain_cli.cli.flags import PLOT, ROWS, TOP, DataFile, ModelFile, command

if TYPE_CHECKING:
    from xplain_cli.analysis.summary import Summary
    from xplain_cli.cli.run import Run


@command(*ROWS, *TOP, *PLOT)
def summary(run: "Run", model: ModelFile, data: DataFile) -> None:
    """What drives the model over the whole file?"""
    from xplain_cli.analysis.summary import summarise

    show_summary(run, summarise(run.open([model], data).prepare(), run.rows))


def show_summary(run: "Run", result: "Summary") -> None:
    from xplain_cli.render.tables import summary_table

    if run.plot:
        from xplain_cli.render.plots.points import beeswarm

        run.draw([beeswarm(result, each, run.shown) for each in result.classes])
    run.answer(
        [result],
        lambda each: each.to_json(run.top),
        lambda each, width: summary_table(each, run.shown, width),
    )
