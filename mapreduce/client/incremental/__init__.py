"""Incremental jobs: what a stage makes of each split is kept as a memo, on the caller's host."""
