"""What a worker does with one chunk of rows, for one model or for two that are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xplain_cli.core.feedback import shortfall
from xplain_cli.core.records import Records
from xplain_cli.core.text import count, option
from xplain_cli.engine import Engine, Request
from xplain_cli.runtime.scanning import Rows

Finish = Callable[[list[Records]], Any]


@dataclass(frozen=True)
class ChunkResult:
    """One finished chunk. From `Job.run`, the counts include all the chunks before it."""

    result: Any
    next_row: int
    rows: int
    unconverged: int


def explain_chunk(context: tuple[Sequence[Engine], Request, Finish], rows: Rows) -> ChunkResult:
    engines, request, finish = context
    explanations = explain_rows(engines, rows, request)
    next_row = int(rows.numbers[-1]) + 1
    return ChunkResult(finish(explanations), next_row, len(rows), count_unconverged(explanations))


def explain_rows(engines: Sequence[Engine], rows: Rows, request: Request) -> list[Records]:
    """Further models explain the classes that the first one does."""
    explanations: list[Records] = []
    for engine, frame in zip(engines, rows.frames, strict=True):
        classes = explanations[0].class_ if explanations else None
        explanations.append(engine.explain(frame, rows.ids, request, classes))
    return explanations


def count_unconverged(explanations: list[Records]) -> int:
    return len({row for each in explanations for row in each.row[~each.converged].tolist()})


def report_unconverged(rows: int) -> None:
    if rows:
        shortfall(
            f"For {count(rows, 'row')}, sampling reached {option('max_evals')} before "
            f"{option('error')}, so the result has not converged; the standard errors say how "
            "close it is."
        )
