"""The tasks of streams. Each step takes an iterator of batches, and gives another."""
