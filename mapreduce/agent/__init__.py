"""A node's part in jobs. It moves bytes, and never opens them."""
