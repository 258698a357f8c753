"""Find the top-level statements of a script that some of its names depend on.

This is a static backward slice. A statement is needed if it binds or changes a needed name, and
then the names that it reads are needed as they stood at that statement. A function reads its
global names when it is called, so they are needed as they stand at the end of the script.
"""

import __future__

import ast
import builtins
import re
import symtable
from collections.abc import Iterable, Iterator

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
_SCOPES = (*DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# A method that is called only for its effect changes its object, unless it is one of these.
_OUTPUT = re.compile(r"to_.*|save.*|dump.*|write.*|plot.*|show|head|info|describe|hist|log_.*")
_FITTING = ("fit", "fit_transform", "fit_predict", "partial_fit", "pop", "setdefault")
# Settings that bear on imports or on predictions, whichever names are needed.
_SETTING = re.compile(r"sys\.path\b|os\.environ\[|([\w.]+\.)?(set_config|set_option)\(")
_RANDOM = re.compile(r"\b(random|rng)\.")
_RANDOM_STATE = "<random state>"


class Program:
    def __init__(self, tree: ast.Module) -> None:
        # What a `__main__` guard holds counts only for names that nothing outside it binds.
        outside = {name for node in tree.body if not _is_guard(node) for name in _bound(node)}
        self.statements: list[ast.stmt] = []
        ignored: list[set[str]] = []
        for node in tree.body:
            inner = node.body if isinstance(node, ast.If) and _is_guard(node) else [node]
            self.statements += inner
            ignored += [outside if _is_guard(node) else set()] * len(inner)
        self._functions = {n.name: n for n in self.statements if isinstance(n, ast.FunctionDef)}
        self._modules = {
            name for n in ast.walk(tree) if isinstance(n, IMPORTS) for name in _bound(n)
        }
        self._writes = [
            self._changed(node) - names
            for node, names in zip(self.statements, ignored, strict=True)
        ]
        postponed = any("annotations" in _bound(n) for n in tree.body if isinstance(n, IMPORTS))
        self.flags = __future__.annotations.compiler_flag if postponed else 0

    def binds(self, name: str) -> bool:
        return not name.startswith("__") and any(name in names for names in self._writes)

    def plain_names(self) -> list[str]:
        """The functions, classes, imports and upper-case constants."""
        return [
            name
            for node in self.statements
            for name in _bound(node)
            if name[0] not in "_*" and (name.isupper() or isinstance(node, DEFINITIONS + IMPORTS))
        ]

    def needed_for(self, names: Iterable[str]) -> set[int]:
        """The places in `statements` of those that make these names."""
        end, needed = len(self.statements), set()
        pending = [(name, end) for name in names]

        def add(index: int) -> None:
            node = self.statements[index]
            if index not in needed:
                needed.add(index)
                deferred = any(isinstance(n, (*DEFINITIONS, ast.Lambda)) for n in ast.walk(node))
                reads = _globals_read(node) | (self._writes[index] & {_RANDOM_STATE})
                pending.extend((name, end if deferred else index) for name in reads)

        for index, node in enumerate(self.statements):
            if isinstance(node, ast.Expr | ast.Assign | ast.If) and _is_setting(node):
                add(index)
        while pending:
            name, before = pending.pop()
            if name != _RANDOM_STATE and not self.binds(name):
                if name.startswith("__") or hasattr(builtins, name):
                    continue
                name = "*"
            for index in range(before):
                if name in self._writes[index]:
                    add(index)
        return needed

    def saves(self, statement: ast.stmt) -> bool:
        """Whether it calls a library's own way to save, which Python cannot watch."""
        return any(
            isinstance(node, ast.Attribute) and node.attr in ("save", "save_model")
            for scope in self._reached(statement)
            for node in _walk(scope)
        )

    def _reached(self, statement: ast.stmt) -> list[ast.AST]:
        """The statement, and the script's functions that running it calls."""
        scopes: list[ast.AST] = [] if isinstance(statement, DEFINITIONS) else [statement]
        for scope in scopes:  # the list grows as it is read
            called = (self._callee(node) for node in _walk(scope))
            scopes += [f for f in dict.fromkeys(called) if f is not None and f not in scopes]
        return scopes

    def _callee(self, node: ast.AST) -> ast.FunctionDef | None:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            return self._functions.get(node.func.id)
        return None

    def _changed(self, statement: ast.stmt) -> set[str]:
        """The global names that running a statement binds or changes."""
        names = set(_bound(statement))
        for scope in self._reached(statement):
            changed = self._mutated(scope)
            if scope is not statement:
                changed &= _globals_read(scope)
                declared = (node for node in _walk(scope) if isinstance(node, ast.Global))
                changed.update(name for node in declared for name in node.names)
            names |= changed
            calls = (node.func for node in _walk(scope) if isinstance(node, ast.Call))
            if any(_RANDOM.search(ast.unparse(function)) for function in calls):
                names.add(_RANDOM_STATE)
        # A decorator of the script's own may keep a registry.
        for decorator in getattr(statement, "decorator_list", []):
            if function := self._functions.get(_root(getattr(decorator, "func", decorator))):
                names |= self._mutated(function, ast.walk(function)) & _globals_read(function)
        return names

    def _mutated(self, scope: ast.AST, nodes: Iterable[ast.AST] | None = None) -> set[str]:
        """The names whose objects are changed in place."""
        names = set()
        for node in nodes or _walk(scope):
            if isinstance(node, ast.Attribute | ast.Subscript):
                if not isinstance(node.ctx, ast.Load) or getattr(node, "attr", "") in _FITTING:
                    names.add(_root(node))
            elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                method = node.value.func
                if isinstance(method, ast.Attribute) and not _OUTPUT.fullmatch(method.attr):
                    names |= {_root(method)} - self._modules
            if nodes is None and isinstance(node, ast.Call) and (function := self._callee(node)):
                changed = self._mutated(function, _walk(function))
                given = dict(
                    zip((each.arg for each in function.args.args), node.args, strict=False)
                )
                given |= {str(keyword.arg): keyword.value for keyword in node.keywords}
                names |= {_root(value) for name, value in given.items() if name in changed}
        return names


def _is_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)


def _is_setting(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return all(map(_is_setting, node.body))
    return bool(_SETTING.match(ast.unparse(node)))


def _walk(scope: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but it does not enter the functions and classes that it meets."""
    yield scope
    for child in ast.iter_child_nodes(scope):
        yield from [child] if isinstance(child, DEFINITIONS) else _walk(child)


def _bound(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds in its own scope. A star import binds '*'."""
    if isinstance(node, DEFINITIONS):
        yield node.name
    elif isinstance(node, IMPORTS):
        yield from ((alias.asname or alias.name).partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _bound(child)


def _globals_read(node: ast.AST) -> set[str]:
    tables, names = [symtable.symtable(ast.unparse(node), "script", "exec")], set()
    for table in tables:  # the list grows as it is read
        names |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
        tables += table.get_children()
    if isinstance(node, ast.AugAssign):
        names.add(_root(node.target))
    return names


def _root(node: ast.AST) -> str:
    """The `a` of `a.b[0].c`. The result of a call has none."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
