"""Load a model, learn what it expects, and call it the same way for every library."""
