"""Sampled Shapley values of a link over a sum, such as boosted probabilities. See `sampler`."""
