"""A split's bytes: fetched, decompressed, and cut into passages of whole lines."""

import codecs
import importlib
import io
import itertools
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from ...transport.encoding.entry import MAX_VALUE_BYTES
from ...transport.errors import ConfigError, GridError, InputError
from .split import Split

READ_BYTES = 256 << 10
FETCH_BYTES = 2 << 20
PARQUET_HEAD = b"PAR1\x15"  # its mark, and how its first page or its footer begins

Fetch = Callable[[int, int], bytes]  # an offset and a length

ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# By module: the file's suffixes, and how it begins.
_COMPRESSIONS = {
    "gzip": ((".gz", ".gzip", ".dz"), rb"\x1f\x8b\x08"),
    "bz2": ((".bz2",), rb"BZh\d1AY&SY"),
    "lzma": ((".xz",), rb"\xfd7zXZ\x00"),
    ZSTD: ((".zst", ".zstd"), rb"\x28\xb5\x2f\xfd"),
}
_SMALLEST_STREAM = {"gzip": 20, "bz2": 14, "lzma": 32, ZSTD: 9}  # in bytes, with no content
_TAR_BLOCKS = 512, 10240  # to a pipe or a tape, bsdtar pads even what it has compressed
_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # which begins as UTF-16's does
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def compression_of(name: str, head: bytes) -> tuple[str, str]:
    """The module that opens it, if any, and the name without that suffix."""
    stem, suffix = os.path.splitext(name)
    named = next((m for m, (suffixes, _) in _COMPRESSIONS.items() if suffix in suffixes), "")
    found = next((m for m, (_, magic) in _COMPRESSIONS.items() if re.match(magic, head)), "")
    return found or named, stem if named else name


def checked_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise ConfigError(f"there is no text encoding {encoding!r}") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def can_be_cut(encoding: str) -> bool:
    """Whether line ends can be found in the bytes, and each line decoded by itself."""
    has_state = encoding.startswith(("iso2022", "utf-7", "hz"))
    return b'\r\n",;\t'.decode(encoding, "replace") == '\r\n",;\t' and not has_state


class _Pieces(io.RawIOBase):
    def __init__(self, next_piece: Callable[[], bytes]) -> None:
        self._next_piece, self._piece = next_piece, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._piece = self._piece or memoryview(self._next_piece())
        size = min(len(buffer), len(self._piece))
        buffer[:size], self._piece = self._piece[:size], self._piece[size:]
        return size


class _GzipDecompressor:
    """zlib's, in the manner of bz2's and lzma's."""

    def __init__(self) -> None:
        self._state = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        state = self._state
        piece = state.decompress(state.unconsumed_tail + data, max_length)
        self.needs_input = not state.unconsumed_tail and len(piece) < max_length
        self.eof, self.unused_data = state.eof, state.unused_data
        return piece


def _decompressor(module: Any) -> Any:
    if module.__name__ == "gzip":
        return _GzipDecompressor()
    if module.__name__ == ZSTD:  # unasked, it refuses the largest windows, as of `zstd --long`
        window = module.DecompressionParameter.window_log_max
        return module.ZstdDecompressor(options={window: window.bounds()[1]})
    return module.BZ2Decompressor() if module.__name__ == "bz2" else module.LZMADecompressor()


def every_stream(file: IO[bytes], size: int, module: Any) -> Iterator[bytes]:
    """The modules' own readers pass over zeros, or take a damaged stream for the end."""
    data = file.read(READ_BYTES)
    if not any(data[:6]):  # which lzma would take for the header of its older format
        raise ValueError("it begins with zeros")
    while data:
        state = _decompressor(module)
        while not state.eof:
            if state.needs_input and not (data := data or file.read(READ_BYTES)):
                raise EOFError("it ends in mid-stream")
            if piece := state.decompress(data, READ_BYTES):
                yield piece
            data = b""
        data = _past_padding(file, size, state.unused_data, module.__name__)


def _past_padding(file: IO[bytes], size: int, data: bytes, compression: str) -> bytes:
    """Zeros may be a lost stream, unless they are too few, or just fill the file's last block."""
    zeros, rest = 0, b""
    while not rest and (data := data or file.read(READ_BYTES)):
        rest = data.lstrip(b"\0")
        zeros, data = zeros + len(data) - len(rest), b""
    fills_block = not rest and any(zeros < block and size % block == 0 for block in _TAR_BLOCKS)
    if zeros >= _SMALLEST_STREAM[compression] and not fills_block:
        raise ValueError(f"{zeros} zeros stand where a stream should")
    return rest


def open_split(split: Split, fetch: Fetch, fetch_bytes: int = FETCH_BYTES) -> IO[bytes]:
    label, position = os.fsdecode(split.label), split.start

    def fetched() -> bytes:
        nonlocal position
        wanted = min(fetch_bytes, split.stop - position)
        data = fetch(position, wanted) if wanted else b""
        if wanted and not data:
            raise InputError(f"{label} ends at byte {position}, but had {split.stop} or more")
        position += len(data)
        return data

    stream = io.BufferedReader(_Pieces(fetched))
    if not split.compression:
        return stream
    if not split.stop:
        raise InputError(f"{label} is cut short at byte 0: a compressed file is never empty")
    pieces, done = every_stream(stream, split.stop, importlib.import_module(split.compression)), 0

    def decompressed() -> bytes:
        nonlocal done
        try:
            data = next(pieces, b"")
        except GridError:
            raise
        except Exception as error:  # each module has its own
            where = f"by byte {position} of the file, and past byte {done} of its content"
            raise InputError(f"{label} is damaged or cut short {where}: {error}") from None
        done += len(data)
        return data

    return io.BufferedReader(_Pieces(decompressed))


