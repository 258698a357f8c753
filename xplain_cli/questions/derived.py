"""Find columns that were computed from others, so that none is moved without them."""

from collections.abc import Callable, Collection, Iterator
from itertools import combinations

import numpy as np

from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import doubt
from xplain_cli.core.text import option, quote
from xplain_cli.games.players import Players
from xplain_cli.runtime.drawing import Sample

_ROWS, _FEWEST_ROWS, _FIRST_ROWS = 1000, 30, 12
_MOST_COLUMNS, _FEWEST_VALUES = 100, 5
_OF_ONE: dict[str, Callable[..., Array]] = {
    "{0}": np.asarray,
    "log({0})": np.log,
    "log1p({0})": np.log1p,
    "sqrt({0})": np.sqrt,
    "{0}**2": np.square,
}
_OF_TWO: dict[str, Callable[..., Array]] = {
    "{0}/{1}": np.divide,
    "{1}/{0}": lambda a, b: b / a,
    "{0}*{1}": np.multiply,
    "({0}+{1})": np.add,
    "({0}-{1})": np.subtract,
}


def doubt_derived(
    players: Players, sample: Sample, moving: Collection[int], given: Collection[int] = ()
) -> None:
    """Stop if one of the `moving` players would part a column from those that it comes from.

    A column whose value is `given`, along with a source's, is the user's own to keep right.
    """
    frame, owner = sample.smallest(_ROWS).frames[0], players.of_column
    columns = [
        column
        for column in sorted(c for members in players.members for c in members)
        if frame.dtypes.iloc[column].kind in "fiu"
        and frame.iloc[:, column].nunique() >= _FEWEST_VALUES
    ][:_MOST_COLUMNS]
    table = frame.iloc[:, columns].to_numpy(float, na_value=np.nan).T
    if len(columns) < 2 or table.shape[1] < _FEWEST_ROWS:
        return
    formulas, results = [], set[int]()
    for result, form, sources in _formulas(table):
        involved = {int(owner[columns[each]]) for each in (result, *sources)}
        is_given = columns[result] in given and any(columns[each] in given for each in sources)
        if (
            len(involved) > 1
            and not is_given
            and involved & set(moving)
            and not results & {result, *sources}
        ):
            results.add(result)
            names = [players.labels[columns[each]] for each in sources]
            formula = form.format(*(name if name.isidentifier() else f"`{name}`" for name in names))
            formulas.append(f"{players.labels[columns[result]]}={formula}")
    if formulas:
        doubt(
            "derived",
            f"The rows all have {' and '.join(map(quote, formulas))}, which changing one column "
            "alone would "
            f"break. With {option('derive')}, a computed column follows its sources.",
            {"derive": formulas},
        )


def _formulas(table: Array) -> Iterator[tuple[int, str, tuple[int, ...]]]:
    """Each column that is a multiple of a simple formula, to its last decimal; likeliest first."""
    places = [next((n for n in range(9) if _is_rounded(each, n)), 9) for each in table]
    slack = 0.51 * 10.0 ** -np.array(places)[:, None] + 1e-5 * np.abs(table)
    pairs = list(combinations(range(len(table)), 2))
    forms: list[tuple[str, tuple[int, ...]]]
    forms = [(form, (each,)) for form in _OF_ONE for each in range(len(table))]
    forms += [(form, pair) for form in _OF_TWO for pair in pairs]

    def compute(rows: Array) -> Array:
        a, b = rows[np.transpose(pairs)]
        return np.vstack([f(rows) for f in _OF_ONE.values()] + [f(a, b) for f in _OF_TWO.values()])

    with np.errstate(all="ignore"):
        # The rows with the fewest zeros and blanks rule out nearly every formula.
        some = np.argsort(-(np.abs(table) > 0).sum(axis=0), kind="stable")[:_FIRST_ROWS]
        computed, found = compute(table[:, some]), []
        for result in sorted(range(len(table)), key=lambda each: (-places[each], -each)):
            ratios, room = table[result, some] / computed, np.abs(slack[result, some] / computed)
            fits = np.fmax.reduce(ratios - room, axis=1) <= np.fmin.reduce(ratios + room, axis=1)
            fits &= (np.isfinite(ratios) & (ratios != 0)).sum(axis=1) >= _FEWEST_VALUES
            for form, sources in (forms[each] for each in np.flatnonzero(fits)):
                if result not in sources:
                    values = {**_OF_ONE, **_OF_TWO}[form](*table[list(sources)])
                    if factor := _factor(table[result], values, slack[result]):
                        text = form if factor == "1" else f"{factor}*{form}"
                        if (
                            np.abs(table[result] - float(factor) * values)
                            > 1e-5 * np.abs(table[result])
                        ).any():
                            unit = 10 ** places[result]  # The model was trained on it rounded.
                            text = (
                                f"floor({text}*{unit}+0.5)/{unit}"
                                if unit > 1
                                else f"floor({text}+0.5)"
                            )
                        found.append((result, text[1:-1] if text[0] == "(" else text, sources))
    yield from found


def _is_rounded(values: Array, places: int) -> bool:
    return not (np.abs(values.round(places) - values) > 1e-12 * np.abs(values)).any()


def _factor(result: Array, values: Array, slack: Array) -> str | None:
    """The shortest number whose product with `values` gives `result`, if there is one."""
    known = np.isfinite(result) & np.isfinite(values)
    result, values, slack = result[known], values[known], slack[known]
    if np.count_nonzero(values) < _FEWEST_ROWS or np.ptp(result) < 20 * slack.mean():
        return None
    factors = (f"{float(result @ values / (values @ values)):.{digits}g}" for digits in range(1, 8))
    return next(
        (
            f"{float(f):.10g}"
            for f in factors
            if (np.abs(result - float(f) * values) <= slack).all()
        ),
        None,
    )
