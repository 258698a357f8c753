"""Sampling: estimates with standard errors, for any model. docs/methods.md gives the steps."""
