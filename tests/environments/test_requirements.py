"""A requirements file gives what pip would install from it. These tests use only local indexes."""

import hashlib
import os
import zipfile
from pathlib import Path

import pytest

from xplain_cli.core.errors import XplainError
from xplain_cli.environments.from_requirements import environment_from
from xplain_cli.models.loaders.needs import Requirements

pytestmark = pytest.mark.filterwarnings("ignore:Fetching")


def wheel(folder, name, version, requires=(), origin=""):
    """Writes a wheel whose module says where it came from."""
    stem = f"{name.replace('-', '_')}-{version}"
    path = Path(folder, f"{stem}-py3-none-any.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {line}" for line in requires]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name.replace('-', '_')}.py", origin)
        archive.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata))
        archive.writestr(
            f"{stem}.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        )
        archive.writestr(f"{stem}.dist-info/RECORD", "")
    return path


def publish(index, name, *versions, requires=()):
    """Adds releases to an index in a folder, and returns its address."""
    folder = Path(index, name)
    for version in versions:
        wheel(folder, name, version, requires, origin=index)
    links = [f'<a href="{path.name}">{path.name}</a>' for path in folder.glob("*.whl")]
    (folder / "index.html").write_text("\n".join(links))
    return Path(index).absolute().as_uri()


@pytest.fixture(autouse=True)
def default_index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", publish("default", "features", "1.0", "2.0"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "downloads"))
    monkeypatch.setenv("XPLAIN_CACHE_DIR", str(tmp_path / "cache"))


def built(*lines, name="requirements.txt", **saved):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join(lines))
    needs = Requirements({key.replace("_", "-"): version for key, version in saved.items()})
    return environment_from(Path(name), needs)


def origin(environment):
    return next(Path(environment.prefix).rglob("features.py")).read_text()


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "PIP_EXTRA_INDEX_URL"])
def test_the_files_index_replaces_those_of_the_settings(monkeypatch, variable):
    monkeypatch.setenv(variable, os.environ["PIP_INDEX_URL"])
    environment = built(f"--index-url {publish('private', 'features', '1.0')}", "features")
    assert (environment.versions["features"], origin(environment)) == ("1.0", "private")


def test_the_best_version_is_taken_from_all_indexes():
    publish("private", "features", "1.5")
    extra = publish("private", "scoring", "0.1")
    versions = built(f"--extra-index-url {extra}", "features", "scoring").versions
    assert (versions["features"], versions["scoring"]) == ("2.0", "0.1")


def test_a_projects_own_settings_for_uv_do_not_apply(monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    Path("uv.toml").write_text(
        f'index-url = "{publish("other", "features", "9.0")}"\nno-index = true'
    )
    assert built("features").versions["features"] == "2.0"


@pytest.mark.parametrize("folder", ["project/wheels", "wheels"])
def test_links_are_found_from_the_files_folder_or_else_the_users(folder):
    wheel(folder, "scoring", "0.3")
    Path("project").mkdir(exist_ok=True)
    Path("project/base.txt").write_text("-f absent\n--find-links wheels")
    lines = ["--no-index", "-r base.txt", "scoring"]
    assert built(*lines, name="project/requirements.txt").versions["scoring"] == "0.3"


def test_a_wheel_that_is_built_again_is_installed_again():
    path = wheel("dist", "features", "3.0", origin="first")
    assert origin(built(f"./{path}", name="lists/all.txt")) == "first"
    wheel("dist", "features", "3.0", origin="second")
    assert origin(built(f"./{path}", name="lists/all.txt")) == "second"


@pytest.mark.slow
def test_hashes_are_checked():
    digest = hashlib.sha256(next(Path("default/features").glob("*1.0*")).read_bytes()).hexdigest()
    assert built(f"features==1.0 \\\n    --hash=sha256:{digest}").versions["features"] == "1.0"
    with pytest.raises(XplainError, match="Hash mismatch"):
        built(f"features==1.0 --hash=sha256:{digest[::-1]}")
    publish("default", "scoring", "0.1")
    with pytest.raises(XplainError, match="must have a hash"):
        built(f"features==1.0 --hash=sha256:{digest}", "scoring==0.1")


@pytest.mark.parametrize(
    ("line", "version"),
    [("joblib~=1.4", "1.9"), ("joblib==1.*", "1.9"), ("joblib~=1.4.0", "1.4.2")],
)
def test_a_range_gives_its_latest_version(line, version):
    publish("default", "joblib", "1.0", "1.4.0", "1.4.2", "1.9", "2.0")
    assert built(line).versions["joblib"] == version


@pytest.mark.slow
def test_the_models_version_is_taken_only_where_the_file_allows_it():
    publish("default", "scikit-learn", "1.3.1", "1.3.2", "1.6.0", requires=["numpy"])
    publish("default", "numpy", "1.26.4", "2.1.0")
    for line, version in [("scikit-learn~=1.3", "1.3.2"), ("scikit-learn==1.3.1", "1.3.1")]:
        versions = built(line, scikit_learn="1.3.2").versions
        assert (versions["scikit-learn"], versions["numpy"]) == (version, "1.26.4")
    assert built("scikit-learn==1.3.1").versions["numpy"] == "1.26.4"
    assert built("scikit-learn==1.3.1", "numpy>2").versions["numpy"] == "2.1.0"


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["-r ", "--constraint="])
def test_an_edit_to_an_included_file_gives_a_new_environment(flag):
    Path("lists").mkdir()
    Path("lists/all.txt").write_text(f"{flag}base.txt  # the pins")
    Path("lists/base.txt").write_text("features==1.0")
    first = built("-r lists/all.txt", "features")
    assert first.versions["features"] == "1.0"
    assert built("-r lists/all.txt", "features").prefix == first.prefix
    Path("lists/base.txt").write_text("features==2.0")
    assert built("-r lists/all.txt", "features").versions["features"] == "2.0"


@pytest.mark.slow
def test_a_file_that_cannot_be_met_is_named_and_leaves_nothing():
    with pytest.raises(XplainError, match=r"requirements\.txt lists cannot be installed.*features"):
        built("features==7")
    assert not any(Path("cache").iterdir())
