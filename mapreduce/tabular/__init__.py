"""Elements in columns: Arrow's where no step could tell the difference, and otherwise lists."""
