"""Exact values for a one-hot + MLP pipeline, against shap's ExactExplainer."""

import numpy as np
import shap
from cases import adult_network
from estimators import CountingGame
from measuring import best_of, print_header, print_row, timed

import xplain_cli


def main(folder):
    case = adult_network(folder)
    rows, background = case.split(20, 100)
    options = {"method": "exact", "jobs": 1}
    ours, found = best_of(3, lambda: xplain_cli.explain(case.model, rows, background, **options))
    game = CountingGame(case, rows, background)
    explainer = shap.ExactExplainer(game, shap.maskers.Independent(game.background, 100))
    explainer(game.rows[:1], silent=True)  # It compiles on first use.
    game.spent = 0
    theirs, expected = timed(lambda: explainer(game.rows, silent=True))
    print_header("Tool", "Seconds for 20 rows", "Model rows per row")
    print_row("xplain", ours, found.evaluations.mean())
    print_row("shap ExactExplainer", theirs, game.spent / len(rows))
    gap = np.abs(found.contributions - expected.values).max()
    print(f"\nRatio {theirs / ours:.0f}; largest gap between the values {gap:.0e}")
