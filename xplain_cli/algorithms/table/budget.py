"""How much work a figure about a whole table may take, and whether it is computed exactly.

Work is counted by the cost model and never by a clock, so the same input gets the same answer.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from xplain_cli.algorithms.cost import LONGEST_EXACT_SECONDS
from xplain_cli.core.errors import XplainError
from xplain_cli.core.options import Options
from xplain_cli.core.text import amount, option

_USUAL_SECONDS = 6.0  # about as long as a user waits for an answer without wondering
_FEWEST_EVALUATIONS = 100_000  # However slow the model is, fewer give errors too wide to be of use.
_TIMES_LONGER = 64  # to reach a stated error, which may so be an eighth of the usual one


class Cost(NamedTuple):
    """The cost of some work. A compiled walk counts the model rows that it stands in for."""

    seconds: float
    evaluations: float

    def times(self, count: float) -> "Cost":
        return Cost(count * self.seconds, count * self.evaluations)


@dataclass(frozen=True)
class Budget:
    """What the options allow for one figure. `effort` is its share of the usual time."""

    options: Options
    effort: float = 1.0

    def planned(self, cost: Cost) -> float:
        """How many times the work should be expected to run. Size a pass by this."""
        return min(self._usual(cost), self.most(cost))

    def most(self, cost: Cost) -> float:
        """How many times the work may run: up to `max_evals`, or longer for a stated error."""
        if self.options.max_evals is not None:
            return _ratio(self.options.max_evals, cost.evaluations)
        if self.options.error is not None:
            return _TIMES_LONGER * self._usual(cost)
        return self._usual(cost)

    def chooses_exact(self, cost: Cost) -> bool:
        """Whether to take an exact method of this cost: if it is asked for, or fits the plan."""
        if self.options.method == "sample":
            return False
        return self.options.wants_exact or self.planned(cost) >= 1

    def check_exact(
        self, cost: Cost, figures: str, advice: str, longest: float = LONGEST_EXACT_SECONDS
    ) -> None:
        """Refuse exact `figures` that are past `max_evals`, or else past `longest` seconds.

        `advice` is a way to make them cheaper, such as "lower --rows".
        """
        if self.options.max_evals is None:
            is_affordable = cost.seconds <= longest
        else:
            is_affordable = cost.evaluations <= self.options.max_evals
        if not is_affordable:
            raise XplainError(
                f"Exact {figures} would take {amount(cost.evaluations)} model rows",
                f"leave out {option('method')}, or {advice}",
            )

    def _usual(self, cost: Cost) -> float:
        by_time = _ratio(self.effort * _USUAL_SECONDS, cost.seconds)
        if not cost.evaluations:
            return by_time
        return max(by_time, _FEWEST_EVALUATIONS / cost.evaluations)


def _ratio(allowed: float, needed: float) -> float:
    return allowed / needed if needed else math.inf
