"""Keeps what one job does to its process from reaching another."""
