"""Joins CSV rows with those of a small table: `--cache-file table.csv --param on=COLUMN`.

Rows without a partner are left out, and counted. Of two columns of one name, the input's wins.
"""

from collections import defaultdict

from gridnode.mapreduce import current_task, read_records


def setup(context):
    global column, partners
    if len(context.files) != 1:
        raise ValueError("name the small table with one --cache-file")
    (table,) = context.files.values()
    column, partners = context.params["on"], defaultdict(list)
    for _, row in read_records(table):
        partners[row[column]].append(row)


def mapper(place, row):
    if row[column] not in partners:
        current_task().counter("rows without a partner").increment()
    for partner in partners.get(row[column], ()):
        yield row[column], partner | row
