"""Each feature's share of a model's accuracy: SAGE (Covert, Lundberg and Lee, NeurIPS 2020).

Let f_S(x) be the mean prediction over the background, with the row x's values on the coalition S.
The game's value is minus the loss of f_S against the outcomes. The mean is inside the loss.
"""
