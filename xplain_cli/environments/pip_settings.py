"""pip's settings for the package index, as uv takes them. uv does not read pip's own."""

import configparser
import os
import sys
from contextlib import suppress
from pathlib import Path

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
    """In pip's order, in which a later file overrides an earlier one."""
    get, home = os.environ.get, Path.home()
    if (chosen := get("PIP_CONFIG_FILE")) == os.devnull:
        return []
    system = [*get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep), get("PROGRAMDATA")]
    system += ["/Library/Application Support"]
    user = [home / "Library/Application Support", get("XDG_CONFIG_HOME") or home / ".config"]
    folders = [*(Path(each, "pip") for each in system if each), Path("/etc")]
    if not (chosen and Path(chosen).exists()):
        folders += [home / ".pip", *(Path(e, "pip") for e in (home, *user, get("APPDATA")) if e)]
    folders += [Path(each) for each in (sys.prefix, get("VIRTUAL_ENV")) if each]
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    return [folder / name for folder in folders] + ([Path(chosen)] if chosen else [])


def _settings() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):
        parser.read(_files())
    sections = [parser[name] for name in ("global", "install") if name in parser]
    found = {key.replace("_", "-"): value for each in sections for key, value in each.items()}
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            found[name[4:].lower().replace("_", "-")] = value
    return found


def for_uv() -> tuple[dict[str, str], list[str]]:
    """Variables and flags. Addresses go in variables, since they may hold a password."""
    settings, variables = _settings(), dict(os.environ)
    has_own_index = "UV_DEFAULT_INDEX" in variables
    for key, name in _AS_UV.items():
        values = settings.get(key, "").split()
        if key in ("find-links", "extra-index-url"):  # pip passes over a folder that is not there.
            values = [v for v in values if "://" in (p := v.removeprefix("file://")) or _exists(p)]
        if values and not (key == "index-url" and has_own_index):
            variables.setdefault(name, ("," if key == "find-links" else " ").join(values))
    if "UV_EXTRA_INDEX_URL" in variables.keys() - os.environ.keys():
        variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")  # pip's way with several
    no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return variables, ["--no-index"] * no_index


def _exists(path: str) -> bool:
    return Path(path).expanduser().exists()
