"""The node process: one asyncio loop around `data.core.Core` and the MapReduce service."""
