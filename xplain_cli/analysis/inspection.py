"""What is this model, how will my file be read, and which method will run?"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import pandas as pd

from xplain_cli import feedback
from xplain_cli.analysis.common import Setting
from xplain_cli.errors import UsageError, XplainError
from xplain_cli.explanation import SCHEMA, plain
from xplain_cli.io.opening import open_source
from xplain_cli.io.source import Source
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.model import Model
from xplain_cli.options import Options
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.unused import notice_unused
from xplain_cli.schema.matching import match
from xplain_cli.text import as_flags

_TYPE_NAMES = {Kind.LEVELS: "category", Kind.LABEL: "category", Kind.AS_GIVEN: "unknown"}


def inspect(
    model: Model,
    data: Any,
    background: Any,
    options: Options,
    cleanup: ExitStack,
    spell: Callable[[str], str] = as_flags,
) -> dict[str, Any]:
    """The answer as JSON. What would stop another command is listed under `problems`."""
    classes = model.adapter.classes
    report: dict[str, Any] = {
        "schema": SCHEMA,
        "model": model.description,
        "classes": None if classes is None else [str(label) for label in classes],
        "threshold": model.adapter.decision_threshold(),
        "scale": model.scale,
        "columns": [_column(column) for column in model.columns],
        "data": None,
        "method": None,
        "background": None,
        "cost": None,
        "problems": [],
        "notices": [],
        "warnings": [],
    }
    if data is None:
        return report
    with feedback.collecting() as collected:
        expected = [column.name for column in model.columns if model.named]
        source = open_source(data, "data", expected, options, cleanup)
        _describe_file(report, source, expected)
        try:
            _describe_job(report, Job([model], source, background, options, cleanup))
        except UsageError:
            raise
        except XplainError as error:
            report["problems"].append(spell(error.sentence))
    report["notices"] = list(map(spell, dict.fromkeys(collected.notices)))
    report["warnings"] = list(map(spell, dict.fromkeys(collected.warnings)))
    return report


def _column(column: Column) -> dict[str, Any]:
    has_levels = column.kind in (Kind.LEVELS, Kind.CATEGORY) and column.levels
    return {
        "name": column.name or None,
        "type": _TYPE_NAMES.get(column.kind, str(column.kind)),
        "levels": [plain(v) for v in column.levels if not pd.isna(v)] if has_levels else None,
        "file_column": None,
    }


def _describe_file(report: dict[str, Any], source: Source, wanted: list[str]) -> None:
    report["data"] = {"name": source.name, **source.details(), "decimal": None, "rows": None}
    found = match(wanted, source.header)
    for column, hits in zip(report["columns"], found, strict=False):
        column["file_column"] = source.header[hits[0]] if len(hits) == 1 else None
    used = {hit for hits in found for hit in hits}
    extras = [name for position, name in enumerate(source.header) if position not in used]
    report["data"]["extra_columns"] = extras if wanted else []


def _describe_job(report: dict[str, Any], job: Job) -> None:
    reader = job.schemas[0].readers[0]
    report["columns"] = [_column(column) for column in reader.columns]
    _describe_file(report, reader.source, [column.name for column in reader.columns])
    report["data"]["decimal"] = None if reader.source.typed else reader.decimal or "."
    notice_unused(job.prepare())
    engine, seconds = job.engine, job.engine.seconds_per_row
    report["data"]["rows"] = job.table.size
    report["method"] = engine.plan.method
    report["background"] = Setting.of(job, None).to_json()["background"]
    report["background"]["reason"] = job.background_reason
    report["cost"] = {
        "evaluations_per_row": float(round(engine.plan.evaluations)),
        "seconds_per_row": seconds,
        "seconds_for_file": seconds * job.valid_rows,
        "background_rows": engine.background_rows,
        "exact_with_raw": engine.plan.raw_is_exact,
    }
    job.check_rows()
    engine.plan.check_affordable(job.valid_rows)
