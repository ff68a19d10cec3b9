"""Joins rows with those of another table: `--cache-file table.csv --param on=COLUMN`.

`--param how=left` keeps the rows that have no partner. Of two columns of one name, the table's
gets the suffix `_table`.
"""


def pipeline(stream, params):
    if len(stream.cache_files) != 1:
        raise ValueError("name the other table with one --cache-file")
    table, column = stream.read(*stream.cache_files), params["on"]
    joined = stream.values().join(table, column, how=params.get("how", "inner"), suffix="_table")
    return joined.sort(column)
