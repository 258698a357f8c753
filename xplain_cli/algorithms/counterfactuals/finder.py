"""Find counterfactuals for one row after another, with the work that they share done once."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from xplain_cli.algorithms import cost
from xplain_cli.algorithms.counterfactuals.limits import Limits
from xplain_cli.algorithms.counterfactuals.moves import MoveCatalogue
from xplain_cli.algorithms.counterfactuals.search import search
from xplain_cli.algorithms.form import read_form
from xplain_cli.core.arrays import Array
from xplain_cli.core.feedback import collecting, notice
from xplain_cli.core.options import Options
from xplain_cli.games.encoder import Encoder
from xplain_cli.games.players import Players
from xplain_cli.models.trees import TreeEnsemble

_MOST_ENUMERATED = 14  # changed features, whose 16,384 coalitions take one call of the model


class Counterfactuals(NamedTuple):
    rows: pd.DataFrame  # the start as each answer changes it, best first
    is_complete: bool  # No better or further answer exists among the background's values.
    evaluations: int
    best_margin: float  # of all the changed rows tried; -inf if there were none


class CounterfactualFinder:
    """Searches among the values of one background, within one set of limits."""

    def __init__(
        self,
        encoder: Encoder,
        players: Players,
        background: pd.DataFrame,
        weights: Array,
        limits: Limits,
        max_evals: int | None,
    ) -> None:
        """`max_evals` is the budget for each row, if the cost model is not to set it."""
        self._encoder = encoder
        self._max_evals = max_evals
        trees = _trees_of(encoder)
        self._catalogue = MoveCatalogue(encoder, players, background, weights, limits, trees)

    def find(
        self, start: pd.DataFrame, margin: Callable[[Array], Array], wanted: int
    ) -> Counterfactuals:
        """Up to `wanted` ways to change the one row of `start` so that its margin is positive.

        `margin` takes (n, outputs) scores to how far each of the n is past the threshold.
        """
        moves = self._catalogue.moves_from(start)

        def margin_after(candidates: Array) -> Array:
            return margin(moves.predict(self._encoder, candidates))

        budget = self._max_evals or cost.search_budget(self._encoder, moves.pool)
        result = search(moves.owner, moves.distance, margin_after, wanted, budget)
        rows = moves.changed_rows(result.answers)
        return Counterfactuals(rows, result.is_complete, result.evaluations, result.best_margin)


def method_for_contributions(changed_features: int) -> str:
    """The method that shares a change in the score among so many changed features."""
    if changed_features <= _MOST_ENUMERATED:
        return "enumerate"
    notice("With so many changes, each one's contribution is sampled, and so approximate.")
    return "sample"


def _trees_of(encoder: Encoder) -> TreeEnsemble | None:
    """The model's trees, if its score depends on nothing else."""
    with collecting():  # Without its trees, the search only tries more values.
        form = read_form(encoder, Options())
    if form is None or form.terms or form.heads:
        return None
    return form.trees
