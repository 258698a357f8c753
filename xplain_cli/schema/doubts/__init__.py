"""Check a reading of a table against what the model remembers of its training table."""
