"""The web console, the JSON API, metrics and health checks that every node serves."""
