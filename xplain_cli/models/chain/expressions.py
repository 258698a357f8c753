"""Read and compute a formula's expression, in the syntax of `DataFrame.eval`.

pandas itself would call any method that a formula names, `to_csv` among them. So the expression is
parsed here, and each node of its tree becomes a function of the columns. A node, function or method
that `operations` does not list is refused before anything is computed.

The syntax is Python's, with pandas' changes: `&` and `|` bind as loosely as `and` and `or`, all of
them work row by row, `in` tests each row, and backticks quote a column's name.
"""

import ast
import keyword
import operator
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
import pandas as pd

from xplain_cli.core.text import quote
from xplain_cli.models.chain import operations

Compute = Callable[[Mapping[str, pd.Series]], Any]

# As in pandas, a backtick within a name is written twice.
QUOTED_NAME = "`(?:[^`]|``)+`"
_TEXT = r"""[rRuU]?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# Python's other keywords, such as `class` and `yield`, can only be a column's name here.
_OPERATOR_WORDS = {"and", "or", "not", "in", "is", "if", "else", "True", "False", "None"}
_KEYWORD_NAME = rf"(?<![\w.])(?:{'|'.join(sorted({*keyword.kwlist} - _OPERATOR_WORDS))})\b"
# What must be rewritten before Python can parse it. Quoted text is matched so that it is skipped.
_TOKEN = re.compile(rf"{_TEXT}|(?P<name>{QUOTED_NAME}|{_KEYWORD_NAME})|[&|]|@(?=np\.|pd\.)")
_AS_PYTHON = {"&": " and ", "|": " or ", "@": ""}


class InvalidExpression(ValueError):
    """Its text says what is wrong, as a clause."""


@dataclass(frozen=True)
class Expression:
    columns: tuple[str, ...]  # those that it reads, in the order in which it names them
    compute: Compute


@cache
def parse_expression(text: str) -> Expression:
    """Parse an expression into the columns that it reads and a function that computes it.

    Raises `InvalidExpression` for bad syntax, or an operation that is not allowed.
    """
    quoted: dict[str, str] = {}

    def as_python(token: re.Match[str]) -> str:
        if not token["name"]:
            return _AS_PYTHON.get(token[0], token[0])
        stand_in = f"_quoted_name_{len(quoted)}_"
        quoted[stand_in] = unquoted(token["name"])
        return f" {stand_in} "

    compiler = _Compiler(quoted)
    try:
        tree = ast.parse(_TOKEN.sub(as_python, text).strip(), mode="eval")
        compute = compiler.compile(tree.body)
    except InvalidExpression:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InvalidExpression("it is not a valid expression") from None
    return Expression(tuple(dict.fromkeys(compiler.columns)), compute)


def in_formula(column: str) -> str:
    """A column's name as it must be written on either side of a formula."""
    is_plain = (
        column.isidentifier()
        and unicodedata.is_normalized("NFKC", column)  # Python respells other identifiers.
        and not keyword.iskeyword(column)
        and column not in (*operations.CONSTANTS, "np", "pd")
    )
    return column if is_plain else "`{}`".format(column.replace("`", "``"))


def unquoted(name: str) -> str:
    """The column that a name stands for, whether or not it is in backticks."""
    return name[1:-1].replace("``", "`") if re.fullmatch(QUOTED_NAME, name) else name


def _is_in(left: Any, right: Any) -> Any:
    """Row by row, whether `left` is among `right`. As in pandas, the sides may be swapped."""
    if not isinstance(left, pd.Series) and isinstance(right, pd.Series):
        return _is_in(right, left)
    if isinstance(right, list | tuple) and any(isinstance(item, pd.Series) for item in right):
        return reduce(operator.or_, (left == item for item in right))
    choices = [right] if isinstance(right, str) else right
    return left.isin(choices) if isinstance(left, pd.Series) else np.isin(left, choices)


def _is_not_in(left: Any, right: Any) -> Any:
    return ~_is_in(left, right)


def _holds_dates(value: Any) -> bool:
    return isinstance(value, pd.Series) and value.dtype.kind == "M"


