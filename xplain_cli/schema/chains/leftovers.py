"""Stop for a saved step that the chain leaves out, unless something shows that it is not needed.

The step may have been loaded with the model, or lie unloaded in a file nearby: a `Neighbour`.
"""

from collections.abc import Sequence
from itertools import islice, product
from typing import Any

import numpy as np

from xplain_cli.core.errors import Fix, XplainError
from xplain_cli.core.feedback import Doubt
from xplain_cli.core.text import listing, option
from xplain_cli.models.adapters.base import PROBABILITY, VALUE, stored_names
from xplain_cli.models.chain.kinds import Step
from xplain_cli.models.column import Kind
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.loaders.beside import Neighbour
from xplain_cli.models.loaders.paths import keys_of_files, model_path, step_file
from xplain_cli.models.loaders.project import Project
from xplain_cli.models.parts import parts
from xplain_cli.models.structure import is_a, unroll
from xplain_cli.schema.chains.candidates import steps_apart
from xplain_cli.schema.chains.excuses import is_excused, needs_no_step
from xplain_cli.schema.chains.ownership import names_the_target
from xplain_cli.schema.chains.trial import Trial

_LARGEST_SCALED = 10  # A model of a scaled target has a median prediction of at most this size.
_USUAL_ORDER = ("imputer", "encoder", "transformer", "scaler", "names")  # of steps before a model
_MOST_OFFERED = 6  # commands; a longer list goes unread


def unexplained(trial: Trial, project: Project, others: Sequence[Trial]) -> list[Step]:
    """The saved steps that this chain leaves out for no reason. `others` were tried too."""
    chain = trial.chain
    if trial.schema is None or project.prepare == []:
        return []
    actions = [step.action for step in chain.steps] + [thing for _, thing in chain.finish]
    labels = {step.label for step in chain.steps} | {label for label, _ in chain.finish}
    unused = []
    for step in steps_apart(project, chain.predictor):
        is_applied = any(step.action is action for action in actions) or step.label in labels
        if not is_applied and not step.is_list and not is_excused(step, trial, project, others):
            unused.append(step)
    return unused


def left_out(steps: Sequence[Step], others: Sequence[Trial], project: Project) -> Doubt:
    """The doubt about saved steps that are not applied. It offers the `others` that apply them."""
    fuller = [trial for trial in others if trial.fits and set(steps) <= set(trial.chain.steps)]
    return Doubt(
        "unused-step",
        f"The model was saved with {listing([repr(step.label) for step in steps])}, which it may "
        f"need, and which is not applied. Give every step with {option('prepare', 'STEP')} or "
        f"{option('finish', 'STEP')}, in training's order. If the data is prepared already, add "
        f"{option('prepare', 'none')}.",
        [trial.chain.as_fix(project) for trial in fuller],
    )


def check_neighbours(files: Sequence[Neighbour], trial: Trial, project: Project) -> Doubt | None:
    """A doubt, if the model may need a step in these files, which were not loaded.

    If the chain fails and a file could mend that, this raises instead.
    """
    steps = [file for file in files if file.kind != "model"]
    if trial.error is not None:
        remedies = [
            file for file in steps if file.kind != "calibrator" and _may_mend(file, trial, project)
        ]
        if not remedies:
            return None
        text = f"{trial.error.message}. {_describe_files(remedies)}".removesuffix(".")
        raise XplainError(text, "", _fixes(files, trial, project))

    needed = [file for file in steps if _may_need(file, trial, project)]
    if not needed:
        return None
    any_after = any(_is_after(file, trial) for file in needed)
    if any_after:
        hint = f"If its output is final, add {option('finish', 'none')}."
    else:
        hint = f"If the data is prepared already, add {option('prepare', 'none')}."
    offered = needed if len(needed) == 1 and any_after else files
    text = f"{_describe_files(needed, any_after)} {hint}"
    return Doubt("unused-step", text, _fixes(offered, trial, project))


def _may_mend(file: Neighbour, trial: Trial, project: Project) -> bool:
    """Whether the file could mend a failing chain. A list of names is no help to a named model."""
    is_named = trial.chain.predictor is not None and model_inputs(trial.chain.predictor)[0]
    return project.prepare != [] and not (file.kind == "names" and is_named and not file.is_mapping)


def _describe_files(files: Sequence[Neighbour], any_after: bool = False) -> str:
    """The sentences that say what the files hold, and how to load them."""
    held = listing([f"{file.path} holds {file.holds}" for file in files], 6)
    flags = option("prepare", "STEP")
    if any_after:
        flags += f" or {option('finish', 'STEP')}"
    return (
        f"The model may need what lies beside it: {held}. Loading a file runs its code, so xplain "
        f"loads only those that you name. Give their folder as the model, or each with {flags}."
    )


