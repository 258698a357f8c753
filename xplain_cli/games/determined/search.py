"""Go through a table's columns, and find those that the others determine."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from xplain_cli.games.determined.columns import Variable
from xplain_cli.games.determined.evidence import FEWEST_ROWS, is_determined
from xplain_cli.games.determined.formulas import find_formula
from xplain_cli.games.determined.sources import MOST_SOURCES, SourceFinder
from xplain_cli.models.chain.expressions import parse_expression

MOST_ROWS = 2000  # enough for a smooth function of four columns to show
_MOST_COLUMNS = 100  # The time grows with the fourth power of their number.
_MOST_LEVELS = 200  # A category with more is an id or a free text.


@dataclass(frozen=True)
class Relation:
    """The `sources` determine the `result`."""

    result: str
    sources: tuple[str, ...]
    expression: str | None  # what gives the result, if that was found

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.sources, self.result)


@np.errstate(all="ignore")  # Trial formulas divide by zero, and take the logs of negative numbers.
def find_relations(table: pd.DataFrame, involving: Collection[str]) -> list[Relation]:
    """The relations in which any of these columns has a part. No two have the same result.

    A relation comes after those that give its sources, so that formulas can run in this order.
    """
    variables = _variables(table, involving)
    if len(variables) < 2 or len(table) < FEWEST_ROWS:
        return []
    search = _Search(variables, involving)

    # Of the columns in `a + b = c`, each is determined by the others. The one that was computed
    # tends to have the most decimals, and to come last. It is then no source for the rest.
    remaining = list(range(len(variables)))
    relations: dict[int, Relation] = {}
    for result in sorted(remaining, key=lambda place: (-variables[place].decimals, -place)):
        others = [place for place in remaining if place != result]
        relation = search.relation_for(result, others)
        if relation:
            relations[result] = relation
            remaining = others

    # One computed column may have been explained by another, in place of their common sources.
    computed = {relation.result for relation in relations.values()}
    for result, relation in relations.items():
        if computed.intersection(relation.sources):
            direct = search.relation_for(result, remaining)
            if direct and (direct.expression or not relation.expression):
                relations[result] = direct
    return list(reversed(relations.values()))


def _variables(table: pd.DataFrame, involving: Collection[str]) -> list[Variable]:
    """The columns that are worth testing, in the table's order."""
    by_priority = sorted(table.columns, key=lambda name: name not in involving)
    kept = table.columns.isin(by_priority[:_MOST_COLUMNS])
    variables = (Variable.of(str(name), cells) for name, cells in table.loc[:, kept].items())
    return [
        variable
        for variable in variables
        if variable.levels > 1 and not (variable.is_category and variable.levels > _MOST_LEVELS)
    ]


class _Search:
    """Looks for one column's relation at a time. It knows the `variables` by their places."""

    def __init__(self, variables: Sequence[Variable], involving: Collection[str]) -> None:
        self._variables = variables
        self._involving = set(involving)
        self._finder = SourceFinder(variables)

    def relation_for(self, result: int, candidates: Sequence[int]) -> Relation | None:
        """The fewest of the `candidates` that give `result` by a formula, or else in any way."""
        target = self._variables[result]
        proposals = self._finder.proposals(result, candidates)
        proposed = {self._variables[place].name for places in proposals for place in places}
        if self._involving.isdisjoint([target.name, *proposed]):
            return None

        relation = None
        for places in proposals:
            sources = [self._variables[place] for place in places]
            names = tuple(source.name for source in sources)
            expression = find_formula(target, sources)
            if expression:
                relation = Relation(target.name, parse_expression(expression).columns, expression)
                break
            if relation is None and len(names) <= MOST_SOURCES and is_determined(target, sources):
                relation = Relation(target.name, names, None)
        return relation if relation and self._involving.intersection(relation.columns) else None
