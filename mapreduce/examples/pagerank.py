"""PageRank, as jobs chained through caches. A line is a page, and then the pages it links to.

`--param iterations=20` and `--param damping=0.85`.
"""

from gridnode.mapreduce import MapReduceTask, Sum, current_task


def read_links(place, line):
    if pages := line.split():
        yield pages[0], pages[1:]
        yield from ((target, []) for target in pages[1:])


def start(page, lists):
    return 1.0, sorted({target for links in lists for target in links})


def dead_ends(page, state):
    rank, links = state
    yield "rank", 0.0 if links else rank


def share(page, state):
    rank, links = state
    yield page, links
    yield from ((target, rank / len(links)) for target in links)


def gather(page, values):
    params, links, received = current_task().params, [], 0.0
    for value in values:
        if isinstance(value, list):
            links = value
        else:
            received += value
    return 1 - params["damping"] + params["damping"] * (received + params["spread"]), links


def prepare_input(source, params, new_cache):
    """Ranks average 1 here. Each round replaces the cache that it read."""
    graph = new_cache()
    MapReduceTask(source).mapped_with(read_links).reduced_with(start).store_in(graph)
    pages, damping = len(graph), float(params.get("damping", 0.85))
    for _ in range(int(params.get("iterations", 20)) if pages else 0):
        # Pages without links share their rank among all pages.
        stranded = MapReduceTask(graph).mapped_with(dead_ends).reduced_with(Sum()).execute()
        task = MapReduceTask(graph).mapped_with(share).reduced_with(gather)
        task.with_params(damping=damping, spread=stranded["rank"] / pages)
        task.store_in(graph, replace=True)
    params["pages"] = pages
    return graph


def mapper(page, state):
    yield page, state[0] / current_task().params["pages"]


reducer = Sum()


def collator(ranks):
    return dict(sorted(ranks.items(), key=lambda item: (-item[1], item[0])))
