"""A model and a background, prepared once and then called for each chunk of rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from xplain_cli.algorithms.checking import allowance
from xplain_cli.algorithms.method import Method
from xplain_cli.algorithms.planner import Choice
from xplain_cli.arrays import Array
from xplain_cli.errors import XplainError
from xplain_cli.explanation import Explanation, join, select
from xplain_cli.feedback import notice
from xplain_cli.games.encoder import choose_encoder
from xplain_cli.games.game import Batch, Spread, new_game
from xplain_cli.games.players import Players
from xplain_cli.models.adapters.base import PROBABILITY, VALUE
from xplain_cli.models.model import Model
from xplain_cli.models.trees import UnsupportedModel
from xplain_cli.options import Options
from xplain_cli.text import loose, names, quote

_SECONDS_PER_TASK = 0.5
_CELLS_PER_TASK = 4_000_000


class Engine:
    def __init__(
        self,
        model: Model,
        players: Players,
        background: pd.DataFrame,
        head: pd.DataFrame,
        options: Options,
    ) -> None:
        """`head` holds a few rows of the data, on which to check the shortcuts."""
        self.model, self.players, self.options = model, players, options
        self.background_rows = len(background)
        encoder = choose_encoder(model, pd.concat([head, background.iloc[:192]]))
        self.game = new_game(encoder, players, background, options.reference == "uniform")
        self.labels = model.labels(self.game.background.scores.shape[1])
        self._fixed_outputs = self._outputs_asked_for()
        self.choice = Choice(Batch(self.game, head, encoder.encode(head), np.empty(0)), options)

    def _outputs_asked_for(self) -> list[int] | None:
        """None stands for each row's predicted class."""
        labels, options, model = self.labels, self.options, self.model
        scores, estimator = self.game.background.scores, model.adapter.estimator
        votes = not hasattr(estimator, "predict_proba") and np.isin(scores, (0, 1)).all()
        if model.scale == PROBABILITY and votes:
            notice("The model gives only a class, so its probability counts as 1 or 0.")
        if options.class_ is not None:
            return [self._output_of(options.class_)]
        if options.all_classes or len(labels) == 1:
            return list(range(len(labels)))
        if model.scale == VALUE:
            notice(f"The model has {len(labels)} outputs; choose with --class or --all-classes.")
        return [1] if len(labels) == 2 else None

    def _output_of(self, wanted: str) -> int:
        if self.labels == [None]:
            raise XplainError("This model has one output and no classes", "leave out --class")
        labels = [str(label) for label in self.labels]
        for spell in (str, loose, _as_number):
            fits = [index for index, label in enumerate(labels) if spell(label) == spell(wanted)]
            if len(fits) == 1:
                return fits[0]
        raise XplainError(
            f"The model has no class {quote(wanted)}", f"choose from {names(labels, 30)}"
        )

    def widen_to_all_classes(self) -> bool:
        """Explain every class in place of each row's predicted one. False if a class was fixed."""
        if self._fixed_outputs is not None:
            return False
        self._fixed_outputs = list(range(len(self.labels)))
        return True

    @property
    def classes(self) -> list[str | None] | None:
        """Those explained for every row, or None where it is each row's predicted class."""
        outputs = self._fixed_outputs
        return None if outputs is None else [self.labels[output] for output in outputs]

    @property
    def seconds_per_row(self) -> float:
        """A rough figure for one core, from the sizes of the model and the data."""
        method, classes = self.choice.usual, len(self._fixed_outputs or [0])
        return method.seconds * (classes if method.name == "tree" else 1 + (classes - 1) / 4)

    def outputs(self, predictions: Array) -> Array:
        """(rows, c): the outputs to explain for each row."""
        if self._fixed_outputs is None:
            return np.asarray(predictions.argmax(axis=1)[:, None])
        return np.tile(self._fixed_outputs, (len(predictions), 1))

    @property
    def rows_per_task(self) -> int:
        """Enough to be worth sending to a worker, in bounded memory. It ignores --jobs."""
        method, classes = self.choice.usual, len(self._fixed_outputs or [0])
        cells = len(self.players) * classes
        if method is self.choice.formula:
            by_time = max(5000.0, _SECONDS_PER_TASK / method.seconds)
            cells = max(4 * cells, self.game.pool.cells_per_row)
        else:
            by_time = _SECONDS_PER_TASK / method.seconds
        return int(max(1, min(by_time, _CELLS_PER_TASK / cells)))

    def play(self, frame: pd.DataFrame, spread: Spread | None = None) -> Batch:
        return Batch(self.game, frame, *self.game.encoder.encode_and_predict(frame), spread)

    def explain(
        self,
        frame: pd.DataFrame,
        ids: Array,
        spread: Spread | None = None,
        classes: Array | None = None,
    ) -> Explanation:
        """`classes` overrides the options with one label per record."""
        play = self.play(frame, spread)
        outputs = self.outputs(play.predictions)
        if classes is not None:
            outputs = np.array([self.labels.index(label) for label in classes]).reshape(
                len(frame), -1
            )
        if self.choice.formula is not None:
            try:
                return self._run(self.choice.formula, play, ids, outputs)
            except UnsupportedModel as reason:
                self.choice.give_up_formula(reason)
        shares = self.choice.general(play)
        parts = [
            self._run(method, play.only(rows), ids[rows], outputs[rows]) for method, rows in shares
        ]
        if len(parts) == 1:
            return parts[0]
        joined = join(parts)
        return select(joined, np.argsort(joined.row, kind="stable"))

    def _run(self, method: Method, play: Batch, ids: Array, outputs: Array) -> Explanation:
        answer = method.explain(replace(play, game=method.game), outputs)
        each = outputs.shape[1]
        prediction = np.take_along_axis(play.predictions, outputs, axis=1).ravel()
        baseline = method.baseline[outputs.ravel()]
        contributions = answer.contributions.reshape(len(prediction), -1)
        values = self.players.values(play.frame)
        return Explanation(
            features=self.players.names,
            scale=self.model.scale,
            reference=self.options.reference,
            background_rows=self.background_rows,
            seed=int(self.options.seed),
            row=np.repeat(np.asarray(play.frame.index, np.int64), each),
            id=np.repeat(ids, each),
            class_=np.array(self.labels, object)[outputs.ravel()],
            _predicted=np.array(self.labels, object)[play.predictions.argmax(axis=1)].repeat(each),
            prediction=prediction,
            baseline=baseline,
            contributions=self._added_up(method, contributions, prediction, baseline),
            std_errors=answer.std_errors.reshape(contributions.shape),
            method=np.full(len(prediction), method.name, object),
            converged=np.repeat(answer.converged, each),
            evaluations=np.repeat(answer.evaluations, each),
            values=values
            if each == 1
            else values.iloc[np.repeat(values.index, each)].reset_index(drop=True),
        )

    def _added_up(
        self, method: Method, contributions: Array, prediction: Array, baseline: Array
    ) -> Array:
        """Check the sum against the model's own prediction, then absorb the model's rounding."""
        # What is left of a sum that should cancel is no contribution.
        dust = 4e-15 * np.abs(method.game.background.scores).max()
        contributions = np.ascontiguousarray(contributions * (np.abs(contributions) > dust))
        gap, sizes = prediction - baseline - contributions.sum(axis=1), np.abs(contributions)
        total = sizes.sum(axis=1)
        slack = allowance(method.game, method.tolerance, prediction) + 1e-12 * total
        if not (np.abs(gap) <= slack).all():
            problem = f"its contributions miss its own prediction by {np.abs(gap).max():.2g}"
            if method is self.choice.formula:
                raise UnsupportedModel(f"as read, {problem}")
            raise XplainError(
                f"The model cannot be explained: {problem}",
                "check that it gives the same answer for the same row every time",
            )
        # In proportion to size, so that a contribution of 0 stays 0.
        sizes *= (gap / np.where(total > 0, total, 1))[:, None]
        sizes += contributions
        sizes += 0.0  # turns -0.0 into 0.0
        return np.asarray(sizes)


def _as_number(label: str) -> object:
    try:
        return float({"true": "1", "false": "0"}.get(loose(label), label))
    except ValueError:
        return label
