"""`xplain report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xplain_cli.cli.flags import ID, PLOT, ROWS, TOP, DataFile, ModelFile, command
from xplain_cli.cli.summary import show_summary

if TYPE_CHECKING:
    from xplain_cli.cli.run import Run


Output = Annotated[
    Path, typer.Option("-o", "--output", metavar="FILE", help="The .html file to write.")
]
Chosen = Annotated[
    list[int] | None,
    typer.Option("--row", metavar="N", help="A row to show as a waterfall. Repeatable."),
]


@command(*ID, *ROWS, *TOP, *PLOT)
def report(
    run: "Run", model: ModelFile, data: DataFile, output: Output, chosen: Chosen = None
) -> None:
    """All of it, in one HTML file to send to someone."""
    from xplain_cli.analysis.summary import summarise
    from xplain_cli.errors import UsageError
    from xplain_cli.feedback import Collected
    from xplain_cli.io.destination import check_destination, write_whole
    from xplain_cli.render.report import MOST_CHOSEN_ROWS, report_page
    from xplain_cli.runtime.provenance import provenance

    check_destination(output, "-o", (".html", ".htm"), run.inputs(model, data))
    numbers = list(dict.fromkeys(chosen or ()))
    if len(numbers) > MOST_CHOSEN_ROWS:
        raise UsageError(f"A report shows at most {MOST_CHOSEN_ROWS} rows", "give fewer --row")
    job = run.open([model], data).prepare(also_find=numbers)
    numbers += job.table.rows_with_id
    singles = [job.explain_row(job.table.row(number))[0] for number in numbers]
    summary = summarise(job, run.rows)
    made = provenance(job, Path(model), row=numbers, rows=run.rows, top=run.top)
    description = job.engine.model.description
    said = Collected(run.messages.warnings, run.messages.notices)
    write_whole(
        output, report_page(summary, singles, description, made, said, run.options, run.shown)
    )
    show_summary(run, summary)
