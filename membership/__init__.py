"""Who is in the cluster and who owns what. Only `vote_store.py` does any I/O."""
