"""What travels with a job, and what comes back from it."""

import functools
import http.server
import io
import logging
import os
import tarfile
import threading
import zipfile

import pytest

from gridnode.mapreduce import JobError, Mapper, MapReduceTask, Sum, current_task
from gridnode.node import InputError
from harness.waiting import wait_until


@pytest.fixture
def spread(new_cache):
    return new_cache({number: number for number in range(100)})


def seen_by_mappers(task, look):
    """What `look` gives on each node."""
    task.mapped_with(lambda k, v: [(current_task().node_name, look(current_task()))])
    return task.reduced_with(lambda node, values: set(values)).execute()


@pytest.mark.parametrize(
    ("top", "inside"),
    [("import util", "pass"), ("", "import util"), ("", "from pack.sub import util")],
)
def test_a_helper_module_travels_and_each_job_sees_its_own(cluster, top, inside):
    cluster.form("AB")
    cluster.connect().get_cache().put_all(dict.fromkeys(range(100)))
    source = f"""
        {top}
        from gridnode.mapreduce import current_task
        def mapper(key, value):
            {inside}
            yield current_task().node_name, util.version()
        def reducer(node, versions):
            return max(versions)
        def collator(results):
            return sorted(results.items())
    """
    job = cluster.write("beside/job.py", source)
    cluster.write("beside/pack/sub/__init__.py", "")
    cluster.write("beside/pack/sub/util.py", "from ..inner import version")
    cluster.write(
        "beside/util.py", "def version():\n    from pack import inner\n    return inner.version()"
    )
    for version, nodes in ((1, "AB"), (2, "ABC")):
        cluster.write("beside/pack/inner.py", f"def version(): return {version}")
        assert cluster.run("submit", job).stdout == "".join(f"{n}\t{version}\n" for n in nodes)
        if version == 1:
            cluster.start("C")
            cluster.wait(3)


def test_a_side_file_is_sent_once_and_again_when_it_changes(trio, spread, tmp_path):
    path = tmp_path / f"{os.urandom(4).hex()}.txt"
    path.touch()
    task = MapReduceTask(spread).add_cache_file(path)
    for text, times in (("one", 1), ("one", 1), ("two", 2)):
        path.write_text(text)
        seen = seen_by_mappers(task, lambda context: context.file(path.name).read_text())
        assert seen == {node: {text} for node in "ABC"}
        assert [node.log.count(path.name) for node in trio.nodes.values()] == [times] * 3
    assert seen_by_mappers(task, lambda c: c.file(path.name).stat().st_mode & 0o222)["A"] == {0}


def test_a_job_cannot_spoil_a_side_file_for_the_next(spread, tmp_path):
    (tmp_path / "f").write_text("sound")
    task = MapReduceTask(spread, True).add_cache_file(tmp_path / "f")
    seen_by_mappers(task, lambda context: "now every node has it")
    seen_by_mappers(task, lambda c: c.file("f").chmod(0o600) or c.file("f").write_text("spoilt"))
    assert seen_by_mappers(task, lambda c: c.file("f").read_text()) == {n: {"sound"} for n in "ABC"}


def test_side_files_are_evicted_under_the_limit(make_cluster, tmp_path):
    cluster = make_cluster(jobs={"sideFileCache": "12MB"})
    cluster.form("A")
    cache = cluster.connect().get_cache()
    cache[1] = 1
    for number in range(5):
        (tmp_path / "big.bin").write_bytes(bytes([number]) * 4_100_000)
        task = MapReduceTask(cache).add_cache_file(tmp_path / "big.bin", name="x")
        assert seen_by_mappers(task, lambda c: c.file("x").read_bytes()[-1]) == {"A": {number}}
    wait_until(lambda: sum("big.bin" in files for _, _, files in os.walk(cluster.home())) == 2)


