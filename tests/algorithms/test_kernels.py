"""When the kernels are compiled, and what happens to their cache."""

import os
import subprocess
import sys
from itertools import product

import catboost
import joblib
import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from samples import mixed, numbers, thirds, with_categories
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from tree_models import TREES_TAKE_BLANKS

from xplain_cli import explain
from xplain_cli.algorithms import compiling, form, prediction  # noqa: F401 - It starts the kernels.

FOR_FORESTS = ["x0", "x1", "x2"] + ["x3"] * TREES_TAKE_BLANKS
ALONE = """
import sys, joblib, xplain_cli
models, frame = joblib.load("given.pkl")
found = [xplain_cli.explain(model, frame[:2], frame, **options) for model, options in models]
assert "numba" not in sys.modules
joblib.dump(found, "found.pkl")
"""
AFTER_COMPILE = """
import sys, joblib, xplain_cli
from numba.core import event
from xplain_cli.algorithms import compiling
from xplain_cli.cli.main import run
assert run(["compile"]) == 0
models, frame = joblib.load("given.pkl")
with event.install_recorder("numba:compile") as compilations:
    for model in models:
        for options in ({"method": "sample"}, {"raw": True}, {"raw": True, "reference": "uniform"}):
            xplain_cli.explain(model, frame[:40], frame, background_size=50, **options)
assert not compilations.buffer, compilations.buffer[0][1].data
"""
KERNEL = """
import numpy as np
from xplain_cli.algorithms.link.kernel import accumulate
accumulate(walks := np.ones((1, 3, 1), np.float32))
print(walks.max(), len(accumulate.stats.cache_hits))
"""


def python(code, folder, own_cache=True):
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(folder / "cache")} if own_cache else {})
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().split()


@pytest.mark.slow
def test_a_few_rows_get_the_kernels_digits_without_the_compiler(tmp_path):
    frame, target = mixed()
    frame = with_categories(frame)
    vector_leaves = {"multi_strategy": "multi_output_tree", "n_estimators": 6}
    boosters = [
        xgboost.XGBClassifier(n_estimators=30, enable_categorical=True, tree_method="hist").fit(
            frame, target > 1
        ),
        lightgbm.LGBMClassifier(n_estimators=8, min_data_per_group=2, verbose=-1).fit(
            frame, thirds(target)
        ),
        xgboost.XGBClassifier(**vector_leaves).fit(frame.iloc[:, :4], thirds(target)),
    ]
    forest = RandomForestRegressor(4, random_state=0).fit(frame[FOR_FORESTS], target)
    ways = [{"method": "sample", "background_size": 150}, {"raw": True, "background_size": 150}]
    models = [*product(boosters, ways), (forest, {}), (forest, {"background_size": 70})]
    joblib.dump((models, frame), tmp_path / "given.pkl")
    python(ALONE, tmp_path)
    for (model, options), alone in zip(models, joblib.load(tmp_path / "found.pkl"), strict=True):
        batch = explain(model, frame[:80], frame, **options)
        for name in ("contributions", "std_errors", "background_errors"):
            assert_array_equal(getattr(alone, name), getattr(batch, name)[:2])


