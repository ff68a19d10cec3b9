"""The processes that run users' code."""
