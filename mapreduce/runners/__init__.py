"""Other places to run a job than the grid: this process, or a Dask cluster."""
