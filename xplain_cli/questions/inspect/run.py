"""What is this model, how will my file be read, and which method will run?"""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from xplain_cli.algorithms.refusals import raw_is_exact
from xplain_cli.core import feedback
from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.model_file import SAVED, as_toml
from xplain_cli.core.options import CHAIN
from xplain_cli.core.records import SCHEMA, plain
from xplain_cli.core.text import option
from xplain_cli.environments.installed import Environment
from xplain_cli.io.destination import check_destination, write_whole
from xplain_cli.io.source import Source
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.libraries import LIBRARIES
from xplain_cli.models.loaders.needs import CORE
from xplain_cli.models.loaders.project import Project
from xplain_cli.models.model import Model
from xplain_cli.questions.inspect import InspectParameters
from xplain_cli.questions.inspect.display import INSPECTION
from xplain_cli.render.result import Result
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.unused import changed, no_effect, notice_unused
from xplain_cli.schema.chains.settling import as_named, without_table
from xplain_cli.schema.chains.trial import Chain
from xplain_cli.schema.matching import match

# The kinds of column that users know by another name than the code's.
_TYPE_NAMES = {Kind.LEVELS: "category", Kind.LABEL: "category", Kind.AS_GIVEN: "unknown"}


def run(inputs: Inputs, asked: InspectParameters) -> Result[dict[str, Any]]:
    """Describe the model and its data, in the dict that `--json` writes.

    What would stop another command is listed under `problems`. With `save` or `strict`, the first
    problem stops this one too.
    """
    save = asked.save
    spell = inputs.front.spell
    if save is not None:
        check_destination(save, option("save"), (".toml",), inputs.files)
    elif inputs.data is None:
        _notice_options_about_data(inputs)
    (project,) = inputs.projects
    inputs.front.protect(inputs.files)
    report: dict[str, Any] = {
        "schema": SCHEMA,
        "model": None,
        "chain": None,
        "classes": None,
        "threshold": None,
        "scale": None,
        "columns": [],
        "data": None,
        "method": None,
        "background": None,
        "cost": None,
        "environment": _environment(),
    }
    with feedback.collecting() as said:
        chain: Chain | None
        if inputs.data is None:
            chain = as_named(project)
            _describe_model(report, without_table(project, chain), chain)
        else:
            chain = _describe_table(report, inputs, said)
    if said.stops and (save or project.options.strict):
        raise said.stops[0]
    feedback.Collected(said.warnings).replay()
    problems = (spell(error.sentence, error.fixes) for error in said.stops)
    report["problems"] = list(dict.fromkeys(problems))
    for name in ("notices", "warnings"):
        report[name] = [spell(text, ()) for text in dict.fromkeys(getattr(said, name))]
    if save is not None and chain is not None:
        _save(save, project, chain, is_settled=inputs.data is not None)
    return Result([report], inputs.options, INSPECTION)


def _notice_options_about_data(inputs: Inputs) -> None:
    """With no data, say that every given option that is not about the model has no effect."""
    given = list(changed(inputs.options))
    if inputs.background:
        given.append("background")
    about_model = ("raw", "strict", "python", "requirements", *CHAIN)
    no_effect([name for name in given if name not in about_model], "no DATA is given")


def _environment() -> dict[str, Any]:
    """This Python, and the versions of the core libraries and of any loaded model library."""
    here = Environment.here()
    loaded = [library.package for library in LIBRARIES if library.module in sys.modules]
    used = [*CORE, *loaded]
    versions = {name: here.versions[name] for name in used if name in here.versions}
    return {"python": here.python, "executable": here.executable, "versions": versions}


def _describe_table(
    report: dict[str, Any], inputs: Inputs, said: feedback.Collected
) -> Chain | None:
    """Fill in the report for a model with its data, and add any problem to `said.stops`.

    Returns the model's chain of steps, or None if none fits the data.
    """
    (project,) = inputs.projects
    source = inputs.data_source
    try:
        ((chain, schema),) = inputs.settled
    except UsageError:
        raise
    except XplainError as error:
        said.stops.append(error)
        wanted = []
        with feedback.collecting(), suppress(XplainError):  # Show what can be shown.
            chain = as_named(project)
            model = chain.model(project, None)
            _describe_model(report, model, chain)
            wanted = [column.name for column in model.columns if model.named]
        _describe_file(report, source, wanted)
        return None
    _describe_model(report, schema.model, chain)
    try:
        _describe_job(report, inputs)
    except UsageError:
        raise
    except XplainError as error:
        said.stops.append(error)
    return chain


