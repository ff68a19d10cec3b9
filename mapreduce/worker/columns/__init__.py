"""The shuffle's fast path: plain keys and values in Arrow arrays.

Only large jobs and streams import it.
"""
