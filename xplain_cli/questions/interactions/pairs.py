"""Which pairs of features act together, over a whole table?

In one row, a pair's interaction is the joint effect of its two features less their two separate
effects. The pair's strength is the mean absolute value of that over the rows. H² is the share of
the variance of the joint effect that is interaction (Friedman and Popescu, 2008).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.core.setting import Setting
from xplain_cli.games.players import Players
from xplain_cli.questions import RowCount
from xplain_cli.questions.buckets import bucket
from xplain_cli.runtime.job import Job
from xplain_cli.runtime.table_pairs import PairByRow, TablePairs, measure_pairs

_BUCKETS = 6  # of each feature in a close-up, so that each cell has room for its figure


class Pair(NamedTuple):
    features: tuple[str, str]
    mean_abs_interaction: float
    h_squared: float
    std_error: float
    background_error: float
    rows: int  # how many its figures rest on


class CloseUp(NamedTuple):
    """One pair's mean interaction, by buckets of its two features."""

    features: tuple[str, str]
    buckets: tuple[list[str], list[str]]  # their names, for each feature
    means: FloatArray  # (first feature's buckets, second's); NaN where no row lies


@dataclass(frozen=True)
class Pairs:
    """Every pair's strength over a table, for one class."""

    setting: Setting
    rows: int  # those that the leading pairs rest on
    rows_in_file: int
    methods: list[str]
    pairs: list[Pair]  # largest first
    close_up: CloseUp | None

    def to_json(self, top: int | None) -> dict[str, Any]:
        pairs = [pair._asdict() for pair in self.pairs[:top]]
        return {**self.setting.to_json(), "rows": self.rows, "pairs": pairs}

    def to_frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.pairs)
        frame.insert(0, "class", self.setting.class_)
        return frame


def table_pairs(job: Job, asked: RowCount, wanted: tuple[int, int] | None) -> list[Pairs]:
    """Measure all the pairs, over the `asked` number of rows. There is a result for each class.

    Its close-up is of the `wanted` players, or else of the strongest pair.
    """
    engine = job.engine.for_every_class()
    players = engine.game.players
    outputs = engine.fixed_outputs or [0]
    table = measure_pairs(job, outputs, asked, None if wanted is None else np.array(wanted))
    results = []
    for place, output in enumerate(outputs):
        by_row = table.by_row[place]
        result = Pairs(
            setting=job.setting(engine.labels[output]),
            rows=table.leading_rows,
            rows_in_file=table.population,
            methods=[table.method],
            pairs=_ranked(table, place, players),
            close_up=None if by_row is None else _close_up(by_row, players),
        )
        results.append(result)
    return results


def _ranked(table: TablePairs, place: int, players: Players) -> list[Pair]:
    """The pairs for the output at this place, largest first."""
    measured = table.measured
    pairs = [
        Pair(
            features=(players.names[first], players.names[second]),
            mean_abs_interaction=float(measured.sizes[place, number]),
            h_squared=float(measured.h_squared[place, number]),
            std_error=float(measured.std_errors[place, number]),
            background_error=float(measured.background_errors[place, number]),
            rows=int(measured.rows[number]),
        )
        for number, (first, second) in enumerate(table.pairs.tolist())
    ]
    return sorted(pairs, key=lambda pair: -pair.mean_abs_interaction)


def _close_up(by_row: PairByRow, players: Players) -> CloseUp:
    """Average one pair's interactions over the rows in each cell of a grid of buckets."""
    rows = by_row.rows
    weights = np.ones(len(rows.frame)) if rows.weights is None else rows.weights
    values = players.values(rows.frame).iloc[:, by_row.players]
    labels_down, places_down = bucket(values.iloc[:, 0], _BUCKETS, rows.weights)
    labels_across, places_across = bucket(values.iloc[:, 1], _BUCKETS, rows.weights)
    shape = (len(labels_down), len(labels_across))
    cells = places_down * len(labels_across) + places_across
    totals = np.bincount(cells, by_row.interactions * weights, np.prod(shape))
    cell_weights = np.bincount(cells, weights, np.prod(shape))
    means = totals / np.where(cell_weights > 0, cell_weights, np.nan)
    features = (values.columns[0], values.columns[1])
    return CloseUp(features, (labels_down, labels_across), means.reshape(shape))
