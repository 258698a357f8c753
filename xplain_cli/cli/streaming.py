"""Where the rows of `batch` and `reasons` go: standard output, or a file that can be resumed."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from xplain_cli.cli.run import Run
from xplain_cli.errors import UsageError, require
from xplain_cli.feedback import judging
from xplain_cli.io.destination import check_destination, check_standard_output
from xplain_cli.io.formats import SUFFIXES, Format
from xplain_cli.options import Options
from xplain_cli.runtime.checkpoint import Checkpoint, add_counts
from xplain_cli.runtime.cluster import Cluster
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.provenance import provenance
from xplain_cli.runtime.resuming import with_saved_options
from xplain_cli.runtime.unused import changed, no_effect


class Stream:
    def __init__(
        self, run: Run, output: Path | None, resume: bool, more_inputs: Sequence[str] = ()
    ) -> None:
        output = None if output == Path("-") else output
        self._run, self._resume = run, resume
        self._cluster: Cluster | None = None
        self._checkpoint: Checkpoint | None = None
        check_standard_output(more_inputs)
        if output is None:
            self.suffix = ".jsonl" if run.json else ".csv"
        else:
            self.suffix = output.suffix.lower()
            check_destination(output, "-o", SUFFIXES, [*run.inputs, *more_inputs])
            self._checkpoint = run.cleanup.enter_context(Checkpoint(output))
        if run.json and self.suffix != ".jsonl":
            fix = "end the name in .jsonl, or drop --json"
            raise UsageError(f"--json does not fit {output}", fix)
        if resume and output is None:
            raise UsageError("--resume needs the file that the run was writing", "add -o FILE")
        if self.suffix == ".parquet":
            require("pyarrow", "Writing Parquet")

    def with_saved_options(self, **own: Any) -> dict[str, Any]:
        """When resuming, fill in the options not given. Returns the command's `own` ones."""
        if self._checkpoint is None or not self._resume:
            return own
        run, saved = self._run, self._checkpoint.saved_options()
        keywords = with_saved_options(run.keywords | own | {"top": run.top}, saved)
        run.top, own = keywords.pop("top"), {name: keywords.pop(name) for name in own}
        run.options = Options.from_keywords(**keywords)
        run.cleanup.enter_context(judging(run.options.strict, run.options.accept))
        return own

    def connect(self, scheduler: str | None) -> None:
        if scheduler is not None:
            no_effect(changed(self._run.options, "jobs"), "the cluster's workers do the work")
            self._cluster = self._run.cleanup.enter_context(closing(Cluster(scheduler)))

    def begin(self, job: Job, **own: Any) -> None:
        """Record what the file is made from, and check that against any saved work."""
        if self._checkpoint:
            if self._resume and self._checkpoint.keeps_dropped():
                job.keep_dropped()
            self._checkpoint.begin(provenance(job, **own), self._resume)

    def write(self, job: Job, encode: Format) -> list[int]:
        """Explain and write every row. Returns the totals of any counts that `encode` gives."""
        if self._checkpoint:
            return self._checkpoint.write(job, encode, self._cluster)
        totals: list[int] = []
        chunks = job.run(encode, None, None, self._cluster, encode.holds_background_error)
        for index, chunk in enumerate(chunks):
            header, body, *counts = chunk.result
            self._run.write_data(body if index else header + body)
            totals = add_counts(totals, counts)
        return totals