class OpenSplit(NamedTuple):
    split: Split
    fetch: Fetch
    confirm: Callable[[], None] = lambda: None  # that what was fetched is of the file as it was

    def stream(self) -> IO[bytes]:
        def confirmed(offset: int, length: int) -> bytes:
            data = self.fetch(offset, length)
            self.confirm()  # before any of it is used
            return data

        return open_split(self.split, confirmed)


class Text:
    """Offsets count bytes: after decompression, and as UTF-8 if the encoding cannot be cut."""

    def __init__(self, split: Split, stream: IO[bytes]) -> None:
        self.label = os.fsdecode(split.label)
        self._stream, self._start, self._encoding = stream, split.start, split.encoding
        self.is_own_output = split.is_own_output  # then even its first bytes are a key's
        self._recoder, self._named_encoding = None, split.encoding
        self._may_have_bom = not split.start and not split.is_own_output
        if not can_be_cut(split.encoding):
            self._recoder = codecs.getincrementaldecoder(split.encoding)()
            self._encoding, self._recoded = "utf-8", 0
        self._passages = self._cut()

    def error(self, offset: int, problem: str) -> InputError:
        return InputError.at(self.label, "byte", offset, problem)

    def _read(self) -> bytes:
        data = self._stream.read(READ_BYTES)
        if self._may_have_bom and (problem := _wrong_bom(data, self._named_encoding)):
            raise self.error(0, problem)
        self._may_have_bom = False
        if self._recoder is None:
            return data
        try:
            text = self._recoder.decode(data, final=len(data) < READ_BYTES)
        except UnicodeError as error:
            problem = f"this is not {self._named_encoding} ({error}); name the right --encoding"
            raise self.error(self._recoded + getattr(error, "start", 0), problem) from None
        self._recoded += len(data)
        return text.encode()

    def characters(self) -> Iterator[str]:
        """In pieces that may end anywhere, for a file whose lines may be of any length."""
        decoder, offset = codecs.getincrementaldecoder(self._encoding)(), 0
        while True:
            data = self._read()
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeDecodeError as error:
                raise self._wrong_encoding(offset + error.start) from None
            yield text if offset else text.removeprefix("\ufeff")
            if not data:
                return
            offset += len(data)

    def passages(self) -> Iterator[tuple[int, bytes]]:
        """Whole lines, with their offset, from where the last call stopped."""
        return self._passages

    def put_back(self, offset: int, passage: bytes) -> None:
        self._passages = itertools.chain([(offset, passage)], self._passages)

    @property
    def is_utf8(self) -> bool:
        """Of its passages."""
        return self._encoding == "utf-8"

    def _cut(self) -> Iterator[tuple[int, bytes]]:
        """A line ends in LF, CRLF or CR."""
        offset, rest, rest_bytes = self._start, list[bytes](), 0
        while data := self._read():
            is_head = not offset and not rest and not self.is_own_output
            if is_head and (problem := _not_text(data)):
                raise self.error(0, problem)
            cut = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if cut:
                yield offset, b"".join([*rest, data[:cut]])
                offset, rest, rest_bytes = offset + rest_bytes + cut, [], 0
            rest.append(data[cut:])
            rest_bytes += len(data) - cut
            if rest_bytes > MAX_VALUE_BYTES:
                raise self.error(offset, "a line may be 64 MiB at most")
        if rest_bytes:
            yield offset, b"".join(rest)

    def decode(self, offset: int, data: bytes) -> str:
        try:
            text = data.decode(self._encoding)
        except UnicodeDecodeError as error:
            raise self._wrong_encoding(offset + error.start) from None
        return text if offset or self.is_own_output else text.removeprefix("\ufeff")

    def _wrong_encoding(self, offset: int) -> InputError:
        problem = f"this is not {self._encoding}; name the file's --encoding, such as latin-1"
        return self.error(offset, problem)


def _wrong_bom(head: bytes, encoding: str) -> str | None:
    declared = next((name for bom, name in _BOMS.items() if head.startswith(bom)), encoding)
    family = declared.removesuffix("-le").removesuffix("-be")
    if encoding in (declared, family):
        return None
    return f"this file says that it is {declared.upper()}, not {encoding}; pass --encoding {family}"


def _not_text(head: bytes) -> str | None:
    """Beginnings that would decode without an error, or with a misleading one."""
    if head.startswith(b"PK\x03\x04") or (head[257:262] == b"ustar" and b"\0" in head[:257]):
        return "this is an archive or a spreadsheet; unpack it, save it as CSV, or give a reader"
    if head.startswith(PARQUET_HEAD):
        return "this is a Parquet file; read it as it is, with no other --format and not packed"
    if head.startswith(b"gridnode dump "):
        return "this is a dump; `gridnode load` it, with no other kind of file"
    if len(head) > 3 and any(not any(head[side:200:2]) for side in (0, 1)):
        return "this looks like UTF-16; if so, pass --encoding utf-16"
    return None


def text_of(split: Split, fetch: Fetch) -> Text:
    """It fetches little at a time, as a look may not need it all."""
    return Text(split, open_split(split, fetch, READ_BYTES))
