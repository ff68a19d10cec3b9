"""Ways to harm a data folder whose node is down."""

import shutil


def _size(path):
    try:
        return path.stat().st_size if path.is_file() else 0
    except FileNotFoundError:  # its node has just deleted it
        return 0


def stored_files(folder):
    files = (path for path in sorted(folder.rglob("*")) if _size(path))
    spare = "reserve", "log.sqlite-shm", "jobs"
    return [path for path in files if path.name not in spare and path.parent.name not in spare]


def flip(path, random):
    """Among the bytes in use: the records are padded with zeros."""
    content = bytearray(path.read_bytes())
    content[random.randrange(max(1, len(content.rstrip(b"\0"))))] ^= 1 << random.randrange(8)
    path.write_bytes(content)


def cut(path, random):
    content = path.read_bytes()
    path.write_bytes(content[: random.randrange(max(1, len(content.rstrip(b"\0"))))])


def delete(path, _):
    path.unlink()


def zero_blocks(folder):
    """This one also works under a running node."""
    for pack in (folder / "blocks").iterdir():
        pack.write_bytes(bytes(pack.stat().st_size))


def harm_a_file(folder, random):
    harm, path = random.choice([flip, flip, cut, delete]), random.choice(stored_files(folder))
    harm(path, random)
    return f"{harm.__name__} {path.name}"


def put_in_place(copy, folder):
    shutil.rmtree(folder)
    shutil.copytree(copy, folder)


def size_of(folder):
    return sum(map(_size, stored_files(folder)))
