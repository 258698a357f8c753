"""Sampling: estimates with standard errors, for any model."""
