"""What happens when only this feature moves?"""

from functools import partial
from typing import NamedTuple

import numpy as np

from xplain_cli.algorithms.curves import Curves, form_for_curves
from xplain_cli.core.errors import UsageError, XplainError
from xplain_cli.core.text import names, option, quote
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.game import Game
from xplain_cli.games.masker import BackgroundMasker, BackgroundRows
from xplain_cli.questions import RowCount
from xplain_cli.questions.derived import doubt_effect
from xplain_cli.questions.effect import EffectParameters
from xplain_cli.questions.effect.answer import Effect
from xplain_cli.questions.effect.check import DirectionCheck, Falls, rounding_of, trial_values
from xplain_cli.questions.effect.display import EFFECT
from xplain_cli.questions.effect.means import CurveTotals, MeanCurve
from xplain_cli.questions.effect.values import table_values
from xplain_cli.render.result import Result
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.inputs import Inputs
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.passes import Choice, Work
from xplain_cli.runtime.preparing import BackgroundNeeds, Needs, Use
from xplain_cli.runtime.sampling_rows import choose_rows
from xplain_cli.runtime.scanning import Rows

_ROWS_FOR_VALUES = 100_000  # held in memory, to find the values that the feature takes
_ROWS_FOR_FORM = 192  # They stand in for a background, on which the model's form is checked.


class _Totals(NamedTuple):
    """What a pass has found. A part that it was not asked for is empty."""

    curves: CurveTotals
    falls: Falls


def run(inputs: Inputs, asked: EffectParameters) -> Result[Effect]:
    """Answer `effect`, with a curve for each class."""
    if asked.feature is None:
        raise UsageError("An effect needs a feature to move", f"add {option('feature', 'COL')}")
    job = inputs.prepare(Needs(background=BackgroundNeeds(Use.NOTHING)))
    parts = find_effect(job, asked.feature, asked.expect, asked.rows)
    return Result(parts, inputs.options, EFFECT)


def find_effect(job: Job, feature: str, expect: str | None, asked: RowCount) -> list[Effect]:
    """The feature's curve for each class, and the check of its direction if one is expected.

    The curve may rest on a sample of the rows. The check always covers all of them.
    """
    engine = job.engine.for_every_class()
    players = engine.game.players
    encoder = engine.game.encoder
    outputs = engine.fixed_outputs or [0]
    player = players.named(feature, "feature")
    name = players.names[player]

    sample = _sample_of_rows(job)
    doubt_effect(job, sample, player, needs_order=bool(expect))
    form_rows = sample.smallest(_ROWS_FOR_FORM).frames[0]
    background = BackgroundRows(form_rows, len(form_rows))
    game = Game(players, BackgroundMasker.of(encoder, players, background))
    form = form_for_curves(game)
    held = sample.smallest(np.inf)
    values = table_values(game, player, held)

    if expect and len(outputs) > 1:
        problem = f"{option('expect')} needs one class, and the model has {names(engine.labels)}"
        raise XplainError(problem, f"choose it with {option('class_')}")
    if expect and not values.ordered:
        problem = f"The values of {quote(name)} have no order"
        raise XplainError(problem, f"leave out {option('expect')}")

    curves = Curves(game, form, player, encoder.encode(values.rows), job.table.valid_rows)
    choice = choose_rows(job, asked, seconds=curves.budgeted_seconds_per_row)
    mean_curve = MeanCurve(curves, values, outputs, choice)
    check = None
    if expect:
        trial = trial_values(form, player, values, held.frames[0])
        trial_curves = Curves(game, form, player, encoder.encode(trial.rows), job.table.valid_rows)
        rounding = rounding_of(game, form, outputs[0])
        check = DirectionCheck(expect, trial_curves, trial, outputs[0], rounding)

    if check is None or choice.size == choice.of:
        totals, falls = _pass_over(job, "Moving the feature", choice, mean_curve, check)
    else:
        totals = _pass_over(job, "Moving the feature", choice, mean_curve, None).curves
        falls = _pass_over(job, "Checking every row", choose_rows(job, "all"), None, check).falls

    return [
        Effect(
            class_=engine.labels[output],
            scale=engine.model.scale,
            feature=name,
            rows=choice.size,
            rows_in_file=choice.of,
            weighted_by=job.options.weight if job.table.weights else None,
            points=mean_curve.points(totals, place),
            axis=mean_curve.axis,
            mean_prediction=float(totals.predictions.mean[place]),
            examples=totals.examples(place),
            violations=check.violations(falls) if check else None,
        )
        for place, output in enumerate(outputs)
    ]


def _sample_of_rows(job: Job) -> Sample:
    """A sample of the table's rows that have some weight."""
    sample = Sample(_ROWS_FOR_VALUES, job.options.seed, None)
    for rows in job.table.chunks(0, None):
        sample.add(rows if rows.weights_or_ones.all() else rows.take(rows.weights_or_ones > 0))
    return sample


def _pass_over(
    job: Job, label: str, choice: Choice, mean_curve: MeanCurve | None, check: DirectionCheck | None
) -> _Totals:
    """One pass over the chosen rows, for the mean curve, the check or both."""
    all_curves = [part.curves for part in (mean_curve, check) if part is not None]
    work = Work(
        label,
        partial(_measure, job.engine.game.encoder, mean_curve, check),
        rows_per_task=min(curves.rows_per_task for curves in all_curves),
        is_compiled=any(curves.is_compiled for curves in all_curves),
    )
    totals = CurveTotals()
    falls = Falls()
    for _, of_task in job.map(work, choice):
        totals += of_task.curves
        falls += of_task.falls
    return _Totals(totals, falls)


def _measure(
    encoder: Encoder,
    mean_curve: MeanCurve | None,
    check: DirectionCheck | None,
    rows: Rows,
    threads: int,
) -> _Totals:
    """One task of a pass: encode some rows once, and measure what is asked for."""
    encoded, predictions = encoder.encode_and_predict(rows.frames[0])
    return _Totals(
        mean_curve.measure(rows, encoded, predictions, threads) if mean_curve else CurveTotals(),
        check.measure(rows, encoded, threads) if check else Falls(),
    )