def _describe_model(report: dict[str, Any], model: Model, chain: Chain) -> None:
    """Fill in the model's name, steps, classes, threshold, scale and columns."""
    classes = model.adapter.classes
    report["model"] = model.description
    report["chain"] = {
        "prepare": [step.label for step in chain.steps],
        "key": chain.key or None,
        "finish": [label for label, _ in chain.finish],
    }
    report["classes"] = None if classes is None else [str(label) for label in classes]
    report["threshold"] = plain(model.adapter.decision_threshold())
    report["scale"] = model.scale
    report["columns"] = [_column(column) for column in model.columns]


def _save(path: Path, project: Project, chain: Chain, is_settled: bool) -> None:
    """Write the model's `.toml` file. It lists the steps if data has confirmed them."""
    options = project.options
    keywords = {name: getattr(options, name) for name in changed(options, *SAVED)}
    if is_settled:
        keywords |= chain.as_fix(project)
    steps = [*keywords.get("prepare", ()), *keywords.get("finish", ())]
    if project.given is None or not all(isinstance(step, str) for step in steps):
        raise UsageError("Only what is in files can be saved", "give the model and steps as paths")
    write_whole(path, as_toml(path, project.given, keywords, list(project.entries)))


def _column(column: Column) -> dict[str, Any]:
    """One entry of the report's `columns`. `_describe_file` fills in its `file_column`."""
    if not column.is_feature:
        column = Column(Kind.UNUSED, name=column.name)
    has_levels = column.kind in (Kind.LEVELS, Kind.CATEGORY) and column.levels
    levels = None
    if has_levels:
        levels = [plain(level) for level in column.levels if not pd.isna(level)]
    return {
        "name": column.name or None,
        "type": _TYPE_NAMES.get(column.kind, column.kind.value),
        "levels": levels,
        "file_column": None,
    }


def _describe_file(report: dict[str, Any], source: Source, wanted: list[str]) -> None:
    """Fill in how the file is read, and which of its columns match the `wanted` names."""
    report["data"] = {"name": source.name, **source.details(), "decimal": None, "rows": None}
    matches = match(wanted, source.header)
    for column, hits in zip(report["columns"], matches, strict=False):
        column["file_column"] = source.header[hits[0]] if len(hits) == 1 else None
    used = {hit for hits in matches for hit in hits}
    extras = [name for position, name in enumerate(source.header) if position not in used]
    report["data"]["extra_columns"] = extras if wanted else []


def _describe_job(report: dict[str, Any], inputs: Inputs) -> None:
    """Prepare the work as another command would, and fill in its method, background and cost.

    Then raise XplainError for anything that would stop that command, such as an invalid row.
    """
    reader = inputs.schemas[0].readers[0]
    report["columns"] = [_column(column) for column in reader.columns]
    _describe_file(report, reader.source, [column.name for column in reader.columns])
    report["data"]["decimal"] = None if reader.source.typed else reader.decimal or "."
    job = inputs.prepare()
    notice_unused(inputs, job)
    engine = job.engine
    seconds = engine.seconds_per_row
    report["data"]["rows"] = job.table.size
    report["method"] = engine.plan.typical.method
    report["background"] = job.setting(None).to_json()["background"]
    report["background"]["reason"] = job.background_reason
    report["cost"] = {
        "evaluations_per_row": float(round(engine.plan.typical.evaluations)),
        "seconds_per_row": seconds,
        "seconds_for_file": seconds * job.table.valid_rows,
        "background_rows": engine.background_rows,
        "exact_with_raw": raw_is_exact(engine.plan.problem),
    }
    job.check_rows()
    engine.plan.check_affordable(job.table.valid_rows)
