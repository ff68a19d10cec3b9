"""Decides what of a job runs where, and which attempts count."""
