"""Counterfactuals: the fewest and smallest changes that take a row's score across a threshold.

This is the recourse of Ustun, Spangher and Liu (Actionable Recourse in Linear Classification,
2019), who solve it for linear models by integer programming. Here the model may be anything, so
each feature moves only to values that the background has, and the combinations of such moves are
searched. A move's distance is its shift in the feature's quantiles, so that moves in different
units can be added.

`limits` says which changes are allowed, `moves` lists them for one row, and `search` combines them.
`finder` puts those together, within the cost model's budget.
"""
