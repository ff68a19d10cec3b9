"""Workers on the caller's host read its files themselves."""

import gzip
import io
import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from msgspec.structs import replace

from gridnode.mapreduce import InputError, MapReduceTask, Sum
from gridnode.mapreduce.client import launch
from gridnode.mapreduce.formats import sources
from harness.servers import serving
from harness.waiting import wait_until

LINES = b"old.\n" * 60_000
COUNTS = {"old.": 60_000}

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="needs /proc")


@pytest.fixture
def served(monkeypatch):
    """The bytes of files in each of the caller's replies to workers."""
    sizes, read_split = [], launch.Launch._serve_splits

    def noting(self, request):
        reply = read_split(self, request)
        sizes.append(len(getattr(reply, "data", b"")))
        return reply

    monkeypatch.setattr(launch.Launch, "_serve_splits", noting)
    return sizes


def counting(files):
    return MapReduceTask(files).mapped_with(lambda _, line: [(line, 1)]).reduced_with(Sum())


def test_no_bytes_of_a_file_pass_through_the_caller(manager, tmp_path, served):
    line = "x" * 999
    (tmp_path / "a.txt").write_text(f"{line}\n" * 30_000)
    (tmp_path / "b.gz").write_bytes(gzip.compress(LINES))
    task = counting(manager.read(tmp_path / "a.txt", tmp_path / "b.gz", split_size=5_000_000))
    task.execute()  # which reads modules
    before = psutil.Process().io_counters().read_chars
    assert task.execute() == {line: 30_000, **COUNTS}
    assert served and sum(served) == 0
    assert psutil.Process().io_counters().read_chars - before < 1_000_000
    assert task.counters["gridnode.map_input_bytes"] > 30_000_000


def test_temporary_copies_are_read_directly_too(manager, served, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"piped\n" * 9000 + b"end")))
    with serving(lambda _: (200, {}, LINES)) as url:
        files = manager.read("-", f"{url}/a.txt", split_size=25_000)
    assert counting(files).execute() == {"piped": 9000, "end": 1, **COUNTS}
    assert sum(served) == 0


@pytest.mark.parametrize("boot", ["another", ""])
def test_a_worker_of_another_host_pulls(manager, tmp_path, served, monkeypatch, boot):
    monkeypatch.setattr(launch, "boot_id", lambda: boot)
    (tmp_path / "a").write_bytes(LINES)
    assert counting(manager.read(tmp_path / "a", split_size=25_000)).execute() == COUNTS
    assert served == [25_000] * 12


@pytest.mark.parametrize("there", ["nothing", "another file", "a pipe"])
def test_a_worker_that_finds_something_else_at_the_path_pulls(manager, tmp_path, served, there):
    (path := tmp_path / "a").write_bytes(LINES)
    with path.open() as file:
        path.unlink()
        only_here = f"/proc/self/fd/{file.fileno()}"
        if there == "a pipe":
            os.mkfifo(os.path.realpath(only_here))
        elif there == "another file":
            (tmp_path / os.path.realpath(only_here)).write_bytes(LINES.upper())
        assert counting(manager.read(only_here, split_size=25_000)).execute() == COUNTS
    assert sum(served) == len(LINES)


@pytest.mark.parametrize("field", ["device", "inode", "changed_ns"])
def test_each_mark_of_a_file_must_match(tmp_path, field):
    (tmp_path / "a").write_bytes(LINES)
    where = sources.Source(str(tmp_path / "a")).whereabouts()
    with sources.open_if_same(where) as file:
        assert file.read() == LINES
    assert sources.open_if_same(replace(where, **{field: getattr(where, field) + 1})) is None


def change_file(path, change):
    if change == "is replaced":
        path.with_name("new").write_bytes(path.read_bytes().upper())
        path.with_name("new").replace(path)
    elif change == "is cut":
        os.truncate(path, 3_000_000)
    else:
        with path.open("r+b") as file:
            if change != "grows":
                file.seek(3_000_000)
                file.write(b"X")
            if change != "is edited":
                file.seek(0, os.SEEK_END)
                file.write(b"more\n")


@pytest.mark.parametrize("is_direct", [True, False])
@pytest.mark.parametrize(
    "change", ["grows", "is edited", "is replaced", "is cut", "is edited and grows"]
)
def test_a_file_that_changes_while_a_worker_has_it_open(
    manager, gate, tmp_path, served, monkeypatch, is_direct, change
):
    if not is_direct:
        monkeypatch.setattr(launch, "boot_id", lambda: "another")
    (path := tmp_path / "a").write_bytes((b"x" * 999 + b"\n") * 6000)

    def mapper(place, line):
        if not place[1]:
            gate.pass_through()
        if change == "is edited and grows" and place[1] == 3_000_000:  # so only the digest shows it
            with path.open("r+b") as file:
                os.pwrite(file.fileno(), b"x", place[1])
        else:
            assert line == "x" * 999
        yield "lines", 1

    task = counting(manager.read(path, split_size=10**7)).mapped_with(mapper)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(task.execute)
        wait_until(gate.waiting)
        change_file(path, change)
        gate.open()
    if change == "grows":
        assert running.result() == {"lines": 6000}
    else:
        with pytest.raises(InputError, match="changed while it was being read"):
            running.result()
    assert (sum(served) == 0) == is_direct
