"""Shapley values by the definition, from a model's own predict. It shares no code with xplain."""

import itertools
import math

import numpy as np
import pandas as pd


def feature_space(background, players=None):
    """Every combination of the players' distinct values in the background."""
    distinct = [
        background[names].drop_duplicates() for names in players or [[n] for n in background]
    ]
    places = np.indices([len(each) for each in distinct]).reshape(len(distinct), -1)
    parts = [each.iloc[i].reset_index(drop=True) for each, i in zip(distinct, places, strict=True)]
    return pd.concat(parts, axis=1)[background.columns]


def coalition_values(predict, row, background, players):
    """The mean prediction for each set of players. `row` is a frame of one row."""
    sets = [
        frozenset(members)
        for size in range(len(players) + 1)
        for members in itertools.combinations(range(len(players)), size)
    ]
    both = pd.concat([background, row[background.columns]], ignore_index=True)
    mixed = {}
    for name in background:
        player = next(index for index, columns in enumerate(players) if name in columns)
        own, others = np.full(len(background), len(background)), np.arange(len(background))
        places = np.concatenate([own if player in members else others for members in sets])
        mixed[name] = both[name].iloc[places].reset_index(drop=True)
    scores = np.asarray(predict(pd.DataFrame(mixed)), float).reshape(len(sets), len(background))
    return dict(zip(sets, scores.mean(axis=1), strict=True))


def shapley(predict, rows, background, players=None):
    """(rows, players)."""
    players = players or [[name] for name in background]
    size = len(players)
    found = np.zeros((len(rows), size))
    for index in range(len(rows)):
        value = coalition_values(predict, rows.iloc[[index]], background, players)
        for members, player in itertools.product(value, range(size)):
            if player not in members:
                orders = math.factorial(len(members)) * math.factorial(size - len(members) - 1)
                gain = value[members | {player}] - value[members]
                found[index, player] += orders / math.factorial(size) * gain
    return found


def interactions(predict, row, background):
    """I(S) for every set of column names, by the paper's recursion."""
    names = list(background)
    value = coalition_values(predict, row, background, [[name] for name in names])
    found = {}
    for members in value:  # smaller sets come first
        found[members] = value[members] - sum(i for w, i in found.items() if w < members)
    return {frozenset(names[i] for i in members): size for members, size in found.items()}


def probability(model, column=1):
    return lambda frame: model.predict_proba(frame)[:, column]
