"""Who is in the cluster and who owns what. Apart from `records`, nothing here does I/O."""
