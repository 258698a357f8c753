"""How much each pair of players interacts, over a whole table.

Let Δ(S) be the change in the mean prediction when a row's values of the players S are known. A
pair's interaction in that row is I({i, j}) = Δ({i, j}) − Δ({i}) − Δ({j}). Its size is the mean of
|I({i, j})| over the rows. H² is the share of the variance of the joint effect Δ({i, j}) that is
interaction (Friedman and Popescu, 2008).

`terms` computes I and Δ for some rows, and `tally` turns those into figures with errors. `planner`
chooses between the `exact` method and `screening`, each of whose rounds is one estimate by
`sampling`.
"""
