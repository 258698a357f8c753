"""What to install for a model, and whether some installed versions will do."""

from collections.abc import Mapping

from xplain_cli.models.libraries import LIBRARIES, Incompatibility
from xplain_cli.models.loaders.needs import Requirements, release

# Old wheels do not state the later releases that break them. A cap may bring in the rules that
# follow it, so the packages on which the others are built come last.
_INCOMPATIBILITIES = {
    **{
        library.package: library.incompatibilities
        for library in LIBRARIES
        if library.incompatibilities
    },
    "scikit-learn": (
        Incompatibility("1.2", {"scipy": "1.11"}),
        Incompatibility("1.3", {"pandas": "2"}),
        Incompatibility("1.4.2", {"numpy": "2", "scipy": "1.13"}),
        Incompatibility("1.7", {"numpy": "2.3", "scipy": "1.16"}),
        Incompatibility("1.8", {"pandas": "3"}),
    ),
    "pandas": (Incompatibility("2.2.2", {"numpy": "2"}),),
    "numpy": (Incompatibility("2", {"pandas": "3", "pyarrow": "21"}),),
}


def companions(needs: Requirements, fixed: Mapping[str, str]) -> dict[str, str]:
    """For packages that are not `fixed`, the first version too new to go with those that are."""
    caps = dict(needs.caps)
    for name, rules in _INCOMPATIBILITIES.items():
        for rule in rules:
            if fixed.get(name):
                is_old = release(fixed[name]) < release(rule.before)
            else:
                is_old = name in caps and release(caps[name]) <= release(rule.before)
            if not is_old:
                continue
            for other, cap in rule.caps.items():
                if release(needs.floors.get(other, "")) < release(cap):
                    caps[other] = min(cap, caps.get(other, cap), key=release)
    return {name: cap for name, cap in caps.items() if not fixed.get(name)}


def conflicts(needs: Requirements, installed: Mapping[str, str]) -> list[str]:
    """The packages that are installed in a version that will not do."""
    return [name for name, version in installed.items() if not _will_do(needs, name, version)]


def _will_do(needs: Requirements, name: str, version: str) -> bool:
    saved = needs.saved.get(name)
    if saved and release(saved)[:2] != release(version)[:2]:
        return False
    if name in needs.floors and release(version) < release(needs.floors[name]):
        return False
    return name not in needs.caps or release(version) < release(needs.caps[name])


def specifiers(needs: Requirements, exactly: bool) -> dict[str, str]:
    """A version specifier, such as "==1.3.2" or ">=1.2,<2", for each package that bears on a model.

    Unless `exactly`, a saved version may give way to another patch release.
    """
    fixed = dict(needs.listed) if exactly else dict.fromkeys(needs.listed, "")
    fixed |= {name: version or fixed.get(name, "") for name, version in needs.saved.items()}
    clauses: dict[str, list[str]] = {name: [] for name in (*needs.saved, *needs.floors)}
    for name, version in fixed.items():
        minor = ".".join(version.split(".")[:2])
        if version:
            clauses[name] = [f"=={version}" if exactly else f"=={minor}.*"]
    for name, floor in needs.floors.items():
        clauses[name].append(f">={floor}")
    for name, cap in companions(needs, fixed).items():
        clauses.setdefault(name, []).append(f"<{cap}")
    return {name: ",".join(of_package) for name, of_package in clauses.items()}


def described(needs: Requirements, name: str) -> str:
    """A package with the version that the model needs, in words."""
    if needs.saved.get(name):
        return f"{name} {needs.saved[name]}"
    if name in needs.caps:
        return f"{name} before {needs.caps[name]}"
    return f"{name} {needs.floors[name]} or later" if name in needs.floors else name
