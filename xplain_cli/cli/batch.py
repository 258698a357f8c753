"""The `batch` command, which streams every row to a file or to standard output."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from xplain_cli.cli.flags import DATA, MODEL, TOP, command, flag
from xplain_cli.errors import UsageError

if TYPE_CHECKING:
    from xplain_cli.cli.run import Run

OUTPUT = flag("output", "FILE", "A .csv, .jsonl or .parquet file.", "-o", "--output", kind=Path)
RESUME = flag("resume", None, "Carry on from where a run to -o stopped.")
SCHEDULER = flag("scheduler", "ADDRESS", "Run on the Dask cluster at tcp://HOST:PORT.")


@command(
    *(MODEL, DATA, OUTPUT),
    flag("layout", "wide|long", "A line per row, or per feature. By default, wide."),
    *(RESUME, SCHEDULER, TOP),
)
def batch(
    run: Run,
    output: Path | None = None,
    layout: str | None = None,
    resume: bool = False,
    scheduler: str | None = None,
) -> None:
    """Explain every row."""
    from xplain_cli.cli.streaming import Stream
    from xplain_cli.explanation import check_layout
    from xplain_cli.io.formats import Format
    from xplain_cli.runtime.unused import no_effect, notice_unused

    stream = Stream(run, output, resume)
    layout = stream.with_saved_options(layout=layout)["layout"]
    has_layout, layout = layout is not None, "wide" if layout is None else layout.lower()
    check_layout(layout)
    if stream.suffix == ".jsonl":
        if layout == "long":
            raise UsageError("JSON Lines have only one layout", "leave out --layout")
        no_effect(["layout"] * has_layout, "JSON Lines have only one layout")
    stream.connect(scheduler)
    stream.begin(job := run.open(), layout=layout, top=run.top)
    notice_unused(job.prepare())
    stream.write(job, Format(stream.suffix, layout, run.top))
