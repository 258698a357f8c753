"""Test whether some columns determine another, without knowing the formula.

A function is either smooth nearly everywhere, or it moves in steps. A smooth one is predicted from
the rows nearby by local quadratic regression (Cleveland and Devlin, 1988), with each row left out
of its own fit. One that moves in steps is a lookup, or a rule of a few thresholds, with no
exception in any row.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.games.determined.columns import Variable

# Rows that do not hold the result's commonest value. With fewer, chance could make them all fit.
FEWEST_ROWS = 30

_ROWS_PREDICTED = 80  # by local regression, in each test of smoothness
_ROWS_SKIPPED = 8  # A first look at one in this many rules out most sources.
_NEIGHBOURS_PER_TERM = 2.5  # rows in a local fit, for each term of its quadratic
# The errors that are allowed, as shares of the result's spread. The fit is poor beside a kink and
# where rows are sparse, so half of the rows must be within the first, and three in four within the
# second. Noise of half a percent of the standard deviation fails the first.
_SMALL_ERROR = 0.002
_MODERATE_ERROR = 0.02
# A rounded result is off by up to half a step, and so are the rows that predict it. Where nothing
# else is wrong, about nineteen rows in twenty are then within this many steps.
_ROUNDING_ERROR = 0.7
_SHARE_WITHIN_ROUNDING = 0.85
_FEWEST_STEPS = 4  # between the result's quartiles. With fewer, rounding would hide any noise.

# A rule that errs in one row of a hundred passes for exact in one such sample of twenty.
_FEWEST_ROWS_FOR_STEPS = 300
_MOST_CODES = 20  # A column of numbers with more values is an amount, and no key for a lookup.
_ROWS_PER_KEY = 10  # the fewest that a lookup needs, on average
_SPARE_LEAVES = 2  # beyond one for each value of the result, as a rule with `and` needs
_FEWEST_IN_LEAF = 5  # With a choice of columns, some threshold sets any one exception apart.
_POINTS_PER_THRESHOLD = 8  # distinct ones. A few thresholds can separate any few points.


def is_determined(result: Variable, sources: Sequence[Variable]) -> bool:
    """Whether the sources give the result as a lookup, a rule or a smooth function."""
    if result.is_unusual.sum() < FEWEST_ROWS:
        return False
    has_rows_for_steps = len(result.values) >= _FEWEST_ROWS_FOR_STEPS
    if has_rows_for_steps and (_is_lookup(result, sources) or _is_rule(result, sources)):
        return True
    return _is_smooth(result, sources)


def _keys(variables: Sequence[Variable]) -> IndexArray:
    """A number for each row, which is the same where all of these columns are."""
    shape = [variable.levels for variable in variables]
    combined = np.ravel_multi_index([variable.codes for variable in variables], shape)
    return np.unique(combined, return_inverse=True)[1]


def _is_lookup(result: Variable, sources: Sequence[Variable]) -> bool:
    """Whether each level of one or two categories always comes with the same result."""
    if len(sources) > 2 or any(not s.is_category and s.levels > _MOST_CODES for s in sources):
        return False
    keys = _keys(sources)
    if (keys.max() + 1) * _ROWS_PER_KEY > len(keys):
        return False
    first_rows = np.unique(keys, return_index=True)[1]
    # A key's first row fits whatever it holds, so only the later ones are evidence.
    confirmed = result.is_unusual.sum() - result.is_unusual[first_rows].sum()
    return bool(confirmed >= FEWEST_ROWS and (result.codes == result.codes[first_rows][keys]).all())


def _is_rule(result: Variable, sources: Sequence[Variable]) -> bool:
    """Whether a decision tree with about one leaf for each value gives the result in every row."""
    if result.levels > _MOST_CODES:
        return False
    keys = _keys(sources)
    points = np.unique(keys, return_index=True)[1]
    leaves = min(result.levels + _SPARE_LEAVES, len(points) // _POINTS_PER_THRESHOLD + 1)
    if leaves < result.levels or (result.codes != result.codes[points][keys]).any():
        return False
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(
        criterion="entropy",
        max_leaf_nodes=leaves,
        min_samples_leaf=1 if len(sources) == 1 else _FEWEST_IN_LEAF,
        random_state=0,
    )
    return any(
        (tree.fit(table, result.codes).predict(table) == result.codes).all()
        for table in _tables_to_split(sources)
    )


def _tables_to_split(sources: Sequence[Variable]) -> Iterator[IndexArray]:
    """The ranks of the sources, and then those of what a rule may compute from two amounts."""
    yield np.column_stack([source.codes for source in sources])
    if len(sources) == 2 and all(source.levels > _MOST_CODES for source in sources):
        for combine in (np.divide, np.multiply, np.subtract, np.add):
            combined = np.nan_to_num(combine(sources[0].values, sources[1].values), nan=-np.inf)
            yield np.unique(combined, return_inverse=True)[1].reshape(-1, 1)


def _is_smooth(result: Variable, sources: Sequence[Variable]) -> bool:
    """Whether the rows nearby predict the result, on the columns' own scales or on their logs."""
    # Codes are the same in most rows nearby, whether or not there are exceptions.
    if not result.is_number or result.levels <= _MOST_CODES:
        return False
    if all(source.is_category for source in sources):
        return False
    variables = [result, *sources]
    # A copy of a row would predict it, whatever the columns hold. These are sorted by the result.
    distinct_rows = np.unique(_keys(variables), return_index=True)[1]
    table = np.column_stack([variable.values[distinct_rows] for variable in variables])
    table = table[~np.isnan(table).any(axis=1)]
    if len(table) < FEWEST_ROWS:
        return False
    values, counts = np.unique(table[:, 0], return_counts=True)
    unusual = np.flatnonzero(table[:, 0] != values[counts.argmax()])
    if len(unusual) < FEWEST_ROWS:
        return False
    low, high = np.quantile(table[unusual, 0], [0.25, 0.75])
    if high - low < _FEWEST_STEPS * result.rounding_step:
        return False

    # Evenly spaced rows cover the result's range.
    spaced = np.linspace(0, len(table) - 1, min(len(table), _ROWS_PREDICTED)).astype(np.intp)
    spaced_unusual = unusual[spaced * len(unusual) // len(table)]
    spreads = _local_spreads(table[:, 0])

    def errors_in(scaled: FloatArray, rows: IndexArray) -> FloatArray:
        errors = _errors_left_out(scaled, rows)
        is_log = scaled[-1, 0] != table[-1, 0]
        # The exponential's slope carries an error in a log back to the result's own scale.
        return errors * np.exp(scaled[rows, 0]) if is_log else errors

    step = result.rounding_step
    few = spaced_unusual[_ROWS_SKIPPED // 2 :: _ROWS_SKIPPED]
    for scaled in (_on_log_scales(table), table):
        if np.mean(errors_in(scaled, few) <= step + _MODERATE_ERROR * spreads[few]) < 0.4:
            continue
        if all(
            _are_negligible(errors_in(scaled, rows), spreads[rows], step)
            for rows in (spaced_unusual, spaced)
        ):
            return True
    return False


def _local_spreads(ordered: FloatArray) -> FloatArray:
    """For each value, the interquartile range if all values lay as densely as those around it.

    One range for all would be too wide in the clusters of a column that has wide gaps.
    """
    distinct = np.unique(ordered)
    places = distinct.searchsorted(ordered)
    reach = max(2, len(distinct) // 50)
    below = np.maximum(places - reach, 0)
    above = np.minimum(places + reach, len(distinct) - 1)
    rows_between = ordered.searchsorted(distinct[above]) - ordered.searchsorted(distinct[below])
    return np.asarray((distinct[above] - distinct[below]) / rows_between * len(ordered) / 2)


def _are_negligible(errors: FloatArray, spreads: FloatArray, step: float) -> bool:
    """Whether the errors are only those of rounding to `step`, or are small beside the spreads."""
    small = _SMALL_ERROR * spreads
    if np.mean(errors <= _ROUNDING_ERROR * step + small) >= _SHARE_WITHIN_ROUNDING:
        return True
    moderate = _MODERATE_ERROR * spreads
    return bool(np.mean(errors <= small) >= 0.5 and np.mean(errors <= moderate) >= 0.75)


def _on_log_scales(table: FloatArray) -> FloatArray:
    """Take the log of each column of amounts. One that holds zeros is shifted first."""
    scaled = table.copy()
    for column in scaled.T:
        if column.min() >= 0 and column.max() > 0:
            shift = 0 if column.min() > 0 else np.quantile(column[column > 0], 0.1)
            column[:] = np.log(column + shift)
    return scaled


def _errors_left_out(table: FloatArray, tested: IndexArray) -> FloatArray:
    """The size of the error in each tested row's first column, as the other rows predict it."""
    points = table[:, 1:] / (table[:, 1:].std(axis=0) + 1e-300)
    pairs = list(combinations_with_replacement(range(points.shape[1]), 2))
    neighbours = int(_NEIGHBOURS_PER_TERM * (1 + points.shape[1] + len(pairs))) + 2
    if 2 * neighbours > len(table):
        return np.full(len(tested), np.inf)
    distances = np.zeros((len(tested), len(table)))
    for column in points.T:
        distances += (column[tested, None] - column) ** 2
    distances[np.arange(len(tested)), tested] = np.inf
    nearest = np.argpartition(distances, neighbours, axis=1)[:, :neighbours]

    # Each fit is centred on its own row, so that its intercept is the prediction.
    offsets = points[nearest] - points[tested, None]
    offsets /= np.abs(offsets).max(axis=(1, 2), keepdims=True) + 1e-300
    products = [offsets[..., first] * offsets[..., second] for first, second in pairs]
    design = np.dstack([np.ones(nearest.shape), offsets, *products])
    # Nearer rows count more, which lessens the error from the function's higher terms.
    squared = (offsets**2).sum(axis=2)
    weights = np.exp(-3 * squared / (squared.max(axis=1, keepdims=True) + 1e-300))
    weighted = np.swapaxes(design * weights[..., None], 1, 2)
    changes = table[nearest, :1] - table[tested, None, :1]
    ridge = np.diag([0] + [1e-10] * (design.shape[2] - 1))
    return np.abs(np.linalg.solve(weighted @ design + ridge, weighted @ changes)[:, 0, 0])
