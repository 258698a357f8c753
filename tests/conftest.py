import json
import os
import shlex
import subprocess
import sys
import traceback
import warnings
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import cloudpickle
import joblib
import pytest
import typer
from browser import chromium
from hypothesis import settings
from samples import ROOT

from xplain_cli.cli.main import QUESTIONS, make_app, run

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Starts the slow tests first, so that one worker is not left with a long one at the end."""
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture(autouse=True)
def no_deprecations(monkeypatch):
    """Fails a test if a library gives notice of a change while xplain's code is calling it.

    This goes by the stack, since a warning often names a line in the library itself. It fails after
    the test, since an exception in mid-run could be taken for the model's and lead to a fallback.
    """
    found, show = set(), warnings.showwarning

    def check(message, category, *place):
        if issubclass(category, DeprecationWarning | FutureWarning):
            for frame, line in traceback.walk_stack(sys._getframe()):
                module = frame.f_globals.get("__name__", "")
                if module.startswith("importlib"):  # what a library does on import is not ours
                    break
                if module.startswith("xplain_cli"):
                    found.add(f"{module}:{line}: {category.__name__}: {message}")
                    break
        show(message, category, *place)

    monkeypatch.setattr(warnings, "showwarning", check)
    yield
    assert not found, "\n".join(sorted(found))


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Keeps the tests away from the user's cache and active environment."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XPLAIN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("VIRTUAL_ENV", raising=False)
        patch.delenv("CONDA_PREFIX", raising=False)
        yield


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def records(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def json(self):
        (record,) = self.records
        return record

    @property
    def predictions(self):
        return [record["prediction"] for record in self.records]

    def fails(self, *words, status=1):
        """One line on standard error that holds these words, and no answer."""
        assert (self.status, self.out) == (status, ""), self.err
        last = self.err.partition("\nTry")[0].splitlines()[-1]
        assert last.startswith("Error: ") and "Traceback" not in self.err
        assert "Unexpected" not in last
        assert all(word in last for word in words), last
        return True

    @property
    def suggestions(self):
        """The arguments of each command that the error offers, as a shell would split them."""
        lines = self.err.partition("\nTry")[2].splitlines()[1:]
        return [shlex.split(line)[1:] for line in lines]


@cache
def parser_for(commands):
    """Typer builds its parser at every call, which takes an eighth of a typical test's run."""
    return typer.main.get_command(make_app(commands))


@pytest.fixture
def xplain(capfd, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "xplain_cli.cli.main.make_app", lambda words: parser_for(frozenset(QUESTIONS) & set(words))
    )
    # A run of over three seconds logs its progress, so on a busy machine its messages would differ.
    monkeypatch.setattr("xplain_cli.cli.streams.time", SimpleNamespace(monotonic=lambda: 0.0))

    def call(*arguments):
        capfd.readouterr()
        return Outcome(run([str(argument) for argument in arguments]), *capfd.readouterr())

    return call


@pytest.fixture
def in_a_terminal(xplain, monkeypatch):
    """What a terminal with no colour is sent."""

    def call(*arguments, columns="80"):
        with monkeypatch.context() as patch:
            patch.setattr(os, "isatty", lambda descriptor: descriptor == 1)
            patch.setenv("COLUMNS", columns)
            patch.setenv("NO_COLOR", "1")
            return xplain(*arguments).out

    return call


@pytest.fixture
def fresh_xplain(tmp_path):
    """Runs the command in a process of its own."""

    def call(*arguments, **settings):
        command = [sys.executable, "-m", "xplain_cli", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, cwd=tmp_path, timeout=200, **settings)
        return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())

    return call


@pytest.fixture
def save(tmp_path):
    """Saves a model, and perhaps a table, and returns their paths."""

    def call(model, table=None, name="model", by_value=False):
        path, data = tmp_path / f"{name}.pkl", tmp_path / "data.csv"
        if by_value:
            path.write_bytes(cloudpickle.dumps(model))
        else:
            joblib.dump(model, path)
        if table is None:
            return path
        if isinstance(table, str | bytes):
            data.write_bytes(table.encode() if isinstance(table, str) else table)
        else:
            table.to_csv(data, index=False)
        return path, data

    return call


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folder of sample models."""
    folder = tmp_path_factory.mktemp("samples") / "models"
    subprocess.run([sys.executable, ROOT / "scripts/train_samples.py", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def browser():
    """One Chromium for a module. Playwright allows only one event loop at a time."""
    with chromium() as running:
        yield running
