"""From a name to bytes: paths and URLs, inputs and side files."""

import base64
import contextlib
import gzip
import io
import os
import tarfile
import time
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from random import Random

import fsspec
import psutil
import pytest

from gridnode.mapreduce import (
    InputError,
    LocalRunner,
    MapReduceTask,
    Sum,
    current_task,
    read_records,
)
from gridnode.mapreduce.formats import streams, urls
from harness.servers import Bucket, certified, serving
from harness.waiting import wait_until

zstd = __import__(streams.ZSTD, fromlist=["compress"])
LINES = "".join(f"line {number}\n" for number in range(1000)).encode()


def lines(*patterns):
    return [line for _, line in read_records(*patterns)]


def as_side_file(name, look=lambda path: path.read_bytes(), add="add_cache_file"):
    cache = LocalRunner().get_cache()
    cache[0] = 0
    task = getattr(MapReduceTask(cache), add)(name, "f").reduced_with(lambda k, v: next(v))
    return task.mapped_with(lambda k, v: [(0, look(current_task().file("f")))]).execute()[0]


@pytest.fixture(params=["input", "side file"])
def fetch(request):
    if request.param == "side file":
        return as_side_file
    return lambda name: next(read_records(name, format="whole"))[1].encode()


@pytest.fixture
def bucket(monkeypatch):
    objects = Bucket()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with serving(objects) as url:
        settings = {"key": "made-up", "secret": "made-up-too", "endpoint_url": url}
        monkeypatch.setitem(fsspec.config.conf, "s3", settings)
        yield objects


TREE = [
    *("d [2024]/a.txt", "d [2024]/b.log", "d 2/a.txt", "100%20.txt"),
    *("code/__init__.py", "code/_private.py", "code/.git/config", "code/deep/x.py"),
    *("out/part-00000", "out/_metadata", "out/_temporary/0/part-00001", "out/.part-00000.crc"),
    *("hive/_common_metadata", "hive/year=2024/part-00000", "hive/_c=1/part-00000"),
    *("notes/_intro.md", "notes/e=mc2.md", "notes/.draft.md", "failed/_temporary/0/part-00000"),
]


@pytest.mark.parametrize("way", ["path", "file", "s3"])
def test_a_url_selects_what_the_same_path_would(tmp_path, request, way):
    for name in TREE:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(name)
    if way == "s3":
        request.getfixturevalue("bucket").update(
            {name: name.encode() for name in TREE}, **{"out/": b""}
        )
    root = {"path": str(tmp_path), "file": f"file://{tmp_path}", "s3": "s3://b"}[way]
    for pattern, expected in {
        "d [2024]/a.txt": ["d [2024]/a.txt"],
        "d [2024]/*.txt": ["d [2024]/a.txt"],
        "d [2024]": ["d [2024]/a.txt", "d [2024]/b.log"],
        "d [123]/?.txt": ["d 2/a.txt"],
        "100%20.txt": ["100%20.txt"],
        "code": ["code/__init__.py", "code/_private.py", "code/deep/x.py"],
        "**/x.py": ["code/deep/x.py"],
        "out": ["out/part-00000"],
        "out/*": ["out/part-00000"],
        "o*/**/part-*": ["out/part-00000"],
        "out/_m*": ["out/_metadata"],
        "out/_metadata": ["out/_metadata"],
        "notes/*.md": ["notes/_intro.md", "notes/e=mc2.md"],
        "notes/.*.md": ["notes/.draft.md"],
        "hive/": ["hive/_c=1/part-00000", "hive/year=2024/part-00000"],
    }.items():
        assert lines(f"{root}/{pattern}") == expected, pattern
    assert as_side_file(f"{root}/d [2024]/a.txt") == b"d [2024]/a.txt"
    with pytest.raises(InputError, match="no file"):
        lines(f"{root}/d [2024]/c.txt")
    with pytest.raises(InputError, match="no file"):
        lines(f"{root}/failed")
    with pytest.raises(InputError, match="as an archive"):
        as_side_file(f"{root}/d 2")
    with pytest.raises(InputError, match="matches as well"):
        as_side_file(f"{root}/*/a.txt")
    assert lines((tmp_path / "d [2024]/a.txt").as_uri()) == ["d [2024]/a.txt"]