def _fixes(files: Sequence[Neighbour], trial: Trial, project: Project) -> list[Fix]:
    """The options to offer, so that the steps in these files are loaded.

    A lone step is named. For more, the folder is given, so that evidence finds their chain. Where
    the folder does not hold them all, each is named.
    """
    path = model_path(project.given or "")
    given = project.options.prepare
    if len(files) == 1 and not given and files[0].kind != "names":
        is_after = trial.schema is not None and _is_after(files[0], trial)
        if is_after or not project.saved_steps:
            return [{"finish" if is_after else "prepare": [str(files[0].path)]}]
    keys = {file: key for key, file in keys_of_files(path.parent).items()}
    named = [step_file(str(step))[0] for step in given if step not in project.entries]
    if any(file not in keys for file in [path, *named, *(file.path for file in files)]):
        return _naming_each(files, trial, project)
    fix: dict[str, Any] = {"model": str(path.parent)}
    if given:
        fix["prepare"] = None  # Naming a step would turn off the search.
    if project.options.key is not None or any(file.kind == "model" for file in files):
        inner = "" if trial.chain.key == "all" else trial.chain.key
        fix["key"] = ".".join(filter(None, [keys[path], inner]))
    return [fix]


def _naming_each(files: Sequence[Neighbour], trial: Trial, project: Project) -> list[Fix]:
    """Commands that add the files to the chain in the usual order, one of each kind at a time."""
    after = [file for file in files if trial.schema is not None and _is_after(file, trial)]
    before = [file for file in files if file not in after]
    choices = []  # for each kind, the groups of files to choose one from
    for kind in _USUAL_ORDER:
        of_kind = [file for file in before if file.kind == kind]
        if of_kind:
            # Several encoders are for several columns. Several of another kind are alternatives.
            choices.append([of_kind] if kind == "encoder" else [[file] for file in of_kind])
    already = [step.label for step in trial.chain.steps] or list(project.options.prepare)
    fixes: list[Fix] = []
    last_steps: Sequence[Neighbour | None] = after or [None]
    for groups, last in islice(product(product(*choices), last_steps), _MOST_OFFERED):
        fix = trial.chain.as_fix(project) if trial.chain.predictor is not None else {}
        added = [str(file.path) for group in groups for file in group]
        prepare = {"prepare": [*already, *added]} if added else {}
        finish = {"finish": [str(last.path)]} if last else {}
        if prepare or finish:
            fixes.append({**fix, **prepare, **finish})
    return fixes


def _is_after(file: Neighbour, trial: Trial) -> bool:
    """Whether the file's step would follow the predictor: a calibrator, or the target's scaler."""
    assert trial.schema and trial.sample
    scores = trial.sample.scores
    model = trial.schema.model
    if file.kind == "calibrator":
        return True
    is_narrow = file.width == scores.shape[1] < len(model.columns)
    is_target = is_narrow or (file.width is None and names_the_target(file.path.stem))
    is_small = np.median(np.abs(scores)) <= _LARGEST_SCALED
    return file.kind == "scaler" and model.scale == VALUE and is_target and bool(is_small)


def _may_need(file: Neighbour, trial: Trial, project: Project) -> bool:
    """Whether a model that takes the table as it is may still need the step in this file."""
    if _is_after(file, trial):
        return _may_need_after(file, trial, project)
    if project.prepare == []:
        return False
    if file.kind == "names":
        return _may_need_order(file, trial)
    return _may_need_before(file, trial)


def _may_need_after(file: Neighbour, trial: Trial, project: Project) -> bool:
    """Whether the output may need this calibrator or target's scaler, as nothing follows it yet."""
    assert trial.schema
    model = trial.schema.model
    wrappers = ("CalibratedClassifierCV", "TransformedTargetRegressor")
    is_final = bool(trial.chain.finish) or any(
        is_a(part, *wrappers) for part in parts(trial.chain.predictor)
    )
    suits_output = file.kind != "calibrator" or model.scale == PROBABILITY or model.two_classes
    return project.finish is None and not is_final and suits_output


def _may_need_order(file: Neighbour, trial: Trial) -> bool:
    """Whether a model that takes its columns by position may need them in this list's order."""
    assert trial.schema
    model = trial.schema.model
    given = [column.name for column in model.columns]
    as_listed = [name for name in file.listed if name in given]
    is_reordered = set(given) <= set(file.listed) and given != as_listed
    steps_have_names = any(step.is_list or stored_names(step.action) for step in trial.chain.steps)
    takes_positions = model_inputs(trial.chain.predictor)[0] is None and model.takes_array
    if steps_have_names or not takes_positions:
        return False
    return is_reordered and not trial.shows_fit(for_scaling=False)


def _may_need_before(file: Neighbour, trial: Trial) -> bool:
    """Whether the table may need this encoder, imputer, scaler or other transformer."""
    assert trial.schema
    model = trial.schema.model
    is_harmless = file.kind == "encoder" and (file.has_text or names_the_target(file.path.stem))
    if is_harmless and not any(column.kind == Kind.LABEL for column in model.columns):
        return False  # Had the model needed it, it would have refused the words.
    has_own_steps = bool(unroll(trial.chain.predictor)[0])
    if file.fills_blanks and not has_own_steps and trial.inputs.isna().any(axis=None):
        return True
    if file.kind == "imputer":
        return False
    is_scaling = file.kind in ("scaler", "transformer")
    applied = [step.action for step in trial.chain.steps if not step.is_list]
    widths = {getattr(action, "n_features_in_", None) for action in applied}
    if is_scaling and widths and (file.width is None or file.width in widths):
        return False  # The user has named another of its kind.
    return not needs_no_step(trial, is_scaling)
