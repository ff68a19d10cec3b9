"""The node process: one asyncio loop around `node.core.Core` and the MapReduce service."""
