"""Exact Shapley values of tree ensembles: TreeSHAP. `explainer` is the way in."""