def test_a_bucket_is_listed_anew_and_a_refusal_is_no_absence(bucket):
    bucket["a.txt"] = b"a"
    assert lines("s3://b/*.txt") == ["a"]
    bucket.update({"a.txt": b"longer", "b.txt": b"b"})
    assert list(read_records("s3://b/*.txt")) == [
        (("s3://b/a.txt", 0), "longer"),
        (("s3://b/b.txt", 0), "b"),
    ]
    bucket.is_forbidden = True
    with pytest.raises(InputError, match="PermissionError"):
        lines("s3://b/a.txt")


PACKED = gzip.compress(LINES)


@pytest.mark.parametrize(
    ("status", "headers", "body", "words"),
    [
        (200, {"Content-Encoding": "gzip"}, PACKED[:1000], "cut short"),
        (200, {"Content-Encoding": "gzip", "Content-Length": None}, PACKED[:-4], "cut short"),
        (200, {"Content-Encoding": "gzip", "Content-Length": None}, b"", "cut short"),
        (200, {"Content-Encoding": "gzip"}, PACKED + bytes(40) + PACKED, "40 zeros"),
        (
            200,
            {"Content-Range": "bytes 0-3/4", "Transfer-Encoding": "chunked"},
            [b"2\r\na\n\r\n0\r\n\r\n"],
            "cut short",
        ),
        (200, {"Content-Encoding": "br"}, LINES, "'br'"),
        (200, {"Content-Length": len(LINES) + 1}, LINES, "cut short"),
        (200, {"Transfer-Encoding": "chunked"}, [b"2\r\na\n\r\n"], "cut short"),
        (200, {"Content-Length": "9, 9"}, b"a\n", "cut short"),
        (200, {"Content-Length": "2, 4"}, b"a\nb\n", "length as 2, 4"),
        (200, {"Content-Range": "bytes 0-1/4"}, b"a\n", "only a part"),
        (200, {"Content-Range": "bytes 0-3/4"}, b"a\n", "cut short"),
        (200, {"Content-Encoding": "deflate"}, zlib.compress(LINES)[:-3], "cut short"),
        (200, {"Transfer-Encoding": "chunked "}, [b"2\r\na\n\r\n"], "cut short"),
        (202, {}, b"try later", "202 Accepted"),
        (204, {}, b"", "204"),
        (206, {}, LINES[:70], "206"),
        (304, {}, b"", "304"),
        (401, {}, b"", "401 Unauthorized"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_download_is_whole_or_an_error(fetch, status, headers, body, words):
    with serving(lambda _: (status, headers, body)) as url, pytest.raises(InputError, match=words):
        fetch(f"{url}/a.txt")


def test_downloads_go_as_curls_do(fetch, monkeypatch):
    def trickle():
        for line in LINES.splitlines(keepends=True)[:12]:
            time.sleep(0.1)
            yield line

    def answer(request):
        if request.path == "/slow":
            return 200, {}, trickle()
        if request.path == "/packed":
            return 200, {"Content-Encoding": "gzip"}, PACKED
        return 200, {}, request.path.encode()

    with serving(answer) as url:
        assert fetch(f"{url}/packed") == LINES
        assert fetch(f"{url}/a%2Fb é?sig=x%2F%2b+y&n=[1]") == b"/a%2Fb%20%C3%A9?sig=x%2F%2b+y&n=[1]"
        monkeypatch.setattr(urls, "_SILENCE_S", 1)  # which the whole download outlasts
        assert fetch(f"{url}/slow").count(b"\n") == 12
        monkeypatch.setenv("http_proxy", url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert fetch("http://127.0.0.1:9/a.txt") == b"http://127.0.0.1:9/a.txt"


def test_https_takes_a_trusted_certificate_for_its_host(fetch, tmp_path, monkeypatch):
    with serving(lambda _: (200, {}, LINES), certified(tmp_path)) as url:
        with pytest.raises(InputError, match=r"certificate is not trusted.*SSL_CERT_FILE"):
            fetch(f"{url}/a")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert fetch(f"{url}/a") == LINES
    with (
        serving(lambda _: (200, {}, LINES), certified(tmp_path, "127.0.0.2")) as url,
        pytest.raises(InputError, match=r"not trusted.*not valid for '127\.0\.0\.1'"),
    ):
        fetch(f"{url}/a")


def test_https_with_no_length_must_end_as_tls_does(fetch, tmp_path, monkeypatch):
    def body(request):
        yield LINES
        if request.path == "/whole":
            with contextlib.suppress(OSError):  # the client does not answer in kind
                request.connection.unwrap()

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serving(lambda request: (200, {}, body(request)), certified(tmp_path)) as url:
        assert fetch(f"{url}/whole") == LINES
        with pytest.raises(InputError, match="cut short"):
            fetch(f"{url}/cut")


def test_a_gzip_file_that_is_said_to_be_gzip_encoded_stays_one():
    with serving(lambda _: (200, {"Content-Encoding": "gzip"}, PACKED)) as url:
        assert lines(f"{url}/a.txt.gz") == LINES.decode().splitlines()
        assert as_side_file(f"{url}/a.txt.gz") == PACKED


def test_a_secret_goes_to_its_server_and_nowhere_else(fetch):
    def answer(request):
        if place := {"/near": "/a.txt", "/far": f"{elsewhere}/a.txt"}.get(request.path):
            return 302, {"Location": place}, b""
        status = 403 if "absent" in request.path else 200
        return status, {}, request.headers.get("Authorization", "none").encode()

    with serving(answer) as url, serving(answer) as elsewhere:
        secret = url.replace("//", "//ann:hunter%402@")
        assert fetch(f"{secret}/near") == b"Basic " + base64.b64encode(b"ann:hunter@2")
        assert fetch(f"{secret}/far") == b"none"
        records = read_records(
            f"{secret}/a?page=1&token=hunter3", f"{secret}/a?page=1&token=hunter4"
        )
        first, second = (key[0] for key, _ in records)
        assert first != second
        assert first.split("#")[0] == second.split("#")[0] == f"{url}/a?page=1&token=***"
        for bad in (
            f"{secret}/absent?X-Amz-Signature=hunter3",
            "http://ann:hunter2@127.0.0.1:port/a",
            "ftp://ann:hunter2@127.0.0.1:9/a",
            "nonesuch://ann:hunter2@127.0.0.1:9/a",
        ):
            with pytest.raises(InputError, match="cannot read") as raised:
                fetch(bad)
            assert "hunter" not in str(raised.value) and raised.value.__cause__ is None


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("change", ["grows", "is rewritten", "is edited and grows"])
def test_a_file_that_changes_under_a_job(manager, cache, gate, tmp_path, shared, change):
    path, old = tmp_path / "in.txt", b"old.\n" * 60_000
    path.write_bytes(old)
    task = MapReduceTask(manager.read(path, split_size=25_000, shared=shared)).reduced_with(Sum())

    def mapper(place, line):
        if not place[1] % 25_000:
            gate.pass_through()
        yield line, 1

    with ThreadPoolExecutor() as threads:
        storing = threads.submit(task.mapped_with(mapper).store_in, cache)
        wait_until(lambda: len(gate.waiting()) == 3)
        with path.open("r+b") as file:
            if change == "is rewritten":
                file.write(old.replace(b"old", b"new"))
            elif change == "is edited and grows":  # in each split, but at no end of any
                for start in range(0, len(old), 25_000):
                    file.seek(start + 20_000)
                    file.write(b"new")
            file.seek(0, os.SEEK_END)
            file.write(b"more\n")
        gate.open()
    if change == "grows":
        assert storing.exception() is None and cache == {"old.": 60_000}
    else:
        assert isinstance(storing.exception(), InputError) and cache == {}
        assert "changed while it was being read" in str(storing.exception())


def test_a_file_that_is_rewritten_with_its_old_time_is_found_out(tmp_path):
    (path := tmp_path / "a").write_bytes(LINES)
    records, before = read_records(path, split_size=100), path.stat()
    next(records)
    wait_until(lambda: path.write_bytes(LINES.upper()) and path.stat().st_ctime != before.st_ctime)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match="changed"):
        list(records)


FILES = {f"{n}.bin": Random(n).randbytes(700) for n in range(3)}


def packed(kind):
    file = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in FILES.items():
                archive.writestr(name, content)
        return file.getvalue()
    with tarfile.open(fileobj=file, mode=f"w:{kind}") as archive:
        for name, content in FILES.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def unpacked(path):
    return as_side_file(
        path, lambda folder: {p.name: p.read_bytes() for p in folder.iterdir()}, "add_cache_archive"
    )


@pytest.mark.parametrize("kind", ["gz", "bz2", "xz", "zip"])
def test_a_flipped_bit_in_an_archive_is_an_error_or_harmless(tmp_path, kind):
    data, random, errors = packed(kind), Random(1), 0
    places = [*random.sample(range(len(data)), 100), *range(len(data) - 180, len(data))]
    for at in places:
        flipped = bytes([data[at] ^ 1 << random.randrange(8)])
        (tmp_path / "a").write_bytes(data[:at] + flipped + data[at + 1 :])
        try:
            assert unpacked(tmp_path / "a") == FILES, at
        except InputError:
            errors += 1
    assert errors > 100


def test_a_plain_tar_that_is_cut_or_has_a_damaged_header_is_an_error(tmp_path):
    data = packed("")
    zeroed = data[:1536] + bytes(512) + data[2048:]
    for damaged in (data[:1536], data[:1536] + b"X" + data[1537:], zeroed, data * 2):
        (tmp_path / "a.tar").write_bytes(damaged)
        with pytest.raises(InputError, match="no sound"):
            unpacked(tmp_path / "a.tar")
    (tmp_path / "a.tar").write_bytes(data)
    assert unpacked(tmp_path / "a.tar") == FILES


def test_zstd_with_the_longest_window(tmp_path):
    options = {zstd.CompressionParameter.window_log: 31}
    with zstd.open(tmp_path / "a.zst", "wb", options=options) as file:
        file.write(LINES)
    assert lines(tmp_path / "a.zst") == LINES.decode().splitlines()


def test_a_jobs_output_in_a_bucket_is_known_for_one(bucket):
    bucket.update({"out/part-00000.tsv": b"a\t1\nb\t2\n", "out/_SUCCESS": b""})
    with pytest.raises(InputError, match="has no header"):
        lines("s3://b/out")
    bucket["out/.gridnode"] = b"output 1\npart-00000.tsv 8\npart-00001.tsv 4\n"
    with pytest.raises(InputError, match="has lost part-00001"):
        lines("s3://b/out")
    assert [row["key"] for row in lines("s3://b/out/part-00000.tsv")] == ["a", "b"]


def test_copies_take_no_descriptor_each(bucket):
    bucket.update({f"{n:02}.txt": b"%d" % n for n in range(60)})
    lines("s3://b/00.txt")  # which opens what s3fs keeps
    before = psutil.Process().num_fds()
    records = read_records("s3://b/*.txt")
    assert psutil.Process().num_fds() < before + 30
    assert [line for _, line in records] == list(map(str, range(60)))


@pytest.mark.skipif(not os.path.exists("/proc/version"), reason="needs /proc")
def test_a_file_that_says_it_has_no_size_is_read_to_its_end(fetch):
    with open("/proc/version", "rb") as file:
        assert fetch("/proc/version") == file.read() != b""
