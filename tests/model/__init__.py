"""The public API on real processes, against a dict: each operation under each disturbance."""
