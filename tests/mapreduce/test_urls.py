"""Downloads from unusual servers, and URLs that hold secrets."""

import base64
import functools
import gzip
import http.server
import re
import threading
import zlib
from pathlib import Path

import pytest

from gridnode.mapreduce import InputError, JobError, LocalRunner, MapReduceTask, read_records
from gridnode.mapreduce.client.progress import Bar
from gridnode.mapreduce.formats.input import FileInput
from gridnode.mapreduce.formats.masking import label_of
from gridnode.node.cli.job_file import JobFile
from gridnode.node.cli.main import _parser
from gridnode.node.client.load import Loading
from gridnode.transport.errors import ConfigError
from harness.servers import serving

BODY = b"line\n" * 500_000


def whole(url):
    return next(read_records(url, format="whole"))


def chunks(data):
    return [b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data)]


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"Content-Length": f"{len(BODY)}, {len(BODY)}"}, BODY),
        ({"Content-Range": f"bytes 0-{len(BODY) - 1}/{len(BODY)}"}, BODY),
        ({"Transfer-Encoding": "chunked "}, chunks(BODY)),
        ({"Transfer-Encoding": "gzip, chunked"}, chunks(gzip.compress(BODY))),
        ({"Content-Encoding": "deflate"}, zlib.compress(BODY)),
        ({"Content-Encoding": "deflate"}, zlib.compress(BODY, wbits=-15)),
        ({"Content-Encoding": "deflate, gzip"}, gzip.compress(zlib.compress(BODY))),
        ({"Content-Encoding": "UTF-8"}, BODY),
        ({"Content-Encoding": "gzip"}, gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])),
        *(({"Content-Range": rows}, BODY) for rows in ("0-1/2", "items 0-1/2", "0-1/*")),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_body_is_read_however_it_is_framed(headers, body):
    with serving(lambda _: (200, headers, body)) as url:
        is_same = whole(f"{url}/a")[1] == BODY.decode()
    assert is_same


def test_a_redirect_may_bring_a_password():
    def answer(request):
        if request.path == "/a":
            return 302, {"Location": url.replace("//", "//ann:pw@") + "/b"}, b""
        return 200, {}, request.headers["Authorization"].encode()

    with serving(answer) as url:
        assert whole(f"{url}/a")[1] == "Basic " + base64.b64encode(b"ann:pw").decode()


@pytest.mark.parametrize("start", ["http://", "", "http:/"])
def test_a_proxy_that_fails_is_named_without_its_password(monkeypatch, start):
    monkeypatch.setenv("http_proxy", f"{start}ann:hunter2@127.0.0.1:9")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match=r"the proxy \S*127\.0\.0\.1:9 ") as raised:
        whole("http://127.0.0.1:8/a")
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        *(f"http://ann:hunter{mark}hunter@127.0.0.1:9/a" for mark in "/?#"),
        "s3://ann:hunter/hunter@b/a",
        Path("http://ann:hunter2@127.0.0.1:9/a?token=hunter3"),
        "simplecache::http://ann:hunter2@127.0.0.1:9/a",
        "FTP://ann:hunter2@127.0.0.1:9/a",
        " http://ann:hunter2@127.0.0.1:9/a",
        " http://ann:12/hunter@127.0.0.1:9/a",
        " http://ann:a@hunter/hunter@127.0.0.1:9/a",
        " http://ann:b@127.0.0.1:9/a?password=a@hunter",
        "file://ann:hunter2@host/a",
    ],
)
def test_no_error_shows_a_password(url):
    with pytest.raises(InputError) as reading:
        whole(url)
    with pytest.raises(ConfigError) as submitting:
        JobFile(str(url))
    assert "hunter" not in f"{reading.value} {submitting.value}"


