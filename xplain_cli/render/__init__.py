"""Answers for people: terminal tables, plots and the report."""
