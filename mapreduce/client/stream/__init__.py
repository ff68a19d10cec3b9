"""`Stream`: how one is put together, planned, and brought to an end."""
