"""`--import`: make a script's functions and classes available to a pickle."""

import ast
import symtable
import sys
import types
from pathlib import Path

import cloudpickle

from xplain_cli.errors import XplainError, describe
from xplain_cli.text import option

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def import_script(path: Path) -> None:
    """Offer the script's names under its own module name, and under `__main__`."""
    if not path.is_file():
        raise XplainError(
            f"There is no file {path}", f"check the path given to {option('imports')}"
        )
    loaded = getattr(sys.modules.get(path.stem), "__file__", None)
    name_is_taken = path.stem in sys.modules and loaded != str(path.resolve())
    module = types.ModuleType(f"_imported_{path.stem}" if name_is_taken else path.stem)
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    sys.path.append(str(path.resolve().parent))
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        tree = _without_training(ast.parse(path.read_bytes(), str(path)))
        exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise XplainError(
            f"Importing {path} raised {describe(error)}",
            "move the model's functions and classes to a file of their own, and import that",
        ) from error
    finally:
        sys.argv = arguments
    public = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    vars(sys.modules["__main__"]).update(public)
    # Workers then get the code itself with the model, and need no copy of the file.
    cloudpickle.register_pickle_by_value(module)


def _without_training(tree: ast.Module) -> ast.Module:
    """Cut the script after the last statement that its definitions could depend on.

    Many training scripts have no `__main__` guard. Run to the end, they would train again and
    overwrite the very model that is being explained.
    """
    definitions = [node for node in tree.body if isinstance(node, _DEFINITIONS)]
    needed: set[str] = set()
    tables = [symtable.symtable(ast.unparse(node), "script", "exec") for node in definitions]
    for table in tables:  # the list grows as it is read
        needed |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
        tables += table.get_children()
    defined = {node.name for node in definitions}
    assigned = {
        node.id
        for statement in tree.body
        if not isinstance(statement, _DEFINITIONS)
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    data = (needed & assigned) - defined

    def matters(node: ast.AST) -> bool:
        if isinstance(node, ast.Import | ast.ImportFrom):
            bound = {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
            return "*" in bound or not bound.isdisjoint(needed)
        return isinstance(node, _DEFINITIONS) or (isinstance(node, ast.Name) and node.id in data)

    kept = [i for i, statement in enumerate(tree.body) if any(map(matters, ast.walk(statement)))]
    return ast.Module(tree.body[: kept[-1] + 1], []) if kept else tree
