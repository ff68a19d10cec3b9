"""How often each letter occurs, ignoring case."""

from gridnode.mapreduce import Sum


def mapper(key, text, collector):
    collector.emit_all([letter for letter in text.lower() if letter.isalpha()], 1)


reducer = Sum()


def collator(counts):
    return dict(sorted(counts.items()))
