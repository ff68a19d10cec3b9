"""The entries that a node holds. It knows nothing of members or views."""
