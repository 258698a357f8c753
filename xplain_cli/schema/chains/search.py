"""Choose the one chain that fits, or stop.

A chain is a predictor with the steps before and after it. Every chain that can be built is tried
on the table. Those that the model's training statistics speak against are dropped, and so are those
that leave out a saved step for no reason. Of the rest, one beats another if the statistics fit it
far better; failing that, if the keys point to it; and failing that, if it uses more of what was
saved. A column that holds the outcome can overrule the last two. Anything but a single winner
stops the run.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from xplain_cli.core.errors import Fix, XplainError
from xplain_cli.core.feedback import Doubt
from xplain_cli.core.text import names, option, quote
from xplain_cli.models.chain.finishing import Mean
from xplain_cli.models.chain.kinds import Step
from xplain_cli.models.chunks import TooManyRows
from xplain_cli.models.loaders.project import Project
from xplain_cli.models.parts import parts
from xplain_cli.schema.chains.calibrators import with_calibrator_input
from xplain_cli.schema.chains.candidates import are_rivals, candidates
from xplain_cli.schema.chains.completing import check_named_steps_suffice, with_saved_steps
from xplain_cli.schema.chains.leftovers import left_out, unexplained
from xplain_cli.schema.chains.outputs import steps_after
from xplain_cli.schema.chains.ownership import names_a_fold
from xplain_cli.schema.chains.ranking import beats, support_from_keys
from xplain_cli.schema.chains.scoring import Lead, lead_between
from xplain_cli.schema.chains.strays import may_do_without
from xplain_cli.schema.chains.trial import Chain, Trial, Trials
from xplain_cli.schema.spare_columns import spare_columns

ALL = "all"  # the key that asks for the mean of every saved model
_FOLDS_AGREE = 0.7  # the least correlation between the predictions of two folds


class Proposal(NamedTuple):
    """A chain that was tried, and the doubts about its steps to report if it is chosen."""

    trial: Trial
    doubts: list[Doubt]


class _Favourite(NamedTuple):
    """A proposal that predicts the outcome column better than its rivals, with each lead."""

    proposal: Proposal
    leads: list[Lead]


def predictors(project: Project) -> list[Chain]:
    """A chain with no steps for each predictor that could be meant.

    With no key, that is every saved model that is not a part of another.
    """
    key = project.options.key
    models = project.models
    if key in models:
        return [Chain(key, models[key])]
    if key is not None:
        return [Chain(key, _model_of_group(key, project))]
    inner = {id(part) for model in models.values() for part in parts(model) if part is not model}
    # In reverse, so that a model that was saved under two keys keeps the first.
    by_identity = {id(model): Chain(name, model) for name, model in reversed(models.items())}
    return [chain for identity, chain in reversed(by_identity.items()) if identity not in inner]


def _model_of_group(key: str, project: Project) -> Any:
    """The mean of the models under a key that names a container of them, or all of them."""
    models = project.models
    group = []
    if key == ALL:
        group = list(models.values())
    elif key in project.entries:
        group = [model for name, model in models.items() if name.startswith(f"{key}.")]
    if not group:
        problem = f"What was saved holds no model under {quote(key)}"
        raise XplainError(problem, f"give {option('key')} one of {names(models)}")
    return Mean.of(group) if len(group) > 1 else group[0]


def several_models(project: Project, why: str = "") -> XplainError:
    hint = f"give {option('key')} one of {names(project.models)}, or all for their mean"
    return XplainError(f"What was saved holds several models{why}", hint)


def search(trials: Trials) -> Proposal:
    """The chain to use. Raises if several are as good, or if none of several models fits.

    If there is one model and none of its chains fits, this is the chain whose faults to report.
    """
    project = trials.project
    starts = predictors(project)
    if len(starts) == 1:
        return _only(_best_for(starts[0], trials), project)

    fitting: list[Proposal] = []
    failures: list[XplainError] = []
    for start in starts:
        try:
            best = _best_for(start, trials)
        except TooManyRows:
            raise
        except XplainError as error:
            failures.append(error)
            continue
        for proposal in best:
            if proposal.trial.fits:
                fitting.append(proposal)
            else:
                failures.append(proposal.trial.error or proposal.trial.doubts[0].error)
    if not fitting:
        raise _no_model_fits(failures, project)

    may_be_folds = _may_be_folds([proposal.trial for proposal in fitting], project)
    if may_be_folds and all(map(names_a_fold, project.models)):
        mean = Chain(ALL, Mean.of([start.predictor for start in starts]))
        return _only(_best_for(mean, trials), project)
    distinct = _distinct(fitting)
    more_fixes: list[Fix] = [{"key": ALL}] if may_be_folds else []
    return _only(fitting if failures else distinct, project, more_fixes)


def _no_model_fits(failures: Sequence[XplainError], project: Project) -> XplainError:
    reason = failures[0].message
    several = several_models(project, f", and none fits the table. For one of them: {reason}")
    fixes = [fix for failure in failures for fix in failure.fixes if "key" in fix]
    return XplainError(several.message, several.hint, fixes)


def _distinct(proposals: Sequence[Proposal]) -> list[Proposal]:
    """The proposals, less each that predicts like an earlier one."""
    return [
        proposal
        for place, proposal in enumerate(proposals)
        if not _agrees_with_any(proposal.trial, proposals[:place])
    ]


def _agrees_with_any(trial: Trial, proposals: Sequence[Proposal]) -> bool:
    return any(trial.agrees_with(proposal.trial) for proposal in proposals)


def _only(
    proposals: Sequence[Proposal], project: Project, more_fixes: Sequence[Fix] = ()
) -> Proposal:
    """The single proposal. If there are several, raise an error that offers a command for each."""
    if len(proposals) == 1:
        return proposals[0]
    fixes = list(more_fixes)
    for trial, doubts in proposals:
        offered = [fix for doubt in doubts for fix in doubt.fixes]
        fixes += offered or [trial.chain.as_fix(project)]
    if len({trial.chain.key for trial, _ in proposals}) > 1:
        error = several_models(project)
        raise XplainError(error.message, error.hint, fixes)
    raise XplainError(
        "The saved steps fit the table in several ways that predict differently",
        f"name those of training with {option('prepare', 'STEP')}, in their order",
        fixes,
    )


def _may_be_folds(fitting: Sequence[Trial], project: Project) -> bool:
    """Whether the models could be one model, fitted on several parts of a table."""
    keys = [trial.chain.key for trial in fitting]
    first = fitting[0].chain.predictor
    if keys != list(project.models) or len(keys) < 2:
        return False
    if any(_settings(trial.chain.predictor) != _settings(first) for trial in fitting):
        return False
    scores = [trial.sample.scores[:, -1] for trial in fitting if trial.sample]
    if len({len(model_scores) for model_scores in scores}) > 1:
        return False
    # Models of several targets or horizons are saved alike, but do not predict alike.
    return bool(np.var(scores, axis=0).mean() <= (1 - _FOLDS_AGREE) * np.var(scores))


def _settings(model: Any) -> object:
    """The model's type and simple hyperparameters, less its seeds, to compare with another's."""
    parameters = model.get_params() if hasattr(model, "get_params") else {}
    simple = {
        name: repr(value)
        for name, value in parameters.items()
        if not re.search("random|seed", name) and isinstance(value, str | int | float)
    }
    return type(model), simple


def _best_for(start: Chain, trials: Trials) -> list[Proposal]:
    """The chains of one predictor that nothing beats or, if none is sound, the likeliest one.

    `start` is the predictor's chain with no steps.
    """
    project = trials.project
    if isinstance(start.predictor, Mean) and project.prepare is None:
        start = _with_members_steps(start, trials)
        if start.steps == () and start.predictor.members[0] not in project.models.values():
            # The members now hold their steps, so no more are looked for.
            trials = Trials(replace(project, prepare=[]), trials.table)

    tried = _try_every_chain(start, trials)
    proposals = [_with_steps_after(trial, trials) for trial in tried]
    unused = {trial: unexplained(trial, trials.project, tried) for trial, _ in proposals}
    sound = [
        proposal
        for proposal in proposals
        if proposal.trial.fits
        and not unused[proposal.trial]
        and not _stacks_alternatives(proposal.trial, tried)
    ]
    if not sound:
        return [_likeliest_failure(start, proposals, unused, trials, project)]

    best = _unbeaten(sound, project)
    # A chain that leaves out a saved step is a rival after all, if that step may be a stray.
    for shorter in proposals:
        is_rival = bool(unused[shorter.trial]) and any(
            may_do_without(chosen.trial, shorter.trial, project) for chosen in best
        )
        if is_rival and not _agrees_with_any(shorter.trial, best):
            best.append(shorter)
    return _judged_by_outcome(best, proposals, project)


def _try_every_chain(start: Chain, trials: Trials) -> list[Trial]:
    """A trial of each chain that can be built for one predictor. Raises if none can."""
    chains, error = candidates(start, trials)
    if not chains:
        assert error is not None
        check_named_steps_suffice(start, trials, error.message)
        raise error
    tried = [trials.run(chain) for chain in chains]
    return tried + _without_scalers(tried, trials)


def _likeliest_failure(
    start: Chain,
    proposals: Sequence[Proposal],
    unused: dict[Trial, list[Step]],
    trials: Trials,
    project: Project,
) -> Proposal:
    """Of chains that are all unsound, the one to report, with any doubt about steps left out.

    `unused` has the saved steps that each trial leaves out for no reason.
    """
    trial, doubts = max(
        proposals, key=lambda proposal: _promise(proposal.trial, unused[proposal.trial])
    )
    if trial.error is not None:
        check_named_steps_suffice(start, trials, trial.error.message)
        return Proposal(trial, doubts)
    fuller = with_saved_steps(start, trials)
    if fuller:
        lacking = [step for step in fuller[0].chain.steps if step not in trial.chain.steps]
        doubts = [left_out(lacking, fuller, project), *doubts]
    elif trial.fits:
        others = [proposal.trial for proposal in proposals]
        doubts = [left_out(unused[trial], others, project), *doubts]
    return Proposal(trial, doubts)


def _unbeaten(proposals: Sequence[Proposal], project: Project) -> list[Proposal]:
    """The proposals that no other beats, or all if every one is beaten.

    Of several that predict alike, only one is kept: the best by its keys, and then the longest.
    """

    def preference(proposal: Proposal) -> tuple[int, int]:
        return -support_from_keys(proposal.trial, project), -len(proposal.trial.chain.steps)

    distinct = _distinct(sorted(proposals, key=preference))
    unbeaten = [
        proposal
        for proposal in distinct
        if not any(beats(rival.trial, proposal.trial, project) for rival in distinct)
    ]
    return unbeaten or distinct


def _judged_by_outcome(
    best: list[Proposal], proposals: Sequence[Proposal], project: Project
) -> list[Proposal]:
    """Just the proposal that the table's outcome column shows to be right, if there is one.

    Otherwise `best`, joined by any other proposal that the column favours over all of them.
    """
    favourites = _favoured_by_outcome(_contenders(best, proposals), best, project.options.target)
    best_trials = [proposal.trial for proposal in best]
    if len(favourites) == 1:
        trial, doubts = favourites[0].proposal
        leads = favourites[0].leads
        # Drift can mislead the outcome, so it does not overrule a model's training statistics.
        may_decide = not trial.observed or trial in best_trials
        if may_decide and all(lead.is_decisive for lead in leads):
            chain = replace(trial.chain, chosen_by=leads[0].column)
            return [Proposal(replace(trial, chain=chain), doubts)]
    return best + [proposal for proposal, _ in favourites if proposal.trial not in best_trials]


def _contenders(best: Sequence[Proposal], proposals: Sequence[Proposal]) -> list[Proposal]:
    """`best`, and each other fitting proposal that predicts differently and is not ruled out.

    One is ruled out if the training statistics fit an earlier contender far better.
    """
    contenders = list(best)
    for proposal in proposals:
        trial = proposal.trial
        if trial.fits and not any(
            trial.agrees_with(other.trial) or other.trial.lead_over(trial) for other in contenders
        ):
            contenders.append(proposal)
    return contenders


def _favoured_by_outcome(
    contenders: Sequence[Proposal], best: Sequence[Proposal], target: str | None
) -> list[_Favourite]:
    """The contenders that predict the outcome column better than every other one of `best`."""
    favourites = []
    for contender in contenders:
        rivals = [other.trial for other in best if other.trial is not contender.trial]
        leads = [lead_between(contender.trial, rival, target) for rival in rivals]
        wins = [lead for lead in leads if lead is not None and lead.place == 0]
        if wins and len(wins) == len(rivals):
            favourites.append(_Favourite(contender, wins))
    return favourites


def _without_scalers(tried: Sequence[Trial], trials: Trials) -> list[Trial]:
    """Trials of the chains that could not be built without a scaler, as only it picks the columns.

    A model that stored no names may have been trained on the same columns, unscaled.
    """
    if trials.project.prepare is not None:
        return []
    known = {trial.chain.steps for trial in tried if trial.error is None}
    added = []
    for trial in tried:
        steps = tuple(step for step in trial.chain.steps if not step.is_scaler)
        if not trial.fits or trial.sample is None or steps in known:
            continue
        known.add(steps)
        spare = spare_columns(trial.sample.reader, trial.sample.frame.index)
        ignore = tuple(column.name for column in spare if column.name in trials.table.features)
        added.append(trials.run(replace(trial.chain, steps=steps, ignore=ignore)))
    return [trial for trial in added if trial.fits]


def _with_members_steps(start: Chain, trials: Trials) -> Chain:
    """The chain of a mean of folds, with each fold joined to its own steps if those differ.

    It is `start` itself if the folds share their steps, or if any fold's chain is in doubt.
    """
    project = trials.project
    if all(step.is_list for step in project.saved_steps):
        return start
    keys = {id(model): key for key, model in project.models.items()}
    chains = []
    for member in start.predictor.members:
        trial, doubts = _only(_best_for(Chain(keys[id(member)], member), trials), project)
        if not trial.fits or doubts:
            return start
        chains.append(trial.chain)
    if len({(chain.steps, tuple(name for name, _ in chain.finish)) for chain in chains}) == 1:
        return start
    # Formulas and class labels are applied once, to the mean.
    for_members = replace(project, options=replace(project.options, derive=(), classes=None))
    members = [chain.estimator(for_members, trials.table) for chain in chains]
    return replace(start, predictor=Mean.of(members), ignore=chains[0].ignore)


def _with_steps_after(trial: Trial, trials: Trials) -> Proposal:
    """Add the steps after the predictor, which do not bear on how the table fits."""
    finish, doubts = steps_after(trial, trials.project, trials.table)
    chain = replace(trial.chain, finish=tuple(finish))
    chain, calibrator_doubts = with_calibrator_input(chain, trial, trials)
    return Proposal(replace(trial, chain=chain), doubts + calibrator_doubts)


def _promise(trial: Trial, unused: Sequence[Step]) -> tuple[int, ...]:
    """A sort key for chains that all fail: the fullest is the likeliest to have been meant."""
    fitted = sum(not step.is_plain_data for step in trial.chain.steps)
    return trial.error is None, -len(unused), trial.fits, fitted, len(trial.chain.steps)


def _stacks_alternatives(trial: Trial, tried: Sequence[Trial]) -> bool:
    """Whether the chain has two steps for one job, of which the second fits without the first."""
    return any(
        other.fits and second in other.chain.steps and first not in other.chain.steps
        for first, second in combinations(trial.chain.steps, 2)
        if are_rivals(first, second)
        for other in tried
    )
