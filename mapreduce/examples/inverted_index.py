"""For each word, the files that hold it."""


def mapper(key, text, collector):
    document = key[0] if isinstance(key, tuple) else key  # a line's key is (path, offset)
    collector.emit_all(set(text.split()), document)


def reducer(word, documents):
    return sorted(set(documents))
