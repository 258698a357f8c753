"""When the kernels are compiled, and what happens to their cache."""

import os
import subprocess
import sys

import joblib
import lightgbm
import xgboost
from numpy.testing import assert_array_equal
from samples import mixed, thirds, with_categories

from xplain_cli import explain
from xplain_cli.algorithms import compiling  # noqa: F401 - This process uses the kernels.

ALONE = """
import sys, joblib, xplain_cli
models, frame = joblib.load("given.pkl")
options = {"method": "sample", "background_size": 150}
found = [xplain_cli.explain(model, frame[:2], frame, **options) for model in models]
assert "numba" not in sys.modules
joblib.dump(found, "found.pkl")
"""
KERNEL = """
import numpy as np
from xplain_cli.algorithms.link.kernel import accumulate
accumulate(walks := np.ones((1, 3, 1), np.float32))
print(walks.max(), len(accumulate.stats.cache_hits))
"""


def python(code, folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().split()


def test_a_few_rows_get_the_kernels_digits_without_the_compiler(tmp_path):
    frame, target = mixed()
    frame = with_categories(frame)
    vector_leaves = {"multi_strategy": "multi_output_tree", "n_estimators": 6}
    models = [
        xgboost.XGBClassifier(n_estimators=30, enable_categorical=True).fit(frame, target > 1),
        lightgbm.LGBMClassifier(n_estimators=8, min_data_per_group=2, verbose=-1).fit(
            frame, thirds(target)
        ),
        xgboost.XGBClassifier(**vector_leaves).fit(frame.iloc[:, :4], thirds(target)),
    ]
    joblib.dump((models, frame), tmp_path / "given.pkl")
    python(ALONE, tmp_path)
    for model, alone in zip(models, joblib.load(tmp_path / "found.pkl"), strict=True):
        batch = explain(model, frame[:80], frame, method="sample", background_size=150)
        for name in ("contributions", "std_errors", "background_errors"):
            assert_array_equal(getattr(alone, name), getattr(batch, name)[:2])


def test_a_damaged_cache_is_compiled_again_and_mended(tmp_path):
    assert python(KERNEL, tmp_path) == ["3.0", "0"]
    for path in (tmp_path / "cache").rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:20])
    assert python(KERNEL, tmp_path) == ["3.0", "0"]
    assert python(KERNEL, tmp_path) == ["3.0", "1"]


def test_a_cached_kernel_goes_by_the_source_of_its_helpers(tmp_path):
    changed = "import xplain_cli.algorithms.kernel_cache as k; k.source_digest = lambda: 'other'"
    python(KERNEL, tmp_path)
    assert python(changed + KERNEL, tmp_path) == ["3.0", "0"]
