"""PageRank. A line is a page, and then the pages it links to.

`--param iterations=20` and `--param damping=0.85`.
"""

from pyarrow.compute import field, scalar

from gridnode.mapreduce import Count, Sum


def links_in(pages):
    return [{"page": pages[0], "target": target} for target in pages[1:]]


def pipeline(stream, params):
    lines, damping = stream.values().map(str.split), float(params.get("damping", 0.85))
    links = lines.flat_map(links_in).distinct()
    links = links.join(links.group_by("page").aggregate(degree=Count()), on="page").persist()
    pages = lines.flat_map(list).distinct().select(page=lambda page: page).persist()
    if not (count := pages.count()):
        return {}
    ranks = pages.select("page", rank=scalar(1 / count)).persist()
    for _ in range(int(params.get("iterations", 20))):
        # Pages without links share their rank among all pages.
        dead_ends = ranks.join(links, on="page", how="anti")
        (stranded,) = dead_ends.group_by().aggregate(rank=Sum("rank"))
        to_each = (1 - damping + damping * (stranded["rank"] or 0)) / count
        share = field("rank") / field("degree") * damping
        shares = links.join(ranks, on="page").select(page="target", rank=share)
        shares = shares.union(pages.select("page", rank=scalar(to_each)))
        earlier, ranks = ranks, shares.group_by("page").aggregate(rank=Sum("rank")).persist()
        earlier.unpersist()
    return {row["page"]: row["rank"] for row in ranks.sort(["rank", "page"], [True, False])}
