"""One model and masker, prepared once, which then turns chunks of rows into explanations."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost, kernels
from xplain_cli.algorithms.base import Algorithm, Attribution, Problem, with_totals
from xplain_cli.algorithms.fallback import with_fallback
from xplain_cli.algorithms.form import read_form
from xplain_cli.algorithms.mobius import count_sets
from xplain_cli.algorithms.planner import Plan, make_plan
from xplain_cli.core.arrays import Array, FloatArray, IndexArray, Mask
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.labels import Target, matching_label
from xplain_cli.core.options import Options
from xplain_cli.core.records import Records, error_fields, join, select
from xplain_cli.core.text import names, option, quote
from xplain_cli.core.uncertainty import FOLDS, Uncertainty
from xplain_cli.games.choosing import MakeMasker
from xplain_cli.games.encoder import Encoder, choose_encoder
from xplain_cli.games.game import Batch, Game, OrderedMap
from xplain_cli.games.masker import BackgroundMasker, BackgroundRows
from xplain_cli.games.players import Players
from xplain_cli.models.adapters.base import PROBABILITY
from xplain_cli.models.model import Model
from xplain_cli.models.parts import parts
from xplain_cli.models.sums import LinkedSum
from xplain_cli.models.trees import UnsupportedModel

# A feature too rare to show in a cut background is worth about one row's share of a typical one.
_UNSEEN_ROWS = 1.0
_CALLS_EXPECTED = 200  # of one row each, against which `warm_up` weighs starting the kernels
# A row with a game of its own is planned for by itself, so the table's plan cannot say its cost.
# This is about what a text of a hundred words takes.
_SECONDS_PER_ROW_GAME = 0.3
_ROW_GAMES_PER_TASK = 4  # about a second's work
_CANCELLATION = 4e-15  # of the size of the model's outputs: what is left of terms that cancel
_ROUNDING_OF_SUM = 1e-12  # of the contributions' total size: how far their sum may be off


class ModelView(NamedTuple):
    """What is learnt of a model before its background is chosen."""

    encoder: Encoder
    players: Players
    form: LinkedSum | None  # as its adapter states it, not yet checked

    @classmethod
    def of(
        cls, model: Model, players: Players, samples: pd.DataFrame, options: Options
    ) -> "ModelView":
        """Choose the model's encoder, which is tried on the `samples`, and read its form."""
        encoder = choose_encoder(model, players, samples)
        return cls(encoder, players, read_form(encoder, options))

    def background_limit(
        self, samples: pd.DataFrame, options: Options, order: int, population: int
    ) -> tuple[int, str]:
        """The most rows of an `auto` background, and a clause that says why.

        `order` is that of the interactions wanted, or 0 for none.
        """
        rows = self.encoder.encode(samples)
        keys = rows.keys(len(self.players)).T
        is_plain_sum = self.form is not None and self.form.is_plain
        evaluations_per_row = 0.0  # of the background, for one explained row
        if order and not is_plain_sum:
            differing = int((keys != keys[::-1]).sum(axis=1).mean())
            evaluations_per_row = count_sets(differing, order)
        elif options.wants_exact and not is_plain_sum:
            evaluations_per_row = cost.typical_evaluations(keys, keys) / len(keys)
        trees = None if self.form is None else self.form.trees
        if is_plain_sum and options.method == "sample":
            trees = None
        return cost.background_limit(self.encoder, rows, trees, evaluations_per_row, population)


class Request(NamedTuple):
    """How a chunk is to be explained. Only `background_error` changes the answer."""

    background_error: bool = True  # False spares the work where it will not be shown.
    rows_in_job: int = 1  # in all its chunks, which says whether the compiled kernels will pay
    threads: int = 1
    distribute: OrderedMap | None = None  # shares one row's work among workers


