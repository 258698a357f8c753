"""The old name of `runtime.sampling_rows`."""

from xplain_cli.runtime.passes import Choice
from xplain_cli.runtime.sampling_rows import choose_rows

__all__ = ["Choice", "choose_rows"]
