"""Decides what of a job runs where, and which attempts count. Only `driver` does I/O."""
