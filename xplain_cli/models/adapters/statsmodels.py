"""The adapter for statsmodels' fitted results, from arrays, frames or formulas.

The results' `params` has a coefficient for each column of the design matrix, which is `model.exog`.
Without a formula, the inputs are those columns, less any constant. With one, they are the variables
that it reads, and patsy or formulaic builds the design from them.
"""

import ast
import inspect
import re
from functools import cached_property, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from xplain_cli.core.arrays import FloatArray, IndexArray
from xplain_cli.core.errors import XplainError
from xplain_cli.models import links
from xplain_cli.models.adapters.base import PROBABILITY, RAW, VALUE, Adapter
from xplain_cli.models.column import NUMBER, UNKNOWN, Column, Kind
from xplain_cli.models.components import Decomposition
from xplain_cli.models.sums import LinearTerms
from xplain_cli.models.trees import UnsupportedModel

# By the name of a model's class, or of a GLM's link. Subclasses of these may differ.
_COUNTS = ("Poisson", "NegativeBinomial", "NegativeBinomialP", "GeneralizedPoisson")
_PLAIN = ("OLS", "WLS", "GLS", "GLSAR", "QuantReg", "RLM", "MixedLM", "Identity", "identity")
_LINKS: dict[str, links.Link | None] = {
    **dict.fromkeys(_PLAIN, None),
    **dict.fromkeys((*_COUNTS, "Log"), np.exp),
    "Logit": links.sigmoid,
    "Probit": ndtr,
    "MNLogit": links.softmax,
}


class _Term(NamedTuple):
    """One term of a formula."""

    span: slice  # its columns in the design matrix
    variables: list[str]  # the inputs that it reads


class _Predictor(NamedTuple):
    is_linear: bool  # It is known to be a link over a linear predictor.
    link: links.Link | None


