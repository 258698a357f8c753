"""The verdict on one thing that the user asked to have checked."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    """A figure, its limit, and whether it keeps to that limit. `Result.checks` lists them.

    Attributes:
        name: "drift" for `gap`'s `fail_above`, or "monotone" for `effect`'s `expect`.
        subject: The feature that the figure is about.
        value: For drift, the largest shift of any feature. For monotone, the number of rows whose
            prediction moves the other way.
        low, high: The confidence interval of `value`, or None for a count of all the rows.
        limit: The largest `value` that passes.
        status: "passed" or "failed".
        message: What was found, in a sentence or two.
    """

    name: str
    subject: str
    value: float
    low: float | None
    high: float | None
    limit: float
    status: Literal["passed", "failed"]
    message: str
