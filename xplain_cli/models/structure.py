"""How scikit-learn's wrappers and pipelines hold other estimators."""

from collections.abc import Sequence
from typing import Any

from xplain_cli.core.errors import XplainError
from xplain_cli.models.libraries import LIKE_SCIKIT_LEARN

# The methods that decide what an object answers. `_iter` gives a pipeline its steps.
_ANSWERING = ("predict", "predict_proba", "decision_function", "transform", "_iter")
ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")
VOTING = ("VotingClassifier", "VotingRegressor")
STACKING = ("StackingClassifier", "StackingRegressor")
# Wrappers that pass on their input, or some of its columns, and where they keep the fitted parts.
_WRAPPERS = {
    "BaseSearchCV": "best_estimator_",
    "FrozenEstimator": "estimator",
    "TransformedTargetRegressor": "regressor_",
    "BaseThresholdClassifier": "estimator_",
    "SelfTrainingClassifier": "estimator_",
    "RANSACRegressor": "estimator_",
    "RFE": "estimator_",
    **dict.fromkeys((*VOTING, *STACKING), "estimators_"),
    "OneVsRestClassifier": "estimators_",
    "OneVsOneClassifier": "estimators_",
    "OutputCodeClassifier": "estimators_",
    "MultiOutputRegressor": "estimators_",
    "MultiOutputClassifier": "estimators_",
    "BaseWeightBoosting": "estimators_",
    "BaseBagging": "estimators_",
}
# Transformers that give one column for each that they take, computed from it alone.
ONE_TO_ONE = (
    "StandardScaler",
    "MinMaxScaler",
    "MaxAbsScaler",
    "RobustScaler",
    "PowerTransformer",
    "QuantileTransformer",
    "Binarizer",
)
VECTORIZERS = ("CountVectorizer", "HashingVectorizer")


class OwnWrapper:
    """xplain's own estimators, which pass their input on to their `members`."""

    members: Sequence[Any]


def calibrated_estimator(fold: Any) -> Any:
    """The classifier inside one fold of a `CalibratedClassifierCV`."""
    return fold.estimator if hasattr(fold, "estimator") else fold.base_estimator  # before 1.2


def pipeline_of(steps: list[tuple[str, Any]]) -> Any:
    """A scikit-learn `Pipeline` of these named steps, which need not have a `fit`."""
    from sklearn.pipeline import Pipeline  # A booster alone does not need it.

    pipeline = Pipeline([("model", "passthrough")])
    pipeline.steps = steps  # Before 1.1, the constructor refuses a step that has no `fit`.
    return pipeline


def is_a(thing: Any, *class_names: str) -> bool:
    """Whether it is an instance of a scikit-learn class with one of these names.

    Unlike `isinstance`, this imports nothing, and survives a class's moves between versions.
    """
    return any(
        base.__name__ in class_names and base.__module__.startswith("sklearn.")
        for base in type(thing).__mro__
    )


def _predicting_packages(estimator: Any) -> set[str]:
    """The packages that define the methods through which this object answers."""
    classes = type(estimator).__mro__
    owners = (next((base for base in classes if name in vars(base)), None) for name in _ANSWERING)
    return {owner.__module__.partition(".")[0] for owner in owners if owner}


def library_of(estimator: Any) -> str | None:
    """The package whose code does the predicting: None once a subclass overrides any of it."""
    packages = _predicting_packages(estimator)
    return packages.pop() if len(packages) == 1 else None


def members(estimator: Any) -> list[Any]:
    """The fitted estimators that a wrapper calls. The list is empty for any other object."""
    if isinstance(estimator, OwnWrapper):
        return list(estimator.members)
    if is_a(estimator, "CalibratedClassifierCV"):
        return list(map(calibrated_estimator, estimator.calibrated_classifiers_))
    for wrapper, attribute in _WRAPPERS.items():
        if is_a(estimator, wrapper) and not is_a(estimator, "IsolationForest"):
            held = getattr(estimator, attribute, [])
            return list(held) if isinstance(held, list) else [held]
    return []


def pipeline_steps(pipeline: Any) -> list[Any]:
    """The steps that run at prediction time. imbalanced-learn's samplers do not."""
    return [
        step
        for _, step in pipeline.steps
        if not (step is None or isinstance(step, str) or hasattr(step, "fit_resample"))
    ]


def takes_text(estimator: Any) -> bool:
    """Whether it is given a sequence of documents, and not a table."""
    if is_a(estimator, "Pipeline"):
        return any(map(takes_text, pipeline_steps(estimator)[:1]))
    if is_a(estimator, "FeatureUnion"):
        return any(takes_text(part) for _, part in estimator.transformer_list)
    return is_a(estimator, *VECTORIZERS) or any(map(takes_text, members(estimator)))


def unroll(estimator: Any) -> tuple[list[Any], Any]:
    """Take searches and pipelines apart into transforming steps and the estimator at the end."""
    # A subclass may predict in its own way.
    if _predicting_packages(estimator) <= LIKE_SCIKIT_LEARN:
        if is_a(estimator, "BaseSearchCV", "FrozenEstimator"):
            if not members(estimator):
                raise XplainError(
                    f"This {type(estimator).__name__} has not been fitted, or not refitted",
                    "call fit() with refit=True before saving it",
                )
            return unroll(members(estimator)[0])
        if is_a(estimator, "Pipeline") and pipeline_steps(estimator):
            *steps, last = pipeline_steps(estimator)
            inner_steps, final = unroll(last)
            return [*steps, *inner_steps], final
    return [], estimator
