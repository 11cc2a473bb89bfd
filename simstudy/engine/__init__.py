"""Plan the missing work, and run it here or on Dask."""
