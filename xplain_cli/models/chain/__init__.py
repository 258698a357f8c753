"""A model as a chain: steps before, a predictor, and steps after."""
