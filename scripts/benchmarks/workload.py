"""The inputs, the plain-loop answers, and the clock."""

import gc
import gzip
import statistics
import time
import zlib
from collections import Counter, defaultdict

WORKERS = 2
NO_PERSISTENCE = "BENCH_NO_PERSISTENCE"  # in the environment, as engines run in processes apart
DICTIONARY = "/usr/share/dictd/gcide.dict.dz"  # Debian's dict-gcide
LINES_PER_DOCUMENT = 40
TINY = {number: f"line {number} of a tiny job" for number in range(15)}


def documents(copies=1):
    with gzip.open(DICTIONARY, "rt", encoding="latin-1") as file:
        lines = file.readlines() * copies
    starts = range(0, len(lines), LINES_PER_DOCUMENT)
    return dict(enumerate("".join(lines[s : s + LINES_PER_DOCUMENT]) for s in starts))


# The peers run these. Each stops the cycle collector, as gridnode's workers do.


def count_words(pairs):
    gc.disable()
    counts = Counter()
    for _, text in pairs:
        counts.update(text.split())
    return counts


def list_documents(pairs):
    gc.disable()
    postings = defaultdict(list)
    for number, text in pairs:
        for word in set(text.split()):
            postings[word].append(number)
    return postings


def add_counts(parts):
    gc.disable()
    first, *rest = parts
    for part in rest:
        first.update(part)
    return first


def join_lists(parts):
    gc.disable()
    first, *rest = parts
    for part in rest:
        for word, numbers in part.items():
            first[word] += numbers
    return {word: sorted(numbers) for word, numbers in first.items()}


def checksum(pairs):
    """Of a whole result, in any order."""
    sums = [zlib.crc32(repr(pair).encode()) for pair in pairs]
    return [len(sums), sum(sums)]


def measure(job, runs):
    """The median seconds after one warm-up, and every run's checksum."""
    seconds, checksums = [], []
    for _ in range(runs + 1):
        began = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - began)
        checksums.append(checksum(result.items()))
        del result
    return {"seconds": statistics.median(seconds[1:]), "checksums": checksums}
