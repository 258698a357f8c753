"""The engine's exact contributions for the rows of one table, against another or itself."""

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.refusals import raw_is_exact
from xplain_cli.algorithms.table.budget import Budget, Cost
from xplain_cli.algorithms.table.rows import RowSource, TableRows
from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import progress
from xplain_cli.core.options import Options
from xplain_cli.core.text import option
from xplain_cli.engine import Engine, ModelView, Request
from xplain_cli.runtime.executors import cores_for
from xplain_cli.runtime.workers import local_workers

_ROWS_FOR_PLANNING = 96  # The planner judges a typical row's cost from these.
_MOST_ROWS_ENUMERATED = 2000  # Each row costs a call of the model, which the cost model leaves out.
# A plain sum is exact for up to 5 s, however many groups are compared: sampling it saves little.
_EFFORT_FOR_PLAIN_SUMS = 5 / 6


class RowsToExplain(NamedTuple):
    """Some `rows` that were taken from a `table`, and the table that is their background."""

    table: RowSource
    rows: TableRows
    against: RowSource

    @property
    def size(self) -> int:
        return len(self.rows.frame)


class ExactContributions:
    """Finds contributions where they are asked for or are quick, and finds none twice."""

    def __init__(self, view: ModelView, outputs: list[int], options: Options) -> None:
        """Choose the engine's method for explaining `outputs`, which index the model's outputs.

        Unless the user asks for an exact method, a plain sum (trees and linear terms, with no link)
        gets its closed form, and any other model is enumerated.
        """
        self._outputs = outputs
        self._is_plain_sum = view.form is not None and view.form.is_plain
        options = replace(options, reference="data", class_=None, all_classes=True)
        if not options.wants_exact and self._is_plain_sum:
            options = replace(options, method="auto")
        elif not options.wants_exact:
            # The budget judges what is quick, so the engine's own limit for a row is lifted.
            view = view._replace(form=None)
            options = replace(options, method="enumerate", max_evals=sys.maxsize)
        self._view = view
        self._options = options
        self._engines: dict[RowSource, Engine] = {}  # by their backgrounds
        self._known: dict[tuple[RowSource, RowSource], FloatArray] = {}  # by table and background

    def find(
        self, parts: list[RowsToExplain], budget: Budget, evaluation: Cost
    ) -> list[FloatArray] | None:
        """(rows, outputs, players) for each of the `parts`, or None if they are to be sampled.

        `evaluation` is what one model row takes out of the budget.
        """
        missing = [part for part in parts if not self._is_known(part)]
        if not self._chooses_exact(missing, budget, evaluation):
            return None
        rows_in_job = sum(part.size for part in missing)
        for part in missing:
            contributions = self._explain(part, rows_in_job)
            if contributions is None:
                return None
            self._known[part.table, part.against] = contributions
        return [self._known[part.table, part.against][: part.size] for part in parts]

    def _is_known(self, part: RowsToExplain) -> bool:
        known = self._known.get((part.table, part.against))
        return known is not None and len(known) >= part.size

    def _chooses_exact(self, parts: list[RowsToExplain], budget: Budget, evaluation: Cost) -> bool:
        """Whether to explain the parts exactly: as `method` says, or for "auto" if it is quick."""
        if budget.options.method != "auto":
            return budget.options.wants_exact
        rows = sum(part.size for part in parts)
        if self._is_plain_sum:
            budget = Budget(budget.options, _EFFORT_FOR_PLAIN_SUMS)
            costs = (Cost(self._engine(part).seconds_per_row * rows, 0) for part in parts)
            return all(map(budget.chooses_exact, costs))
        if rows > _MOST_ROWS_ENUMERATED:
            return False
        return budget.chooses_exact(evaluation.times(sum(map(self._evaluations, parts))))

    def _evaluations(self, part: RowsToExplain) -> float:
        """About how many model rows enumeration takes."""
        encoder = self._view.encoder
        players = len(self._view.players)
        keys = encoder.encode(part.rows.frame).keys(players).T
        background_keys = encoder.encode(part.against.kept.frame).keys(players).T
        return part.size * cost.typical_evaluations(keys, background_keys)

    def _engine(self, part: RowsToExplain) -> Engine:
        """The engine for the part's background, which is prepared on first use."""
        if part.against not in self._engines:
            background = part.against.kept
            head = part.rows.frame[:_ROWS_FOR_PLANNING]
            engine = Engine.prepare(
                self._view,
                background.frame,
                len(background.frame),
                head,
                self._options,
                background.weights,
            )
            self._engines[part.against] = replace(engine, fixed_outputs=self._outputs)
        return self._engines[part.against]

    def _explain(self, part: RowsToExplain, rows_in_job: int) -> FloatArray | None:
        """(rows, outputs, players), or None if the model's form fails a check."""
        engine = self._engine(part)
        _check_affordable(engine, rows_in_job)
        starts = range(0, part.size, engine.rows_per_task)
        frames = (part.rows.frame[start : start + engine.rows_per_task] for start in starts)

        # Compiled work shares each task among threads, and other work needs processes.
        cores = cores_for(self._options.jobs)
        threads = cores if engine.plan.typical.compiled else 1
        request = Request(False, rows_in_job, threads)
        chunks: list[FloatArray] = []
        with local_workers(cores // threads, is_compiled=False, tasks=len(starts)) as workers:
            for chunk in workers.map((engine, request), _explain_frame, frames):
                if chunk is None:
                    return None
                chunks.append(chunk)
                progress("Explaining", sum(map(len, chunks)), part.size)
        return np.vstack(chunks)


def _check_affordable(engine: Engine, rows: int) -> None:
    """Refuse as the engine does, but with other advice, since no flag shrinks this background."""
    try:
        engine.plan.check_affordable(rows)
    except XplainError as refusal:
        fixes = [f"{option('raw')} (exact and fast)"] if raw_is_exact(engine.plan.problem) else []
        fixes.append(option("method", "sample"))
        raise XplainError(refusal.message, f"use {', '.join(fixes)} or {option('group')}") from None


def _explain_frame(context: tuple[Engine, Request], frame: pd.DataFrame) -> FloatArray | None:
    """(rows, outputs, players), or None if the engine fell back on sampling."""
    engine, request = context
    records = engine.explain(frame.reset_index(drop=True), np.full(len(frame), None), request)
    if "sample" in records.method:
        return None
    return records.contributions.reshape(len(frame), -1, len(records.features))
