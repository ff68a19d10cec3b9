"""Datagrams and frames, fuzzed too."""

import random
import stat
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridnode.membership.messages import Heartbeat, Views
from gridnode.membership.planning.next_view import first_view
from gridnode.membership.view import Layout, Member, Settings
from gridnode.node.codec import CODEC
from gridnode.node.operations import Put, Request
from gridnode.transport.encoding.batch import Batch
from gridnode.transport.errors import ConfigError, LinkError
from gridnode.transport.host.folders import private_folder
from gridnode.transport.network.secret import Secret
from gridnode.transport.wire.datagram import ReplayWindow, Role, Sealer
from gridnode.transport.wire.frames import HEADER, MAX_FRAME_BYTES, NOTICE, FrameReader, frame

MESSAGES = [
    Heartbeat(1, 2, 3, 4, suspects=(5,)),
    Request("cache", 8, {3: Put(Batch([b"key"], [b"record"]))}, session=1, serial=2),
    Views([first_view(Member(1, "A"), Settings("d", {"d": Layout(4, 2)}), 7, None)]),
]


def sealer(key=b"k" * 32, cluster="red"):
    return Sealer(key, cluster, 9, ("127.0.0.1", 7800))


def mutated(source, data):
    data = bytearray(data)
    for _ in range(source.randint(1, 4)):
        at = source.randrange(len(data) + 1)
        claim = source.choice(
            [b"\xdd\xff\xff\xff\xff", b"\xdf\x7f\xff\xff\xff", b"\xc6\xff\xff\xff\xff"]
        )
        data[at : at + source.randint(0, 3)] = source.choice([source.randbytes(2), b"", claim])
    return bytes(data)


def test_a_datagram_opens_only_with_its_key_and_cluster():
    data = sealer().seal(Role.MEMBER, b"body")
    assert sealer().open(data).body == b"body"
    assert sealer(cluster="blue").open(data) is None
    stranger = sealer(key=b"x" * 32).open(data)
    assert not stranger.authentic and stranger.body == b""


def test_no_altered_datagram_is_authentic():
    source, data = random.Random(1), sealer().seal(Role.MEMBER, b"body")
    for _ in range(20_000):
        altered = (
            mutated(source, data)
            if source.random() < 0.9
            else source.randbytes(source.randrange(2000))
        )
        opened = sealer().open(altered)
        assert altered == data or opened is None or not opened.authentic


@given(st.lists(st.integers(0, 200)))
def test_no_counter_is_admitted_twice_or_from_before_the_handshake(counters):
    window, admitted = ReplayWindow(20), []
    for counter in counters:
        is_new = (
            counter > 20 and counter not in admitted and counter > max(admitted, default=0) - 64
        )
        assert window.admit(counter) == is_new
        admitted += [counter] * is_new


@given(st.lists(st.integers(1, 60), min_size=1))
def test_frames_survive_any_cutting_of_the_stream(sizes):
    stream = b"".join(frame(NOTICE, number, message) for number, message in enumerate(MESSAGES))
    reader, received = FrameReader(), []
    for size in [*sizes, len(stream)]:
        piece, stream = stream[:size], stream[size:]
        received += [(call, CODEC.decode(body)) for _, call, body in reader.feed(piece)]
    assert received == list(enumerate(MESSAGES))


def test_fuzzed_frames_give_a_message_or_a_link_error_in_little_memory():
    source, streams = random.Random(2), [frame(NOTICE, 0, message) for message in MESSAGES]
    refused = 0
    tracemalloc.start()
    try:
        for _ in range(30_000):
            stream = source.choice(streams)
            if source.random() < 0.9:
                body = mutated(source, stream[HEADER.size :])
                stream = HEADER.pack(len(body), NOTICE, 0) + body
            else:
                stream = mutated(source, stream)
            try:
                for _, _, body in FrameReader().feed(stream):
                    CODEC.decode(body)
            except LinkError:
                refused += 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert refused > 10_000
    assert peak < 1 << 20


def test_oversized_and_deeply_nested_frames_are_refused():
    with pytest.raises(LinkError, match="limit"):
        list(FrameReader().feed(HEADER.pack(MAX_FRAME_BYTES + 1, NOTICE, 0)))
    with pytest.raises(LinkError):
        CODEC.decode(b"\x92\xa7Results\x81\x01" + b"\x91" * 100_000 + b"\x00")


def test_nodes_that_start_together_make_one_private_key_file(tmp_path):
    path = tmp_path / "new" / "cluster.key"
    with ThreadPoolExecutor(8) as threads:
        keys = set(threads.map(lambda _: Secret.from_file(path).datagram_key, range(8)))
    assert len(keys) == 1
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]
    path.chmod(0o644)
    with pytest.raises(ConfigError, match="chmod 600"):
        Secret.from_file(path)


def test_a_folder_that_others_could_have_planted_is_refused(tmp_path):
    (tmp_path / "open").mkdir(mode=0o755)
    (tmp_path / "link").symlink_to(private_folder(tmp_path / "real"))
    for name in ("open", "link"):
        with pytest.raises(ConfigError):
            private_folder(tmp_path / name)
