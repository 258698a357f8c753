"""Read tables in chunks, fit them to a model's columns, and draw the background."""
