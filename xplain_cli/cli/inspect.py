"""`xplain inspect`."""

from typing import TYPE_CHECKING, Annotated

import typer

from xplain_cli.cli.flags import DATA_HELP, ModelFile, command

if TYPE_CHECKING:
    from xplain_cli.cli.run import Run


OptionalData = Annotated[str | None, typer.Argument(metavar="[DATA]", help=DATA_HELP)]


@command()
def inspect(run: "Run", model: ModelFile, data: OptionalData = None) -> None:
    """What does this model need, and how will my file be read?"""
    from xplain_cli.analysis.inspection import inspect
    from xplain_cli.feedback import warn
    from xplain_cli.render.inspection import inspection_table
    from xplain_cli.runtime.job import open_model

    found = inspect(open_model(model, run.options), data, run.background, run.options, run.cleanup)
    for text in found["warnings"]:
        warn(text)
    run.answer([found], dict, inspection_table)
