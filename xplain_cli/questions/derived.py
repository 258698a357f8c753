"""Stop before a column is changed without the columns that are tied to it by a formula.

Such a change makes a row that cannot occur, and the model's answer for it promises nothing.

A `Relation` says that one column, its result, is determined by others, its sources. The doubt
offers `--derive` where the formula is known, and otherwise `--group`.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from xplain_cli.core.errors import Fix
from xplain_cli.core.feedback import doubt
from xplain_cli.core.text import names, option, quote
from xplain_cli.games.determined.formulas import with_floats
from xplain_cli.games.determined.search import MOST_ROWS, Relation, find_relations
from xplain_cli.games.players import Players
from xplain_cli.models.chain.expressions import in_formula
from xplain_cli.runtime.drawing import Sample
from xplain_cli.runtime.job import Job
from xplain_cli.schema.formula_inputs import to_file_types

# A feature with more combinations than this has no effect that could be read level by level.
_MOST_COMBINATIONS = 50


def doubt_changes(job: Job, searched: Collection[int], given: Collection[int]) -> None:
    """Stop if `whatif` would break a relation between columns.

    `searched` has the places of the model's columns that its search may change, and `given` those
    that the user sets. A result that is set along with a source is the user's own to keep right. A
    search keeps a relation whose columns are in one group.
    """
    players = job.engine.game.players
    table = _sample_table(players, job.sample)
    searched_names = {players.labels[column] for column in searched}
    given_names = {players.labels[column] for column in given}

    def is_broken_by_setting(relation: Relation) -> bool:
        has_source = not given_names.isdisjoint(relation.sources)
        return has_source != (relation.result in given_names)

    def is_broken_by_search(relation: Relation) -> bool:
        is_searched = not searched_names.isdisjoint(relation.columns)
        return is_searched and len(_players_of(players, relation.columns)) > 1

    relations = find_relations(table, searched_names | given_names)
    by_setting = list(filter(is_broken_by_setting, relations))
    broken = [
        relation
        for relation in relations
        if relation in by_setting or is_broken_by_search(relation)
    ]
    if not broken:
        return

    fix: dict[str, Any] = {}
    advice = []
    # A result that is set cannot be computed, and a result with few values could leave them.
    derivable = [
        relation
        for relation in broken
        if _has_formula(relation, table) and relation.result not in given_names
    ]
    if derivable:
        fix["derive"] = _derive_option(job, derivable, table)
        advice.append(f"With {option('derive')}, a computed column follows its sources.")
    rest = [relation for relation in broken if relation not in derivable]
    partly_set = [relation for relation in rest if relation in by_setting]
    if partly_set:
        advice.append(_advice_on_setting(partly_set[0], given_names))
        doubt("derived", _message(broken, advice))
        return
    if rest:
        computed = {relation.result for relation in derivable}
        fix["group"] = _group_option(job, rest, computed)
        advice.append(
            f"With {option('group')}, they change only to values that a row has together."
        )
        advice.append(_advice_on_formula(rest[0]))
    doubt("derived", _message(broken, advice), fix)


def doubt_effect(job: Job, sample: Sample, player: int, needs_order: bool) -> None:
    """Stop if moving this player alone, as `effect` does, would break a relation.

    `needs_order` says that a direction is to be checked. No other feature or group is then offered
    in the player's place.
    """
    players = job.engine.game.players
    table = _sample_table(players, sample)
    moved = {players.labels[column] for column in players.members[player]}
    relations = find_relations(table, moved)
    broken = [relation for relation in relations if not moved.issuperset(relation.columns)]
    if not broken:
        return
    without_formula = [relation for relation in broken if not _has_formula(relation, table)]
    if not without_formula:
        _offer_formulas(job, broken, table, player, needs_order)
        return

    groups = _group_option(job, broken, computed=set())
    group = next(group for group, columns in groups.items() if moved.issubset(columns))
    advice = [_advice_on_formula(without_formula[0])]
    if needs_order or len(table[groups[group]].astype(str).drop_duplicates()) > _MOST_COMBINATIONS:
        doubt("derived", _message(broken, advice))
        return
    advice.insert(0, f"With {option('group')}, they move together.")
    doubt("derived", _message(broken, advice), {"group": groups, "feature": group})


def _offer_formulas(
    job: Job, broken: Sequence[Relation], table: pd.DataFrame, player: int, needs_order: bool
) -> None:
    """Raise the doubt for an effect, where `--derive` can keep all the broken relations."""
    players = job.engine.game.players
    results = {relation.result for relation in broken}
    advice = [f"With {option('derive')}, a computed column follows its sources."]
    fix: Fix = {"derive": _derive_option(job, broken, table)}
    if not any(players.labels[column] in results for column in players.members[player]):
        doubt("derived", _message(broken, advice), fix)
        return
    # The computed column is then no feature, so it is a source that can be moved.
    sources = [source for relation in broken for source in relation.sources]
    features = [source for source in dict.fromkeys(sources) if source not in results]
    fixes = [] if needs_order else [{**fix, "feature": source} for source in features]
    name = quote(players.names[player])
    advice.append(f"Then ask for the effect of a source, in place of {name}.")
    doubt("derived", _message(broken, advice), *fixes)


def _sample_table(players: Players, sample: Sample) -> pd.DataFrame:
    """Some rows of the features' columns, under the table's names."""
    frame = sample.smallest(MOST_ROWS).frames[0].set_axis(list(players.labels), axis=1)
    return frame.iloc[:, sorted(column for members in players.members for column in members)]


def _players_of(players: Players, columns: Collection[str]) -> set[int]:
    """The players that the columns with these names belong to."""
    return {int(players.of_column[players.labels.index(column)]) for column in columns}


def _has_formula(relation: Relation, table: pd.DataFrame) -> bool:
    """Whether the relation has a formula that `--derive` could follow.

    One-hot columns have none. Each is one less the others, but setting two would make that -1.
    """
    are_flags = all(table[column].nunique() <= 2 for column in relation.columns)
    return relation.expression is not None and not are_flags


def _formula(relation: Relation) -> str:
    return f"{in_formula(relation.result)}={relation.expression}"


def _derive_option(job: Job, relations: Sequence[Relation], table: pd.DataFrame) -> list[str]:
    """The value for `--derive`: the relations' formulas, and then the user's own.

    The relations were found in floats, but a formula computes in the file's types. There, the sum
    of two flags is their logical `or`, and small integers overflow. So such columns are converted.
    """
    columns = list(dict.fromkeys(source for relation in relations for source in relation.sources))
    conversions = to_file_types(columns, [reader.source for reader in job.schemas[0].readers])
    types = {column: convert(table[column]).dtype for column, convert in conversions.items()}
    to_convert = [
        column
        for column, dtype in types.items()
        if dtype.kind != "f" and str(dtype).lower() != "int64"
    ]
    formulas = [
        _formula(replace(relation, expression=with_floats(str(relation.expression), to_convert)))
        for relation in relations
    ]
    return [*formulas, *job.options.derive]


def _group_option(
    job: Job, relations: Sequence[Relation], computed: Collection[str]
) -> dict[str, list[str]]:
    """The value for `--group`: the present groups, merged so that each relation lies within one.

    The `computed` columns are left out, since `--derive` will make them.
    """
    players = job.engine.game.players
    groups = {
        name: [players.labels[column] for column in members]
        for name, members in zip(players.names, players.members, strict=True)
    }
    for relation in relations:
        joined = [name for name in groups if set(groups[name]).intersection(relation.columns)]
        columns = [column for name in joined for column in groups.pop(name)]
        # On the command line, = ends a group's name.
        groups[f"{relation.sources[0]} etc.".replace("=", ":")] = columns
    named_groups = {}
    for name, columns in groups.items():
        remaining = [column for column in columns if column not in computed]
        if remaining and remaining != [name]:  # A lone column under its own name is no group.
            named_groups[name] = remaining
    return named_groups


def _advice_on_formula(relation: Relation) -> str:
    flag = option("derive", "COL=FORMULA")
    return f"If you know how {quote(relation.result)} is computed, give that with {flag}."


def _advice_on_setting(relation: Relation, given: Collection[str]) -> str:
    if relation.result in given:
        return f"Give {names(relation.sources)} the matching values with {option('set')} too."
    return (
        f"Give {quote(relation.result)} its matching value with {option('set')} too, or its "
        f"formula with {option('derive', 'COL=FORMULA')}."
    )


def _message(relations: Sequence[Relation], advice: Sequence[str]) -> str:
    """The doubt's text: the relations, why they matter, and then the advice."""
    facts = [
        f"{quote(relation.result)} is determined by {names(relation.sources)}"
        if relation.expression is None
        else f"the formula {quote(_formula(relation))} holds"
        for relation in relations
    ]
    evidence = f"In the table's rows, {', and '.join(facts)}."
    return " ".join(
        [evidence, "Changing one such column alone makes a row that cannot occur.", *advice]
    )
