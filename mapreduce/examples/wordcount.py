"""How often each word occurs, commonest first. Words are split on white space; case is kept."""

from gridnode.mapreduce import Sum


def mapper(key, text, collector):
    collector.emit_all(text.split(), 1)


reducer = Sum()


def collator(counts):
    """Ties go alphabetically, ignoring case."""
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0].lower(), item[0])))
