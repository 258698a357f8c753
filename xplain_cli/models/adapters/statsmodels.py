"""statsmodels' fitted results, from arrays, frames or formulas."""

import ast
import inspect
import re
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from xplain_cli.core.arrays import Array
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
    **dict.fromkeys(_PLAIN),
    **dict.fromkeys((*_COUNTS, "Log"), np.exp),
    "Logit": links.sigmoid,
    "Probit": ndtr,
    "MNLogit": links.softmax,
}


class Statsmodels(Adapter):
    """Its outputs are values, as its `predict` gives them. Only some models store labels."""

    @cached_property
    def classes(self) -> list[Any] | None:
        if type(self._model).__name__ == "OrderedModel":
            return list(self._model.labels)
        known = getattr(self._model, "_ynames_map", {})  # a multinomial logit's
        # A formula names them as dummies, and numbers are spelled as floats.
        spelled = re.compile(r"^.*\[(.*)\]$|^(-?\d+)\.0$")
        return [spelled.sub(r"\1\2", str(each)) for each in known.values()] or None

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
        return [n for n in ("exposure", "offset") if np.any(getattr(self._model, n, None))]

    def link_after_offset(self) -> links.Link | None:
        linear, link = self._link
        if not linear:
            raise self.takes_no_offset()
        return link

    @cached_property
    def _terms(self) -> list[tuple[slice, list[str]]] | None:
        """For each term of a formula, its columns in the design and the variables that it reads."""
        if (design := _design_of(self._model)) is None:
            return None
        known = set(self._model.data.frame)
        return [
            (span, list(dict.fromkeys(v for each in term.factors for v in _variables(each, known))))
            for term, span in design.term_slices.items()
        ]

    @cached_property
    def _design_names(self) -> list[str]:
        """`exog_names` also holds any further parameters, such as a dispersion."""
        model = self._model
        if isinstance(model.data.orig_exog, pd.DataFrame):
            return list(map(str, model.data.orig_exog))
        # Without its data, it has names only if something asked for them before.
        names = list(model.exog_names or map(str, range(len(self.estimator.params))))
        return names[: len(names) - getattr(model, "k_extra", 0)]

    @cached_property
    def _constant(self) -> int | None:
        """The design's column of ones, which is supplied here and is no feature."""
        index, design = self._model.data.const_idx, self._model.exog
        if index is None or self._terms or (design is not None and design[0, index] != 1):
            return None
        return int(index)

    @cached_property
    def _inputs(self) -> list[str]:
        if self._terms is None:
            return [name for i, name in enumerate(self._design_names) if i != self._constant]
        used = {name for _, names in self._terms for name in names}
        return [name for name in self._model.data.frame if name in used]

    def names(self) -> list[str] | None:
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
    def _link(self) -> tuple[bool, links.Link | None]:
        """Whether it is a known linear predictor with a link, and that link."""
        kind = type(self._model).__name__
        if kind not in ("GLM", "GEE"):
            return kind in _LINKS, _LINKS.get(kind)
        link = self._model.family.link
        return True, _LINKS.get(type(link).__name__, partial(_inverse, link))

    def has_link(self) -> bool:
        return self._link[1] is not None

    def scale(self, raw: bool) -> str:
        return RAW if raw and self.has_link() else PROBABILITY if self.classes else VALUE

    def scores(self, rows: Any, scale: str) -> Any:
        if self._terms is None:
            rows = np.asarray(rows, float)
            rows = rows if self._constant is None else np.insert(rows, self._constant, 1, axis=1)
        if scale != RAW:
            return self.estimator.predict(rows)
        is_recent = "which" in inspect.signature(self._model.predict).parameters  # from 0.14
        return self.estimator.predict(
            rows, **{"which": "linear"} if is_recent else {"linear": True}
        )

    def decompose(self, scale: str) -> Decomposition | None:
        linear, link = self._link
        if not linear:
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

    def _sources(self) -> Array:
        """The input behind each column of a formula's design."""
        sources = np.zeros(len(self._design_names), np.intp)
        for span, names in self._terms or ():
            if len(names) > 1:
                raise UnsupportedModel(f"a term of its formula combines {' and '.join(names)}")
            sources[span] = self._inputs.index(names[0]) if names else 0
        return sources

    def _design_matrix(self, rows: pd.DataFrame) -> Array:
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
    quoted, found = code.split("`")[1::2], []  # formulaic quotes a name with backticks
    for node in ast.walk(ast.parse("_".join(code.split("`")[::2]), mode="eval")):
        if isinstance(node, ast.Name):
            found.append(node.id)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Q":
            found.append(ast.literal_eval(node.args[0]))
    return [name for name in (*found, *quoted) if name in known]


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


def _inverse(link: Any, sums: Array) -> Array:
    return np.asarray(link.inverse(sums.astype(float)), sums.dtype)