def test_each_way_to_add_up_leaves_gives_the_same_digits(monkeypatch):
    frame, target = mixed(rows=333)
    frame = with_categories(frame)
    plain = frame.iloc[:, :4]
    vector_leaves = {"multi_strategy": "multi_output_tree", "n_estimators": 6}
    models = [
        xgboost.XGBClassifier(n_estimators=30, enable_categorical=True, tree_method="hist").fit(
            frame, target > 1
        ),
        xgboost.XGBRegressor(n_estimators=30, gamma=5).fit(plain, target),  # with unsplit trees
        xgboost.XGBClassifier(**vector_leaves).fit(plain, thirds(target)),
        lightgbm.LGBMClassifier(min_data_per_group=2, verbose=-1).fit(frame, thirds(target)),
        RandomForestRegressor(4, bootstrap=False).fit(
            frame[FOR_FORESTS], target
        ),  # with over 256 leaves
    ]
    found = []

    def every_way(forest, table):
        rows = table.shape[1]
        if not found:  # The kernel takes 4,096 rows at a time.
            table = np.tile(table, 1 + 4096 // rows)
        ways = (prediction._compiled, prediction._by_rows)
        found.append([way(forest, table) for way in ways])
        return found[-1][-1].T[:rows]

    monkeypatch.setattr(form, "sum_of_leaves", every_way)
    for model in models:
        found.clear()
        explain(model, frame[:2], frame, raw=True)
        assert found
        for compiled, by_rows in found:
            assert_array_equal(by_rows, compiled)


@pytest.mark.slow
def test_one_row_of_a_large_table_does_not_load_even_cached_kernels(tmp_path):
    frame, target = numbers(rows=20_000, width=20)
    model = xgboost.XGBClassifier(n_estimators=100, max_depth=6).fit(frame, target > 1)
    joblib.dump(([(model, {})], frame), tmp_path / "given.pkl")
    explain(model, frame[:80], frame)  # This fills the cache.
    python(ALONE.replace("[:2]", "[:1]"), tmp_path, own_cache=False)
    assert joblib.load(tmp_path / "found.pkl")[0].method[0] == "sample"


@pytest.mark.slow
def test_the_compile_command_leaves_nothing_for_any_library_to_compile(tmp_path):
    frame, target = mixed()
    frame = frame.iloc[:, :4].fillna(0).round()
    models = [
        xgboost.XGBClassifier(n_estimators=5),
        lightgbm.LGBMClassifier(n_estimators=5, verbose=-1),
        catboost.CatBoostClassifier(iterations=5, verbose=0, allow_writing_files=False),
        HistGradientBoostingClassifier(max_iter=5),
    ]
    joblib.dump(([m.fit(frame, thirds(target)) for m in models], frame), tmp_path / "given.pkl")
    assert "compiled" in python(AFTER_COMPILE, tmp_path, own_cache=False)


@pytest.mark.slow
def test_a_damaged_cache_is_compiled_again_and_mended(tmp_path):
    assert python(KERNEL, tmp_path) == ["3.0", "0"]
    for path in (tmp_path / "cache").rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:20])
    assert python(KERNEL, tmp_path) == ["3.0", "0"]
    assert python(KERNEL, tmp_path) == ["3.0", "1"]


@pytest.mark.slow
def test_a_cached_kernel_goes_by_the_source_of_its_helpers(tmp_path):
    changed = "import xplain_cli.algorithms.kernels as k; k.source_digest = lambda: 'other'"
    python(KERNEL, tmp_path)
    assert python(changed + KERNEL, tmp_path) == ["3.0", "0"]


BROKEN = {
    "missing": "sys.modules['numba'] = None",
    "changed": "import numba.core.caching as c; del c.FunctionCache",
    "failing": "import numba.core.dispatcher as d; d.Dispatcher.compile = lambda *given: 1 / 0",
}
WITHOUT_KERNELS = """
import sys, warnings, joblib, xplain_cli
from xplain_cli.algorithms import cost
{}
cost.COMPILING_SECONDS = 0  # Every job then counts as large.
model, frame, ways = joblib.load("given.pkl")
with warnings.catch_warnings(record=True) as said:
    joblib.dump([xplain_cli.explain(model, frame[:3], frame, **way) for way in ways], "found.pkl")
print(*(each.message for each in said))
"""


@pytest.mark.parametrize("fault", BROKEN)
@pytest.mark.slow
def test_without_a_working_numba_large_jobs_fall_back(tmp_path, fault):
    frame, target = numbers(rows=100, width=4, decimals=0)
    model = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=3).fit(frame, target > 0)
    ways = [{"method": "sample"}, {"raw": True}, {"raw": True, "reference": "uniform"}]
    joblib.dump((model, frame, ways), tmp_path / "given.pkl")
    said = " ".join(python(WITHOUT_KERNELS.format(BROKEN[fault]), tmp_path))
    assert said.count("The compiled code cannot be used") == 1 and "need numba" in said
    for way, found in zip(ways, joblib.load(tmp_path / "found.pkl"), strict=True):
        expected = explain(model, frame[:3], frame, **way)
        assert_allclose(found.contributions, expected.contributions, atol=1e-9)


EXPLAINER_WITHOUT_KERNELS = """
import sys, joblib, xplain_cli
from xplain_cli.algorithms import cost
{}
# As for a model that is too small to compile for its checks, but not for many single rows.
cost.COMPILING_SECONDS = 0
cost.predict_by_rows_seconds = lambda levels, rows: 0
model, frame = joblib.load("given.pkl")
joblib.dump(xplain_cli.Explainer(model, frame).explain(frame[:1]), "found.pkl")
"""


@pytest.mark.slow
def test_an_explainer_falls_back_if_its_kernels_fail_to_compile(tmp_path):
    frame, target = numbers(rows=100, width=4, decimals=0)
    model = RandomForestRegressor(3, max_depth=4, random_state=0).fit(frame, target)
    joblib.dump((model, frame), tmp_path / "given.pkl")
    python(EXPLAINER_WITHOUT_KERNELS.format(BROKEN["failing"]), tmp_path)
    expected = explain(model, frame[:1], frame)
    assert_array_equal(joblib.load(tmp_path / "found.pkl").contributions, expected.contributions)
