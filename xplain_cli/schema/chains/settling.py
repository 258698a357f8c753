"""From a project and the tables to the one model that is explained, and its schema."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pandas as pd

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import Doubt, notice, report
from xplain_cli.core.text import count, names, quote
from xplain_cli.io.source import Source
from xplain_cli.models.chain.finishing import Mean, ScoreKind
from xplain_cli.models.chain.preparing import NamesNeeded
from xplain_cli.models.chain.steps import TableFunction
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.loaders.beside import Neighbour, neighbours
from xplain_cli.models.loaders.opened import noting_files
from xplain_cli.models.loaders.paths import model_files, model_path
from xplain_cli.models.loaders.project import Project
from xplain_cli.models.model import Model
from xplain_cli.models.parts import runs_unknown_code
from xplain_cli.models.rounds import check_rounds
from xplain_cli.schema.chains.calibrators import needs_calibrator_input, with_calibrator_input
from xplain_cli.schema.chains.completing import keeping_steps
from xplain_cli.schema.chains.functions import narrowed
from xplain_cli.schema.chains.leftovers import check_neighbours
from xplain_cli.schema.chains.search import predictors, search, several_models
from xplain_cli.schema.chains.table import RawTable
from xplain_cli.schema.chains.trial import Chain, Trial, Trials
from xplain_cli.schema.inference import Schema, infer_schema


def settle(
    project: Project, sources: Sequence[Source], chain: Chain | None = None
) -> tuple[Chain, Schema]:
    """Choose the chain of steps and predictor, and infer its schema from the tables.

    `sources` is the data, and then any background. Give `chain` to reuse an earlier choice.
    """
    trials = Trials(project, RawTable(sources, project.options))
    if chain is None:
        chain = _with_narrow_functions(_choose(trials), trials)
    check_rounds(chain.predictor)
    model = chain.model(project, trials.table)
    # A function may load its weights only when it is first called.
    read: set[Path] = set()
    try:
        with noting_files(read) if runs_unknown_code(model.estimator) else nullcontext():
            schema = infer_schema(model, sources, chain.options(project), trials.known)
    except XplainError as error:
        raise keeping_steps(error, chain) from error.__cause__
    tables = [source.path.resolve() for source in sources if source.path]
    project.opened.update(file for file in read if not any(map(file.is_relative_to, tables)))
    return chain, schema


def without_table(project: Project, chain: Chain) -> Model:
    """The model with the steps that the user has named, for `inspect` with no DATA."""
    check_rounds(chain.predictor)
    fitted = [step.label for step in project.saved_steps if not step.is_plain_data]
    if project.prepare is None and fitted:
        notice(f"The model was saved with {names(fitted)}. Give DATA to see which it needs.")
    if project.prepare is None and model_inputs(chain.predictor)[0] is None:
        width = model_inputs(chain.predictor)[1]
        lists = [step for step in project.saved_steps if step.is_list and len(step.action) == width]
        chain = replace(chain, steps=tuple(lists) if len(lists) == 1 else ())
    return chain.model(project, None)


def as_named(project: Project) -> Chain:
    """The chain of just what the user has named."""
    first, *others = predictors(project)
    if others:
        raise several_models(project)
    return replace(first, steps=tuple(project.prepare or ()), finish=tuple(project.finish or ()))


def _choose(trials: Trials) -> Chain:
    """Search for the chain, or take the one that was named, and report it and any doubts."""
    project = trials.project
    files = _unloaded_files(trials)
    doubts: list[Doubt] = []
    trial: Trial | None = None
    if project.entries or project.saved_steps:
        try:
            trial, doubts = search(trials)
        except XplainError as error:
            if files and not error.fixes:
                check_neighbours(files, Trial(Chain("", None), error), project)
            raise
    chain = trial.chain if trial else as_named(project)
    if any(file.kind != "model" for file in files):
        trial = trial or trials.run(chain)
        doubt_about_files = check_neighbours(files, trial, project)
        if doubt_about_files is not None:
            doubts.append(doubt_about_files)
    if not project.entries:
        chain = _with_columns_left_out(chain, trials)
    if needs_calibrator_input(chain):
        uncalibrated = trials.run(replace(chain, finish=()))
        chain, calibrator_doubts = with_calibrator_input(chain, uncalibrated, trials)
        doubts += calibrator_doubts
    _describe(chain, project)
    for doubt in doubts:
        report(doubt)
    return chain


def _unloaded_files(trials: Trials) -> list[Neighbour]:
    """The files near the model that were not loaded, and may hold a step or another model."""
    project = trials.project
    if project.given is None:
        return []
    loaded = list(model_files(project.given, project.options).values())
    loaded += [source.path for source in trials.table.sources if source.path]
    return neighbours(model_path(project.given), trials.table.names, loaded)


def _with_columns_left_out(chain: Chain, trials: Trials) -> Chain:
    """A lone model's chain, set to ignore the columns that it was evidently not trained on.

    With no steps, a model gets only what the user has asked for. Then this raises, and only
    suggests the columns to ignore.
    """
    try:
        built = trials.built(chain)[0]
    except NamesNeeded:
        return chain  # Building it again raises this.
    if not built.ignore or chain.steps:
        return built
    try:
        chain.estimator(trials.project, trials.table)
    except NamesNeeded as error:
        raise XplainError(error.message, error.hint, [built.as_fix(trials.project)]) from None
    return chain


def _describe(chain: Chain, project: Project) -> None:
    """Give a notice that spells out the chain, unless the user has named all of it."""
    is_named = chain.steps == tuple(project.prepare or ()) and not chain.ignore
    is_named &= chain.finish == tuple(project.finish or ())
    is_named &= chain.chosen_by is None
    if is_named and (len(project.models) == 1 or project.options.key is not None):
        return
    model = f"the model {quote(chain.key)}" if chain.key else "the model"
    if isinstance(chain.predictor, Mean):
        model = f"the mean of {count(len(chain.predictor.members), 'model')}"
    links = [quote(step.label) for step in chain.steps if not step.is_list]
    links.append(model)
    for label, thing in chain.finish:
        if isinstance(thing, ScoreKind):
            links[-1] += " (its raw score)" if thing is ScoreKind.RAW else " (its probability)"
        else:
            links.append(quote(label))
    lists = [step.label for step in chain.steps if step.is_list]
    text = f"The chain is {', then '.join(links)}."
    if chain.chosen_by is not None:
        text += f" It was chosen because it best predicts the column {quote(chain.chosen_by)}."
    if lists:
        text += f" The columns are named by {names(lists)}."
    if chain.ignore:
        text += f" The model was not trained on {names(chain.ignore)}."
    notice(text)


def _with_narrow_functions(chain: Chain, trials: Trials) -> Chain:
    """The chain, with each function that names no columns given only those that it needs."""
    for place, step in reversed(list(enumerate(chain.steps))):
        if not isinstance(step.action, TableFunction) or step.action.feature_names_in_ is not None:
            continue
        trial = trials.run(chain)
        if trial.schema and trial.sample:
            tables = _every_chunk(trial.schema, trials)
            action = narrowed(trial.schema.model, step.action.function, trial.sample.frame, tables)
            steps = list(chain.steps)
            steps[place] = replace(step, action=action or step.action)
            chain = replace(chain, steps=tuple(steps))
    return chain


def _every_chunk(schema: Schema, trials: Trials) -> Iterator[pd.DataFrame]:
    """Yield the whole of each table, a chunk at a time. A trial's own readers stop at the first."""
    for reader, source in zip(schema.readers, trials.table.sources, strict=True):
        for chunk in source.chunks():
            yield reader.convert(chunk).frame
