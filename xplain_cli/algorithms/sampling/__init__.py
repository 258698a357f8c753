"""Model-agnostic sampling of Shapley values. `sampler` is the way in."""
