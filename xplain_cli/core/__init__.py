"""Options, errors, messages and plain results, on which every other package builds."""
