"""Tell whether a calibrator that was saved apart takes probabilities or raw scores.

Both are common, and they give very different answers. An isotonic curve stores the range of its
inputs. Platt's sigmoid stores only a slope and an intercept, and most pairs of those could come
from either input. So its input counts as known only if it has a telling name, or if one reading
nearly gives back the model's own probabilities, as it does for a model that was well calibrated
already. The table's outcome column, where it has one, settles most other cases.
The limits come from the sweep in `scripts/benchmarks/bench_calibrators.py`.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.feedback import Doubt
from xplain_cli.core.text import option, quote
from xplain_cli.models.adapters.base import RAW, stored_names
from xplain_cli.models.chain.finishing import ScoreKind
from xplain_cli.models.chain.kinds import as_labels, is_calibrator, says
from xplain_cli.models.structure import is_a
from xplain_cli.schema.chains.scoring import Lead, lead_between, outcomes_of
from xplain_cli.schema.chains.trial import Chain, Trial, Trials

# Probabilities with a smaller standard deviation are too alike to tell two curves apart.
_LEAST_SPREAD = 0.2
# How near a reading must come to the model's probabilities, as a share of their deviation.
_NEAR_ON_PROBABILITIES = 0.3
_NEAR_ON_RAW_SCORES = 0.2
# A sigmoid needs a slope of about 4 to carry probabilities to themselves.
_LEAST_SLOPE_ON_PROBABILITIES = 3
# On log-odds, it needs a slope of about 1 and an intercept of about 0.
_MOST_SLOPE_ON_RAW_SCORES = 1.5
_MOST_INTERCEPT_ON_RAW_SCORES = 0.5


def needs_calibrator_input(chain: Chain) -> bool:
    """Whether the predictor's output goes straight to a calibrator whose input is not stated."""
    steps = [thing for _, thing in chain.finish if as_labels(thing) is None]
    return bool(steps) and is_calibrator(steps[0])


def with_calibrator_input(chain: Chain, trial: Trial, trials: Trials) -> tuple[Chain, list[Doubt]]:
    """The chain with its calibrator's input stated, and a doubt if that is only a guess.

    `trial` is of the same chain, with no step after the predictor.
    """
    if not needs_calibrator_input(chain) or trial.schema is None or trial.sample is None:
        return chain, []
    project = trials.project
    outputs = trial.sample.scores[:, -1]
    are_probabilities = trial.schema.model.scale != RAW and 0 <= outputs.min() <= outputs.max() <= 1
    if not are_probabilities or project.options.raw:
        return chain, []  # There is only one output to give it, or it is not applied.
    if trial.sample.scores.shape[1] > 2:
        return chain, []  # Building the chain refuses a calibrator for several classes.
    place = next(place for place, (_, thing) in enumerate(chain.finish) if is_calibrator(thing))
    label, calibrator = chain.finish[place]

    def taking(kind: ScoreKind) -> Chain:
        finish = (*chain.finish[:place], (kind.value, kind), *chain.finish[place:])
        return replace(chain, finish=finish)

    lead = None
    if outcomes_of(trial, project.options.target):
        # Steps after the calibrator may turn its probabilities into something else.
        on_probabilities, on_raw_scores = (
            trials.run(replace(chain, finish=((kind.value, kind), (label, calibrator))))
            for kind in ScoreKind
        )
        target = project.options.target
        lead = lead_between(on_probabilities, on_raw_scores, target, may_be_reweighted=False)
    known = calibrator_input(calibrator, outputs, lead)
    if known is not None and lead is not None and lead.is_decisive:
        return replace(taking(known), chosen_by=lead.column), []
    if known is not None:
        return taking(known), []
    text = (
        f"The calibrator {quote(label)} does not show whether it was fitted on the model's "
        "probabilities or on its raw scores, such as log-odds. Say which, with "
        f"{option('finish', ScoreKind.PROBABILITY.value)} or "
        f"{option('finish', ScoreKind.RAW.value)} just before it."
    )
    fixes = [taking(kind).as_fix(project) for kind in ScoreKind]
    return taking(ScoreKind.PROBABILITY), [Doubt("calibrator", text, fixes)]


def calibrator_input(
    calibrator: Any, probabilities: FloatArray, lead: Lead | None
) -> ScoreKind | None:
    """What the calibrator was fitted on, or None if that does not show or the signs conflict.

    `probabilities` are the model's own, for the second class and a sample of rows. `lead` is what
    the outcome column says of the two readings, in the order of `ScoreKind`.
    """
    favoured = None if lead is None else list(ScoreKind)[lead.place]
    proven = favoured if lead is not None and lead.is_decisive else None
    stored = _stored_input(calibrator)
    if stored is not None:
        return stored if proven in (None, stored) else None
    if is_a(calibrator, "_SigmoidCalibration"):
        guess = _sigmoid_input(-float(calibrator.a_), -float(calibrator.b_), probabilities)
    else:
        slope = float(calibrator.coef_[0, 0])
        guess = _sigmoid_input(slope, float(calibrator.intercept_[0]), probabilities)
    if guess is None:
        return proven
    return guess if favoured in (None, guess) else None


def _stored_input(calibrator: Any) -> ScoreKind | None:
    """What the calibrator's kind, range or input name shows. It is None only for a sigmoid."""
    if is_a(calibrator, "IsotonicRegression"):
        is_within_unit = calibrator.X_min_ >= 0 and calibrator.X_max_ <= 1
        return ScoreKind.PROBABILITY if is_within_unit else ScoreKind.RAW
    if is_a(calibrator, "_SigmoidCalibration"):
        return None
    if not is_a(calibrator, "LogisticRegression"):
        return ScoreKind.PROBABILITY  # Beta calibration takes nothing else.
    (name,) = stored_names(calibrator) or [""]
    if says(name, "logits?|logodds|odds|margins?|decision"):
        return ScoreKind.RAW
    if says(name, "prob|proba|probs|probability|probabilities"):
        return ScoreKind.PROBABILITY
    return None


def _sigmoid_input(slope: float, intercept: float, probabilities: FloatArray) -> ScoreKind | None:
    """The input on which Platt's sigmoid nearly gives back the model's (rows,) probabilities.

    It is None if neither clearly does.
    """
    spread = probabilities.std()
    if spread < _LEAST_SPREAD:
        return None

    def distance(inputs: FloatArray) -> float:
        """How far the sigmoid of these inputs moves the probabilities, in their deviations."""
        changes = expit(slope * inputs + intercept) - probabilities
        return float(np.sqrt(np.mean(changes**2)) / spread)

    on_probabilities = distance(probabilities)
    on_raw_scores = distance(logit(probabilities.clip(1e-15, 1 - 1e-15)))
    if slope > _LEAST_SLOPE_ON_PROBABILITIES:
        is_near = on_probabilities < min(_NEAR_ON_PROBABILITIES, on_raw_scores)
        return ScoreKind.PROBABILITY if is_near else None
    is_identity = (
        slope < _MOST_SLOPE_ON_RAW_SCORES and abs(intercept) < _MOST_INTERCEPT_ON_RAW_SCORES
    )
    # On probabilities such a curve gives 0.5 to 0.75, which suits a weak model of a common class.
    is_minority = probabilities.mean() < 0.5
    is_near = on_raw_scores < min(_NEAR_ON_RAW_SCORES, on_probabilities / 2)
    return ScoreKind.RAW if is_identity and is_minority and is_near else None
