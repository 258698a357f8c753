"""pip's settings for the package index, as uv takes them. uv does not read pip's own."""

import configparser
import os
import sys
from contextlib import suppress
from pathlib import Path

# For each of pip's settings, the environment variable that gives it to uv.
_AS_UV = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


def _files() -> list[Path]:
    """The paths where pip looks for its settings. A later file overrides an earlier one."""
    get = os.environ.get
    home = Path.home()
    chosen = get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []

    system = [*get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep), get("PROGRAMDATA")]
    system += ["/Library/Application Support"]
    folders = [Path(parent, "pip") for parent in system if parent]
    folders.append(Path("/etc"))
    if not (chosen and Path(chosen).exists()):  # A chosen file replaces the user's own.
        user = [home / "Library/Application Support", get("XDG_CONFIG_HOME") or home / ".config"]
        folders.append(home / ".pip")
        folders += [Path(parent, "pip") for parent in (home, *user, get("APPDATA")) if parent]
    folders += [Path(prefix) for prefix in (sys.prefix, get("VIRTUAL_ENV")) if prefix]

    name = "pip.ini" if os.name == "nt" else "pip.conf"
    files = [folder / name for folder in folders]
    if chosen:
        files.append(Path(chosen))
    return files


def _settings() -> dict[str, str]:
    """pip's settings by their long names, from its files and then from PIP_ variables."""
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):
        parser.read(_files())
    sections = [parser[name] for name in ("global", "install") if name in parser]
    settings = {
        key.replace("_", "-"): value for section in sections for key, value in section.items()
    }
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            settings[name.removeprefix("PIP_").lower().replace("_", "-")] = value
    return settings


def for_uv() -> tuple[dict[str, str], list[str]]:
    """The environment variables and flags under which uv uses the index that pip would.

    Addresses go in variables, since they may hold a password.
    """
    settings = _settings()
    variables = dict(os.environ)
    has_own_index = "UV_DEFAULT_INDEX" in variables
    for key, name in _AS_UV.items():
        values = settings.get(key, "").split()
        if key in ("find-links", "extra-index-url"):  # pip passes over a folder that is not there.
            values = list(filter(_is_remote_or_exists, values))
        if values and not (key == "index-url" and has_own_index):
            variables.setdefault(name, ("," if key == "find-links" else " ").join(values))
    if "UV_EXTRA_INDEX_URL" in variables.keys() - os.environ.keys():
        variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")  # pip's way with several
    no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return variables, ["--no-index"] if no_index else []


def _is_remote_or_exists(location: str) -> bool:
    path = location.removeprefix("file://")
    return "://" in path or Path(path).expanduser().exists()