@dataclass(frozen=True)
class Engine:
    """Explains rows for one model against one background. Make it with `prepare`."""

    game: Game
    plan: Plan
    background_rows: int
    background_of: int  # the number of rows that the background was drawn from
    labels: list[str | None]  # of the model's outputs
    fixed_outputs: list[int] | None  # None stands for each row's predicted class.
    lacks_offset: bool  # The model may have been fitted with one, and none was added.

    @classmethod
    def prepare(
        cls,
        view: ModelView,
        rows: pd.DataFrame,
        population: int,
        head: pd.DataFrame,
        options: Options,
        weights: FloatArray | None = None,
        make_masker: MakeMasker = BackgroundMasker.of,
    ) -> "Engine":
        """Make the masker from the background's `rows`, and plan for rows like those of `head`.

        The `rows` were drawn from `population` rows, and may have `weights`.
        """
        masker = make_masker(view.encoder, view.players, BackgroundRows(rows, population, weights))
        game = Game(view.players, masker)
        encoder = game.encoder
        labels = encoder.model.labels(game.background.scores)
        outputs = _outputs_asked_for(game, labels, options)
        samples = Batch(game, head, encoder.encode(head), np.empty(0))
        plan = _plan_for(samples, view.form, options)
        return cls(
            game,
            plan,
            len(rows),
            population,
            labels,
            outputs,
            encoder.model.adapter.may_need_offset(),
        )

    @property
    def model(self) -> Model:
        return self.game.encoder.model

    @property
    def options(self) -> Options:
        return self.plan.problem.options

    @property
    def weighted_by(self) -> str | None:
        """The column that gave the background its weights."""
        return None if self.game.background.counts is None else self.options.weight

    @property
    def classes(self) -> list[str | None] | None:
        """Those explained for every row, or None where it is each row's predicted class."""
        outputs = self.fixed_outputs
        return None if outputs is None else [self.labels[output] for output in outputs]

    def for_every_class(self) -> "Engine":
        """The same, with every class in place of each row's predicted one."""
        return replace(self, fixed_outputs=self.fixed_outputs or list(range(len(self.labels))))

    @property
    def _outputs_per_row(self) -> int:
        return len(self.fixed_outputs) if self.fixed_outputs else 1

    @property
    def seconds_per_row(self) -> float:
        """The cost model's time to explain a typical row, for all the outputs that are wanted."""
        typical = self.plan.typical
        seconds = typical.seconds * (1 + (self._outputs_per_row - 1) * typical.per_output)
        return max(seconds, _SECONDS_PER_ROW_GAME) if self.game.masker.has_row_games else seconds

    @property
    def rows_per_task(self) -> int:
        if self.game.masker.has_row_games:
            return _ROW_GAMES_PER_TASK
        return cost.rows_per_task(self.game, self.plan.typical, self._outputs_per_row)

    def outputs(self, predictions: FloatArray) -> IndexArray:
        """(rows, outputs explained): the indices of the outputs to explain for each row.

        `predictions` is (rows, outputs).
        """
        if self.fixed_outputs is None:
            return np.asarray(predictions.argmax(axis=1)[:, None])
        return np.tile(self.fixed_outputs, (len(predictions), 1))

    def batch(self, frame: pd.DataFrame, request: Request) -> Batch:
        """Encode and predict these rows, ready for an algorithm."""
        encoded = self.game.encoder.encode_and_predict(frame)
        is_whole_job = len(frame) == request.rows_in_job > 1
        return Batch(self.game, frame, *encoded, request.threads, request.distribute, is_whole_job)

    def explain(
        self, frame: pd.DataFrame, ids: Array, request: Request, classes: Array | None = None
    ) -> Records:
        """The records of these rows. `classes` overrides the options with a label per record."""
        self.game.masker.check_rows(frame)
        batch = self.batch(frame, request)
        outputs = self.outputs(batch.predictions)
        if classes is not None:
            outputs = np.reshape([self.labels.index(label) for label in classes], (len(frame), -1))
        if self.game.masker.has_row_games:
            return self._explain_row_games(batch, ids, outputs, request)

        def follow(form: LinkedSum | None) -> Records:
            plan = self.plan.for_form(form, request.rows_in_job)
            return self._follow(plan, batch, ids, outputs, request)

        return with_fallback(follow, self.plan.problem.form)

    def _explain_row_games(
        self, batch: Batch, ids: Array, outputs: IndexArray, request: Request
    ) -> Records:
        """Explain each row by a plan of its own, in the game that the masker gives it."""
        pieces = []
        for place in range(len(batch)):
            row = np.array([place])
            alone = self.game.masker.for_row(batch.only(row))
            max_evals = self.options.max_evals or alone.game.masker.default_max_evals
            plan = _plan_for(alone, None, replace(self.options, max_evals=max_evals))
            pieces.append(self._follow(plan, alone, ids[row], outputs[row], request))
        return join(pieces)

    def warm_up(self, rows: pd.DataFrame) -> None:
        """Prepare for many calls of one row, so that none waits for the compiler or for set-up."""
        plan = self.plan
        algorithm = plan.sampler if plan.typical is plan.sampling else plan.exact
        seconds = algorithm.uncompiled_seconds(_CALLS_EXPECTED, 1, False) if algorithm else 0

        def start_kernels(_form: None) -> None:
            # After a compiler's error this runs again, and then finds the kernels switched off.
            if algorithm and seconds and kernels.in_use(seconds):
                algorithm.expect_single_rows()
                for frame in (rows[:1], rows):  # They take different kernels.
                    self.explain(frame, np.full(len(frame), None), Request())

        with_fallback(start_kernels, None)

    def _follow(
        self, plan: Plan, batch: Batch, ids: Array, outputs: IndexArray, request: Request
    ) -> Records:
        """The batch's records, each from the algorithm that the plan gives its row to."""
        pieces = []
        for algorithm, rows in plan.assign(batch):
            part = replace(batch.only(rows), game=algorithm.game)
            attribution = self._attribute(algorithm, part, outputs[rows], plan.used, request)
            pieces.append(self._records(algorithm, part, ids[rows], outputs[rows], attribution))
        if len(pieces) == 1:
            return pieces[0]
        joined = join(pieces)
        return select(joined, np.argsort(joined.row, kind="stable"))

    def _attribute(
        self, algorithm: Algorithm, batch: Batch, outputs: IndexArray, used: Mask, request: Request
    ) -> Attribution:
        """Run an algorithm, and complete the error that comes from sampling the background.

        `outputs` is (rows, outputs explained). `used` (players,) marks those that the model may
        read. Each of them gets some error for values that are too rare to be in the background.
        """
        background = algorithm.game.background
        is_drawn_from_space = self.game.masker.space is not None
        size = background.size
        is_sample = bool(background.variance_factor)
        needs_error = is_sample and (is_drawn_from_space or request.background_error)
        seconds = algorithm.uncompiled_seconds(request.rows_in_job, outputs.shape[1], needs_error)
        kernels.in_use(seconds)  # This starts the compiled kernels if they would save time.
        attribution = algorithm.explain(batch, outputs, needs_error and size > 1)
        if not needs_error:
            return attribution
        # One row shows no spread, so its error is taken to be as large as its values.
        values = attribution.values
        of_one_row = Uncertainty(values**2, values[:, :, None] * np.eye(FOLDS, 1))
        variances, replicates = attribution.background_error or of_one_row
        variances = variances + used * variances.mean(axis=2, keepdims=True) * _UNSEEN_ROWS / size
        if not is_drawn_from_space:
            return replace(attribution, background_error=Uncertainty(variances, replicates))
        # Rows drawn from the uniform reference are part of the sampling.
        assert attribution.sampling_error is not None
        sampling_variances, groups = attribution.sampling_error
        groups[:, :, :FOLDS] += replicates
        sampling_error = Uncertainty(sampling_variances + variances, groups)
        return replace(attribution, sampling_error=sampling_error, background_error=None)

    def _records(
        self,
        algorithm: Algorithm,
        batch: Batch,
        ids: Array,
        outputs: IndexArray,
        attribution: Attribution,
    ) -> Records:
        """A record for each row and each of its `outputs`, checked to add up to the prediction."""
        per_row = outputs.shape[1]
        labels = np.array(self.labels, object)
        baselines = algorithm.baseline[outputs].ravel()
        predictions = np.take_along_axis(batch.predictions, outputs, axis=1).ravel()
        totals = predictions - baselines
        contributions = _added_up(algorithm, batch, outputs, attribution.values, totals)
        players = batch.game.players
        values = players.values(batch.frame)
        if per_row > 1:
            values = values.iloc[np.repeat(values.index, per_row)].reset_index(drop=True)
        evaluations = np.broadcast_to(attribution.evaluations, len(batch)).astype(np.int64)
        errors = error_fields(
            contributions, attribution.sampling_error, attribution.background_error
        )
        return Records(
            features=players.names,
            scale=self.model.scale,
            reference=self.options.reference,
            background_rows=self.background_rows,
            background_of=self.background_of,
            seed=int(self.options.seed),
            row=np.repeat(np.asarray(batch.frame.index, np.int64), per_row),
            id=np.repeat(ids, per_row),
            class_=labels[outputs.ravel()],
            prediction=predictions,
            baseline=baselines,
            contributions=contributions,
            method=np.full(outputs.size, algorithm.name, object),
            converged=np.broadcast_to(attribution.converged, len(batch)).repeat(per_row),
            evaluations=evaluations.repeat(per_row),
            values=values,
            _predicted=labels[batch.predictions.argmax(axis=1)].repeat(per_row),
            _lacks_offset=self.lacks_offset,
            _weighted_by=self.weighted_by,
            _words=None if players.words is None else np.full(outputs.size, players.words, object),
            **cast(dict[str, Any], errors),
        )


