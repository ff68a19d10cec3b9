import asyncio
import socket
from unittest import mock

from gridnode.node.codec import CODEC
from gridnode.transport.wire.blocking import BlockingLink
from gridnode.transport.wire.frames import (
    KEEPALIVE,
    PIECE_BYTES,
    REPLY,
    REQUEST,
    Done,
    Failure,
    FrameReader,
    frame,
)
from gridnode.transport.wire.link import Link


async def test_a_request_right_after_a_reply_is_still_served_and_ends_with_the_link():
    """Blocking callers give every request the same number."""
    loop, request = asyncio.get_running_loop(), frame(REQUEST, 1, Done())
    second_began, second_ended = asyncio.Event(), asyncio.Event()

    async def first():
        return Done()

    async def second():
        second_began.set()
        try:
            await asyncio.Future()
        finally:
            second_ended.set()

    works = iter([first, second])
    link = Link(CODEC, lambda link, call, message: link.serve(call, next(works)()))
    transport = mock.Mock(is_closing=lambda: False, get_write_buffer_size=lambda: 0)
    # The next request arrives before the loop has tidied up after the first.
    transport.write = lambda reply: loop.call_soon(link.data_received, request)
    link.connection_made(transport)
    link.data_received(request)
    await second_began.wait()
    assert link.is_serving
    link.connection_lost(None)
    await second_ended.wait()


def test_a_keepalive_that_trails_a_reply_does_not_end_an_idle_link():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        link, keepalive = BlockingLink(ours, CODEC), frame(KEEPALIVE, 0, None)
        theirs.sendall(keepalive + keepalive[:3])
        assert not link.has_ended()
        theirs.sendall(keepalive[3:] + frame(REPLY, 1, Done()))
        assert link.request(Done()) == Done()
        theirs.sendall(keepalive)
        theirs.shutdown(socket.SHUT_WR)
        assert link.has_ended()


async def test_an_urgent_frame_passes_long_ones_which_keep_their_order():
    wire, link = bytearray(), Link(CODEC, lambda *_: None)

    def write(*pieces):
        wire.extend(b"".join(pieces))
        link.pause_writing()  # as on a slow network

    link.connection_made(
        mock.Mock(
            is_closing=lambda: False,
            get_write_buffer_size=lambda: 0,
            write=write,
            writelines=lambda some: write(*some),
        )
    )
    link.outbox.let_urgent_frames_pass()
    first, second, vote = (
        Failure(name, name * size) for name, size in (("a", 10**6), ("b", 9), ("c", 9))
    )
    link.notify(first)
    link.notify(second)
    link.notify(vote, is_urgent=True)
    assert len(wire) < PIECE_BYTES + 100
    while link.outbox.queued_bytes:
        link.resume_writing()
        await asyncio.sleep(0)
    for step in (1_000_000, 70_001, 9):
        reader, pieces = FrameReader(), (wire[at : at + step] for at in range(0, len(wire), step))
        frames = [each for piece in pieces for each in reader.feed(bytes(piece))]
        assert [CODEC.decode(body) for _, _, body in frames] == [vote, first, second]