class Statsmodels(Adapter):
    """Its outputs are values, as its `predict` gives them. Only some models store labels."""

    @cached_property
    def classes(self) -> list[Any] | None:
        if type(self._model).__name__ == "OrderedModel":
            return list(self._model.labels)
        labels = getattr(self._model, "_ynames_map", {})  # a multinomial logit's
        # A formula names them as dummies, and numbers are spelled as floats.
        wrapping = re.compile(r"^.*\[(.*)\]$|^(-?\d+)\.0$")
        return [wrapping.sub(r"\1\2", str(label)) for label in labels.values()] or None

    @property
    def _model(self) -> Any:
        return self.estimator.model

    def check_usable(self) -> None:
        if not hasattr(self.estimator, "params"):
            raise XplainError(
                f"This {type(self.estimator).__name__} has not been fitted",
                "save the results that its fit() returns",
            )
        if ".tsa." in type(self._model).__module__:
            raise XplainError(
                f"{type(self._model).__name__} forecasts from its own past, not from a row",
                "explain a model that predicts each row from its columns",
            )

    def offsets_in_training(self) -> list[str]:
        return [name for name in ("exposure", "offset") if np.any(getattr(self._model, name, None))]

    def link_after_offset(self) -> links.Link | None:
        if not self._predictor.is_linear:
            raise self.takes_no_offset()
        return self._predictor.link

    @cached_property
    def _terms(self) -> list[_Term] | None:
        """The terms of the formula, or None without a formula."""
        design = _design_of(self._model)
        if design is None:
            return None
        known = set(self._model.data.frame)
        terms = []
        for term, span in design.term_slices.items():
            variables = [name for factor in term.factors for name in _variables(factor, known)]
            terms.append(_Term(span, list(dict.fromkeys(variables))))
        return terms

    @cached_property
    def _design_names(self) -> list[str]:
        """The names of the design matrix's columns."""
        model = self._model
        if isinstance(model.data.orig_exog, pd.DataFrame):
            return list(map(str, model.data.orig_exog))
        # Without its data, it has names only if something asked for them before.
        names = list(model.exog_names or map(str, range(len(self.estimator.params))))
        # `exog_names` also holds any further parameters, such as a dispersion.
        return names[: len(names) - getattr(model, "k_extra", 0)]

    @cached_property
    def _constant(self) -> int | None:
        """The design's column of ones, which is supplied here and is no feature."""
        index = self._model.data.const_idx
        design = self._model.exog
        if index is None or self._terms or (design is not None and design[0, index] != 1):
            return None
        return int(index)

    @cached_property
    def _inputs(self) -> list[str]:
        """The names of the columns that a row must have."""
        if self._terms is None:
            return [name for i, name in enumerate(self._design_names) if i != self._constant]
        used = {name for term in self._terms for name in term.variables}
        return [name for name in self._model.data.frame if name in used]

    def names(self) -> list[str] | None:
        """The inputs' names, unless they are only the x1, x2, ... that statsmodels makes up."""
        design = self._model.data.orig_exog
        if self._terms is not None or isinstance(design, pd.DataFrame | pd.Series):
            return self._inputs
        made_up = self._inputs == [f"x{place + 1}" for place in range(self.width())]
        return None if made_up or self._model.exog_names is None else self._inputs

    def width(self) -> int:
        return len(self._inputs)

    def columns(self) -> list[Column]:
        if self._terms is None:
            return [NUMBER] * self.width()
        return [_column(pd.Series(self._model.data.frame[name])) for name in self._inputs]

    @cached_property
    def _predictor(self) -> _Predictor:
        kind = type(self._model).__name__
        if kind not in ("GLM", "GEE"):
            return _Predictor(kind in _LINKS, _LINKS.get(kind))
        link = self._model.family.link
        return _Predictor(True, _LINKS.get(type(link).__name__, partial(_inverse, link)))

    def has_link(self) -> bool:
        return self._predictor.link is not None

    def scale(self, raw: bool) -> str:
        if raw and self.has_link():
            return RAW
        return PROBABILITY if self.classes else VALUE

    def scores(self, rows: Any, scale: str) -> Any:
        if self._terms is None:
            rows = np.asarray(rows, float)
            if self._constant is not None:
                rows = np.insert(rows, self._constant, 1, axis=1)
        if scale != RAW:
            return self.estimator.predict(rows)
        if "which" in inspect.signature(self._model.predict).parameters:  # from 0.14
            return self.estimator.predict(rows, which="linear")
        return self.estimator.predict(rows, linear=True)

    def decompose(self, scale: str) -> Decomposition | None:
        is_linear, link = self._predictor
        if not is_linear:
            return None
        weights = np.asarray(self.estimator.params, float)[: len(self._design_names)]
        # A multinomial logit's first class has a score of zero.
        weights = np.insert(weights, 0, 0, axis=1) if weights.ndim == 2 else weights[:, None]
        body = LinearTerms(weights, np.zeros(weights.shape[1]))
        if self._terms is not None:
            body = LinearTerms(weights, body.intercept, self._design_matrix, self._sources())
        elif self._constant is not None:
            body = LinearTerms(np.delete(weights, self._constant, 0), weights[self._constant])
        return Decomposition.of(body).then(None if scale == RAW else link)

    def _sources(self) -> IndexArray:
        """The input behind each column of a formula's design."""
        sources = np.zeros(len(self._design_names), np.intp)
        for span, names in self._terms or ():
            if len(names) > 1:
                raise UnsupportedModel(f"a term of its formula combines {' and '.join(names)}")
            sources[span] = self._inputs.index(names[0]) if names else 0
        return sources

    def _design_matrix(self, rows: pd.DataFrame) -> FloatArray:
        design = _design_of(self._model)
        if hasattr(design, "get_model_matrix"):  # formulaic's
            return np.asarray(design.get_model_matrix(rows), float)
        return np.asarray(import_module("patsy").build_design_matrices([design], rows)[0])


def _design_of(model: Any) -> Any:
    """patsy's or formulaic's description of a formula's columns, or None without a formula."""
    if not hasattr(model, "formula"):
        return None
    return getattr(model.data, "model_spec", None) or model.data.design_info


def _variables(factor: Any, known: set[str]) -> list[str]:
    """The columns that a factor such as `np.log(x)` or `Q("unit price")` reads."""
    code = getattr(factor, "code", None) or factor.expr
    if code in known:
        return [code]
    pieces = code.split("`")  # formulaic quotes a name with backticks, which Python cannot parse.
    quoted = pieces[1::2]
    python = "_".join(pieces[::2])
    mentioned = []
    for node in ast.walk(ast.parse(python, mode="eval")):
        if isinstance(node, ast.Name):
            mentioned.append(node.id)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Q":
            mentioned.append(ast.literal_eval(node.args[0]))
    return [name for name in (*mentioned, *quoted) if name in known]


def _column(cells: pd.Series) -> Column:
    """What a formula's variable held in training."""
    if isinstance(cells.dtype, pd.CategoricalDtype):  # A formula may use its order.
        return Column(Kind.LEVELS, tuple(cells.cat.categories.tolist()), dtype=cells.dtype)
    if cells.dtype == bool:
        return Column(Kind.BOOLEAN)
    if cells.dtype.kind in "fiu":
        return NUMBER
    if cells.dtype.kind in "Mm":
        return UNKNOWN
    return Column(Kind.LEVELS, tuple(cells.dropna().unique().tolist()))


def _inverse(link: Any, sums: FloatArray) -> FloatArray:
    """The mean that a statsmodels link object gives for these linear predictors."""
    return np.asarray(link.inverse(sums.astype(float)), sums.dtype)
