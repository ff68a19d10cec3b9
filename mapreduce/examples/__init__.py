"""Jobs that `gridnode submit` runs by name."""
