"""The part of MapReduce that runs in a node. It moves bytes, and never opens them."""
