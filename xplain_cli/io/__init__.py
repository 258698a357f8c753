"""Table sources and writers."""
