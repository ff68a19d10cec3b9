"""The words that set each document apart, by TF-IDF. A line is a document's name, and some text.

`--param top=5`. A word's weight is its share of the document, times ln(documents / those with it).
"""

from pyarrow.compute import field, ln, scalar

from gridnode.mapreduce import Count, CountDistinct, Sum


def words_in(line):
    document, *words = line.split() or [""]
    return [{"document": document, "word": word.lower()} for word in words]


def pipeline(stream, params):
    words, top = stream.values().flat_map(words_in), int(params.get("top", 5))
    counts = words.group_by("document", "word").aggregate(n=Count()).persist()
    (total,) = counts.group_by().aggregate(documents=CountDistinct("document"))
    lengths = counts.group_by("document").aggregate(length=Sum("n"))
    spreads = counts.group_by("word").aggregate(spread=Count())
    rarity = ln(scalar(float(total["documents"])) / field("spread"))
    weights = (
        counts.join(lengths, on="document")
        .join(spreads, on="word")
        .select("document", "word", weight=rarity * field("n") / field("length"))
    )

    def best(document, rows):
        yield from (row for _, row in zip(range(top), rows, strict=False))

    order = [field("weight") * -1, "word"]
    return weights.group_by("document").map_groups(best, order).sort(["document", *order])
