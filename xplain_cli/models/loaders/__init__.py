"""Model files, and the code that they refer to."""
