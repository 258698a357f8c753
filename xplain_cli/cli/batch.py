"""The `batch` command, which streams every row to a file or to standard output."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from xplain_cli.cli.flags import DATA, MODEL, TOP, command, flag
from xplain_cli.errors import UsageError, require
from xplain_cli.options import Options

if TYPE_CHECKING:
    from xplain_cli.cli.run import Run


@command(
    MODEL,
    DATA,
    flag("output", "FILE", "A .csv, .jsonl or .parquet file.", "-o", "--output", kind=Path),
    flag("layout", "wide|long", "A line per row, or per feature. By default, wide."),
    flag("resume", None, "Carry on from where a run to -o stopped."),
    flag("scheduler", "ADDRESS", "Run on the Dask cluster at tcp://HOST:PORT."),
    TOP,
)
def batch(
    run: Run,
    output: Path | None = None,
    layout: str | None = None,
    resume: bool = False,
    scheduler: str | None = None,
) -> None:
    """Explain every row."""
    from xplain_cli.explanation import check_layout
    from xplain_cli.io.destination import check_destination
    from xplain_cli.io.formats import SUFFIXES, Format
    from xplain_cli.runtime.checkpoint import Checkpoint
    from xplain_cli.runtime.cluster import Cluster
    from xplain_cli.runtime.provenance import provenance
    from xplain_cli.runtime.resuming import with_saved_options
    from xplain_cli.runtime.unused import changed, no_effect, notice_unused

    output, checkpoint = None if output == Path("-") else output, None
    if output is not None:
        check_destination(output, "-o", SUFFIXES, run.inputs)
        checkpoint = run.cleanup.enter_context(Checkpoint(output))
    if checkpoint and resume:
        given = run.keywords | {"layout": layout, "top": run.top}
        keywords = with_saved_options(given, checkpoint.saved_options())
        layout, run.top = keywords.pop("layout"), keywords.pop("top")
        run.options = Options.from_keywords(**keywords)
    has_layout, layout = layout is not None, "wide" if layout is None else layout.lower()
    check_layout(layout)
    encode = Format(_suffix(output, run.json, layout, resume), layout, run.top)
    if has_layout and encode.suffix == ".jsonl":
        no_effect(["layout"], "JSON Lines have only one layout")
    cluster = None
    if scheduler is not None:
        no_effect(changed(run.options, "jobs"), "the cluster's workers do the work")
        cluster = run.cleanup.enter_context(closing(Cluster(scheduler)))
    job = run.open()
    if checkpoint:
        checkpoint.begin(provenance(job, run.models[0], layout=layout, top=run.top), resume)
    notice_unused(job.prepare())
    if checkpoint:
        checkpoint.write(job, encode, cluster)
        return
    chunks = job.run(encode, workers=cluster, background_error=encode.holds_background_error)
    for index, chunk in enumerate(chunks):
        header, body = chunk.result
        run.write_data(body if index else header + body)


def _suffix(output: Path | None, json: bool, layout: str, resume: bool) -> str:
    """The format that a batch's flags ask for, if they agree."""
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
