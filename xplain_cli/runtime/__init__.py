"""Jobs, the executors that run their chunks, and checkpoints."""
