"""The public result of `explain`: its records, and the ways to show and export them."""

from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from xplain_cli.core.errors import UsageError, require
from xplain_cli.core.joining import concatenated
from xplain_cli.core.options import Options
from xplain_cli.core.records import Records
from xplain_cli.questions.explain import display
from xplain_cli.questions.explain.run import as_result
from xplain_cli.questions.summary import display as summary_display
from xplain_cli.questions.summary.explained import dependences_of, summaries_of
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

    @staticmethod
    def concat(parts: Iterable["Explanation"]) -> "Explanation":
        """Join explanations that were made apart, such as one for each fold of a cross-validation.

        Each record keeps its label in `index`, and its own baseline. `row` counts on from one part
        to the next. A feature that only some parts have contributes 0 to the others.
        """
        return as_explanation(concatenated(list(parts)))

    def summary(self, *, feature: str | None = None, color: str | None = None) -> Result[Any]:
        """What drives these records? Like `Explainer.summary`, but it explains nothing again.

        Args:
            feature: Show this one feature's contribution against its value instead.
            color: The feature to colour that by. By default, the one that best accounts for the
                spread.
        """
        if not len(self):
            raise UsageError("This explanation has no records", "pick at least one")
        options = Options(confidence=self._confidence)
        if feature is not None:
            return Result(dependences_of(self, feature, color), options, summary_display.DEPENDENCE)
        if color is not None:
            raise UsageError("color is for the plot of one feature", "give feature too")
        return Result(summaries_of(self), options, summary_display.SUMMARY)

    def plot(
        self,
        top: int = DEFAULT_TOP,
        *,
        feature: str | None = None,
        color: str | None = None,
        ax: Any = None,
    ) -> "Figure":
        """A waterfall for one row, or a beeswarm for several, with the `top` largest features.

        Args:
            feature, color: Draw a dependence plot instead, as for `summary`.
            ax: A matplotlib `Axes` to draw on, or one for each class if there are several.
        """
        if feature is None and color is None and len(np.unique(self.row)) <= 1:
            return as_result(self, Options(confidence=self._confidence)).plot(top, ax=ax)
        return self.summary(feature=feature, color=color).plot(top, ax=ax)

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for shap's own plots.

        It is rows × features for one class, and rows × features × classes for several.
        """
        require("shap", "to_shap()")
        from xplain_cli.questions.explain.shap_export import as_shap

        with showing_progress():
            return as_shap(self)


def as_explanation(records: Records) -> Explanation:
    """The same records, sharing their arrays, as the public class."""
    return Explanation(**{field.name: getattr(records, field.name) for field in fields(records)})
