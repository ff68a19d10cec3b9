"""One run of an incremental job: which splits have memos, and the keeping of new ones."""

import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from ....transport.errors import ConfigError, DamagedDataError, InputError
from ...formats.input import Splits
from ...formats.sources import Digest, Source
from ...formats.split import MemoSummary, Split
from ...messages.caller import MemoTaken, PutMemo
from ...spec import FromFiles, Stage
from ..options import Incremental
from .causes import Causes, JobCauses
from .history import History
from .store import NoRoomError, Store, Stored

_THREADS = 8

# Gives the digests of these packages: on one node, and then, if asked further, on each.
Survey = Callable[[list[str]], Iterable[dict[str, str]]]


class _Memo(NamedTuple):
    name: bytes
    stored: Stored
    summary: MemoSummary


class _MemoFile(Source):
    def note_read(self, pieces: list[Digest]) -> None:
        """Its checksums vouch for it, and each run that uses it changes its time."""


class Reuse:
    """`splits` and `stages` are the job's own, with memos in the place of the splits they serve."""

    def __init__(
        self, options: Incremental, causes: JobCauses, stages: list[Stage], splits: Splits
    ) -> None:
        self.splits, self.stages = splits, stages
        self._options, self._causes, self._given = options, causes, splits
        self._ranges = {n: _range_of(stages[n]) for n in causes.by_stage}
        self._splits: list[Split] = []
        self._names: dict[int, bytes] = {}  # of each split's memo, if that is blind to the path
        self._memos: dict[int, _Memo] = {}
        self._misses: dict[int, str] = {}  # by split, why a memo that was there cannot serve
        self._has_lost = False
        self._store: Store | None = None
        self._problem = ""  # why some output is not kept
        try:
            self._store = Store(options.folder, options.max_bytes)
        except ConfigError as error:
            self._problem = str(error)

    def prepare(self, title: str, survey: Survey, check_stop: Callable[[], None]) -> None:
        def with_checksums(number: int) -> Split:
            check_stop()
            split, source = self._given[number]
            return replace(
                split, number=number, checksums=source.checksums(split.start, split.stop)
            )

        with ThreadPoolExecutor(_THREADS, "gridnode checksums") as pool:
            self._splits = list(pool.map(with_checksums, range(len(self._given))))
        causes = {number: self._causes_of(number) for number in self._ranges}
        for number, indices in self._ranges.items():
            stage = _digest(sorted(map(ascii, causes[number].items())))
            self._names |= {i: _digest([stage, _without_path(self._splits[i])]) for i in indices}
        if self._store is not None and not self._causes.obstacle:
            self._memos = {i: memo for i in range(len(self._splits)) if (memo := self._find(i))}
            self._drop_those_of_other_packages(survey)
        self._lay_out()
        self._report(title, causes)

    def _causes_of(self, number: int) -> Causes:
        causes, joined = self._causes.by_stage[number]
        sides = [[self._splits[i] for i in self._ranges.get(each, ())] for each in joined]
        # Only a reader of the user's sees a stream's paths.
        content = [
            [(_without_path(s), s.format == "reader" and s.label) for s in side] for side in sides
        ]
        return causes | {"the files of the joined side": _digest(content)}

    def _name_with_path(self, index: int) -> bytes:
        return _digest([self._names[index], self._splits[index].label])

    def _find(self, index: int) -> _Memo | None:
        assert self._store is not None
        for name in (self._name_with_path(index), self._names[index]):
            try:
                if stored := self._store.find(name):
                    return _Memo(
                        name, stored, msgspec.msgpack.decode(stored.note, type=MemoSummary)
                    )
            except (DamagedDataError, msgspec.DecodeError):
                self._misses[index] = "what was kept is damaged"
        return None

    def _drop_those_of_other_packages(self, survey: Survey) -> None:
        """A memo serves if any node has the packages that it was made with."""
        doubted = {index: memo.summary.packages for index, memo in self._memos.items()}
        names = sorted({name for packages in doubted.values() for name in packages})
        found: dict[str, str] = {}
        for found in survey(names) if names else ():
            doubted = {i: each for i, each in doubted.items() if each.items() - found.items()}
            if not doubted:
                return
        for index, packages in doubted.items():
            if others := sorted(name for name, _ in packages.items() - found.items()):
                del self._memos[index]
                self._misses[index] = f"changed: {'; '.join(map(_in_words, others[:3]))}"

    def _lay_out(self) -> None:
        self.splits = [
            self._in_place_of(split) or (split, source)
            for split, (_, source) in zip(self._splits, self._given, strict=True)
        ]
        self.stages = self.stages.copy()
        for number, indices in self._ranges.items():
            sizes = [self.splits[index][0].size for index in indices]
            source = FromFiles(sizes, indices.start, [i for i in indices if i in self._memos])
            self.stages[number] = replace(self.stages[number], source=source)

    def _in_place_of(self, split: Split) -> tuple[Split, Source] | None:
        if (memo := self._memos.get(split.number)) is None:
            return None
        try:
            source = _MemoFile(str(memo.stored.path))
        except InputError:  # another run has just dropped it
            del self._memos[split.number]
            return None
        path = bytes(memo.stored.path)
        whole = Split(path, path, 0, memo.stored.size, "memo", split.encoding)
        return replace(whole, checksums=memo.stored.checksums, summary=memo.summary), source

    def give_up_lost(self) -> bool:
        """After the job has failed. False unless a memo has gone since it was found."""
        earlier = self._memos
        self._memos = {i: memo for i, memo in earlier.items() if self._find(i) == memo}
        if self._memos == earlier:
            return False
        self._memos, self._has_lost = {} if self._has_lost else self._memos, True
        self._lay_out()
        return True

    # New memos

    def put(self, piece: PutMemo) -> MemoTaken:
        if self._store is None or self._causes.obstacle:
            return MemoTaken(wants_more=False)
        draft = piece.draft.to_bytes(8)
        try:
            self._store.append(draft, piece.data)
            if (summary := piece.summary) is not None:
                index = piece.split
                name = self._name_with_path(index) if summary.sees_path else self._names[index]
                self._store.commit(draft, name, msgspec.msgpack.encode(summary))
        except (OSError, NoRoomError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            self._problem = f"{self._options.folder}: {reason}"
            return MemoTaken(wants_more=False)
        return MemoTaken(wants_more=True)

    def close(self) -> None:
        if self._store is not None:
            self._store.close()
        if self._problem:
            print(f"not all is kept for the next run; {self._problem}", file=sys.stderr)

    # What the user is told

    def _report(self, title: str, causes: dict[int, Causes]) -> None:
        reasons = [self._causes.obstacle] if self._causes.obstacle else []
        if self._store is not None and not reasons:
            history = History(self._store, title)
            noted = {n: causes[n] | self._of_reading(self._ranges[n]) for n in causes}
            for number, indices in self._ranges.items():
                if indices and self._memos.keys().isdisjoint(indices):
                    reasons.append(self._why_none(indices, history.changes(noted[number])))
            history.add(list(noted.values()))
        if self._options.is_verbose:
            reused = sum(self._splits[index].size for index in self._memos)
            share = 100 * reused // max(sum(split.size for split in self._splits), 1)
            counts = f"reusing {len(self._memos):,} of {len(self._splits):,} splits"
            told = [f"{counts}, {share}% of the input" if self._memos else counts, *reasons]
            print("; ".join(dict.fromkeys(told)), file=sys.stderr)

    def _of_reading(self, indices: range) -> Causes:
        """Parts of the splits' own digests, in case they are why."""
        splits = [self._splits[index] for index in indices]
        tables = [split.table for split in splits if split.table]
        options = {_digest([s.format, s.encoding, s.typing, s.skipped_bytes]) for s in splits}
        options |= {_digest([table.delimiter, table.has_quotes]) for table in tables}
        return {
            "how the files are read": _digest(sorted(options)),
            "a table's header": _digest(sorted({_digest(table.header) for table in tables})),
        }

    def _why_none(self, indices: range, changes: str | None) -> str:
        if missed := next((self._misses[i] for i in indices if i in self._misses), None):
            return missed
        if changes is None:
            return "nothing is kept of an earlier run"
        if changes:
            return f"changed: {changes}"
        return "the splits' content or paths are new, or what was kept of them is gone"


def _in_words(package: str) -> str:
    return f"the file {package!r}" if package.startswith("/") else f"the imported {package}"


def _range_of(stage: Stage) -> range:
    assert isinstance(stage.source, FromFiles)
    return range(stage.source.first, stage.source.first + len(stage.source.split_sizes))


def _without_path(split: Split) -> Split:
    return replace(split, label=b"", path=b"", is_shared=False, number=0)


def _digest(value: object) -> bytes:
    return xxh3_128_digest(msgspec.msgpack.encode(value, order="deterministic"))
