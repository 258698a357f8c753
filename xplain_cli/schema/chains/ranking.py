"""Compare two chains that both fit the table.

One beats another if the model's training statistics fit its rows far better. Failing that, the
keys of the saved objects decide, and then which chain uses more of what was saved.
"""

from xplain_cli.models.chain.kinds import Step, says
from xplain_cli.models.chain.steps import Fill, TableFunction
from xplain_cli.models.lineage import model_inputs
from xplain_cli.models.loaders.project import Project
from xplain_cli.schema.chains.ownership import ownership
from xplain_cli.schema.chains.trial import Trial

# The difference in `Trial.unevenness`, a log-likelihood, that counts as evidence.
_CLEAR_LEAD = 6


def support_from_keys(trial: Trial, project: Project) -> int:
    """How many of the chain's steps have keys that point to its model, less those to another."""
    chain = trial.chain
    return sum(ownership(step.label, chain.key, project.models) for step in chain.steps)


def beats(trial: Trial, rival: Trial, project: Project) -> bool:
    """Whether the evidence favours `trial` over `rival`. Often neither beats the other."""
    better_columns = trial.lead_over(rival)
    if better_columns or rival.lead_over(trial):
        rival_has_more_steps = set(trial.chain.steps) < set(rival.chain.steps)
        if rival_has_more_steps and _is_preferred(rival, trial, project):
            # One column may fit by drift, which is too little to set a saved step aside.
            return better_columns > 1
        return better_columns > 0

    lead = 0.0
    if trial.unevenness is not None and rival.unevenness is not None:
        lead = rival.unevenness - trial.unevenness
    if _is_preferred(trial, rival, project):
        return lead > -_CLEAR_LEAD
    return lead > _CLEAR_LEAD and not _is_preferred(rival, trial, project)


def _is_preferred(trial: Trial, rival: Trial, project: Project) -> bool:
    """Whether what was saved favours `trial`, whatever the table shows.

    The keys may point to its steps. Or it may have all the rival's steps and more, since a step is
    seldom saved with a model for nothing.
    """
    lead_in_keys = support_from_keys(trial, project) - support_from_keys(rival, project)
    if lead_in_keys:
        return lead_in_keys > 0
    extra_steps = set(trial.chain.steps) - set(rival.chain.steps)
    if not extra_steps or not set(rival.chain.steps) <= set(trial.chain.steps):
        return False
    # A model that stored names was fitted on a frame, which another model's step seldom gives.
    may_be_anothers = len(project.models) > 1 and trial.chain.key in project.models
    if may_be_anothers and model_inputs(trial.chain.predictor)[0]:
        return False
    return all(map(_was_saved_to_be_applied, extra_steps))


def _was_saved_to_be_applied(step: Step) -> bool:
    """Whether a step of this kind would hardly be saved unless the model needed it.

    That holds for fitted transformers, fill values and lists of columns. Means, mappings and
    rankings are also saved as a mere record of training.
    """
    action = step.action
    if step.is_list:
        return not says(step.label, "importan.*|top|rank.*|sorted")
    if isinstance(action, dict) and all(isinstance(part, Fill) for part in action.values()):
        return True
    return not step.is_plain_data and not isinstance(action, TableFunction)
