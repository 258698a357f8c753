"""The answer to `whatif` for each of some rows: its ways, and what each change contributes.

A change's contribution is its Shapley value with the original row as the only background row, so
the contributions add up to the change in the prediction.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.algorithms.counterfactuals.finder import (
    CounterfactualFinder,
    Counterfactuals,
    method_for_contributions,
)
from xplain_cli.algorithms.counterfactuals.limits import Limits
from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import Options
from xplain_cli.core.records import plain
from xplain_cli.core.text import option, quote
from xplain_cli.engine import Engine, ModelView, Request
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.players import Players
from xplain_cli.questions.whatif.answer import (
    FOUND,
    NONE_EXISTS,
    NONE_FOUND,
    FeatureChange,
    Way,
    WhatIf,
)
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.scanning import Rows
from xplain_cli.runtime.selection import Scorer, Threshold
from xplain_cli.schema.reader import as_frame

_WRAPPED_NUMPY = type(pd.Series([0.5]).array)  # Its name varies with pandas' version.


@dataclass(frozen=True)
class WayFinder:
    """Answers `whatif` for rows. It holds nothing of the table, so it can be sent to workers."""

    encoder: Encoder
    players: Players
    scorer: Scorer
    limits: Limits
    threshold: Threshold | None
    counterfactuals: CounterfactualFinder | None  # if there is a threshold
    has_every_value: bool  # The search sees every row of the background, not only a sample.
    top: int
    seed: int

    @classmethod
    def of(
        cls, job: Job, scorer: Scorer, limits: Limits, threshold: Threshold | None, top: int
    ) -> "WayFinder":
        """A finder for this job, whose new values come from the job's background."""
        game = job.engine.game
        background = job.sample.smallest(np.inf)
        counterfactuals = None
        if threshold is not None:
            counterfactuals = CounterfactualFinder(
                replace(game.encoder, model=scorer.model),
                game.players,
                background.frames[0],
                background.weights_or_ones,
                limits,
                job.options.max_evals,
            )
        return cls(
            encoder=game.encoder,
            players=game.players,
            scorer=scorer,
            limits=limits,
            threshold=threshold,
            counterfactuals=counterfactuals,
            has_every_value=len(background) == job.sample.population,
            top=top,
            seed=job.options.seed,
        )

    def __call__(self, rows: Rows) -> list[WhatIf]:
        """Each row's answer. A model's calls are slow, so the rows share those that they can."""
        model = self.encoder.model
        frame = rows.frames[0]
        starts = self.starts(rows)
        scores = self.scorer.model.predict(frame)
        start_scores = self.scorer.model.predict(starts) if self.limits.settings else scores
        predictions = scores if model.scale == self.scorer.model.scale else model.predict(frame)

        answers = []
        for place, number in enumerate(rows.numbers.tolist()):
            output = self.scorer.output
            if output is None:
                output = int(scores[place].argmax())
            scorer = replace(self.scorer, output=output)
            changed = self._changed(starts[place : place + 1], start_scores[place, output])
            ways = self._ways(frame[place : place + 1], changed.rows, scorer)
            # The search took the encoder's shortcut, and these scores are the model's own.
            valid = [way for way in ways if self._is_wanted(way.score)]
            is_complete = changed.is_complete and len(valid) == len(ways)
            status_without_ways = NONE_EXISTS if is_complete else NONE_FOUND
            answer = WhatIf(
                row=number,
                id=rows.ids[place],
                class_=scorer.class_,
                scale=model.scale,
                prediction=float(predictions[place, output]),
                score=float(scores[place, output]),
                threshold=self.threshold,
                status=FOUND if valid else status_without_ways,
                complete=is_complete,
                evaluations=changed.evaluations,
                nearest=None if valid else self._score_at(changed.best_margin),
                options=valid,
            )
            answers.append(answer)
        return answers

    def starts(self, rows: Rows) -> pd.DataFrame:
        """The rows, with the values that were set."""
        frame = rows.frames[0]
        columns = [cells.array for _, cells in frame.items()]
        for column, value in self.limits.settings.items():
            self._check_direction(rows, column, value)
            columns[column] = value.array.take(np.zeros(len(frame), np.intp))
        arrays = [cells.to_numpy() if type(cells) is _WRAPPED_NUMPY else cells for cells in columns]
        return as_frame(arrays, frame.columns, frame.index)

    def _check_direction(self, rows: Rows, column: int, value: pd.Series) -> None:
        """Refuse to set a value that takes any row's cell the way that it may not go."""
        direction = self.limits.directions.get(column)
        if direction is None:
            return
        old = self.limits.in_order(column, rows.frames[0].iloc[:, column])
        new = self.limits.in_order(column, value)
        assert old is not None and new is not None
        broken = rows.numbers[direction * (new - old) < 0]
        if len(broken):
            rule = option("only_up" if direction > 0 else "only_down")
            name = quote(self.players.labels[column])
            problem = f"In row {broken[0]}, {option('set')} of {name} breaks {rule}"
            raise XplainError(problem, "leave out one of the two")

    def _is_wanted(self, score: float) -> bool:
        """Whether the score is past the threshold. With no threshold, any will do."""
        return self.threshold is None or bool(self.threshold.holds(np.array(score)))

    def _changed(self, start: pd.DataFrame, score: float) -> Counterfactuals:
        """The start itself if its score will do, and otherwise what a search finds."""
        if self._is_wanted(score):
            return Counterfactuals(start, is_complete=True, evaluations=0, best_margin=-np.inf)
        assert self.counterfactuals is not None
        changed = self.counterfactuals.find(start, self._margins, self.top)
        return changed._replace(is_complete=changed.is_complete and self.has_every_value)

    def _margins(self, scores: FloatArray) -> FloatArray:
        """How far each line of (n, outputs) scores is past the threshold."""
        assert self.threshold is not None
        past = scores[:, self.scorer.output] - self.threshold.value
        return np.asarray(self.threshold.sign * past)

    def _score_at(self, margin: float) -> float | None:
        """The score that lies this far past the threshold, or None if there is no such figure."""
        if self.threshold is None or not np.isfinite(margin):
            return None
        return self.threshold.value + self.threshold.sign * margin

    def _ways(self, original: pd.DataFrame, changed: pd.DataFrame, scorer: Scorer) -> list[Way]:
        """A way for each of the `changed` rows, with its changes from the one `original` row."""
        if not len(changed):
            return []
        players = self.players
        (old,) = self._values(original)
        new_values = self._values(changed)
        moved = [
            [player for player in range(len(players)) if old[player] != new[player]]
            for new in new_values
        ]

        method = method_for_contributions(max(map(len, moved)))
        options = Options(class_=scorer.class_, method=method, seed=self.seed)
        view = ModelView(self.encoder, players, None)
        engine = Engine.prepare(view, original, 1, changed, options)
        records = engine.explain(changed, np.full(len(changed), None), Request())
        scores = records.prediction if records.scale == scorer.model.scale else scorer(changed)

        ways = []
        for place, new in enumerate(new_values):
            sizes = records.contributions[place].tolist()
            changes = [
                FeatureChange(players.names[player], old[player], new[player], sizes[player])
                for player in moved[place]
            ]
            changes.sort(key=lambda change: -abs(change.contribution))
            ways.append(Way(float(records.prediction[place]), float(scores[place]), changes))
        return ways

    def _values(self, rows: pd.DataFrame) -> list[list[Any]]:
        """Each player's value in each row, as plain Python."""
        return [
            list(map(plain, row)) for row in self.players.values(rows).astype(object).to_numpy()
        ]
