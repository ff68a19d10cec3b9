"""The checksums of a stretch of a file, block by block.

A memo is named by its split's checksums, so a worker checks that it reads just the bytes that
gave them. No time of a file is trusted for that.
"""

import os

from xxhash import xxh3_128

BLOCK_BYTES = 256 << 10  # it stays in the processor's cache between the read and the digest
_DIGEST_BYTES = 16


def _digest(block: memoryview) -> bytes:
    digest = xxh3_128()
    digest.update(block)  # unlike the one-step function, this lets other threads run
    return digest.digest()


def checksums_of(descriptor: int, start: int, stop: int) -> bytes:
    block, digests = memoryview(bytearray(min(BLOCK_BYTES, stop - start))), []
    for offset in range(start, stop, BLOCK_BYTES):
        length = os.preadv(descriptor, [block[: stop - offset]], offset)
        digests.append(_digest(block[:length]))
    return b"".join(digests)


def matches(checksums: bytes, first_block: int, data: bytes) -> bool:
    view = memoryview(data)
    found = (_digest(view[at : at + BLOCK_BYTES]) for at in range(0, len(data), BLOCK_BYTES))
    return checksums.startswith(b"".join(found), first_block * _DIGEST_BYTES)