def _compare(comparison: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Compare two values as `DataFrame.eval` does.

    Between a column and a text or a list, `==` means `in` and `!=` means `not in`. A text or a
    whole number to the right of a column of dates is read as a date.
    """
    if _holds_dates(left) and isinstance(right, str | int):
        return comparison(left, str(right))
    has_column = isinstance(left, pd.Series) or isinstance(right, pd.Series)
    if has_column and any(isinstance(side, str | list | tuple) for side in (left, right)):
        if comparison is operator.eq:
            return _is_in(left, right)
        if comparison is operator.ne:
            return _is_not_in(left, right)
    return comparison(left, right)


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: operator.invert,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: _is_in,
    ast.NotIn: _is_not_in,
}


def _constant(value: Any) -> Compute:
    """A function of the columns that always gives this value."""
    return lambda _: value


def _applied(function: Callable[..., Any], *arguments: Compute) -> Compute:
    """A function of the columns that computes the arguments, and calls `function` on them."""
    return lambda columns: function(*(argument(columns) for argument in arguments))


def _member(owner: Any, name: str) -> Any:
    """The method or property `name`, such as `str.len`, of a column or another known type."""
    if not isinstance(owner, operations.OWNERS):
        raise TypeError(f"{quote(name)} is for a column, and not for a {type(owner).__name__}")
    return operator.attrgetter(name)(owner)


class _Compiler:
    """Turns the nodes of a syntax tree into functions of the columns."""

    def __init__(self, quoted: Mapping[str, str]) -> None:
        self._quoted = quoted
        self.columns: list[str] = []

    def compile(self, node: ast.expr | None) -> Compute:
        """The function that computes a node. Each column that it names is added to `columns`."""
        match node:
            case None:  # an open end of a slice
                return _constant(None)
            case ast.Constant(value):
                return _constant(value)
            case ast.Name() | ast.Attribute() if ast.unparse(node) in operations.CONSTANTS:
                return _constant(operations.CONSTANTS[ast.unparse(node)])
            case ast.Name(name):
                column = self._quoted.get(name, name)
                self.columns.append(column)
                return operator.itemgetter(column)
            case ast.Attribute():
                return self._attribute(node, operations.PROPERTIES)
            case ast.Call():
                return self._call(node)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _applied(_OPERATORS[type(op)], self.compile(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _applied(_OPERATORS[type(op)], self.compile(left), self.compile(right))
            case ast.BoolOp(op, values):
                return _applied(reduce, _constant(_OPERATORS[type(op)]), self._list(values))
            case ast.Compare(_, ops) if all(type(op) in _OPERATORS for op in ops):
                return self._comparison(node)
            case ast.List(items):
                return self._list(items)
            case ast.Tuple(items):
                return _applied(tuple, self._list(items))
            case ast.Dict(keys, values) if None not in keys:
                return _applied(dict, _applied(zip, self._list(keys), self._list(values)))
            case ast.Slice(lower, upper, step):
                return _applied(slice, *map(self.compile, (lower, upper, step)))
            case ast.Subscript(ast.Attribute(column, "str"), key):
                texts = _applied(_member, self.compile(column), _constant("str"))
                return _applied(operator.getitem, texts, self.compile(key))
            case ast.Subscript(value, key):
                return _applied(operator.getitem, self.compile(value), self.compile(key))
        raise self._refusal(node)

    def _list(self, nodes: list[Any]) -> Compute:
        """The function that computes a list of these nodes' values."""
        items = [self.compile(node) for node in nodes]
        return lambda columns: [item(columns) for item in items]

    def _comparison(self, node: ast.Compare) -> Compute:
        """Compile a comparison. `a < b < c` holds in the rows where both of its parts do."""
        comparisons = [_OPERATORS[type(op)] for op in node.ops]

        def compare_all(values: list[Any]) -> Any:
            return reduce(operator.and_, map(_compare, comparisons, values, values[1:]))

        return _applied(compare_all, self._list([node.left, *node.comparators]))

    def _attribute(self, node: ast.Attribute, allowed: frozenset[str]) -> Compute:
        """Compile `owner.name` or `owner.accessor.name`, if that name is `allowed`."""
        owner = node.value
        name = node.attr
        if isinstance(owner, ast.Attribute) and owner.attr in operations.ACCESSORS:
            name = f"{owner.attr}.{name}"
            owner = owner.value
        if name not in allowed:
            raise self._refusal(node)
        return _applied(_member, self.compile(owner), _constant(name))

    def _call(self, node: ast.Call) -> Compute:
        """Compile a call of a listed function or method. `**arguments` are refused."""
        name = ast.unparse(node.func)
        # With no argument, `pd.isna()` is a method of a column that is called `pd`.
        if name in operations.FUNCTIONS and (node.args or node.keywords):
            function = _constant(operations.FUNCTIONS[name])
        elif isinstance(node.func, ast.Attribute):
            function = self._attribute(node.func, operations.METHODS)
        else:
            raise self._refusal(node.func)

        compile_argument = self._type if name.endswith(".astype") else self.compile
        arguments = [compile_argument(argument) for argument in node.args]
        keywords = {}
        for given in node.keywords:
            if given.arg is None:
                raise self._refusal(given)
            keywords[given.arg] = compile_argument(given.value)

        return lambda columns: function(columns)(
            *(argument(columns) for argument in arguments),
            **{key: argument(columns) for key, argument in keywords.items()},
        )

    def _type(self, node: ast.expr) -> Compute:
        """Compile an argument of `astype`, where a name such as `float` is a type and no column."""
        name = ast.unparse(node)
        return _constant(operations.TYPES[name]) if name in operations.TYPES else self.compile(node)

    def _refusal(self, node: ast.AST) -> InvalidExpression:
        """The error for a node that is not allowed, quoted with its columns' real names."""
        text = ast.unparse(node)
        for stand_in, column in self._quoted.items():
            text = text.replace(stand_in, in_formula(column))
        return InvalidExpression(
            f"{quote(text)} is not among the operations that a formula may use"
        )
