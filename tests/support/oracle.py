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


def gains(predict, score, rows, background):
    """SAGE values. `predict` gives (rows, outputs), and `score` says how good such a table is."""
    names = list(background)
    by_row = [
        [
            coalition_values(
                lambda t, c=c: predict(t)[:, c], rows.iloc[[i]], background, [[n] for n in names]
            )
            for c in range(predict(rows).shape[1])
        ]
        for i in range(len(rows))
    ]
    value = {
        s: score(np.array([[e[s] for e in row] for row in by_row]).round(12)) for s in by_row[0][0]
    }
    found = np.zeros(len(names))
    for members, player in itertools.product(value, range(len(names))):
        if player not in members:
            share = 1 / (len(names) * math.comb(len(names) - 1, len(members)))
            found[player] += share * (value[members | {player}] - value[members])
    return found
