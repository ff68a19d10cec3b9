"""A node's data folder, on a real disk."""
