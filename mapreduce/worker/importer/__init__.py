"""Imports the caller's own modules, and gives them the caller's values."""
