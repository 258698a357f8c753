"""Figures about a whole table, as opposed to one row's contributions.

A `Statistic` says how to make one seeded pass over the rows, and `estimator.estimate` runs passes
until the errors are small enough or the `Budget` is spent. The statistics share `walks`, which
evaluates the model along permutations, and `breakdown`, which turns passes into values and errors.
"""
