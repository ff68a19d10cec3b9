"""Sockets, the cluster key, and how nodes come to be linked."""
