"""Requests for each URL in an access log of the Common or Combined Log Format, most first."""

import re

from gridnode.mapreduce import Sum, current_task

REQUEST = re.compile(r'\] "[A-Z]+ ([^\s"]+)')


def mapper(place, line):
    if request := REQUEST.search(line):
        yield request[1], 1
    elif line.strip():
        current_task().counter("lines without a request").increment()


reducer = Sum()


def collator(hits):
    return dict(sorted(hits.items(), key=lambda item: (-item[1], item[0])))
