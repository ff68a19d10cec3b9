"""The records of a cluster's latest jobs, of which every node has a copy."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from xxhash import xxh3_64_digest

from ..messages.status import JobRecord

MAX_JOBS, _MAX_BYTES = 1000, 16 << 20
_CHECKSUM_BYTES = 8


class _Archive:
    """A file for each job. Nothing waits for it, and what is lost or damaged is left out."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._thread = folder, ThreadPoolExecutor(1, "gridnode history")

    def load(self) -> list[JobRecord]:
        records = []
        for path in self._folder.glob("*"):
            with contextlib.suppress(OSError, msgspec.DecodeError):
                content = path.read_bytes()
                if content[:_CHECKSUM_BYTES] == xxh3_64_digest(content[_CHECKSUM_BYTES:]):
                    records.append(
                        msgspec.msgpack.decode(content[_CHECKSUM_BYTES:], type=JobRecord)
                    )
                else:
                    path.unlink()
        return records

    def _path(self, job: str) -> Path:
        return self._folder / xxh3_64_digest(job.encode()).hex()

    def save(self, record: JobRecord) -> None:
        def write() -> None:
            content = msgspec.msgpack.encode(record)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            (draft := self._folder / "draft").write_bytes(xxh3_64_digest(content) + content)
            os.replace(draft, self._path(record.summary.id))

        self._thread.submit(write)

    def remove(self, job: str) -> None:
        self._thread.submit(self._path(job).unlink)

    def close(self) -> None:
        self._thread.shutdown()


class History:
    def __init__(self, folder: Path | None) -> None:
        """With no folder, it is in memory alone."""
        self.records: dict[str, JobRecord] = {}  # by job, the oldest first
        self._bytes, self._archive = 0, None if folder is None else _Archive(folder)
        for record in sorted(self._archive.load() if self._archive else (), key=_ended):
            self._take(record)

    @property
    def revisions(self) -> dict[str, int]:
        return {job: record.summary.revision for job, record in self.records.items()}

    def add(self, record: JobRecord) -> None:
        """Unless it has a later one of that job."""
        self._keep(record)
        self._trim()

    def _keep(self, record: JobRecord) -> None:
        if self._take(record) and self._archive:
            self._archive.save(record)

    def _trim(self) -> None:
        while len(self.records) > MAX_JOBS or self._bytes > _MAX_BYTES:
            oldest = self.records.pop(next(iter(self.records)))
            self._bytes -= len(oldest.report)
            if self._archive:
                self._archive.remove(oldest.summary.id)

    def _take(self, record: JobRecord) -> bool:
        known = self.records.get(record.summary.id)
        if known is not None and known.summary.revision >= record.summary.revision:
            return False
        self.records.pop(record.summary.id, None)
        self.records[record.summary.id] = record
        self._bytes += len(record.report) - (len(known.report) if known else 0)
        return True

    def catch_up(self, records: list[JobRecord]) -> None:
        """With those that it has missed, which may be older than its own."""
        for record in records:
            self._keep(record)
        self.records = dict(sorted(self.records.items(), key=lambda item: _ended(item[1])))
        self._trim()

    def close(self) -> None:
        if (archive := self._archive) is not None:
            self._archive = None
            archive.close()


def _ended(record: JobRecord) -> float:
    return record.summary.started + record.summary.seconds
