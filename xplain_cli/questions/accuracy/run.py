"""Which features earn their place, and where is the model weak?"""

import numpy as np
import pandas as pd

from xplain_cli.algorithms.table.breakdown import Breakdown
from xplain_cli.core.errors import UsageError
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.setting import Setting
from xplain_cli.core.text import option, others
from xplain_cli.questions.accuracy import AccuracyParameters
from xplain_cli.questions.accuracy.answer import Accuracy, Gain
from xplain_cli.questions.accuracy.calibration import calibration_of
from xplain_cli.questions.accuracy.display import ACCURACY
from xplain_cli.questions.accuracy.gains import gains_of
from xplain_cli.questions.accuracy.leaks import possible_leaks
from xplain_cli.questions.accuracy.segments import weak_segments
from xplain_cli.questions.no_skill import doubt_if_no_skill
from xplain_cli.questions.related import notice_related
from xplain_cli.questions.score_error import score_error
from xplain_cli.questions.scoring import Scorecard, Scores, choose_metric
from xplain_cli.questions.totals import tail_sums
from xplain_cli.render.result import Result
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.preparing import BackgroundNeeds, Needs, Use

_AMPLE_BACKGROUND = 20_000  # Past this, cutting it moves a gain far less than its error.
_RANKS_WELL = 0.6  # an AUC that is commonly called the least of any use


def run(inputs: Inputs, _asked: AccuracyParameters) -> Result[Accuracy]:
    if inputs.options.target is None:
        raise UsageError("Accuracy needs the true outcomes", f"add {option('target', 'COL')}")
    job = inputs.prepare(Needs(outcomes=True, background=BackgroundNeeds(Use.VALUES)))
    accuracy = accuracy_of(job, inputs.options)
    features = [line.feature for line in accuracy.gains]
    notice_related(job, features, np.abs([line.gain for line in accuracy.gains]))
    return Result([accuracy], inputs.options, ACCURACY)


def accuracy_of(job: Job, options: Options) -> Accuracy:
    """Score the model of a job that has read its outcomes, and explain that score."""
    table = job.table
    players = job.engine.game.players
    outcomes = table.outcomes
    assert outcomes is not None
    metric = choose_metric(job.engine.model, outcomes, options)
    table.notice_unweighted(options)
    card = Scorecard(job.engine.model, metric, options.seed).read(job)
    scores = card.scores(table.name, options)
    doubt_if_no_skill(job, card, scores)

    auc = scores.under("auc").score if scores.has_classes and scores.can_rank else None
    scores_for_gains = scores.under("auc") if _only_ranks_well(scores, auc, options) else scores
    gains = gains_of(card, scores_for_gains, job.sample, players, options)
    background_rows = len(job.sample.smallest(np.inf))
    _notice_small_background(background_rows, job.sample.population)

    order = np.argsort(-np.abs(gains.breakdown.values), kind="stable")
    leaks = possible_leaks(gains, players.names, options.seed)
    leaking = {leak.feature for leak in leaks}
    features = [players.names[player] for player in order]

    ranked = gains.breakdown.mapped(lambda values: values[..., order])
    tail_names = [others(len(order) - rank) for rank in range(len(order))]

    class_ = outcomes.labels[metric.outputs[0]] if len(metric.outputs) == 1 else None
    weighted_by = options.weight if table.weights else job.engine.weighted_by
    baseline = gains.game.ends[:, 0, 0]  # (outputs,) the prediction when no feature is known
    has_means = scores.has_probabilities or not metric.is_auc
    weak = weak_segments(_table_to_search(job, card), scores, table.where.reader)
    return Accuracy(
        setting=Setting(
            class_,
            card.model.scale,
            "data",
            background_rows,
            job.sample.population,
            job.engine.lacks_offset,
            weighted_by,
        ),
        metric=metric,
        target=outcomes.name,
        score=scores.score,
        score_error=score_error(scores) if len(scores) > 1 else 0.0,
        constant_score=metric.score(scores.best_constant_loss),
        baseline_score=metric.score(float(scores.mean_of(scores.constant_losses(baseline)))),
        auc=auc,
        calibration=calibration_of(scores, outcomes.labels) if has_means else None,
        rows=len(scores),
        blank_rows=card.blanks,
        gain_metric=scores_for_gains.metric,
        gains=_lines(features, ranked, leaking, options.z),
        tails=_lines(tail_names, ranked.mapped(tail_sums), set(), options.z),
        leaks=leaks,
        segments=weak.segments,
        is_recalibrated=weak.is_recalibrated,
    )


def _notice_small_background(rows: int, population: int) -> None:
    if rows < min(population, _AMPLE_BACKGROUND):
        notice(
            f"The gains use only {rows:,} of {population:,} rows as the background. The error "
            "from that is not in the ±."
        )


def _lines(names: list[str], gains: Breakdown, leaking: set[str], z: float) -> list[Gain]:
    """A line for each of the named gains. `z` is the standard errors in half an interval."""
    estimate = gains.estimate()
    margins = z * np.hypot(estimate.std_error, estimate.population_error)
    return [
        Gain(
            feature=name,
            gain=float(estimate.values[place]),
            std_error=float(estimate.std_error[place]),
            population_error=float(estimate.population_error[place]),
            within_error=bool(abs(estimate.values[place]) <= margins[place]),
            possible_leak=name in leaking,
        )
        for place, name in enumerate(names)
    ]


def _only_ranks_well(scores: Scores, auc: float | None, options: Options) -> bool:
    """Whether the gains should be in AUC, since the default log loss has none to share out.

    A classifier that was trained on reweighted classes loses to a constant. Its best feature
    spreads its probabilities most, and so would seem to earn nothing.
    """
    if options.metric is not None or scores.metric.name != "log-loss" or auc is None:
        return False
    return auc > _RANKS_WELL and scores.loss >= scores.best_constant_loss


def _table_to_search(job: Job, card: Scorecard) -> pd.DataFrame:
    """The features' columns in a sample of the scored rows, as the table names and writes them."""
    players = job.engine.game.players
    frame = card.sample.smallest(np.inf).frames[0]
    columns = sorted(column for members in players.members for column in members)
    table = frame.iloc[:, columns].set_axis([players.labels[column] for column in columns], axis=1)
    for column in players.true_or_false.intersection(columns):
        name = players.labels[column]
        table[name] = table[name].map({0: False, 1: True})
    return table
