"""k-means over a table of numbers: `--param k=3` and `--param iterations=20`.

It starts from points that lie far apart, so the result is the same each time.
"""

import functools

import numpy
import pyarrow

from gridnode.mapreduce import Count, Mean


def as_numbers(table):
    return pyarrow.table({name: table[name].cast("double") for name in table.column_names})


def with_nearest(names, centres, table):
    points = numpy.column_stack([table[name].to_numpy() for name in names])
    distances = numpy.stack([((points - centre) ** 2).sum(axis=1) for centre in centres])
    table = table.append_column("cluster", pyarrow.array(distances.argmin(axis=0)))
    return table.append_column("distance", pyarrow.array(distances.min(axis=0)))


def pipeline(stream, params):
    points = stream.values().map_batches(as_numbers).persist()
    if not (names := sorted(*points.take(1) or [[]])):
        return []

    def assigned(rows):
        centres = [[row[name] for name in names] for row in rows]
        return points.map_batches(functools.partial(with_nearest, names, centres))

    centres = points.top(1, by=names)
    while len(centres) < int(params.get("k", 3)):
        centres += assigned(centres).top(1, by=["distance", *names])
    for _ in range(int(params.get("iterations", 20))):
        means = {name: Mean(name) for name in names}
        moved = assigned(centres).group_by("cluster").aggregate(**means, points=Count())
        earlier, centres = centres, moved.sort("cluster").to_list()
        if centres == earlier:
            break
    return centres
