"""Threads and worker processes."""

import importlib
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from multiprocessing.connection import Connection

import pytest
import sklearn
from numpy.testing import assert_array_equal
from samples import Formula, numbers
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from xplain_cli import Explainer, XplainError, explain
from xplain_cli.core import feedback
from xplain_cli.runtime import predicting, processes
from xplain_cli.runtime.executors import Threads


@pytest.fixture
def eager_workers(monkeypatch):
    """Makes worker processes take over after the first task. Returns a list of their starts."""
    start, starts = processes.Processes._start, []

    def start_and_wait(self, context):
        start(self, context)
        starts.append(self._ready.wait(100))

    monkeypatch.setattr(processes.Processes, "_start", start_and_wait)
    monkeypatch.setattr(processes, "_SECONDS_BEFORE_STARTING", -1)
    return starts


@pytest.mark.parametrize("method", [pytest.param("enumerate", marks=pytest.mark.slow), "sample"])
def test_one_row_spread_over_workers_gets_the_same_digits(eager_workers, method):
    frame = numbers(40, 14)[0]
    model = Formula(lambda f: f.x0 * f.x1 * f.x2 + f.prod(axis=1))
    options = {
        "row": 0,
        "method": method,
        "error": 0,
        "max_evals": 10**6 if method == "enumerate" else 10**5,
    }
    alone = explain(model, frame, jobs=1, **options)
    assert_array_equal(explain(model, frame, jobs=2, **options).contributions, alone.contributions)
    assert eager_workers == [True]


def test_a_small_job_starts_no_workers(monkeypatch):
    starts = []
    monkeypatch.setattr(processes.Processes, "_start", starts.append)
    explain(Formula(lambda f: f.prod(axis=1)), numbers(3, 14)[0], row=0, jobs=2)
    assert not starts


def test_work_does_not_run_ahead_of_a_slow_reader():
    taken = []
    results = Threads(2).map(None, lambda _, task: task, (taken.append(n) or n for n in range(100)))
    assert [next(results), next(results)] == [0, 1] and len(taken) <= 4


def test_threads_use_every_place_and_the_caller_counts_as_one():
    lock, busy, seen, together = threading.Lock(), set(), [], threading.Barrier(6, timeout=60)

    def be_busy():
        with lock:
            busy.add(threading.get_ident())
            seen.append(len(busy))
        time.sleep(0.005)
        with lock:
            busy.remove(threading.get_ident())

    def work(_, task):
        if task < 6:
            together.wait()
        be_busy()

    with closing(Threads(6)) as threads:
        for _ in threads.map(None, work, range(40)):
            be_busy()
    assert len(seen) == 80 and max(seen) <= 6


@pytest.mark.parametrize("kind", [Threads, processes.Processes])
def test_settings_go_to_workers_and_notices_come_back(kind, eager_workers):
    def work(_, task):
        if task == 2:
            feedback.notice("Something is amiss.")
        return sklearn.get_config()["transform_output"], (os.getpid(), threading.get_ident())

    with closing(kind(2)) as workers, sklearn.config_context(transform_output="pandas"):
        with pytest.warns(UserWarning, match="amiss"):
            *_, (setting, place) = workers.map("context", work, range(3))
        assert setting == "pandas" and place != (os.getpid(), threading.get_ident())


def test_a_pipeline_that_needs_pandas_output_works_in_threads():
    frame, target = numbers(60)
    by_name = make_column_transformer(("passthrough", ["x0", "x2"]))
    with sklearn.config_context(transform_output="pandas"):
        trees = GradientBoostingRegressor(n_estimators=5)
        model = make_pipeline(SimpleImputer(), by_name, trees).fit(frame, target)
        assert_array_equal(explain(model, frame, jobs=2).prediction, model.predict(frame))


@pytest.mark.parametrize("row", [None, 0])
@pytest.mark.slow
def test_a_module_edited_before_workers_start_is_refused(eager_workers, tmp_path, monkeypatch, row):
    module = tmp_path / f"edited_{row}.py"
    module.write_text("def score(frame): return frame.prod(axis=1)")
    monkeypatch.syspath_prepend(tmp_path)
    model = Formula(importlib.import_module(module.stem).score)
    module.write_text("def score(frame): return 1.01 * frame.prod(axis=1)")
    with pytest.raises(XplainError, match="other predictions in a worker"):
        explain(model, numbers(40, 14)[0], row=row, method="enumerate", jobs=2)


@pytest.mark.slow
def test_a_gap_is_predicted_in_workers_and_gets_the_same_digits(eager_workers, monkeypatch):
    monkeypatch.setattr(predicting, "_ROWS_FOR_UNKNOWN_CODE", 30)
    frame = numbers(100, 4)[0]
    model = Formula(lambda f: f.x0 * f.x1 + f.x2)
    grouped = frame.assign(group=frame.index % 2)
    alone, shared = (
        Explainer(model, frame, jobs=jobs).gap(grouped, by="group", above=0).to_frame()
        for jobs in (1, 2)
    )
    assert eager_workers[0] and alone.equals(shared)


@pytest.mark.slow
def test_predictions_of_an_edited_module_are_refused(eager_workers, tmp_path, monkeypatch):
    monkeypatch.setattr(predicting, "_ROWS_FOR_UNKNOWN_CODE", 30)
    module = tmp_path / "edited_before_scoring.py"
    module.write_text("def score(frame): return frame.x0 * frame.x1 + frame.x2")
    monkeypatch.syspath_prepend(tmp_path)
    model = Formula(importlib.import_module(module.stem).score)
    module.write_text("def score(frame): return frame.x0 * frame.x1 + 1.01 * frame.x2")
    frame = numbers(100, 4)[0]
    table = frame.assign(y=model.predict(frame))
    with pytest.raises(XplainError, match="other predictions in a worker"):
        Explainer(model, frame, jobs=2).accuracy(table, target="y")


@pytest.mark.slow
def test_a_worker_that_dies_while_sending_its_result(eager_workers):
    def work(home, _):
        def send_half(self, content, *_):
            os.write(self.fileno(), content[: len(content) // 2])
            os._exit(9)

        if os.getpid() != home:
            Connection._send = send_half

    with closing(processes.Processes(2)) as workers, pytest.raises(XplainError, match="died"):
        list(workers.map(os.getpid(), work, range(3)))


def test_a_process_follows_a_parent_that_is_not_its_direct_one():
    """As on Windows, where a virtual environment's python.exe is a launcher."""
    parent = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    code = (
        "import time; from xplain_cli.runtime.processes import die_with;"
        f"die_with({parent.pid}); time.sleep(0.5); print('alive', flush=True); time.sleep(100)"
    )
    with parent, subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline().strip() == b"alive"
        parent.kill()
        assert child.wait(60) == 1
