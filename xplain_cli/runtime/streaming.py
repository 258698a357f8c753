"""Where the rows of a whole file go: standard output, or a file that can be resumed."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from xplain_cli.core.errors import UsageError, require
from xplain_cli.io.destination import check_destination
from xplain_cli.io.formats import SUFFIXES, Format, Piece
from xplain_cli.runtime.checkpoint import Checkpoint, add_counts
from xplain_cli.runtime.cluster import Cluster
from xplain_cli.runtime.executors import Executor
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.passes import Choice, Work
from xplain_cli.runtime.provenance import provenance
from xplain_cli.runtime.resuming import Question, Run, stored_defaults
from xplain_cli.runtime.scanning import Rows
from xplain_cli.runtime.tasks import ChunkResult
from xplain_cli.runtime.unused import changed, no_effect


class Stream:
    """Writes an answer for every row, to standard output or through a `Checkpoint` to a file.

    It is made before the model loads, so that a bad or locked destination is refused at once.
    """

    def __init__(
        self,
        inputs: Inputs,
        output: Path | None,
        resume: bool,
        scheduler: str | None,
        write_data: Callable[[bytes], None],
    ) -> None:
        output = None if output == Path("-") else output
        self._resume = resume
        self._scheduler = scheduler
        self._write_data = write_data
        self._cluster: Cluster | None = None
        self._checkpoint: Checkpoint | None = None
        if output is None:
            self.suffix = ".jsonl" if inputs.front.gives_json else ".csv"
        else:
            self.suffix = output.suffix.lower()
            check_destination(output, "-o", SUFFIXES, inputs.files)
            self._checkpoint = inputs.cleanup.enter_context(Checkpoint(output))
        if inputs.front.gives_json and self.suffix != ".jsonl":
            fix = "end the name in .jsonl, or drop --json"
            raise UsageError(f"--json does not fit {output}", fix)
        if resume and output is None:
            raise UsageError("--resume needs the file that the run was writing", "add -o FILE")
        if self.suffix == ".parquet":
            require("pyarrow", "Writing Parquet")
        # The provenance of the unfinished run that this one carries on.
        self.resumed = self._checkpoint.saved() if self._checkpoint and resume else None

    def begin(self, inputs: Inputs, question: Question, **contents: Any) -> None:
        """Connect to any cluster, and check what the file is made from against any saved work.

        `contents` are what to store for the question's options that are `stored_by_content`.
        """
        if self._scheduler is not None:
            no_effect(changed(inputs.options, "jobs"), "the cluster's workers do the work")
            self._cluster = inputs.cleanup.enter_context(closing(Cluster(self._scheduler)))
        if self._checkpoint:
            made = provenance(inputs, **(question.stored() | contents))
            self._checkpoint.begin(made, stored_defaults(question), self._resume)

    def write(self, job: Job, encode: Format, work: Work[Any] | None = None) -> list[int]:
        """Write every row's explanation, or the list of answers that some other `work` gives.

        Returns the totals of any counts that `encode` gives.
        """
        run: Run = partial(job.run, encode, background_error=encode.holds_background_error)
        if work is not None:
            run = partial(_run_work, job, work, encode)
        if self._checkpoint:
            return self._checkpoint.write(run, encode, job.options, self._cluster)
        totals: list[int] = []
        for index, chunk in enumerate(run(None, ChunkResult(), self._cluster)):
            header, body, *counts = chunk.result
            self._write_data(body if index else header + body)
            totals = add_counts(totals, counts)
        return totals


def _run_work(
    job: Job,
    work: Work[Any],
    encode: Format,
    choice: Choice | None,
    after: ChunkResult,
    workers: Executor | None,
) -> Iterator[ChunkResult]:
    """Do any work as `Job.run` does explaining. The workers encode its answers."""
    if not job.table.valid_rows:  # An empty answer still has its columns.
        yield replace(after, result=encode([]))
        return
    encoded = replace(work, function=partial(_encode_answers, work, encode))
    latest = after
    for rows, lines in job.map(encoded, choice, after.next_row, workers):
        latest = latest.followed_by(rows, lines)
        yield latest


def _encode_answers(work: Work[Any], encode: Format, rows: Rows, threads: int) -> Piece:
    return encode(work.function(rows, threads))
