"""The ways for one row after another, with the work that they share done once.

A change's contribution is its Shapley value with the original row as the only background row, so
the contributions add up to the change in the prediction.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.planner import read_sums
from xplain_cli.core.arrays import Array
from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import collecting, notice
from xplain_cli.core.options import Options
from xplain_cli.core.records import plain
from xplain_cli.core.text import option, quote
from xplain_cli.engine import Engine, ModelView, Request
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.players import Players
from xplain_cli.questions.whatif.answer import FOUND, NONE_EXISTS, NONE_FOUND, Change, Way, WhatIf
from xplain_cli.questions.whatif.limits import Limits
from xplain_cli.questions.whatif.moves import Values
from xplain_cli.questions.whatif.search import Search
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.scanning import Rows
from xplain_cli.runtime.selection import Scorer, Threshold
from xplain_cli.schema.reader import as_frame

_WRAPPED_NUMPY = type(pd.Series([0.5]).array)  # Its name varies with pandas' version.
_SECONDS, _FEWEST_EVALUATIONS, _MOST_EVALUATIONS = 1.0, 10_000, 250_000
_MOST_ENUMERATED = 14  # changed features; past this, their contributions are sampled


@dataclass(frozen=True)
class WayFinder:
    """It is sent to the workers."""

    encoder: Encoder
    players: Players
    scorer: Scorer
    limits: Limits
    threshold: Threshold | None
    values: Values | None  # for a search
    has_every_value: bool  # of the background's table
    top: int
    options: Options

    @classmethod
    def of(
        cls, job: Job, scorer: Scorer, limits: Limits, threshold: Threshold | None, top: int
    ) -> "WayFinder":
        game, background, values = job.engine.game, job.sample.smallest(np.inf), None
        if threshold is not None:
            encoder = replace(game.encoder, model=scorer.model)
            with collecting():  # Without its trees, the search only tries more values.
                sums = read_sums(encoder, Options())
            trees = None if sums is None or sums.terms or sums.heads else sums.trees
            values = Values(encoder, game.players, background, limits, trees)
        is_whole, options = (
            len(background) == job.sample.population,
            Options(seed=job.options.seed, max_evals=job.options.max_evals),
        )
        return cls(
            game.encoder, game.players, scorer, limits, threshold, values, is_whole, top, options
        )

    def starts(self, rows: Rows) -> pd.DataFrame:
        """The rows, with the values that were set."""
        frame = rows.frames[0]
        cells = [cells.array for _, cells in frame.items()]
        for column, value in self.limits.settings.items():
            cells[column] = value.array.take(np.zeros(len(frame), np.intp))
            if direction := self.limits.directions.get(column):
                old, new = (
                    self.limits.in_order(column, each) for each in (frame.iloc[:, column], value)
                )
                for row in rows.numbers[direction * np.subtract(new, old) < 0][:1]:  # type: ignore[arg-type]
                    rule, name = (
                        option("only_up" if direction > 0 else "only_down"),
                        self.players.labels[column],
                    )
                    problem = f"In row {row}, {option('set')} of {quote(name)} breaks {rule}"
                    raise XplainError(problem, "leave out one of the two")
        arrays = [c.to_numpy() if type(c) is _WRAPPED_NUMPY else c for c in cells]
        return as_frame(arrays, frame.columns, frame.index)

    def __call__(self, rows: Rows) -> list[WhatIf]:
        """A model's calls are slow, so the rows share those that they can."""
        model, threshold, frame, answers = self.encoder.model, self.threshold, rows.frames[0], []
        starts, scores = self.starts(rows), self.scorer.model.predict(frame)
        at_start = self.scorer.model.predict(starts) if self.limits.settings else scores
        predictions = scores if model.scale == self.scorer.model.scale else model.predict(frame)
        for place, number in enumerate(rows.numbers.tolist()):
            output = (
                int(scores[place].argmax()) if self.scorer.output is None else self.scorer.output
            )
            scorer, changed = replace(self.scorer, output=output), starts[place : place + 1]
            complete, evaluations, nearest = True, 0, None
            if threshold and not threshold.holds(at_start[place, output]):
                changed, complete, evaluations, nearest = self._search(changed, threshold)
            ways = self._ways(frame[place : place + 1], changed, scorer) if len(changed) else []
            # The search took the encoder's shortcut, and these scores are the model's own.
            valid = [way for way in ways if not threshold or threshold.holds(np.array(way.score))]
            complete &= len(valid) == len(ways)
            status = FOUND if valid else NONE_EXISTS if complete else NONE_FOUND
            own = (float(predictions[place, output]), float(scores[place, output]), threshold)
            found = (*own, status, complete, evaluations, None if valid else nearest, valid)
            answers.append(WhatIf(number, rows.ids[place], scorer.class_, model.scale, *found))
        return answers

    def _search(
        self, start: pd.DataFrame, threshold: Threshold
    ) -> tuple[pd.DataFrame, bool, int, float | None]:
        """The changed rows, and then `WhatIf`'s `complete`, `evaluations` and `nearest`."""
        assert self.values is not None
        encoder, moves = (
            replace(self.encoder, model=self.scorer.model),
            self.values.moves_from(start),
        )

        def margin(candidates: Array) -> Array:
            scores = moves.predict(encoder, candidates)[:, self.scorer.output]
            return np.asarray(threshold.sign * (scores - threshold.value))

        affordable = _SECONDS / cost.seconds_per_evaluation(encoder, moves.pool)
        budget = self.options.max_evals or int(
            np.clip(affordable, _FEWEST_EVALUATIONS, _MOST_EVALUATIONS)
        )
        search = Search(moves.owner, moves.distance, margin, self.top, budget)
        answers, complete = search.run()
        nearest = threshold.value + threshold.sign * search.best_margin
        return (
            moves.rows(answers),
            complete and self.has_every_value,
            budget - search.left,
            nearest if np.isfinite(nearest) else None,
        )

    def _ways(self, original: pd.DataFrame, changed: pd.DataFrame, scorer: Scorer) -> list[Way]:
        """One for each of the `changed` rows. A model's calls are slow, so the rows share them."""
        players = self.players
        (old,), news = (
            [list(map(plain, row)) for row in players.values(rows).astype(object).to_numpy()]
            for rows in (original, changed)
        )
        moved = [[p for p in range(len(players)) if old[p] != new[p]] for new in news]
        method = "enumerate" if max(map(len, moved)) <= _MOST_ENUMERATED else "sample"
        options = Options(class_=scorer.class_, method=method, seed=self.options.seed)
        if method == "sample":
            notice("With so many changes, each one's contribution is sampled, and so approximate.")
        engine = Engine.prepare(
            ModelView(self.encoder, players, None), original, 1, changed, options
        )
        found = engine.explain(changed, np.full(len(changed), None), Request())
        scores = found.prediction if found.scale == scorer.model.scale else scorer(changed)
        ways = []
        for n, (new, sizes) in enumerate(zip(news, found.contributions.tolist(), strict=True)):
            changes = [Change(players.names[p], old[p], new[p], sizes[p]) for p in moved[n]]
            changes.sort(key=lambda change: -abs(change.contribution))
            ways.append(Way(float(found.prediction[n]), float(scores[n]), changes))
        return ways
