"""The store, its replication, and the routing of operations. Nothing here does I/O."""
