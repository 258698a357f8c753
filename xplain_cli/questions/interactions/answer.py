"""Which features matter only together?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.algorithms.interactions import find_interactions
from xplain_cli.core.setting import Setting
from xplain_cli.core.text import others
from xplain_cli.core.uncertainty import GROUPS
from xplain_cli.questions.totals import Figures
from xplain_cli.runtime.job import Job


@dataclass(frozen=True)
class Interactions:
    setting: Setting
    row: int
    id: str | None
    order: int
    prediction: float
    baseline: float
    sets: list[tuple[str, ...]]  # largest interaction first
    sizes: Figures  # of those sets, and last of all sets larger than `order`

    @property
    def remainder(self) -> float:
        return float(self.sizes.values[-1])

    @property
    def remainder_error(self) -> float:
        return self.sizes.total([-1])[2]

    def largest(self, top: int | None) -> list[tuple[tuple[str, ...], float, float]]:
        """Sets with their interactions and background errors. Those past `top` become one entry."""
        sizes, errors = self.sizes.values.tolist(), np.linalg.norm(self.sizes.replicates, axis=0)
        shown = list(zip(self.sets[:top], sizes, errors.tolist(), strict=False))
        if rest := list(range(len(shown), len(self.sets))):
            size, _, error = self.sizes.total(rest)
            shown.append(((others(len(rest), "set"),), size, error))
        return shown

    def to_frame(self) -> pd.DataFrame:
        lines = [*self.largest(None), (("(remainder)",), self.remainder, self.remainder_error)]
        columns = ["class", "features", "interaction", "background_error"]
        return pd.DataFrame([(self.setting.class_, *line) for line in lines], columns=columns)

    def to_json(self, top: int | None) -> dict[str, Any]:
        return {
            **self.setting.to_json(),
            "row": self.row,
            "id": self.id,
            "order": self.order,
            "prediction": self.prediction,
            "baseline": self.baseline,
            "interactions": [
                {"features": features, "interaction": size, "background_error": error}
                for features, size, error in self.largest(top)
            ],
            "remainder": self.remainder,
        }


def interactions(job: Job, order: int) -> list[Interactions]:
    """One result for each class asked for."""
    engine, rows = job.engine, job.table.picked(job.options)
    batch, background = engine.batch(rows.frames[0], job.one_row_request()), engine.game.background
    (outputs,) = engine.outputs(batch.predictions)
    subsets, values = find_interactions(engine.plan, batch, outputs, order)
    names = engine.game.players.names
    sets = [tuple(names[p] for p in members if p >= 0) for members in subsets.members[1:].tolist()]
    results = []
    for output, found in zip(outputs, np.moveaxis(values, 2, 0), strict=True):
        # Differences of equal scores leave rounding, which doubles with each player in the set.
        tolerance = 2.0**subsets.order * 1e-15 * engine.game.magnitudes[output]
        found[:, 1:] *= np.abs(found[:, 1:]) > tolerance
        prediction = float(batch.predictions[0, output])
        remainder = prediction - found.sum(axis=1)
        remainder *= np.abs(remainder) > 16 * tolerance
        ranked = np.argsort(-np.abs(found[0, 1:]), kind="stable")
        sizes = np.column_stack([found[:, 1 + ranked], remainder]) + 0.0
        replicates = sizes[1:]  # With one fold, the error is taken to be as large as the value.
        if len(replicates) > 1:
            replicates = background.error_from(replicates).replicates
        replicates = np.pad(replicates, ((GROUPS * bool(len(replicates)), 0), (0, 0)))
        results.append(
            Interactions(
                job.setting(engine.labels[output]),
                int(rows.numbers[0]),
                rows.ids[0],
                subsets.order,
                prediction,
                float(found[0, 0]),
                [sets[index] for index in ranked],
                Figures(sizes[0], replicates, np.zeros((2, len(sets) + 1))),
            )
        )
    return results
