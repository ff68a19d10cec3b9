"""The `gridnode` command."""
