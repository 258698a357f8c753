"""Explaining as work for a pass over the rows, for one model or for two that are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from xplain_cli.core.feedback import shortfall
from xplain_cli.core.records import Records
from xplain_cli.core.text import count, option
from xplain_cli.engine import Engine, Request
from xplain_cli.runtime.passes import Work
from xplain_cli.runtime.scanning import Rows

# What a worker makes of a task's records, which come as one `Records` for each model.
Finish = Callable[[list[Records]], Any]


class ExplainedTask(NamedTuple):
    """What a worker sends back for one task."""

    result: Any  # what `Finish` gave
    unconverged: int  # rows


@dataclass(frozen=True)
class ChunkResult:
    """A finished task, and how far the pass has come with it. By default, it has not begun."""

    result: Any = None
    next_row: int = 0  # the row number to carry on from
    rows: int = 0  # how many are finished, in this task and those before it
    unconverged: int = 0  # how many of those did not reach the error that was asked for

    def followed_by(self, rows: Rows, result: Any, unconverged: int = 0) -> "ChunkResult":
        """The state after one more task, which had these `rows` and this `result`."""
        next_row = int(rows.numbers[-1]) + 1
        return ChunkResult(result, next_row, self.rows + len(rows), self.unconverged + unconverged)


def explaining(engines: Sequence[Engine], request: Request, finish: Finish) -> Work[ExplainedTask]:
    """The work of explaining rows. Their records carry the rows' weights."""
    return Work(
        "Explaining",
        partial(_explain_task, engines, request, finish),
        rows_per_task=min(engine.rows_per_task for engine in engines),
        is_compiled=all(engine.plan.typical.compiled for engine in engines),
    )


def _explain_task(
    engines: Sequence[Engine], request: Request, finish: Finish, rows: Rows, threads: int
) -> ExplainedTask:
    """Explain one task's rows, attach any weights to their records, and `finish` those."""
    explanations = explain_rows(engines, rows, request._replace(threads=threads))
    if rows.weights is not None:
        weights = rows.weights.repeat(len(explanations[0]) // len(rows))
        explanations = [replace(records, _weights=weights) for records in explanations]
    return ExplainedTask(finish(explanations), count_unconverged(explanations))


def explain_rows(engines: Sequence[Engine], rows: Rows, request: Request) -> list[Records]:
    """Each model's records for the rows. Further models explain the classes that the first does."""
    explanations: list[Records] = []
    for engine, frame in zip(engines, rows.frames, strict=True):
        classes = explanations[0].class_ if explanations else None
        explanations.append(engine.explain(frame, rows.ids, request, classes))
    return explanations


def count_unconverged(explanations: list[Records]) -> int:
    """How many rows have a record that did not converge, for any model or class."""
    rows: set[int] = set()
    for records in explanations:
        rows.update(records.row[~records.converged].tolist())
    return len(rows)


def report_unconverged(rows: int) -> None:
    if rows:
        shortfall(
            f"For {count(rows, 'row')}, sampling reached {option('max_evals')} before "
            f"{option('error')}, so the result has not converged; the standard errors say how "
            "close it is."
        )
