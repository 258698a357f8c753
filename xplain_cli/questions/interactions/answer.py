"""The answer to `interactions` for one row: what each set of features adds beyond its subsets.

The baseline, the interactions of all sets up to some order, and a remainder for the larger sets add
up to the row's prediction.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.algorithms.interactions import find_interactions
from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.setting import Setting
from xplain_cli.core.text import others
from xplain_cli.core.uncertainty import GROUPS
from xplain_cli.games.game import Game
from xplain_cli.questions.totals import Figures
from xplain_cli.runtime.job import Job

_ROUNDING = 1e-15  # of one score, as a share of the scores' magnitude
_ROUNDING_OF_REMAINDER = 16  # times that of one interaction, since it is a sum of them all


class SetInteraction(NamedTuple):
    features: tuple[str, ...]
    interaction: float
    background_error: float


@dataclass(frozen=True)
class Interactions:
    """One row's interactions, for one class."""

    setting: Setting
    row: int
    id: str | None
    order: int  # the most features in a set
    prediction: float
    baseline: float
    sets: list[tuple[str, ...]]  # largest interaction first
    sizes: Figures  # the interactions of those sets, and last the remainder

    @property
    def remainder(self) -> float:
        """The total interaction of all the sets that are larger than `order`."""
        return float(self.sizes.values[-1])

    @property
    def remainder_error(self) -> float:
        return self.sizes.total([-1]).background_error

    def largest(self, top: int | None) -> list[SetInteraction]:
        """The `top` largest sets, and then the rest as one line. The remainder is not included."""
        sizes = self.sizes.values.tolist()
        errors = np.linalg.norm(self.sizes.replicates, axis=0).tolist()
        lines = [
            SetInteraction(features, sizes[place], errors[place])
            for place, features in enumerate(self.sets[:top])
        ]
        rest = list(range(len(lines), len(self.sets)))
        if rest:
            total = self.sizes.total(rest)
            name = others(len(rest), "set")
            lines.append(SetInteraction((name,), total.value, total.background_error))
        return lines

    def to_frame(self) -> pd.DataFrame:
        remainder = SetInteraction(("(remainder)",), self.remainder, self.remainder_error)
        rows = [(self.setting.class_, *line) for line in [*self.largest(None), remainder]]
        return pd.DataFrame(rows, columns=["class", *SetInteraction._fields])

    def to_json(self, top: int | None) -> dict[str, Any]:
        return {
            **self.setting.to_json(),
            "row": self.row,
            "id": self.id,
            "order": self.order,
            "prediction": self.prediction,
            "baseline": self.baseline,
            "interactions": [line._asdict() for line in self.largest(top)],
            "remainder": self.remainder,
        }


def interactions(job: Job, order: int) -> list[Interactions]:
    """The picked row's interactions of up to `order` features, for each class asked for."""
    engine = job.engine
    rows = job.table.picked(job.options)
    batch = engine.batch(rows.frames[0], job.one_row_request())
    (outputs,) = engine.outputs(batch.predictions)
    subsets, values = find_interactions(engine.plan, batch, outputs, order)
    names = engine.game.players.names
    # The first set is the empty one. A smaller set's members are padded with negative numbers.
    sets = [
        tuple(names[player] for player in members if player >= 0)
        for members in subsets.members[1:].tolist()
    ]

    results = []
    for output, by_set in zip(outputs, np.moveaxis(values, 2, 0), strict=True):
        # `by_set` is (weightings, sets): for the whole background, and then for any of its folds.
        baseline = float(by_set[0, 0])
        prediction = float(batch.predictions[0, output])
        # Differences of equal scores leave rounding, which doubles with each player in the set.
        rounding = 2.0**subsets.order * _ROUNDING * engine.game.magnitudes[output]
        by_set[:, 1:] = _without_rounding(by_set[:, 1:], rounding)
        remainders = prediction - by_set.sum(axis=1)
        remainders = _without_rounding(remainders, _ROUNDING_OF_REMAINDER * rounding)

        ranked = np.argsort(-np.abs(by_set[0, 1:]), kind="stable")
        sizes = np.column_stack([by_set[:, 1 + ranked], remainders])
        result = Interactions(
            setting=job.setting(engine.labels[output]),
            row=int(rows.numbers[0]),
            id=rows.ids[0],
            order=subsets.order,
            prediction=prediction,
            baseline=baseline,
            sets=[sets[place] for place in ranked],
            sizes=_with_background_errors(sizes, engine.game),
        )
        results.append(result)
    return results


def _without_rounding(values: FloatArray, rounding: float) -> FloatArray:
    """The values, with 0 for any that is no larger than `rounding`."""
    return np.where(np.abs(values) <= rounding, 0.0, values)


def _with_background_errors(sizes: FloatArray, game: Game) -> Figures:
    """The figures from (weightings, sets) sizes: the whole background's, and then any folds'."""
    by_fold = sizes[1:]
    # With one fold, the error is taken to be as large as the value.
    replicates = game.background.error_from(by_fold).replicates if len(by_fold) > 1 else by_fold
    if len(replicates):  # Nothing was sampled, so the replicates of that kind are 0.
        replicates = np.pad(replicates, ((GROUPS, 0), (0, 0)))
    return Figures(sizes[0], replicates, extra=np.zeros((2, sizes.shape[1])))
