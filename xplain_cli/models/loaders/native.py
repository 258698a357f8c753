"""The files that XGBoost, LightGBM and CatBoost write themselves. None of them holds code."""

import json
import re
from pathlib import Path
from typing import Any

from xplain_cli.core.errors import XplainError, describe, require
from xplain_cli.models.loaders.recognition import damaged


def load_xgboost(path: Path) -> Any:
    """Load an XGBoost file as a `Booster`, or as a scikit-learn wrapper if a wrapper saved it.

    That matters, since only a wrapper stops at the best round. The file tells only the wrapper's
    kind, so an `XGBRFRegressor` comes back as an `XGBRegressor`.
    """
    xgboost = require("xgboost", "An XGBoost file")
    content = bytearray(path.read_bytes())  # Given a path, it would go by the suffix.
    # Its reader can run past the end of a file that was cut off.
    if content.startswith(b"{") and not re.search(rb"version.{5,60}\}\s*\Z", content[-200:], re.S):
        raise damaged(path, "XGBoost")
    try:
        booster = xgboost.Booster(model_file=content)
        saved_by = booster.attr("scikit_learn")
        if saved_by is None:
            return booster
        if '"classifier"' in saved_by:
            model = xgboost.XGBClassifier()
        elif '"regressor"' in saved_by:
            model = xgboost.XGBRegressor()
        else:
            model = xgboost.XGBRanker()
        model.load_model(content)
    except ValueError as error:  # XGBoostError is one, and so is a message that is not UTF-8.
        raise _refused(path, "XGBoost", xgboost, error) from error
    # Loading fills in `feature_types`, as if they had been given by hand.
    model.feature_types = None
    model.enable_categorical = "c" in (booster.feature_types or ())
    return model


def load_lightgbm(path: Path) -> Any:
    return _lightgbm_booster(path.read_text("utf-8-sig", errors="replace"), path)


def load_lightgbm_folds(path: Path) -> Any:
    """The `CVBooster` whose `save_model` wrote this JSON, which holds each fold's text form."""
    folds = require("lightgbm", "A LightGBM file").CVBooster()
    try:
        texts = json.loads(path.read_bytes())["boosters"]
    except (ValueError, KeyError) as error:
        raise damaged(path, "LightGBM", error) from error
    folds.boosters = [_lightgbm_booster(str(text), path) for text in texts]
    return folds


def _lightgbm_booster(text: str, path: Path) -> Any:
    """The `Booster` of LightGBM's text form, if that is whole. `path` is for messages."""
    lightgbm = require("lightgbm", "A LightGBM file")
    # The category levels come last, and it would load without them.
    if not re.search(r"\nend of parameters\s*(\npandas_categorical:.*[]l]\s*)?\Z", text):
        raise damaged(path, "LightGBM")
    try:
        # With the trees' sizes it reads them in threads, where any fault aborts the process.
        booster = lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))
    except (lightgbm.basic.LightGBMError, ValueError) as error:
        raise _refused(path, "LightGBM", lightgbm, error) from error
    sizes = re.search(r"\ntree_sizes=(.*)", text)
    if sizes and len(sizes[1].split()) != booster.num_trees():
        raise damaged(path, "LightGBM")
    return booster


def load_catboost(path: Path, form: str = "cbm") -> Any:
    """Load a CatBoost file, as a classifier or a regressor if its loss has a link.

    The bare `CatBoost` class leaves the link out.
    """
    catboost = require("catboost", "A CatBoost file")
    try:
        model = catboost.CatBoost().load_model(str(path), form)
        has_loss = "params" in model.get_metadata()
        loss = model.get_all_params().get("loss_function", "") if has_loss else ""
        if loss.startswith(("Logloss", "CrossEntropy", "MultiClass")):
            return catboost.CatBoostClassifier().load_model(str(path), form)
        if loss.startswith(("Poisson", "Tweedie", "RMSEWithUncertainty")):
            return catboost.CatBoostRegressor().load_model(str(path), form)
    except catboost.CatBoostError as error:
        raise _refused(path, "CatBoost", catboost, error) from error
    return model


def load_catboost_json(path: Path) -> Any:
    return load_catboost(path, "json")


def _refused(path: Path, name: str, library: Any, error: Exception) -> XplainError:
    """The error for a file that its own library would not load."""
    return XplainError(
        f"{path} is damaged, or in a form that {name} {library.__version__} does not read "
        f"({describe(error)})",
        "copy or save the model again, or install the version that saved it",
    )
