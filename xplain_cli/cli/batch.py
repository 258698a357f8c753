"""`xplain batch`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xplain_cli.cli.flags import TOP, DataFile, ModelFile, command
from xplain_cli.errors import UsageError, require

if TYPE_CHECKING:
    from xplain_cli.cli.run import Run


Output = Annotated[
    Path | None,
    typer.Option(
        "-o", "--output", metavar="FILE", help="A .csv, .jsonl or .parquet file to write."
    ),
]
Layout = Annotated[str, typer.Option(metavar="wide|long", help="A line per row, or per feature.")]
Resume = Annotated[bool, typer.Option("--resume", help="Carry on from where a run to -o stopped.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at tcp://HOST:PORT.")
]


@command(*TOP)
def batch(
    run: "Run",
    model: ModelFile,
    data: DataFile,
    output: Output = None,
    layout: Layout = "wide",
    resume: Resume = False,
    scheduler: Scheduler = None,
) -> None:
    """Explain every row."""
    from xplain_cli.explanation import check_layout
    from xplain_cli.io.destination import check_destination
    from xplain_cli.io.formats import SUFFIXES, Format
    from xplain_cli.runtime.checkpoint import Checkpoint
    from xplain_cli.runtime.cluster import Cluster
    from xplain_cli.runtime.provenance import provenance

    output = None if output == Path("-") else output
    if output is not None:
        check_destination(output, "-o", SUFFIXES, run.inputs(model, data))
    check_layout(layout.lower())
    encode = Format(_suffix(output, run.json, layout.lower(), resume), layout.lower(), run.top)
    checkpoint = None if output is None else run.cleanup.enter_context(Checkpoint(output))
    cluster = None if scheduler is None else run.cleanup.enter_context(closing(Cluster(scheduler)))
    job = run.open([model], data)
    if checkpoint is None:
        for index, chunk in enumerate(job.prepare().run(encode, workers=cluster)):
            run.write_data(chunk.result.header * (index == 0) + chunk.result.body)
        return
    made = provenance(job, Path(model), layout=encode.layout, top=run.top)
    after = checkpoint.begin(made, resume)
    for chunk in job.prepare().run(encode, after=after, workers=cluster):
        checkpoint.append(chunk)
    checkpoint.finish()


def _suffix(output: Path | None, json: bool, layout: str, resume: bool) -> str:
    suffix = (".jsonl" if json else ".csv") if output is None else output.suffix.lower()
    if json and suffix != ".jsonl":
        raise UsageError(f"--json does not fit {output}", "end the name in .jsonl, or drop --json")
    if layout == "long" and suffix == ".jsonl":
        raise UsageError("JSON Lines have only one layout", "leave out --layout")
    if resume and output is None:
        raise UsageError("--resume needs the file that the run was writing", "add -o FILE")
    if suffix == ".parquet":
        require("pyarrow", "Writing Parquet")
    return suffix
