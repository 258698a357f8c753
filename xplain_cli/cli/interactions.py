"""`xplain interactions`."""

from typing import TYPE_CHECKING, Annotated

import typer

from xplain_cli.cli.flags import ID, PLOT, ROW, TOP, DataFile, ModelFile, command

if TYPE_CHECKING:
    from xplain_cli.cli.run import Run


Order = Annotated[int, typer.Option(metavar="N", help="The most features in a set.")]


@command(*ROW, *ID, *TOP, *PLOT)
def interactions(run: "Run", model: ModelFile, data: DataFile, order: Order = 2) -> None:
    """Which features matter only together?"""
    from xplain_cli.analysis.interactions import interactions
    from xplain_cli.options import check_whole
    from xplain_cli.render.tables import interactions_table

    check_whole("order", order, 1)
    results = interactions(run.open([model], data).prepare(one_row=True), order)
    if run.plot:
        from xplain_cli.render.plots.bars import interaction_bars

        run.draw([interaction_bars(each, run.shown) for each in results])
    run.answer(
        results,
        lambda each: each.to_json(run.top),
        lambda each, width: interactions_table(each, run.shown, width),
    )
