"""Read from a file's bytes which version of its library saved it, without running any of it."""

import re
from dataclasses import dataclass

# XGBoost's three numbers: as bytes in two forms of its binary JSON, or as text.
_XGBOOST = re.compile(
    rb"version(?:\[#L\0{7}\x03i(.)i(.)i(.)"
    rb"|\[\$?.#L\0{7}\x03(.)(.)(.)"
    rb'|":\s*\[\s*(?P<text>\d+),\s*(\d+),\s*(\d+))',
    re.DOTALL,
)
# The start of LightGBM's text form. JSON has its line break escaped.
_LIGHTGBM = re.compile(rb"tree(?:\r?\n|\\n)version=v(\d)")


@dataclass(frozen=True)
class SavedVersion:
    """The versions of a library that can read a file. An empty field sets no limit."""

    exact: str = ""  # It must match in its first two numbers.
    floor: str = ""
    cap: str = ""  # the first version that will not do


def of_xgboost(content: bytes, is_pickle: bool) -> SavedVersion:
    """The versions of XGBoost that can read a file with this content.

    A pickle needs the release that saved it. Later releases read XGBoost's own format.
    """
    match = _XGBOOST.search(content)
    if match is None:
        return SavedVersion()
    groups = [group for group in match.groups() if group]
    numbers = [group.decode() if match["text"] else str(group[0]) for group in groups]
    if is_pickle:
        return SavedVersion(exact=".".join(numbers))
    return SavedVersion(floor=".".join(numbers[:2]))


def of_lightgbm(content: bytes, is_pickle: bool) -> SavedVersion:
    """The versions of LightGBM that can read a file with this content.

    LightGBM writes only its major version. Version 4 reads older files, but not pickles.
    """
    match = _LIGHTGBM.search(content)
    if match is None:
        return SavedVersion()
    major = match[1].decode()
    if int(major) >= 4:
        return SavedVersion(floor=major)
    return SavedVersion(floor=major, cap="4") if is_pickle else SavedVersion()
