"""Messages on a stream or in a datagram."""
