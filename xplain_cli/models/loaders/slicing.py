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
# These methods change their object even where their result is used.
_FITTING = ("fit", "fit_transform", "fit_predict", "partial_fit", "pop", "setdefault")
# Settings that bear on imports or on predictions, whichever names are needed.
_SETTING = re.compile(r"sys\.path\b|os\.environ\[|([\w.]+\.)?(set_config|set_option)\(")
# Each random draw depends on those before it. So it counts as reading and changing one more name.
_RANDOM = re.compile(r"\b(random|rng)\.")
_RANDOM_STATE = "<random state>"


class Program:
    """A script's top-level `statements`, and the global names that each binds or changes.

    The statements inside a `__main__` guard count as top-level ones.
    """

    def __init__(self, tree: ast.Module) -> None:
        self.statements: list[ast.stmt] = []
        guarded: set[ast.stmt] = set()
        for node in tree.body:
            if isinstance(node, ast.If) and _is_guard(node):
                self.statements += node.body
                guarded.update(node.body)
            else:
                self.statements.append(node)
        self._functions = {
            node.name: node for node in self.statements if isinstance(node, ast.FunctionDef)
        }
        imports = [node for node in ast.walk(tree) if isinstance(node, IMPORTS)]
        self._imported = {name for node in imports for name in _bound(node)}

        # What a `__main__` guard holds counts only for names that nothing outside it binds.
        outside = {name for node in tree.body if not _is_guard(node) for name in _bound(node)}
        self._writes = [
            self._changed(node) - outside if node in guarded else self._changed(node)
            for node in self.statements
        ]

        # The flags to compile each statement with, since it is then apart from its imports.
        postpones_annotations = any(
            "annotations" in _bound(node) for node in tree.body if isinstance(node, IMPORTS)
        )
        self.flags = __future__.annotations.compiler_flag if postpones_annotations else 0

    def binds(self, name: str) -> bool:
        """Whether some statement binds or changes this name. One like `__path__` never counts."""
        return not name.startswith("__") and any(name in names for names in self._writes)

    def plain_names(self) -> list[str]:
        """The public names of the script's functions, classes, imports and upper-case constants."""
        names = []
        for node in self.statements:
            is_declaration = isinstance(node, DEFINITIONS + IMPORTS)
            public = [name for name in _bound(node) if name[0] not in "_*"]
            names += [name for name in public if is_declaration or name.isupper()]
        return names

    def needed_for(self, names: Iterable[str]) -> set[int]:
        """The places in `statements` of those that must run to make these names.

        Settings, such as a change to `sys.path`, are always among them.
        """
        end = len(self.statements)
        needed = set()
        # Each is a name, and the place before which it is needed.
        pending = [(name, end) for name in names]

        def add(index: int) -> None:
            """Mark a statement as needed, and ask for the names that it reads."""
            if index in needed:
                return
            needed.add(index)
            statement = self.statements[index]
            reads_later = any(
                isinstance(node, (*DEFINITIONS, ast.Lambda)) for node in ast.walk(statement)
            )
            reads = _globals_read(statement) | (self._writes[index] & {_RANDOM_STATE})
            pending.extend((name, end if reads_later else index) for name in reads)

        for index, node in enumerate(self.statements):
            if isinstance(node, ast.Expr | ast.Assign | ast.If) and _is_setting(node):
                add(index)
        while pending:
            name, before = pending.pop()
            if name != _RANDOM_STATE and not self.binds(name):
                if name.startswith("__") or hasattr(builtins, name):
                    continue
                name = "*"  # Only a star import can have bound it.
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
            functions = dict.fromkeys(function for function in called if function is not None)
            scopes += [function for function in functions if function not in scopes]
        return scopes

    def _callee(self, node: ast.AST) -> ast.FunctionDef | None:
        """The script's own function that this node calls, if it is such a call."""
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            return self._functions.get(node.func.id)
        return None

    def _changed(self, statement: ast.stmt) -> set[str]:
        """The global names that running a statement binds or changes."""
        names = set(_bound(statement))
        for scope in self._reached(statement):
            changed = self._mutated(_walk(scope)) | self._mutated_as_arguments(scope)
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
            function = self._functions.get(_root(getattr(decorator, "func", decorator)))
            if function is not None:
                names |= self._mutated(ast.walk(function)) & _globals_read(function)
        return names

    def _mutated(self, nodes: Iterable[ast.AST]) -> set[str]:
        """The names whose objects these nodes change in place, by an assignment or a method."""
        names = set()
        for node in nodes:
            if isinstance(node, ast.Attribute | ast.Subscript):
                if not isinstance(node.ctx, ast.Load) or getattr(node, "attr", "") in _FITTING:
                    names.add(_root(node))
            elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                method = node.value.func
                if isinstance(method, ast.Attribute) and not _OUTPUT.fullmatch(method.attr):
                    names |= {_root(method)} - self._imported
        return names

    def _mutated_as_arguments(self, scope: ast.AST) -> set[str]:
        """The names whose objects are passed to a function of the script that changes them."""
        names = set()
        for call in (node for node in _walk(scope) if isinstance(node, ast.Call)):
            function = self._callee(call)
            if function is None:
                continue
            changed = self._mutated(_walk(function))
            parameters = [parameter.arg for parameter in function.args.args]
            given = dict(zip(parameters, call.args, strict=False))
            given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
            names |= {_root(value) for name, value in given.items() if name in changed}
        return names


def _is_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)


def _is_setting(node: ast.stmt) -> bool:
    """Whether it sets the path, the environment or a library's option, or is an `if` of those."""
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
    """The global names that a statement reads, in its own scope or in any inside it."""
    names = set()
    tables = [symtable.symtable(ast.unparse(node), "script", "exec")]
    for table in tables:  # the list grows as it is read
        for symbol in table.get_symbols():
            if symbol.is_global() and symbol.is_referenced():
                names.add(symbol.get_name())
        tables += table.get_children()
    if isinstance(node, ast.AugAssign):
        names.add(_root(node.target))
    return names


def _root(node: ast.AST) -> str:
    """The `a` of `a.b[0].c`. The result of a call has none."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
