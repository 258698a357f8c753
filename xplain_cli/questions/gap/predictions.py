"""The model's answers for every row of a gap's tables, made while those are scanned."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.algorithms.linear import player_terms
from xplain_cli.core.arrays import FloatArray, Mask
from xplain_cli.core.feedback import collecting
from xplain_cli.core.options import Options
from xplain_cli.engine import ModelView
from xplain_cli.games.players import Players
from xplain_cli.models.model import Model
from xplain_cli.runtime.outcomes import predicting
from xplain_cli.runtime.passes import Work
from xplain_cli.runtime.predicting import Predictor, predictors_of
from xplain_cli.runtime.scanning import Rows

_ROWS_SAMPLED = 192  # to learn about the model, as for any other question


@dataclass(frozen=True)
class Predictions:
    """The model's answers for some rows."""

    scores: FloatArray  # (rows, outputs) on the scale that is explained
    # (rows, outputs) after the link, as probabilities are, even if raw scores are explained. Where
    # no metric or threshold needs those, it is the same as `scores`.
    linked: FloatArray
    terms: (
        FloatArray | None
    )  # (players, rows, sums) for a linear model: each player's part of each sum

    def where(self, mask: Mask) -> "Predictions":
        terms = None if self.terms is None else self.terms[:, mask]
        return Predictions(self.scores[mask], self.linked[mask], terms)

    @classmethod
    def joined(cls, parts: "list[Predictions]") -> "Predictions":
        if len(parts) == 1:
            return parts[0]
        terms = [part.terms for part in parts if part.terms is not None]
        return cls(
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.linked for part in parts]),
            np.concatenate(terms, axis=1) if len(terms) == len(parts) else None,
        )


def predictions_work(
    model: Model, players: Players, sample: Rows, options: Options, needs_link: bool
) -> Work[Predictions]:
    """The work of predicting whole chunks. The model is studied on the first rows of `sample`.

    Without `needs_link`, the scores stand in for the linked predictions.
    """
    with collecting():  # The comparison itself says what there is to say of the model.
        view = ModelView.of(model, players, sample.frames[0][:_ROWS_SAMPLED], options)
    (predictor,) = predictors_of([model], sample)
    linked = predicting(model)
    needs_second_call = needs_link and linked.scale != model.scale
    function = _Predicting(predictor, view, linked if needs_second_call else None)
    return Work("Predicting", function, predictor.rows_per_task, join=Predictions.joined)


@dataclass(frozen=True)
class _Predicting:
    """A function from rows to their `Predictions`, which can be sent to a worker process."""

    predictor: Predictor
    view: ModelView
    linked_model: Model | None  # None where the scores serve

    def __call__(self, rows: Rows, _threads: int) -> Predictions:
        frame = rows.frames[0]
        scores, terms = self._scores_and_terms(frame)
        linked = scores if self.linked_model is None else self.linked_model.predict(frame)
        return Predictions(scores, linked, terms)

    def _scores_and_terms(self, frame: pd.DataFrame) -> tuple[FloatArray, FloatArray | None]:
        """The rows' scores, and their terms if the model is linear, as in `Predictions`."""
        form = self.view.form
        if form is None or form.terms is None or form.trees is not None or not form.is_plain:
            return self.predictor(frame), None
        block, scores = self.view.encoder.encode_and_predict(frame)
        owners = block.input_owners(form.terms.sources)
        if len(owners) != len(form.terms.weights):
            return scores, None
        return scores, player_terms(form.terms, block, owners, len(self.view.players))
