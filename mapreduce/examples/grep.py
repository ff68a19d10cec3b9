"""The lines that match `--param pattern=REGEX`, in the order of the input. It needs no reducer."""

import re


def setup(context):
    global pattern
    pattern = re.compile(context.params["pattern"])


def mapper(place, line, collector):
    if pattern.search(line):
        collector.emit(place, line)
