"""All lines in order, duplicates kept. With `--output`, each file goes on from the one before."""

from gridnode.mapreduce import RangePartitioner


def mapper(place, line, collector):
    collector.emit(line, None)


partitioner = RangePartitioner()
