"""Does any row's prediction move against the expected direction, as one feature goes up?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.algorithms.curves import Curves
from xplain_cli.algorithms.form import CheckedForm
from xplain_cli.core.arrays import FloatArray
from xplain_cli.games.blocks import Block
from xplain_cli.games.encoder import precision
from xplain_cli.games.game import Game
from xplain_cli.questions.effect.answer import Violations, WorstStep
from xplain_cli.questions.effect.splits import TrialValues, values_between_splits
from xplain_cli.questions.effect.values import CurveValues, shown_values
from xplain_cli.runtime.scanning import Rows

# The largest step that rounding explains, as a share of the predictions' magnitude.
_FLOAT32_ROUNDING = 1e-6  # eight units in the last place
_FLOAT64_ROUNDING = 1e-10  # with room for a sum of thousands of leaves
# Predictions that vary by less than a hundredth of their size are unlikely to be float32 inside.
_MAGNITUDE_PER_RANGE = 100


def trial_values(
    form: CheckedForm | None, player: int, grid: CurveValues, table: pd.DataFrame
) -> TrialValues:
    """The feature's values at which to check the rows' curves.

    For trees, these are the values between their splits, and also the `grid` if those may miss
    something. For any other model, they are the grid's.
    """
    on_grid = TrialValues(grid.rows[: grid.ordered], np.ones(grid.ordered, bool), is_complete=False)
    between = values_between_splits(form, player, table) if form else None
    if form is None or between is None:
        return on_grid
    if between.is_complete:
        return between
    (column,) = form.game.players.members[player]
    rows = pd.concat([on_grid.rows, between.rows[between.is_plausible]])
    firsts = np.unique(rows.iloc[:, column].to_numpy(float), return_index=True)[1]
    return TrialValues(rows.iloc[firsts], np.ones(len(firsts), bool), is_complete=False)


def rounding_of(game: Game, form: CheckedForm | None, output: int) -> float:
    """The largest step in an output that the model's arithmetic may cause by itself.

    The outputs do not always show a float32 part: a calibrator's mean over folds is float64.
    """
    scores = game.background.scores
    magnitude = float(game.magnitudes[output])
    trees = form.stated.trees if form else None
    adds_in_float32 = trees is not None and trees.tolerance > np.finfo(np.float32).eps
    if adds_in_float32 or precision(scores) > _FLOAT32_ROUNDING:
        return _FLOAT32_ROUNDING * magnitude
    if form is not None:
        return _FLOAT64_ROUNDING * magnitude
    # Nothing is known of this model's arithmetic, so it may be float32.
    varying = min(magnitude, _MAGNITUDE_PER_RANGE * float(np.ptp(scores[:, output])))
    return max(_FLOAT32_ROUNDING * varying, _FLOAT64_ROUNDING * magnitude)


@dataclass(frozen=True)
class Falls:
    """Totals of how some rows' curves go the wrong way. Adding two joins their rows.

    A curve that should decrease is turned upside down first, so a wrong step is always a fall.
    """

    rows: int = 0
    weight: float = 0.0
    wrong_rows: int = 0  # those that fall somewhere
    wrong_weight: float = 0.0
    candidates: tuple[WorstStep, ...] = ()  # the worst step of each task that has one
    is_wrong_elsewhere: bool = False  # A curve falls, maybe only at a value that is not plausible.
    is_misread: bool = False  # The model's form has failed a check against its predict.

    def __add__(self, other: "Falls") -> "Falls":
        return Falls(
            self.rows + other.rows,
            self.weight + other.weight,
            self.wrong_rows + other.wrong_rows,
            self.wrong_weight + other.wrong_weight,
            self.candidates + other.candidates,
            self.is_wrong_elsewhere or other.is_wrong_elsewhere,
            self.is_misread or other.is_misread,
        )


class DirectionCheck:
    """Finds the rows whose own curve moves against what is expected, anywhere.

    Of wrong steps that are equal but for rounding, the first and shortest counts as the worst.
    """

    def __init__(
        self, expected: str, curves: Curves, trial: TrialValues, output: int, rounding: float
    ) -> None:
        """`curves` predicts at the `trial` values. A fall of no more than `rounding` is ignored."""
        self.curves = curves
        self._expected = expected
        self._sign = 1 if expected == "increasing" else -1
        self._trial = trial
        self._output = output
        self._rounding = rounding
        self._values: list[Any] = shown_values(
            curves.game, curves.player, trial.rows[trial.is_plausible]
        )

    def measure(self, rows: Rows, encoded: Block, threads: int) -> Falls:
        """Find the falls in the curves of some rows. `encoded` holds the same rows, encoded."""
        curves = self.curves.of(encoded, threads)
        rising = self._sign * curves.predictions[:, :, self._output]
        largest = _falls(rising).max(axis=1)
        is_wrong_elsewhere = largest.max() > self._rounding and not self._trial.is_plausible.all()
        if is_wrong_elsewhere:  # Only falls between plausible values are violations.
            rising = rising[:, self._trial.is_plausible]
            largest = _falls(rising).max(axis=1)
        is_wrong = largest > self._rounding
        candidates = []
        if is_wrong.any():
            row = self._first_of_largest(largest)
            candidates.append(self._worst_step(int(rows.numbers[row]), rising[row]))
        return Falls(
            rows=len(rows),
            weight=float(rows.weights_or_ones.sum()),
            wrong_rows=int(is_wrong.sum()),
            wrong_weight=float(rows.weights_or_ones @ is_wrong),
            candidates=tuple(candidates),
            is_wrong_elsewhere=is_wrong_elsewhere,
            is_misread=curves.is_misread,
        )

    def violations(self, falls: Falls) -> Violations:
        """The verdict, from the falls of all the rows."""
        worst = None
        if falls.candidates:
            sizes = np.abs([candidate.change for candidate in falls.candidates])
            worst = falls.candidates[self._first_of_largest(sizes)]
        hides_a_fall = falls.is_wrong_elsewhere and not falls.wrong_rows
        return Violations(
            expected=self._expected,
            rows=falls.wrong_rows,
            share=falls.wrong_weight / falls.weight,
            worst=worst,
            values=len(self._values),
            is_proof=self._trial.is_complete and not hides_a_fall and not falls.is_misread,
            rows_checked=falls.rows,
        )

    def _worst_step(self, row: int, rising: FloatArray) -> WorstStep:
        """The largest fall of one row's (values,) curve, which should rise."""
        end = self._first_of_largest(_falls(rising))
        is_peak = rising[:end] >= rising[:end].max() - self._rounding / 2
        start = int(np.flatnonzero(is_peak)[-1])
        change = self._sign * float(rising[end] - rising[start])
        return WorstStep(row, self._values[start], self._values[end], change)

    def _first_of_largest(self, falls: FloatArray) -> int:
        """The place of the first real fall that is within rounding of the largest."""
        least = max(falls.max() - self._rounding, self._rounding)
        return int((falls >= least).argmax())


def _falls(curves: FloatArray) -> FloatArray:
    """How far each point of (..., values) curves lies below the highest point before it."""
    return np.asarray(np.maximum.accumulate(curves, axis=-1) - curves)
