"""Each host's commonest words; `--param top=10` of them. A line is a URL, and then its text."""

from collections import Counter
from urllib.parse import urlsplit

from gridnode.mapreduce import current_task


def mapper(place, line):
    if words := line.split():
        host = urlsplit(words[0]).hostname
        if host is None:
            raise ValueError(f"the line starts with {words[0]!r}, which is no URL")
        yield host, Counter(word.lower() for word in words[1:])


def combiner(host, vectors):
    # Rare words may be dropped only at the end, so the combiner is not the reducer here.
    total = Counter()
    for vector in vectors:
        total.update(vector)
    return total


def reducer(host, vectors):
    ranked = sorted(combiner(host, vectors).items(), key=lambda item: (-item[1], item[0]))
    return dict(ranked[: int(current_task().params.get("top", 10))])