def test_keys_hide_secrets_and_nothing_else():
    names = "passwd", "pass", "jwt", "authorization", "credentials", "hmac", "token[]", "api_key"
    hidden = [f"?{name}=hunter2" for name in (*names, "token%5B%5D", "user[password]")]
    hidden += ["#access_token=hunter2", "?next=http%3A%2F%2Fh%2Fa%3Ftoken%3Dhunter2"]
    with serving(lambda request: (404 if "absent" in request.path else 200, {}, b"a")) as url:
        for tail in hidden:
            assert "hunter" not in whole(f"{url}/a{tail}")[0]
        for tail in ("?sort_key=name", "/@scope/b", "?q=a%20b&to=ann@example.org"):
            assert whole(f"{url}/a{tail}")[0] == f"{url}/a{tail}"
        with pytest.raises(InputError, match=f"{url}/@scope/absent"):
            whole(f"{url}/@scope/absent")


def test_urls_that_differ_only_in_a_secret_are_different_files():
    with serving(lambda _: (200, {}, b"a")) as url:
        first, second = f"{url}/get?key=A", f"{url}/get?key=B"
        assert whole(first)[0] == whole(first)[0] != whole(second)[0]
        with pytest.raises(InputError, match="twice"):
            read_records(first, first)
        task = MapReduceTask(LocalRunner().get_cache()).add_cache_file(first).add_cache_file(first)
        for other in (second, first.replace("//", "//ann:pw@")):
            with pytest.raises(JobError, match="two side files are named 'get'"):
                task.add_cache_file(other)


@pytest.mark.parametrize("rest", ["", "&token=abc"])
def test_a_key_does_not_depend_on_a_password(rest):
    one, other = (label_of(f"http://u:{word}@h/f?password={word}{rest}") for word in ("a", "b"))
    assert one == other
    for name in ("password1", "pass[]", "pass%5B%5D", "user[password]", "db_pass", "myPass"):
        one, other = (label_of(f"http://h/f?{name}={word}{rest}") for word in ("a", "b"))
        assert one == other and ("#" in one) == bool(rest)


def test_a_key_depends_on_what_may_pick_the_file():
    assert label_of("http://h/f?bypass=1") != label_of("http://h/f?bypass=2")
    ann, bob = (label_of(f"http://{name}:hunter2@h/me") for name in ("ann", "bob"))
    assert ann != bob and re.fullmatch("http://h/me#[0-9a-f]{12}", ann)


@pytest.mark.parametrize("words", [["status"], ["status", "--nonesuch"], []])
def test_a_usage_error_shows_no_secret(monkeypatch, capsys, words):
    monkeypatch.setattr("sys.argv", ["gridnode", *words, "http://ann:hunter2@h/a?token=hunter3"])
    with pytest.raises(SystemExit):
        _parser().parse_args()
    error = capsys.readouterr().err
    assert "h/a?token=" in error and "hunter" not in error


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_an_empty_body_may_be_said_to_be_encoded(coding):
    with serving(lambda _: (200, {"Content-Encoding": coding, "Content-Length": "0"}, b"")) as url:
        assert whole(f"{url}/a")[1] == ""


def test_a_cut_dump_is_known_by_its_name_behind_a_password():
    with serving(lambda _: (200, {}, b"gridn")) as url:
        files = FileInput([url.replace("//", "//ann:pw@") + "/a.dump"])
        with pytest.raises(InputError, match="dump that is cut short"):
            Loading(files, Bar(False))


def test_patterns_folders_and_urls(tmp_path):
    for name in ("a.txt", "deep/b.txt", "deep/.hidden", "deep/_SUCCESS", "odd[1].log"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)

    def lines(*patterns):
        return [line for _, line in read_records(*patterns)]

    everything = ["a.txt", "deep/b.txt", "odd[1].log"]
    assert lines(tmp_path) == lines(tmp_path / "**") == lines(f"file://{tmp_path}") == everything
    assert lines(tmp_path / "**/*.txt", tmp_path / "odd[1].log") == everything
    for patterns, words in (
        (["*.gz"], "matches no file"),
        (["b"], "no file"),
        (["a.txt", "*.txt"], "twice"),
    ):
        with pytest.raises(InputError, match=words):
            lines(*(tmp_path / pattern for pattern in patterns))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            assert lines(f"http://127.0.0.1:{server.server_port}/a.txt?v=1") == ["a.txt"]
            with pytest.raises(InputError, match="absent"):
                lines(f"http://127.0.0.1:{server.server_port}/absent")
        finally:
            server.shutdown()
