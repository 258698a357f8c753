"""The one way in which a model's own code is run."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import joblib
import numpy as np

from xplain_cli.errors import ModelError, XplainError, describe

_ONE_CALL_AT_A_TIME = threading.RLock()  # A model need not be safe to call from two threads.


@contextmanager
def model_code() -> Iterator[None]:
    """Run the model's own code. Its warnings would repeat for every block, so they are muted."""
    try:
        with (
            _ONE_CALL_AT_A_TIME,
            joblib.parallel_backend("sequential"),  # xplain shares out the cores itself
            warnings.catch_warnings(),
            np.errstate(all="ignore"),
        ):
            warnings.simplefilter("ignore")
            yield
    except (XplainError, MemoryError):
        raise
    except SystemExit as error:
        raise ModelError(f"The model called sys.exit({error.code!r})") from error
    except Exception as error:
        raise ModelError(f"The model raised {describe(error)}") from error
