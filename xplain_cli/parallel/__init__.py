"""An ordered, bounded map over threads, worker processes or a Dask cluster."""
