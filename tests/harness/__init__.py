"""Real nodes in real processes, for tests and for `scripts/chaos`."""
