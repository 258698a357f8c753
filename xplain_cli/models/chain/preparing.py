"""Join the steps before a predictor to it, by the names and the number of their columns.

The chain is built from its end. Each step makes some of the columns that the rest needs, and the
others pass by it. Where the rest stored no names, a list of the right length gives them. Failing
that, they are the table's columns as the earlier steps leave them.

Throughout, `rest` is the predictor with the later steps already joined to it, `wanted` names the
columns that it takes, and `earlier` holds the steps that are still to be put in front.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

from xplain_cli.core.errors import XplainError
from xplain_cli.core.feedback import notice
from xplain_cli.core.text import count, name_key, names, option, quote
from xplain_cli.models.adapters.base import stored_names
from xplain_cli.models.chain.kinds import Step, words
from xplain_cli.models.chain.steps import (
    Codes,
    Formula,
    Part,
    Rebuild,
    Select,
    TableFunction,
    in_front,
)
from xplain_cli.models.column import Column, Kind
from xplain_cli.models.lineage import model_inputs, trace
from xplain_cli.models.structure import is_a, takes_text

# What people add to a column's name once it is encoded or scaled.
MARKS = "enc|encoded|code|codes|coded|le|label|num|numeric|idx|id|map|mapped|scaled|norm|std"


class Header(Protocol):
    """What the chain may ask of the user's table."""

    name: str
    names: list[str]  # its columns, less those that are ignored
    features: list[str]  # the same, less any id, exposure and offset

    def fitting(self, scaler: Any) -> list[str] | None:
        """The columns that a scaler with no names was fitted on, if its statistics show them."""

    def holding(self, levels: Sequence[Any]) -> list[str]:
        """The columns whose cells are mostly among these levels."""


class NamesNeeded(XplainError):
    """`estimator` stored no names, and takes fewer columns than the `offered` ones."""

    estimator: Any
    offered: list[str]
    encoded: set[str]  # those of them that a step turns into numbers


def prepared(predictor: Any, steps: Sequence[Step], table: Header | None) -> Any:
    """A pipeline of these steps and then the predictor.

    With no `table`, only stored names can join them. `NamesNeeded` is raised if the table has more
    columns than a predictor with no names takes.
    """
    lists = {len(step.action): step for step in steps if step.is_list}
    chain = _Chain(lists, table)
    actions = [step for step in steps if not step.is_list]
    estimator = predictor
    for place, step in reversed(list(enumerate(actions))):
        estimator = chain.join(step, estimator, actions[:place])

    stored, width = model_inputs(estimator)
    if stored is not None:
        return estimator
    listed = chain.take_list(width or max(lists, default=0))
    if listed:
        estimator = in_front(Rebuild([], listed, as_array=width is not None), estimator)
    elif width and table and len(table.features) > width and not chain.unused_lists:
        raise _names_needed(estimator, table, table.features, set())
    if chain.unused_lists:
        unused = chain.unused_lists[0]
        raise _mismatch(unused, f"lists {count(len(unused.action), 'column')}", width)
    return estimator


