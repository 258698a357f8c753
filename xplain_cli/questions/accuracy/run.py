"""Which features earn their place, and where is the model weak?"""

import numpy as np

from xplain_cli.algorithms.gains.game import Gains
from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import UsageError
from xplain_cli.core.feedback import notice
from xplain_cli.core.options import Options
from xplain_cli.core.setting import Setting
from xplain_cli.core.text import option, others
from xplain_cli.questions.accuracy import AccuracyParameters
from xplain_cli.questions.accuracy.answer import Accuracy, Gain
from xplain_cli.questions.accuracy.display import ACCURACY
from xplain_cli.questions.accuracy.gains import Found, find_gains, possible_leaks
from xplain_cli.questions.accuracy.segments import Segment, weak_segments
from xplain_cli.questions.scoring import Scorecard, Scores, choose_metric
from xplain_cli.questions.totals import tail_sums
from xplain_cli.render.result import Result
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.preparing import Needs

_AMPLE_BACKGROUND = 20_000  # Past this, cutting it moves a gain far less than its error.


def run(inputs: Inputs, _asked: AccuracyParameters) -> Result[Accuracy]:
    if inputs.options.target is None:
        raise UsageError("Accuracy needs the true outcomes", f"add {option('target', 'COL')}")
    job = inputs.prepare(Needs(outcomes=True, attributions=False))
    return Result([accuracy_of(job, inputs.options)], inputs.options, ACCURACY)


def accuracy_of(job: Job, options: Options) -> Accuracy:
    """For a job that has read its outcomes."""
    table, players, outcomes = job.table, job.engine.game.players, job.table.outcomes
    assert outcomes is not None
    metric = choose_metric(job.engine.model, outcomes, options)
    table.notice_unweighted(options)
    card = Scorecard(job.engine.model, metric, options.seed).read(table)
    scores = card.scores(table.name, options)
    scores.doubt_if_no_better()
    found = find_gains(card, scores, job.sample, players, options)
    held, population = len(job.sample.smallest(np.inf)), job.sample.population
    if held < min(population, _AMPLE_BACKGROUND):
        notice(
            f"The gains are against {held:,} of {population:,} rows, and no error bar covers that."
        )
    order = np.argsort(-np.abs(found.gains.values), kind="stable")
    leaks = possible_leaks(found, options.seed)

    def lines(names: list[str], gains: Gains, leaks: list[bool]) -> list[Gain]:
        errors = gains.errors(found.game)
        within = np.abs(gains.values) <= options.z * np.hypot(*errors)
        return list(
            map(Gain, names, gains.values.tolist(), *errors.tolist(), within.tolist(), leaks)
        )

    ranked = found.gains.mapped(lambda each: each[..., order])
    rests = [others(len(order) - rank) for rank in range(len(order))]
    class_ = outcomes.labels[metric.outputs[0]] if len(metric.outputs) == 1 else None
    weighted_by = options.weight if table.weights else job.engine.weighted_by
    return Accuracy(
        Setting(
            class_, card.model.scale, "data", held, population, job.engine.lacks_offset, weighted_by
        ),
        metric,
        outcomes.name,
        scores.score,
        scores.error_of(scores.losses),
        metric.score(found.constant_loss),
        len(scores),
        card.blanks,
        lines([players.names[each] for each in order], ranked, np.isin(order, leaks).tolist()),
        lines(rests, ranked.mapped(tail_sums), [False] * len(order)),
        _segments(job, found, scores, order, options),
    )


def _segments(
    job: Job, found: Found, scores: Scores, order: Array, options: Options
) -> list[Segment]:
    """A column that custom code never reads may be private, so it is left out."""
    players, frame = job.engine.game.players, found.game.walks.batch.frame
    shown = [player for player in order if players.names[player] not in job.engine.unread]
    columns = [column for player in shown for column in players.members[player]]
    table = frame.iloc[:, columns].set_axis([players.labels[each] for each in columns], axis=1)
    for name in (players.labels[each] for each in players.true_or_false.intersection(columns)):
        table[name] = table[name].map({0: False, 1: True})
    return weak_segments(table, found.game.shares, scores, job.table.where.reader, options)
