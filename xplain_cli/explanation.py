"""The public result of `explain`: its records, and the ways to show and export them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from xplain_cli.core.errors import require
from xplain_cli.core.options import Options
from xplain_cli.core.records import Records
from xplain_cli.questions.explain import display
from xplain_cli.questions.explain.run import as_result
from xplain_cli.questions.summary import display as summary_display
from xplain_cli.questions.summary.answer import summaries_of
from xplain_cli.render.notebook import as_html, showing_progress
from xplain_cli.render.result import Result
from xplain_cli.render.wording import DEFAULT_TOP

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Explanation(Records):
    """Shapley values for n records and p features.

    A record is one row and class. In each, `baseline` plus the `contributions` is `prediction`.
    Index it by position: `result[0]`, `result[:10]` or `result[result.prediction > 0.5]`.

    Attributes:
        features: The p names, in the model's order.
        contributions, std_errors, background_errors: Arrays (n, p). The standard errors come from
            sampling and from cutting the background, and are 0 where the answer is exact.
        values: A DataFrame (n, p) of the cells as the model got them.
        index: Each record's label in the DataFrame that was explained.
        row, id, class_, prediction, baseline, method, converged, evaluations: Arrays (n,).
        scale: "probability", "value" or "raw".
        reference, background_rows, background_of, seed: What the background was.
    """

    def _repr_html_(self) -> str:
        options = Options(confidence=self._confidence)
        if len(self) == 1:
            return as_result(self, options)._repr_html_()
        return as_html(display.records_table(self, options))

    def plot(self, top: int = DEFAULT_TOP) -> "Figure":
        """A waterfall for one row, or a beeswarm for several, with the `top` largest features."""
        options = Options(confidence=self._confidence)
        if len(np.unique(self.row)) > 1:
            return Result(summaries_of(self), options, summary_display.SUMMARY).plot(top)
        return as_result(self, options).plot(top)

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for shap's own plots.

        It is rows × features for one class, and rows × features × classes for several.
        """
        require("shap", "to_shap()")
        from xplain_cli.questions.explain.shap_export import as_shap

        with showing_progress():
            return as_shap(self)
