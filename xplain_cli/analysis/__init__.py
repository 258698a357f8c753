"""The questions that build on contributions. Each result can give its JSON."""
