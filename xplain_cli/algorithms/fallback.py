"""What happens when a fast path fails: the user is told, and the work is done again without it."""

from collections.abc import Callable
from typing import TypeVar

from xplain_cli.algorithms import kernels
from xplain_cli.core.feedback import notice
from xplain_cli.models.trees import UnsupportedModel

Form = TypeVar("Form")
Answer = TypeVar("Answer")


def with_fallback(work: Callable[[Form | None], Answer], form: Form | None) -> Answer:
    """Return `work(form)`, or `work(None)` if the model's form fails a check.

    If a kernel cannot be compiled, the kernels are switched off and the work starts again. So
    `work` may be called up to three times, and must leave nothing behind when it raises.
    """
    has_kernels_failed = False
    while True:
        try:
            return work(form)
        except UnsupportedModel as reason:
            if form is None:
                raise
            report_fallback(reason)
            form = None
        except Exception as error:
            if has_kernels_failed or not kernels.is_compiler_error(error):
                raise
            kernels.switch_off(error)
            has_kernels_failed = True


def report_fallback(reason: UnsupportedModel) -> None:
    notice(f"This model needs a general method, which is slower, because {reason}.")
