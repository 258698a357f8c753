"""`xplain compile`, which fills the cache of compiled kernels."""

import sys


def compile_kernels() -> int:
    """Compile the fast methods ahead of their first use.

    Run it while building a container image. NUMBA_CACHE_DIR chooses the folder.
    """
    from xplain_cli.algorithms import kernels
    from xplain_cli.cli.streams import Messages
    from xplain_cli.core import feedback

    endless_work = float("inf")  # For that, kernels are used wherever they can be compiled.
    with feedback.listening(Messages(quiet=True)), feedback.collecting() as said:
        if kernels.in_use(endless_work):
            _use_every_kernel()
    if not kernels.in_use(endless_work):
        print("Error:", *(text for text in said.notices if "compiled" in text), file=sys.stderr)
        return 1
    from xplain_cli.algorithms import compiling

    folder = compiling.cache_folder()
    if folder is None:
        problem = "The compiled code could not be saved; set NUMBA_CACHE_DIR to a writable folder."
        print(f"Error: {problem}", file=sys.stderr)
        return 1
    print(f"The compiled code is in {folder}")
    return 0


def _use_every_kernel() -> None:
    """Explain small models of each kind, since a kernel is compiled and cached at its first use."""
    _use_booster_kernels()
    _use_regressor_kernels()
    _use_oblivious_kernel()
    _use_long_path_kernel()


def _use_booster_kernels() -> None:
    """Run the kernels for sampling through a link, the uniform reference, and interactions."""
    import numpy as np
    from sklearn.ensemble import GradientBoostingClassifier

    from xplain_cli.api import Explainer

    rows = np.random.default_rng(0).integers(0, 4, (60, 4)).astype(float)
    booster = GradientBoostingClassifier(n_estimators=3).fit(rows, rows.sum(axis=1) > 6)
    Explainer(booster, rows, method="sample").explain(rows)
    uniform = Explainer(booster, rows, raw=True, reference="uniform")
    uniform.explain(rows)
    uniform.interactions(rows[:1])
    uniform.interactions(rows)


def _use_regressor_kernels() -> None:
    """Run the kernels for a tree, a network, an SVM, nearest neighbours and a forest's curves."""
    import numpy as np
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.neural_network import MLPRegressor
    from sklearn.svm import SVR
    from sklearn.tree import DecisionTreeRegressor

    from xplain_cli.api import Explainer
    from xplain_cli.models.model_code import model_code

    rows = np.random.default_rng(0).random((700, 4))
    target = np.arange(700.0)
    for model in (DecisionTreeRegressor(), MLPRegressor(max_iter=1), SVR(), KNeighborsRegressor()):
        with model_code():
            model.fit(rows, target)
        # Preparing an Explainer already runs its kernels once.
        Explainer(model, rows, method="exact" if hasattr(model, "tree_") else "sample", error=1e3)
    forest = RandomForestRegressor(max_depth=6).fit(rows, target)
    Explainer(forest, rows[:2]).effect(np.tile(rows, (10, 1)), feature="x0")


def _use_oblivious_kernel() -> None:
    """Run CatBoost's kernel directly, on a tree of one split, since CatBoost may be missing."""
    import numpy as np

    from xplain_cli.algorithms.link.oblivious import ObliviousWalk
    from xplain_cli.models.heads import Lookup, ObliviousTrees

    rows = np.random.default_rng(0).random((700, 4))
    keys = np.ones(1, np.uint64)
    lookup = Lookup(np.zeros(1, int), keys, keys, np.zeros((2, 1), np.int16))
    tests = np.zeros((1, 1), int)
    trees = ObliviousTrees(
        width=1,
        intercept=np.zeros(1),
        lookups=[lookup],
        tested=tests,
        thresholds=tests,
        leaves=np.ones((1, 2, 1)),
    )
    ObliviousWalk(trees, tests[0], np.arange(2))(rows[:1, :2], rows[:1, :1], tests.astype(np.int32))


def _use_long_path_kernel() -> None:
    """Run the kernel for a tree's path with more features than fit a 64-bit mask."""
    import numpy as np
    from sklearn.tree import DecisionTreeRegressor

    from xplain_cli.api import Explainer

    rows = np.eye(70)
    Explainer(DecisionTreeRegressor().fit(rows, np.arange(70.0) ** 2), rows).explain(rows[:1])
