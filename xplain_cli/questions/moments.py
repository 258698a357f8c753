"""The old name of `core.moments`."""

from xplain_cli.core.moments import RunningMean

__all__ = ["RunningMean"]
