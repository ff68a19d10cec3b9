"""For each page, the pages that link to it. A line is a page, and then the pages it links to."""


def mapper(place, line):
    pages = line.split()
    for target in pages[1:]:
        yield target, pages[0]


def reducer(target, sources):
    return sorted(set(sources))
