"""Sockets, authentication, and the encoding of keys, values and messages."""
