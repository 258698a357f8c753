"""Real processes: stopped in every way, resumed, and spread over workers."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import cloudpickle
import distributed
import pandas as pd
import psutil
import pytest
from long_runs import BATCH, ROWS, SCRIPT, Running, prepare, wait_for


@pytest.fixture(scope="module")
def unbroken_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("unbroken")


@pytest.fixture
def unbroken(folder, unbroken_folder, xplain):
    """The output of a run on one core that nothing disturbed, by file name. Each is made once."""

    def output(name):
        path = unbroken_folder / name
        if not path.exists():
            assert xplain(*BATCH, "--jobs", 1, "-o", path).status == 0
        return path

    return output


@pytest.fixture
def folder(tmp_path):
    prepare(tmp_path)
    yield tmp_path
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "resource_tracker" not in " ".join(child.cmdline()):
                child.kill()


@pytest.fixture
def resumes_to_the_same_bytes(folder, unbroken, xplain):
    """The resumed run cuts its chunks elsewhere than the stopped one did."""

    def check(name="out.csv"):
        found = xplain(*BATCH, "-o", name, "--resume", "--jobs", 2)
        assert found.status == 0 and "Resuming after" in found.err, found.err
        assert not list(folder.glob("*.partial"))
        if name.endswith(".parquet"):
            return pd.read_parquet(folder / name).equals(pd.read_parquet(unbroken(name)))
        return (folder / name).read_bytes() == unbroken(name).read_bytes()

    return check


def kill_after(folder, rows):
    run = Running(folder)
    run.hold_after(rows)
    run.process.kill()
    run.end()


def with_workers_busy(folder):
    """A run held while its workers, and not the first process, have the chunks."""
    run = Running(folder, "--jobs", 2)
    run.hold_after(1)
    time.sleep(1.1)  # Work that has dragged on for a second starts the workers.
    run.release()
    run.hold_after(run.saved_rows() + 6)
    while not run.busy_workers():
        time.sleep(0.5)
        run.release()
        run.hold_after(run.saved_rows() + 1)
        time.sleep(0.2)
    return run


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
@pytest.mark.slow
def test_killed_at_several_points_and_resumed(folder, resumes_to_the_same_bytes, name):
    (folder / name).write_text("older")
    for rows in (1, ROWS // 3, 2 * ROWS // 3) if name == "out.csv" else (ROWS // 2,):
        run = Running(folder, "--resume", output=name)
        run.hold_after(rows)
        run.process.kill()
        run.end()
        assert (folder / name).read_text() == "older"
        with (folder / f"{name}.partial/rows").open("ab") as file:
            file.write(b"half a line, as if killed while wri")
    assert resumes_to_the_same_bytes(name)


@pytest.mark.parametrize(
    ("stop", "status", "words"),
    [
        (lambda run: os.killpg(run.process.pid, signal.SIGINT), 130, "Interrupted"),
        (lambda run: run.process.terminate(), 143, "SIGTERM"),
        (lambda run: os.kill(run.busy_workers()[0], signal.SIGKILL), 1, "worker process died"),
        (lambda run: os.kill(run.busy_workers()[0], signal.SIGSEGV), 1, "worker process died"),
        (lambda run: run.process.kill(), -9, ""),
    ],
    ids=["Ctrl-C", "SIGTERM", "worker killed", "worker crashed", "SIGKILL"],
)
@pytest.mark.slow
def test_each_way_of_stopping_leaves_no_process_and_loses_no_work(
    folder, resumes_to_the_same_bytes, stop, status, words
):
    run = with_workers_busy(folder)
    stop(run)
    found, err = run.end()
    assert found == status and words in err and ("--resume" in err or not words), err
    assert not (folder / "out.csv").exists()
    assert resumes_to_the_same_bytes()


@pytest.mark.slow
def test_ctrl_c_reaches_a_model_that_runs_in_a_child_process(folder):
    """A cloudpickle does. Only the parent is signalled here, and it may not pass SIGINT on."""
    code = {"__name__": "slow"}
    exec(SCRIPT, code)
    (folder / "model.pkl").write_bytes(cloudpickle.dumps(code["Slow"](str(folder))))
    run = Running(folder, "--jobs", 1)
    run.hold_after(1)
    assert run.busy_workers()
    run.process.send_signal(signal.SIGINT)
    status, err = run.end()
    assert status == 130 and "--resume" in err, err


@pytest.mark.slow
def test_a_full_disk(folder, resumes_to_the_same_bytes):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))

    status, err = Running(folder, preexec_fn=small_disk).end()
    assert status == 1 and "no room" in err and "--resume" in err, err
    assert resumes_to_the_same_bytes()


@pytest.mark.slow
def test_two_runs_aimed_at_one_output(folder, unbroken, xplain):
    run = with_workers_busy(folder)
    family = [psutil.Process(run.process.pid), *psutil.Process(run.process.pid).children(True)]
    assert not [each for process in family for each in process.net_connections("inet")]
    assert xplain(*BATCH, "-o", "out.csv").fails("Another run")
    run.release()
    assert run.end()[0] == 0
    assert (folder / "out.csv").read_bytes() == unbroken("out.csv").read_bytes()


@pytest.mark.slow
def test_resume_is_refused_if_anything_but_a_version_changed(
    folder, resumes_to_the_same_bytes, xplain
):
    kill_after(folder, 5)
    resume = (*BATCH, "-o", "out.csv", "--resume")
    assert xplain(*resume, "--seed", 1).fails("--seed changed")
    state = "out.csv.partial/state.json"
    assert json.loads((folder / state).read_text())["format"] == 1
    for name, old, new, words in (
        ("data.csv", b"0.1", b"0.2", "data file changed"),
        ("model.pkl", b"Slow", b"Slow", None),
        ("slow.py", b"/ 3", b"/ 4", "import 1 file changed"),
        (state, b'"seed":', b'"later":1,"seed":', "later version"),
        (state, b'"format":1', b'"format":2', "format 2"),
    ):
        before = (folder / name).read_bytes()
        (folder / name).write_bytes(before.replace(old, new) if words else before + b" ")
        assert xplain(*resume).fails(words or "model file changed")
        (folder / name).write_bytes(before)
    older = (folder / state).read_text().replace('"xplain":"', '"xplain":"0.')
    (folder / state).write_text(older.replace('"numpy":"', '"numpy":"0.'))
    assert resumes_to_the_same_bytes()


@pytest.mark.slow
def test_resume_is_refused_if_a_module_that_the_model_imports_was_edited(folder, fresh_xplain):
    module = folder / "shape.py"
    module.write_text("def squash(x): return x / (1 + abs(x))")
    script = (folder / "slow.py").read_text().replace("np.tanh", "__import__('shape').squash")
    (folder / "slow.py").write_text(script)
    kill_after(folder, 5)
    saved = (folder / "out.csv.partial/state.json").read_bytes()
    module.write_text("def squash(x): return x / (1.01 + abs(x))")
    assert fresh_xplain(*BATCH, "-o", "out.csv", "--resume").fails("shape.py changed")
    assert (folder / "out.csv.partial/state.json").read_bytes() == saved


@pytest.mark.slow
def test_damaged_work_is_redone_and_not_trusted(folder, unbroken, xplain):
    kill_after(folder, 5)
    rows = folder / "out.csv.partial/rows"
    rows.write_bytes(rows.read_bytes().replace(b"0.1", b"0.2"))
    assert "damaged" in xplain(*BATCH, "-o", "out.csv", "--resume").err
    assert (folder / "out.csv").read_bytes() == unbroken("out.csv").read_bytes()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_cluster(place, workers, **environment):
    """On loopback, in a folder that holds neither the model nor its code."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *local]
        return subprocess.Popen(
            command, cwd=place, stderr=subprocess.DEVNULL, env=os.environ | environment
        )

    scheduler = start("scheduler", "--port", str(port))
    started = [start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(workers)]
    with distributed.Client(address, timeout=100) as client:
        client.wait_for_workers(workers, timeout=100)
    return address, scheduler, started


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_and_then_its_scheduler(
    folder, unbroken, resumes_to_the_same_bytes, tmp_path_factory
):
    address, scheduler, workers = start_cluster(tmp_path_factory.mktemp("cluster"), 2, SLOW="1")
    run = Running(folder, "--scheduler", address)
    wait_for(lambda: len(run.busy_workers()) == 2 or run.process.poll() is not None)
    run.hold_after(1)
    workers[0].kill()
    run.release()
    status, err = run.end()
    assert status == 0, err
    assert (folder / "out.csv").read_bytes() == unbroken("out.csv").read_bytes()
    run = Running(folder, "--scheduler", address)
    run.hold_after(5)
    scheduler.kill()
    status, err = run.end()
    assert status == 1 and "scheduler" in err, err
    assert resumes_to_the_same_bytes()


@pytest.mark.slow
def test_a_dask_worker_with_another_library_version(folder, fresh_xplain, tmp_path_factory):
    place = tmp_path_factory.mktemp("cluster")
    (place / "sitecustomize.py").write_text("import scipy; scipy.__version__ = '1.11.99'")
    address, *_ = start_cluster(place, 1, PYTHONPATH=str(place))
    assert fresh_xplain(*BATCH, "--scheduler", address).fails("scipy 1.11.99")


def test_a_scheduler_that_is_not_there(folder, xplain, monkeypatch):
    monkeypatch.setattr("xplain_cli.runtime.cluster._CONNECT_SECONDS", 0.5)
    assert xplain(*BATCH, "--scheduler", f"tcp://127.0.0.1:{free_port()}").fails("dask scheduler")
    assert xplain(*BATCH, "--scheduler", "nonsense://").fails("tcp://HOST:PORT", status=2)
