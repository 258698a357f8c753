"""Write down how a column was computed from its sources, where that has a common form.

Each form is linear in its coefficients once it is rearranged, so least squares fits it. The
coefficients are then cut to the fewest digits that still fit, as a person would have written them.
A formula is returned only if computing its text gives the column in every row.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from xplain_cli.core.arrays import FloatArray
from xplain_cli.games.determined.columns import RELATIVE_ERROR, Variable
from xplain_cli.games.determined.evidence import FEWEST_ROWS
from xplain_cli.games.determined.sources import MOST_SOURCES
from xplain_cli.models.chain.expressions import QUOTED_NAME, in_formula, parse_expression

_MOST_DIGITS = 7  # of a coefficient, which is as many as `RELATIVE_ERROR` lets show
_ROWS_PER_COEFFICIENT = 5
# A shorter coefficient is kept unless it adds this many variances to the squared error. Chance
# does so once in ten thousand times.
_SIGNIFICANT = 15
# What stands between the operators. A function's name keeps its bracket, unlike a column's.
_OPERAND = re.compile(rf"{QUOTED_NAME}|[^-+*/()`]+\(?")


@dataclass(frozen=True)
class _Form:
    """The result has this form if `design @ coefficients` is `response`."""

    design: FloatArray  # (rows, coefficients)
    response: FloatArray  # (rows,)
    # From the coefficients to an expression, if it is a likely one.
    write: Callable[[FloatArray], str | None]
    # For each row, how far the response moves for each unit that the result is off.
    sensitivity: FloatArray | float = 1.0


def find_formula(result: Variable, sources: Sequence[Variable]) -> str | None:
    """An expression for `--derive` that gives the result from these sources, if one is found."""
    variables = [result, *sources]
    if not all(variable.is_number for variable in variables):
        return None
    is_known = ~np.isnan([variable.values for variable in variables]).any(axis=0)
    if np.count_nonzero(result.is_unusual & is_known) < FEWEST_ROWS:
        return None
    # The extra part keeps a result of 0 from needing an exact fit.
    relative = RELATIVE_ERROR * (np.abs(result.values) + 1e-3 * np.nanstd(result.values))
    slack = 0.51 * result.rounding_step + relative

    for form in _forms(result.values, sources):
        coefficients = _short_coefficients(form, slack)
        expression = None if coefficients is None else form.write(coefficients)
        if expression is None:
            continue
        columns = {source.name: pd.Series(source.values) for source in sources}
        computed = np.asarray(parse_expression(expression).compute(columns), float)
        are_blank = np.isnan(result.values) & ~np.isfinite(computed)
        errors = np.abs(computed - result.values)
        if not (are_blank | (errors <= slack)).all():
            continue
        if not (are_blank | (errors <= relative)).all():  # The model was trained on it rounded.
            expression = f"({expression}).round({result.decimals})"
        if np.isinf(computed).any() and not result.has_infinities:  # as from a division by zero
            expression = f"({expression}).replace([inf,-inf],np.nan)"
        return expression
    return None


def with_floats(expression: str, columns: Collection[str]) -> str:
    """An expression from `find_formula`, with these columns converted to floats before use."""
    converted = {in_formula(column): f"{in_formula(column)}.astype(float)" for column in columns}
    return _OPERAND.sub(lambda operand: converted.get(operand[0], operand[0]), expression)


def _forms(result: FloatArray, sources: Sequence[Variable]) -> Iterator[_Form]:
    """The forms to try, the simplest first: a sum, a product of powers, sums of logs, ratios."""
    names = [in_formula(source.name) for source in sources]
    table = np.column_stack([source.values for source in sources])
    ones = np.ones(len(table))
    linear = np.column_stack([table, ones])
    yield _Form(linear, result, partial(_sum, names))
    if len(sources) > MOST_SOURCES:
        return

    logs = np.column_stack([np.log(np.abs(table)), ones])
    sign = np.sign(np.nansum(np.sign(result) * np.sign(table).prod(axis=1))) or 1.0
    yield _Form(logs, np.log(np.abs(result)), partial(_product, names, sign), 1 / np.abs(result))
    for function in (np.log, np.log1p):
        terms = [f"{function.__name__}({name})" for name in names]
        yield _Form(np.column_stack([function(table), ones]), result, partial(_sum, terms))

    # result = P / (divisor + Q) is result * divisor = P - result * Q, for two sums P and Q.
    for divisor in range(len(sources)):
        design = np.column_stack([-result[:, None] * np.delete(linear, divisor, axis=1), linear])
        write = partial(_ratio, names, divisor)
        yield _Form(design, result * table[:, divisor], write, np.abs(table[:, divisor]) + 1)


def _short_coefficients(form: _Form, slack: FloatArray) -> FloatArray | None:
    """The coefficients with the fewest digits that fit about as well as any.

    It is None if the form does not fit to within the (rows,) `slack`, or has too few rows to tell.
    """
    allowed = slack * form.sensitivity
    rows = np.column_stack([form.design, form.response]) / allowed[:, None]
    rows = rows[np.isfinite(rows).all(axis=1)]
    size = form.design.shape[1]
    if len(rows) < _ROWS_PER_COEFFICIENT * size:
        return None
    scales = np.linalg.norm(rows[:, :-1], axis=0) + 1e-300
    # This small triangle gives the same squared errors as all of the rows.
    triangle = np.asarray(np.linalg.qr(rows, mode="r"))
    design = triangle[:, :-1]
    response = triangle[:, -1]

    def refit(fixed: dict[int, float]) -> FloatArray:
        """All the coefficients, with least squares for those that are not `fixed`."""
        coefficients = np.zeros(size)
        coefficients[list(fixed)] = list(fixed.values())
        free = [place for place in range(size) if place not in fixed]
        if free:
            left = response - design @ coefficients
            fitted = np.linalg.lstsq(design[:, free] / scales[free], left, rcond=None)[0]
            coefficients[free] = fitted / scales[free]
        return coefficients

    def squared_error(fixed: dict[int, float]) -> float:
        return float(np.sum((design @ refit(fixed) - response) ** 2))

    fixed: dict[int, float] = {}
    if squared_error(fixed) > len(rows):
        return None
    for digits in range(_MOST_DIGITS + 1):
        for place in sorted(set(range(size)) - fixed.keys()):
            exact = refit(fixed)[place]
            trial = fixed | {place: float(f"{exact:.{digits}g}") if digits else 0.0}
            error = squared_error(fixed)
            # The floor is for a result that was never rounded, whose errors are not random.
            if squared_error(trial) - error <= _SIGNIFICANT * max(error / len(rows), 1e-4):
                fixed = trial
    return refit(fixed)


def _sum(terms: Sequence[str], coefficients: FloatArray) -> str:
    """Write a weighted sum, with added terms first. The last coefficient is the constant."""
    text = ""
    for coefficient, term in sorted(zip(coefficients, [*terms, ""], strict=True), key=_is_negative):
        size = f"{abs(coefficient):.{_MOST_DIGITS}g}"
        if coefficient:
            text += "+" if coefficient > 0 else "-"
            if not term:
                text += size
            elif size == "1":
                text += term
            else:
                text += f"{size}*{term}"
    return text.removeprefix("+") or "0"


def _is_negative(weighted_term: tuple[float, str]) -> bool:
    return weighted_term[0] < 0


def _product(names: Sequence[str], sign: float, coefficients: FloatArray) -> str | None:
    """Write a product of powers. The coefficients are the powers, then the log of the factor."""
    if not np.allclose(coefficients[:-1], coefficients[:-1].round(2), rtol=0, atol=1e-9):
        return None  # A power such as 0.9993 only comes close to some other formula.
    factor = f"{sign * np.exp(coefficients[-1]):.{_MOST_DIGITS}g}"
    above = [] if factor == "1" else [factor]
    below = []
    for name, power in zip(names, coefficients, strict=False):
        term = name if abs(power) == 1 else f"{name}**{abs(power):.{_MOST_DIGITS}g}"
        if power > 0:
            above.append(term)
        elif power < 0:
            below.append(term)
    return "/".join(["*".join(above) or "1", *below])


def _ratio(names: Sequence[str], divisor: int, coefficients: FloatArray) -> str:
    """Write a ratio of two sums.

    The coefficients are the denominator's, less the divisor's 1, and then the numerator's.
    """
    below = _sum(names, np.insert(coefficients[: len(names)], divisor, 1))
    above = _sum(names, coefficients[len(names) :])
    return "/".join(part if part in names else f"({part})" for part in (above, below))