def _plan_for(samples: Batch, form: LinkedSum | None, options: Options) -> Plan:
    """A plan for the samples' game, which uses the model's form only if the masker allows that."""
    # Whatever works from the form takes a masked sample for a mix of two rows: exact trees and
    # sums, the link sampler, and the proof that a player is null. With no form they all decline.
    if not samples.game.masker.mixes_rows:
        form = None
    return with_fallback(lambda usable: make_plan(Problem(samples, usable, options)), form)


def _added_up(
    algorithm: Algorithm, batch: Batch, outputs: IndexArray, values: FloatArray, totals: FloatArray
) -> FloatArray:
    """(records, players) contributions that sum to the (records,) `totals`.

    `values` is (rows, outputs, players). A difference that is only rounding is absorbed, and a
    larger one is an error.
    """
    # A value this small is the rounding error of terms that cancel, so it becomes exactly 0.
    negligible = _CANCELLATION * algorithm.game.magnitudes[outputs][:, :, None]
    values = values * (np.abs(values) > negligible)
    values = np.ascontiguousarray(values.reshape(outputs.size, -1))
    gap = totals - values.sum(axis=1)
    size = np.abs(values).sum(axis=1)
    tolerance = np.take_along_axis(algorithm.tolerance(batch.predictions), outputs, axis=1).ravel()
    if not (np.abs(gap) <= tolerance + _ROUNDING_OF_SUM * size).all():
        problem = f"its contributions miss its own prediction by {np.abs(gap).max():.2g}"
        if algorithm.reads_form:
            raise UnsupportedModel(f"as read, {problem}")
        raise XplainError(
            f"The model cannot be explained: {problem}",
            "check that it gives the same answer for the same row every time",
        )
    return with_totals(values, totals)


