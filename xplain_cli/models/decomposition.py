"""Read a whole model, steps included, as a link over sums."""

from xplain_cli.errors import describe
from xplain_cli.models.adapters.base import PROBABILITY, RAW
from xplain_cli.models.linear import coefficients_after
from xplain_cli.models.links import sigmoid, softmax
from xplain_cli.models.model import Model
from xplain_cli.models.sums import LinearTerms, LinkedSum
from xplain_cli.models.trees import UnsupportedModel


def decompose(model: Model, steps_done: int | None) -> LinkedSum | None:
    """The model as a function of the rows that leave its first `steps_done` steps.

    `steps_done` is None where the table's own columns are mixed. The result is None for a kind of
    model that is no sum, such as a network. `UnsupportedModel` says why one that could have been
    a sum is not.
    """
    import numpy as np

    linked = model.scale != RAW and model.adapter.has_link()
    scale = RAW if linked else model.scale
    try:
        weights = model.adapter.coefficients(scale)
        trees = None if weights is not None else model.adapter.trees(scale)
    except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
        raise UnsupportedModel(
            f"its library stores it in an unknown way ({describe(error)})"
        ) from error
    terms = None
    if weights is not None:
        if steps_done is None and model.steps:
            raise UnsupportedModel("its steps cannot be run one column at a time")
        intercept = np.zeros(weights.shape[1]) + model.adapter.estimator.intercept_
        terms = LinearTerms(coefficients_after(model.steps[steps_done:], weights), intercept)
    elif trees is None:
        return None
    elif steps_done != len(model.steps):
        raise UnsupportedModel("a step before its trees may mix columns")
    if not linked:
        return LinkedSum(trees, terms)
    sums = len((trees or terms).intercept)  # type: ignore[union-attr]
    link = np.exp if model.scale != PROBABILITY else sigmoid if sums == 1 else softmax
    return LinkedSum(trees, terms, link)
