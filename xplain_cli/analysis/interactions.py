"""Which features matter only together?"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xplain_cli.algorithms.interactions import find_interactions
from xplain_cli.analysis.common import Setting
from xplain_cli.arrays import Array
from xplain_cli.errors import UsageError
from xplain_cli.runtime.job import Job
from xplain_cli.text import count


@dataclass(frozen=True)
class Interactions:
    setting: Setting
    row: int
    id: str | None
    order: int
    prediction: float
    baseline: float
    sets: list[tuple[str, ...]]  # largest interaction first
    sizes: Array
    remainder: float  # of all sets larger than `order`

    def largest(self, top: int | None) -> list[tuple[tuple[str, ...], float]]:
        """Sets past `top` become one last entry, so that the total holds."""
        shown = list(zip(self.sets[:top], self.sizes[:top].tolist(), strict=True))
        if rest := len(self.sets) - len(shown):
            shown.append(((f"({count(rest, 'other set')})",), float(self.sizes[top:].sum())))
        return shown

    def to_json(self, top: int | None) -> dict[str, Any]:
        return {
            **self.setting.to_json(),
            "row": self.row,
            "id": self.id,
            "order": self.order,
            "prediction": self.prediction,
            "baseline": self.baseline,
            "interactions": [
                {"features": features, "interaction": size} for features, size in self.largest(top)
            ],
            "remainder": self.remainder,
        }


def interactions(job: Job, order: int) -> list[Interactions]:
    """One result for each class asked for."""
    if job.options.method == "sample":
        raise UsageError("Interactions are always exact", "leave out --method sample")
    engine, rows = job.engine, job.picked()
    play = engine.play(rows.frames[0], job.spread())
    outputs = engine.outputs(play.predictions)[0]
    subsets, values = find_interactions(engine.choice, play, outputs, order, job.options.max_evals)
    # Differences of equal scores leave dust, which doubles with each player in the set.
    dust = 2.0**subsets.order * 1e-15 * np.abs(engine.game.background.scores).max()
    names = engine.players.names
    sets = [tuple(names[p] for p in members if p >= 0) for members in subsets.members[1:].tolist()]
    results = []
    for output, (baseline, *found) in zip(outputs, values.T.tolist(), strict=True):
        sizes = np.where(np.abs(found) > dust, found, 0.0)
        prediction = float(play.predictions[0, output])
        remainder = prediction - baseline - float(sizes.sum())
        ranked = np.argsort(-np.abs(sizes), kind="stable")
        results.append(
            Interactions(
                Setting.of(job, engine.labels[output]),
                int(rows.numbers[0]),
                rows.ids[0],
                subsets.order,
                prediction,
                baseline,
                [sets[index] for index in ranked],
                sizes[ranked],
                remainder if abs(remainder) > 16 * dust else 0.0,
            )
        )
    return results