def _outputs_asked_for(game: Game, labels: list[str | None], options: Options) -> list[int] | None:
    """The indices of the outputs to explain, or None for each row's predicted class.

    By default that is the second of two classes, and all outputs that are not rival classes. It
    also gives a notice if the model's probabilities are only ever 0 or 1.
    """
    model = game.encoder.model
    has_probability = hasattr(next(parts(model.adapter.estimator), None), "predict_proba")
    gives_only_class = not has_probability and np.isin(game.background.scores, (0, 1)).all()
    if model.scale == PROBABILITY and gives_only_class:
        notice("The model gives only a class, so its probability counts as 1 or 0.")
    if options.class_ is not None:
        return [output_named(options.class_, labels)]
    are_apart = model.adapter.multilabel or isinstance(labels[0], Target)
    if options.all_classes or len(labels) == 1 or are_apart:
        return list(range(len(labels)))
    return [1] if len(labels) == 2 else None


def output_named(wanted: str, labels: list[str | None]) -> int:
    """The index of the output with the `wanted` label. It is an error if there is none."""
    if labels == [None]:
        raise XplainError(
            "This model has one output and no classes", f"leave out {option('class_')}"
        )
    index = matching_label(wanted, labels)
    if index is None:
        problem = f"The model has no class {quote(wanted)}"
        raise XplainError(problem, f"choose from {names(labels, 30)}")
    return index