def archive(path, name, kind=tarfile.REGTYPE):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as file:
            file.writestr(name, "inside")
    else:
        with tarfile.open(path, "w:gz") as file:
            member = tarfile.TarInfo(name)
            member.size, member.type, member.linkname = 6 * (kind == tarfile.REGTYPE), kind, "/etc"
            file.addfile(member, io.BytesIO(b"inside"))
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_archives_are_unpacked_and_unsafe_ones_refused(spread, tmp_path, name):
    task = MapReduceTask(spread).add_cache_archive(archive(tmp_path / name, "deep/f.txt"))
    assert seen_by_mappers(task, lambda c: (c.file(name) / "deep/f.txt").read_text())["B"] == {
        "inside"
    }
    for member in ("../escape", "/absolute"):
        with pytest.raises(InputError, match="outside"):
            MapReduceTask(spread).add_cache_archive(archive(tmp_path / name, member))


def test_side_files_are_checked_when_added(spread, tmp_path):
    task = MapReduceTask(spread)
    with pytest.raises(InputError, match=r"no file .*absent"):
        task.add_cache_file(tmp_path / "absent")
    with pytest.raises(InputError, match="no sound zip or tar"):
        task.add_cache_archive(__file__)
    with pytest.raises(InputError, match="link"):
        task.add_cache_archive(archive(tmp_path / "a.tgz", "link", tarfile.SYMTYPE))
    with pytest.raises(JobError, match="two side files"):
        task.add_cache_file(__file__, "f").add_cache_file(tmp_path / "a.tgz", "f")
    with pytest.raises(JobError, match="no side file 'g'; it has: f"):
        seen_by_mappers(task, lambda context: context.file("g"))


def test_a_side_file_from_a_url(spread, tmp_path):
    (tmp_path / "stop words.txt").write_text("the")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request).start()
        url = f"http://127.0.0.1:{server.server_port}/stop%20words.txt"
        task = MapReduceTask(spread).add_cache_file(url)
    assert seen_by_mappers(task, lambda c: c.file("stop words.txt").read_text())["C"] == {"the"}


def test_the_context_gives_caches_and_parameters_read_only(spread, new_cache):
    other = new_cache({"k": "v"})
    task = MapReduceTask(spread).on_keys([1]).with_params(name=other.name)

    def look(context):
        lookup = context.get_cache(context.params["name"])
        return lookup["k"], context.cache[99], len(context.cache), hasattr(lookup, "put")

    assert list(seen_by_mappers(task, look).values()) == [{("v", 99, 100, False)}]


def test_setup_and_cleanup_run_once_per_worker_and_job(spread, tmp_path):
    class Stateful(Mapper):
        def setup(self, context):
            self.count = 0
            context.counter("setups").increment()

        def map(self, key, value, collector):
            self.count += 1

        def cleanup(self, context):
            context.counter("seen").increment(self.count)

    task = MapReduceTask(spread).mapped_with(Stateful()).reduced_with(Sum())
    for _ in range(2):
        assert task.execute() == {}
        assert (task.counters["setups"], task.counters["seen"]) == (3, 100)
    with pytest.raises(JobError, match=r"cleanup failed.*ZeroDivisionError"):
        task.with_hooks(cleanup=lambda context: 1 / 0).execute()


def test_output_reaches_the_caller_and_the_nodes_log_tagged_and_bounded(trio, spread, capsys):
    def mapper(key, value):
        print("printed", key)
        logging.getLogger("mine").warning("logged %s", key)
        os.write(2, b"from C")
        yield current_task().node_name, 1

    task = MapReduceTask(spread).mapped_with(mapper).reduced_with(Sum())
    (node,) = task.on_keys([5]).execute()
    lines = ["printed 5", "WARNING mine: logged 5", "from C"]
    assert capsys.readouterr().err.splitlines() == [f"[{node}] {line}" for line in lines]
    assert all(line in trio.nodes[node].log for line in lines)
    task.mapped_with(lambda k, v: print("flood\n" * 1_000_000) or []).execute()
    flood = capsys.readouterr().err
    assert 10_000 < len(flood) < 1_000_000 and "dropped" in flood
