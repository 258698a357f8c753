"""Each entry in the registry of libraries is whole, and the lists that come from it agree."""

import pickle
import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from xplain_cli.models import libraries
from xplain_cli.models.adapters.base import Adapter
from xplain_cli.models.libraries import FORMATS, LIBRARIES, loaded_versions, resolve
from xplain_cli.models.loaders.needs import CORE, needs_of, package, release
from xplain_cli.models.loaders.recognition import _NOT_READ

each_library = pytest.mark.parametrize("library", LIBRARIES, ids=lambda library: library.module)


@each_library
def test_a_library_states_all_that_its_other_facts_need(library):
    assert library.title and library.module.isidentifier()
    assert library.package == package(library.package)
    is_found_in_files = library.sign_in_pickle or library.formats
    assert is_found_in_files or library.package in CORE
    if library.adapted_classes or library.mlflow_flavour:
        assert library.adapter
    if library.adapter:
        assert library.affects_predictions
    if library.misreads_later_files:
        assert library.read_version
    for rule in library.incompatibilities:
        assert release(rule.before) > (0, 0, 0) and set(rule.caps) <= set(CORE)
    for form in library.formats:
        assert (form.start is None) != (form.member is None)
        assert form.start is None or not re.match(form.start, pickle.dumps(LinearRegression()))
        assert form.suffixes and all(suffix.startswith(".") for suffix in form.suffixes)
        assert form.loader is None or (callable(resolve(form.loader)) and library.adapter)
        assert form.name not in _NOT_READ


@pytest.fixture(scope="module")
def distributions():
    return packages_distributions()


@pytest.mark.slow
@each_library
def test_an_installed_library_has_the_package_version_and_adapter_stated(
    library, distributions, monkeypatch
):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")  # as the loader of ONNX files does
    pytest.importorskip(library.module)
    assert library.package in map(package, distributions[library.module])
    assert (library.module in loaded_versions()) == library.affects_predictions
    if library.adapter:
        assert issubclass(resolve(library.adapter), Adapter)


def test_no_two_libraries_share_a_name():
    assert len(libraries.BY_MODULE) == len(libraries.BY_PACKAGE) == len(LIBRARIES)
    assert len(FORMATS) == sum(len(library.formats) for library in LIBRARIES)


def test_the_docs_name_every_library_that_xplain_may_install():
    page = (Path(__file__).parents[2] / "docs/environments.md").read_text("utf-8")
    listed = page.partition("xplain installs only")[2].partition("\n\n")[0]
    assert all(library.title in listed or library.package in listed for library in LIBRARIES)


def test_the_registry_and_the_choice_of_an_environment_import_nothing_heavy():
    code = "import sys, xplain_cli.environments.choosing; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert libraries.__name__ in modules
    assert not modules & {"numpy", "pandas", *libraries.BY_MODULE}


def test_a_script_needs_the_package_that_gives_each_module_that_it_imports(tmp_path):
    script = tmp_path / "score.py"
    script.write_text("import imblearn\nfrom interpret.glassbox import x\nimport feature_engine\n")
    assert set(needs_of([script]).saved) == {"imbalanced-learn", "interpret-core", "feature-engine"}


def test_a_module_beside_a_script_is_not_taken_for_the_library_of_that_name(tmp_path, monkeypatch):
    script = tmp_path / "score.py"
    script.write_text("import interpret\n")
    (tmp_path / "interpret.py").touch()
    assert not needs_of([script]).saved
    monkeypatch.setitem(sys.modules, "interpret", ModuleType("interpret"))
    assert "interpret" not in loaded_versions()


@pytest.mark.parametrize("order", [1, -1])
def test_the_newest_of_several_files_sets_the_floor(tmp_path, order):
    paths = [tmp_path / "old.pkl", tmp_path / "new.pkl"]
    for path, major in zip(paths, (4, 5), strict=True):
        path.write_bytes(pickle.dumps(["lightgbm.basic", f"tree\nversion=v{major}\n"]))
    assert needs_of(paths[::order]).floors == {"lightgbm": "5"}


@pytest.mark.slow
def test_the_library_of_a_step_is_recorded_with_the_results(xplain, save):
    encoders = pytest.importorskip("category_encoders")
    frame = pd.DataFrame({"size": np.arange(30.0), "town": ["a", "b", "c"] * 10})
    model = make_pipeline(encoders.OrdinalEncoder(), LinearRegression()).fit(frame, frame["size"])
    files = save(model, frame)
    assert xplain("report", *files, "--rows", 5, "-o", "page.html").status == 0
    assert re.search(
        f"category_encoders.{{1,20}}{encoders.__version__}",
        Path("page.html").read_text("utf-8"),
        re.DOTALL,
    )


def test_inspect_gives_the_version_of_a_package_that_is_not_named_as_its_module(xplain, save):
    pytest.importorskip("interpret")
    frame = pd.DataFrame({"size": np.arange(30.0)})
    files = save(LinearRegression().fit(frame, frame["size"]), frame)
    versions = xplain("inspect", *files, "--json").json["environment"]["versions"]
    assert versions["interpret-core"] == import_module("interpret").__version__
