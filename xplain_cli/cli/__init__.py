"""The command line. Its modules import the rest late, so that `--help` is instant."""
