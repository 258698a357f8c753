"""Common models that are neither boosted nor linear, in one-hot pipelines on Telco."""

from functools import cache

import catboost
from cases import Case, one_hot, telco, text_columns
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.ensemble import AdaBoostClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC


@cache
def wide_cases(folder):
    frame, target = telco(folder)
    frame = frame.fillna(0)
    quiet = {"verbose": 0, "allow_writing_files": False}
    models = {
        "Nearest neighbours": one_hot(frame, KNeighborsClassifier()),
        "SVC": one_hot(frame, SVC()),
        "Gaussian naive Bayes": one_hot(frame, GaussianNB()),
        "CatBoost with text columns": catboost.CatBoostClassifier(
            cat_features=text_columns(frame), **quiet
        ),
        "AdaBoost": one_hot(frame, AdaBoostClassifier(random_state=0)),
        "MLP": one_hot(frame, MLPClassifier(random_state=0)),
        "MLP of two layers": one_hot(frame, MLPClassifier((100, 50), random_state=0)),
        "Explainable boosting machine": ExplainableBoostingClassifier(outer_bags=2, n_jobs=1),
    }
    return [Case(name, e.fit(frame, target), frame, name == "SVC") for name, e in models.items()]
