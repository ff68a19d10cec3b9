"""Keys, values and entries as bytes. Dumps hold these, so they are stored formats."""
