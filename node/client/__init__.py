"""The caller's side: `CacheManager` and `Cache`."""