class _Chain:
    """Puts steps in front of a model, one at a time, and works out which columns each is for."""

    def __init__(self, lists: dict[int, Step], table: Header | None) -> None:
        self._lists = lists  # the saved lists of column names, by their length
        self._table = table
        self.unused_lists = list(lists.values())

    def take_list(self, width: int | None) -> list[str] | None:
        """The saved list of this many names, if there is one. It then counts as used."""
        step = self._lists.get(width or 0)
        if step is None:
            return None
        self.unused_lists = [other for other in self.unused_lists if other is not step]
        return list(step.action)

    def join(self, step: Step, rest: Any, earlier: Sequence[Step]) -> Any:
        """A pipeline of `step` and then `rest`, in which the step's other columns pass by it."""
        action = step.action
        if isinstance(action, TableFunction):
            return self._join_function(action, rest, earlier)
        stored, width = model_inputs(rest)
        if not isinstance(action, dict | Formula):
            _check_fitted(action, step)
            if self._feeds_directly(step, stored, width):
                return in_front(action, rest)

        wanted = stored or self.take_list(width) or self._names_from_steps([*earlier, step], rest)
        columns = dict(zip(wanted, trace(rest, len(wanted)).columns(), strict=True))
        if isinstance(action, Formula):
            output = _as_spelled(action.name, wanted)
            if output not in wanted:
                return self._join_dummies(action, rest, wanted, earlier, as_array=stored is None)
            parts = [Part(action, self._formula_inputs(action, wanted, earlier), [output])]
        elif isinstance(action, dict):
            parts = self._parts_by_column(step, wanted, columns)
        else:
            parts = [self._part_of_transformer(step, wanted)]

        made = {name for part in parts for name in part.outputs}
        # A dict of encoders often has one for the target too.
        used = [part for part in parts if set(part.outputs) & set(wanted)]
        if not used:
            raise XplainError(
                f"{_flag(step)} gives {names(sorted(made)) or 'no column'}, and the model takes "
                f"{names(wanted)}",
                "give a transformer of its features; an encoder's key must name its column",
            )
        categories = {
            name: column.levels
            for name, column in columns.items()
            if name in made and column.kind == Kind.CATEGORY and column.levels
        }
        as_array = stored is None and not categories
        return in_front(Rebuild(used, wanted, as_array, categories), rest)

    def _feeds_directly(self, step: Step, stored: list[str] | None, width: int | None) -> bool:
        """Whether a transformer's output goes to the rest as it is, with no matching of names.

        `stored` and `width` are the names and the number of the columns that the rest takes.
        """
        outputs = _outputs(step.action)
        if stored is None:
            return outputs is None or width in (None, len(outputs))
        if self._inputs(step.action) is not None or _keeps_columns(step.action):
            return False
        if outputs is not None and width not in (None, len(outputs)):
            raise _mismatch(step, f"gives {count(len(outputs), 'column')}", width)
        return True

    def _join_function(self, function: TableFunction, rest: Any, earlier: Sequence[Step]) -> Any:
        """A pipeline of the user's function, a choice of the columns wanted, and then `rest`."""
        stored, width = model_inputs(rest)
        offered = self._columns_after(earlier, self._table.names) if self._table else None
        wanted = stored or self.take_list(width)
        if wanted:
            pairs = zip(wanted, trace(rest, len(wanted)).columns(), strict=True)
            optional = frozenset(name for name, column in pairs if column.kind == Kind.UNUSED)
            if not stored:
                rest = in_front(Rebuild([], wanted, as_array=True), rest)
            rest = in_front(Select(wanted, offered or (), optional), rest)
        if function.feature_names_in_ is None:
            function = replace(function, feature_names_in_=offered)
        return in_front(function, rest)

    def _join_dummies(
        self,
        formula: Formula,
        rest: Any,
        wanted: list[str],
        earlier: Sequence[Step],
        as_array: bool,
    ) -> Any:
        """Join a formula whose column `rest` takes only as dummies, such as `band_low` of `band`.

        If it takes no such dummy either, the formula is left out with a notice.
        """
        dummies = [name for name in wanted if name.startswith(f"{formula.name}_")]
        dummies = [name for name in dummies if not self._table or name not in self._table.names]
        if not dummies:
            notice(f"The model takes no {quote(formula.name)}, which {option('derive')} computes.")
            return rest
        part = Part(Select(dummies, ()), [formula.name], dummies)
        rest = in_front(Rebuild([part], wanted, as_array), rest)
        return self.join(Step(formula.name, formula), rest, earlier)

    def _formula_inputs(
        self, formula: Formula, wanted: Sequence[str], earlier: Sequence[Step]
    ) -> list[str]:
        """A formula's inputs, as the model spells those of the table's columns that it takes too.

        LightGBM, for one, stores `net pay` as `net_pay`.
        """
        header = self._table.names if self._table else []
        computed = [step.action.name for step in earlier if isinstance(step.action, Formula)]
        respelled = {name_key(name): name for name in wanted if name not in (*header, *computed)}
        return [
            respelled.get(name_key(name), name) if name in header and name not in wanted else name
            for name in formula.inputs
        ]

    def _inputs(self, transformer: Any) -> list[str] | None:
        """The names of a transformer's inputs: those it stored, or a saved list of as many."""
        width = getattr(transformer, "n_features_in_", 0)
        return stored_names(transformer) or self.take_list(width)

    def _parts_by_column(
        self, step: Step, wanted: list[str], columns: dict[str, Column]
    ) -> list[Part]:
        """A part for each transformer in a dict, with its outputs named as in `wanted`.

        `columns` says what the rest expects in each. An encoder is left out if the rest takes its
        levels as the words that they are.
        """
        parts = []
        for key, transformer in self._by_column(step.action, wanted).items():
            _check_fitted(transformer, step)
            name = _as_spelled(key, wanted)
            inputs = stored_names(transformer) or [name]
            outputs = _as_wanted(_outputs(transformer, inputs) or [name], wanted)
            expected = columns.get(outputs[0], Column(Kind.UNKNOWN))
            codes_text = isinstance(transformer, Codes) and any(map(_is_text, transformer.levels))
            if not (codes_text and set(expected.levels) & set(transformer.levels)):
                parts.append(Part(transformer, inputs, outputs))
        return parts

    def _part_of_transformer(self, step: Step, wanted: list[str]) -> Part:
        """Which columns a transformer takes, and which of the `wanted` ones it makes.

        If its outputs' names match none, it must give as many as are wanted, and gives them all.
        """
        transformer = step.action
        inputs = self._inputs(transformer)
        if not inputs and self._table and getattr(transformer, "n_features_in_", 0) < len(wanted):
            inputs = self._table.fitting(transformer)
        outputs = _outputs(transformer, inputs)
        if not outputs and stored_names(transformer) is None:
            outputs = inputs

        if inputs and outputs:
            # A ColumnTransformer puts its part's name first, as in `num__age`.
            unprefixed = [re.sub(r"^\w+?__", "", name) for name in outputs]
            for spelling in (outputs, unprefixed):
                renamed = _as_wanted(spelling, wanted)
                if set(renamed) & set(wanted) and len(set(renamed)) == len(renamed):
                    return Part(transformer, _all_as_spelled(inputs, wanted), renamed)

        size = len(outputs or _outputs(transformer) or wanted)
        if size != len(wanted):
            raise _mismatch(step, f"gives {count(size, 'column')}", len(wanted))
        if inputs and len(inputs) == size and not set(inputs) & set(wanted):
            problem = f"{_flag(step)} is for {names(inputs)}, and the model takes {names(wanted)}"
            are_numbered = all(re.fullmatch(r"\D*\d+", name) for name in wanted)  # as in x0, x1
            if _keeps_columns(transformer) and not are_numbered:
                raise XplainError(problem, "give a transformer of its features")
        return Part(transformer, inputs or wanted, wanted)  # Its outputs were given these names.

    def _by_column(self, by_key: dict[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
        """Put each transformer of a dict under its column's name, or leave it out if it has none.

        The keys that name a column are settled first, so that no other key can take theirs.
        """
        offered = [*(self._table.names if self._table else ()), *wanted]
        known = {name_key(name): name for name in offered}
        by_column = {
            known[name_key(key)]: transformer
            for key, transformer in by_key.items()
            if name_key(key) in known
        }
        for key, transformer in by_key.items():
            if name_key(key) in known:
                continue
            free = [name for name in dict.fromkeys(offered) if name not in by_column]
            candidates = self._candidate_columns(key, transformer, free)
            if len(candidates) == 1:
                by_column[candidates[0]] = transformer
            elif _with_mark(key, wanted) != key:
                by_column[key] = transformer
        return by_column

    def _candidate_columns(self, key: str, transformer: Any, free: list[str]) -> list[str]:
        """The columns that a transformer may be for, where its key is no column's name.

        That is the one that it stored, or the one that holds its levels. Failing that, they are the
        `free` ones whose words are all in the key, as `sex` is in `le_sex`.
        """
        candidates = stored_names(transformer) or []
        if isinstance(transformer, Codes) and self._table:
            free = [name for name in self._table.holding(transformer.levels) if name in free]
            # Small numbers are in many columns, so only words can point to one.
            candidates = free if any(map(_is_text, transformer.levels)) else []
        if len(candidates) == 1:
            return candidates
        return [name for name in free if words(name) and set(words(name)) <= set(words(key))]

    def _names_from_steps(self, steps: Sequence[Step], rest: Any) -> list[str]:
        """The names of the columns of `rest`, which stored none, from the steps that lead to it.

        They are the steps' outputs side by side, or else the table's features after the steps.
        """
        _, width = model_inputs(rest)
        made = [_outputs(step.action, self._inputs(step.action)) or [] for step in steps]
        side_by_side = list(dict.fromkeys(name for outputs in made for name in outputs))
        changes_width = any(not _keeps_columns(step.action) for step in steps)
        if len(side_by_side) == width and all(made) and (changes_width or not self._table):
            return side_by_side
        table = self._table
        offered = self._columns_after(steps, table.features) if table else None
        if table is None or offered is None or len(offered) < (width or 0):
            raise _mismatch(steps[-1], "is for some columns, and nothing names the others", width)
        if width and len(offered) > width:
            dicts = (step.action for step in steps if isinstance(step.action, dict))
            encoded = {name for by_key in dicts for name in self._by_column(by_key, ())}
            raise _names_needed(rest, table, offered, encoded.union(side_by_side))
        return offered

    def _columns_after(self, steps: Sequence[Step], columns: list[str]) -> list[str] | None:
        """The table's columns as these steps leave them, or None if that cannot be told."""
        for action in (step.action for step in steps):
            if isinstance(action, TableFunction):
                return None
            if isinstance(action, Formula):
                if action.name not in columns:
                    columns = [*columns, action.name]
                continue
            if isinstance(action, dict):
                by_column = self._by_column(action, ())
                pairs = [([name], transformer) for name, transformer in by_column.items()]
            else:
                pairs = [(self._inputs(action) or columns, action)]
            for inputs, transformer in pairs:
                if getattr(transformer, "n_features_in_", 0) not in (0, len(inputs)):
                    return None
                outputs = _outputs(transformer, stored_names(transformer) or inputs) or inputs
                columns = _replaced(columns, inputs, outputs)
        return columns


def _replaced(columns: list[str], inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """The columns once `inputs` have become `outputs`: each in its place, or at the end if new."""
    gone = set(map(name_key, inputs)).difference(map(name_key, outputs))
    kept = [name for name in columns if name_key(name) not in gone]
    present = set(map(name_key, kept))
    return kept + [name for name in outputs if name_key(name) not in present]


def _as_wanted(outputs: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """A step's outputs under the names by which the model takes them, where it does."""
    return [_with_mark(name, wanted) for name in _all_as_spelled(outputs, wanted)]


def _all_as_spelled(given: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The names as `wanted` spells them, where only case, spaces or underscores differ."""
    if all(name in wanted for name in given):
        return list(given)
    spellings = {name_key(name): name for name in wanted}
    return [name if name in wanted else spellings.get(name_key(name), name) for name in given]


def _as_spelled(name: str, wanted: Sequence[str]) -> str:
    return _all_as_spelled([name], wanted)[0]


def _with_mark(name: str, wanted: Sequence[str]) -> str:
    """The one wanted name that is `name` with a mark, such as `sex_encoded`. Or else `name`."""
    if name in wanted:
        return name
    stem = re.escape(name_key(name))
    pattern = re.compile(f"{stem} ?({MARKS})|({MARKS}) ?{stem}")
    marked = [other for other in wanted if pattern.fullmatch(name_key(other))]
    return marked[0] if len(marked) == 1 else name


def _is_text(level: Any) -> bool:
    """Whether a level is a word, and not a number or a number written as text."""
    return isinstance(level, str) and not re.fullmatch(r"[-\d.]+", level)


def _check_fitted(transformer: Any, step: Step) -> None:
    """Refuse a scikit-learn transformer that was saved before it was fitted."""
    kind = type(transformer).__name__
    is_stateless = kind in ("Pipeline", "FunctionTransformer")
    if type(transformer).__module__.startswith("sklearn.") and not is_stateless:
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(transformer)
        except NotFittedError:
            hint = "call fit() before saving it"
            raise XplainError(f"The {kind} of {_flag(step)} has not been fitted", hint) from None


def _outputs(transformer: Any, inputs: Sequence[str] | None = None) -> list[str] | None:
    """The names of the columns that a transformer gives, or None if it does not say."""
    with suppress(AttributeError, ValueError, TypeError):
        return list(map(str, transformer.get_feature_names_out(inputs)))
    return None


def _keeps_columns(transformer: Any) -> bool:
    """Whether it gives the columns that it takes, by their names or else as x0, x1, ..."""
    if is_a(transformer, "ColumnTransformer") or takes_text(transformer):
        return False
    width = getattr(transformer, "n_features_in_", 0)
    return _outputs(transformer) == (stored_names(transformer) or [f"x{i}" for i in range(width)])


def _flag(step: Step) -> str:
    """The flag that names this step, for a message."""
    return option("derive" if isinstance(step.action, Formula) else "prepare", step.label)


def _names_needed(
    estimator: Any, table: Header, offered: list[str], encoded: set[str]
) -> NamesNeeded:
    """The error for a model with no names that takes fewer columns than are `offered`."""
    _, width = model_inputs(estimator)
    width = width or 0
    error = NamesNeeded(
        f"The model takes {count(width, 'column')} and stored no names, "
        f"but {table.name} has {len(offered)}: {names(offered, 100)}",
        f"leave out the {len(offered) - width} that it was not trained on with "
        f"{option('ignore', 'COL')}",
    )
    error.estimator = estimator
    error.offered = offered
    error.encoded = encoded
    return error


def _mismatch(step: Step, problem: str, width: int | None) -> XplainError:
    """The error for a step whose columns do not fit the `width` that the model takes."""
    takes = f", but the model takes {count(width, 'column')}" if width else ""
    return XplainError(
        f"{_flag(step)} {problem}{takes}",
        f"give every step in order, and a list of the model's columns as one more "
        f"{option('prepare', 'STEP')}",
    )
