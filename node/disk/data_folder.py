"""One node's data folder: which one it takes, and its record from opening to closing."""

import itertools
import logging
import shutil
import time
from pathlib import Path

from msgspec.structs import replace

from ...membership.past import Past
from ...membership.planning.new_settings import changed_segments
from ...transport.errors import ConfigError, DiskFullError, RefusedError
from ...transport.host.folders import sync_folder
from ...transport.host.locks import lock
from ...transport.host.twin_file import TwinFile
from ..config.model import Config
from ..storage.disk import Place
from .cluster_folder import ClusterFolder, escaped, is_in_use, make_private, mutex_of
from .files import Files, copy_files, erase_files, has_files
from .record import LOCK, Record, read_record, record_paths, stamp_of
from .space import Space

log = logging.getLogger("gridnode")


def _choose(cluster: ClusterFolder, name: str | None, default_name: str) -> tuple[Path, str]:
    if name is not None:
        return cluster.path / escaped(name), name
    for folder, record in cluster.free_records():
        if record.is_unnamed:
            return folder, record.name if folder.name == escaped(record.name) else folder.name
    for folder in itertools.filterfalse(is_in_use, cluster.data_folders()):
        if (record := read_record(folder)) and record.is_unnamed:
            raise cluster.foreign(folder, record)
    names = (default_name if n == 1 else f"{default_name}-{n}" for n in itertools.count(1))
    name = next(name for name in names if not (cluster.path / escaped(name)).exists())
    return cluster.path / escaped(name), name


class DataFolder:
    def __init__(self, config: Config, default_name: str) -> None:
        self._cluster = cluster = ClusterFolder(config)
        self.why_not_found = ""  # a cluster, if it has none of its own
        cluster.prepare()
        with mutex_of(cluster.path):
            self.path, self.name = _choose(cluster, config.node_name, default_name)
            record = read_record(self.path)
            self._check(record, config)
            if is_in_use(self.path):
                raise RefusedError(
                    f"the name {self.name!r} is taken by another node, which runs in {self.path}"
                )
            self._lock = lock(make_private(self.path) / LOCK, wait=True)
            Space(self.path).give_up_reserve()  # a start needs room too
            self._twins = TwinFile(record_paths(self.path))
            self._record = self._to_set_aside = self._as_opened(record, config.node_name is None)
            self._save(self._record)
        self._note_neighbours()
        self.files = self._open_files(was_closed=record is None or record.is_closed)

    def _check(self, record: Record | None, config: Config) -> None:
        if record is not None and not self._cluster.is_own(record):
            raise self._cluster.foreign(self.path, record)
        view = record and record.past.view
        if (
            view
            and record
            and record.has_data
            and (change := changed_segments(view, config.settings))
        ):
            raise ConfigError(
                f"{self.path}: {change}. To change that, start with the old value, and run: "
                "gridnode dump --all FILE, gridnode shutdown, gridnode wipe; then start with the "
                "new value, and run: gridnode load FILE"
            )

    def _as_opened(self, record: Record | None, is_unnamed: bool) -> Record:
        stamp, discovery = stamp_of(self.path), self._cluster.discovery
        if record is None:
            record = Record(name=self.name, is_unnamed=is_unnamed, discovery=discovery, stamp=stamp)
            if has_files(self.path):
                self._to_set_aside = record
                self._set_aside()
                # As after leaving a cluster, it must wait for that and found no other.
                record = replace(record, past=Past(has_left=True))
        elif record.stamp != stamp:
            record = replace(record, past=record.past.as_copy(record.is_closed))
        return replace(
            record,
            name=self.name,
            discovery=discovery,
            stamp=stamp,
            start=record.start + 1,
            is_closed=False,
        )

    def _note_neighbours(self) -> None:
        cluster = self._cluster
        if self.past.votes.view is not None:
            return
        if stored := [name for name in cluster.names_with_a_past() if name != self.name]:
            self.why_not_found = (
                f"{cluster.path} holds this cluster, in the folders of {', '.join(stored)}; "
                "start those nodes, or to begin anew run: gridnode wipe"
            )
        elif unknown := cluster.with_a_lost_past():
            self.why_not_found = (
                f"{unknown[0]} has lost its record, so its data cannot be opened; start a node "
                "that has its own, or to begin anew run: gridnode shutdown, and gridnode wipe"
            )

    def _open_files(self, was_closed: bool) -> Files:
        view, expected = self.past.view, []
        if not self._record.has_data:
            erase_files(self.path)
        elif view is not None:
            expected = [Place(self.past.tenure, slot) for slot in range(len(view.primaries))]
        files = Files(self.path, expected, was_closed, self._set_aside)
        sync_folder(self._cluster.path)
        self._save(replace(self._record, has_data=True))
        return files

    @property
    def record(self) -> Record:
        return self._record

    @property
    def past(self) -> Past:
        return self._record.past

    def save(self, past: Past) -> None:
        was_listed = self._record.freshness[0]
        before, after = self._record, replace(self._record, past=past)
        if was_listed and not after.freshness[0]:
            self._to_set_aside = before
        self._save(after)

    def _save(self, record: Record) -> None:
        if not self._twins.save(record.encoded(), is_durable=True):
            reason = self._twins.trouble and self._twins.trouble.strerror
            raise DiskFullError(f"cannot write to {self.path}: {reason}")
        self._record = record

    def _set_aside(self) -> None:
        """A copy, with the last record in which the cluster counted on this folder."""
        parent = make_private(self._cluster.path / ".set-aside")
        stem = f"{self.path.name}-{time.strftime('%Y%m%d-%H%M%S')}"
        copy = next(p for n in itertools.count() if not (p := parent / f"{stem}-{n}").exists())
        try:
            copy_files(self.path, make_private(copy))
            twins = TwinFile(record_paths(copy))
            twins.save(self._to_set_aside.encoded(), is_durable=True)
            twins.close()
            for each in (copy / "blocks", parent):
                sync_folder(each)
        except OSError:
            shutil.rmtree(copy, ignore_errors=True)
            raise
        log.warning("this node's data is damaged or outdated; a copy is set aside in %s", copy)

    def close(self, is_sound: bool, has_handed_over: bool) -> None:
        """Once nothing writes. After a handover, only the record stays."""
        self.files.close()
        if is_sound:
            has_data = not has_handed_over
            self._twins.save(
                replace(self._record, is_closed=True, has_data=has_data).encoded(), True
            )
        if is_sound and has_handed_over and self._twins.trouble is None:
            erase_files(self.path)
            Space(self.path).give_up_reserve()
        self._twins.close()
        self._lock.close()
