"""`CacheManager`: the way into a cluster."""

import atexit
import contextlib
import html
import logging
import os
import re
import threading
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, cast

from ...mapreduce.api.context import check_may_read_cache
from ...mapreduce.formats.input import FileInput
from ...mapreduce.messages.status import Activity, ListActivity
from ...mapreduce.spec import TEMPORARY_CACHE
from ...membership.catalog import Create, Remove, no_such_cache
from ...transport.errors import (
    CacheStateError,
    DataLostError,
    GridError,
    NoClusterError,
    NoQuorumError,
    UnavailableError,
)
from ...transport.wire.frames import expect
from ...transport.wire.hello import Address
from ..config import values
from ..config.model import Config, override, private_config
from ..messages import AskStatus, Status
from .cache import Cache

if TYPE_CHECKING:
    from ...mapreduce import Stream

ConfigSource = str | os.PathLike[str] | Config | None
_WAIT_POLL_S = 0.5


def node_or_address(node: str | None) -> str | Address | None:
    match = re.fullmatch(r"([\w.-]+):(\d{1,5})", node or "")
    return (match[1], int(match[2])) if match and int(match[2]) < 65536 else node


def check_cache_name(name: object) -> str:
    try:
        if values.name(name) == name:
            return cast(str, name)
    except ValueError:
        pass
    raise CacheStateError(f"{name!r:.80} is no cache name: use 1 to 255 printable characters")


def _config(source: ConfigSource, properties: Mapping[str, object] | None) -> Config:
    from ..config.loading import load_config

    return source if isinstance(source, Config) else load_config(source, properties)


class CacheManager:
    """Starts a member, which hands its data over at `stop()`, or when the script ends.

    With no config it is a private cluster of one, which also ends once nothing refers to it, or to
    any of its caches and streams. `properties` fill the config's `${...}`.
    """

    def __init__(
        self,
        config: ConfigSource = None,
        *,
        name: str | None = None,
        workers: int | None = None,
        properties: Mapping[str, object] | None = None,
    ) -> None:
        from .child import ChildNode
        from .connections import Connections

        chosen = private_config() if config is None else _config(config, properties)
        self._stopped = threading.Event()
        self._child: ChildNode | None = ChildNode(override(chosen, name, workers), logging.WARNING)
        try:
            self.gateway = Connections(chosen)
            self.gateway.open(self._child.wait_until_started())
        except BaseException:
            self._child.stop()
            raise
        if self.gateway.is_private:  # its caches and streams refer to the gateway, not to this
            weakref.finalize(self.gateway, self._child.stop)
        else:
            atexit.register(self.stop)

    @classmethod
    def connect(
        cls,
        config: ConfigSource = None,
        node: str | None = None,
        *,
        properties: Mapping[str, object] | None = None,
    ) -> Self:
        """Use a running cluster, through the node of this name or `host:port`, or through any."""
        from .connections import Connections

        manager = cls.__new__(cls)
        manager._stopped, manager._child = threading.Event(), None
        manager.gateway = Connections(_config(config, properties))
        manager.gateway.open(node_or_address(node))
        return manager

    def __repr__(self) -> str:
        try:
            state = "stopped" if self._stopped.is_set() else f"members {', '.join(self.members)}"
        except GridError as error:
            state = type(error).__name__
        return f"<CacheManager of {self.gateway.config.cluster!r}: {state}>"

    def _repr_html_(self) -> str:
        links = []
        with contextlib.suppress(GridError):
            status = expect(self.gateway.ask(AskStatus()), Status).report
            for member in status.members:
                if member.name == status.node and member.console:
                    url = html.escape(member.console)
                    links.append(f'<p>Console: <a href="{url}" target="_blank">{url}</a></p>')
        return "".join([f"<pre>{html.escape(repr(self))}</pre>", *links])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def members(self) -> list[str]:
        """The members' names, the coordinator's first."""
        return [member.name for member in self.gateway.describe().members]

    @property
    def cache_names(self) -> list[str]:
        names = {
            name for name, info in self.gateway.describe().caches.items() if not info.is_staging
        }
        jobs = expect(self.gateway.ask(ListActivity()), Activity).jobs
        return sorted(names | {job.temporary_cache for job in jobs if job.temporary_cache})

    def get_cache(self, name: str | None = None) -> Cache:
        """The cache of this name, made if need be; with no name, the default cache."""
        check_may_read_cache()
        description = self.gateway.describe()
        name = description.default_cache if name is None else check_cache_name(name)
        if name.startswith(TEMPORARY_CACHE):
            from .shuffle_cache import ShuffleCache

            return cast(Any, ShuffleCache(self.gateway, name))
        if name not in description.caches:
            self.gateway.command(Create(name))
            description = self.gateway.describe()
        if name not in description.caches:
            raise no_such_cache(name, description.caches)
        self.gateway.opened[name] = description.lineages[0]
        return Cache(self.gateway, name, description.caches[name].layout.segment_count)

    def read(self, *paths: str | os.PathLike[str], **options: Any) -> "Stream":
        """Files, folders, patterns or URLs of this host: a stream of records, or a task's input.

        Options: format, reader, encoding, split_size and shared; for CSV and TSV also delimiter,
        skip_lines, columns and quotes; and types, with decimal, thousands and date_format.
        """
        from ...mapreduce.client.stream.stream import stream_of_files

        return stream_of_files(self.gateway, FileInput(paths, **options))

    def stream(self, data: Any) -> "Stream":
        """Of an iterable's elements, or a DataFrame's or Arrow table's rows, as they are now."""
        from ...mapreduce.client.stream.stream import stream_of_data

        return stream_of_data(self.gateway, data)

    def remove_cache(self, name: str) -> None:
        self.gateway.command(Remove(check_cache_name(name)))
        self.gateway.opened.pop(name, None)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the node ends or `stop()` is called. False if the timeout came first."""
        remaining_s = float("inf") if timeout is None else timeout
        while not self._stopped.wait(max(0, min(_WAIT_POLL_S, remaining_s))) and self._is_alive():
            remaining_s -= _WAIT_POLL_S
            if remaining_s <= 0:
                return False
        return True

    def _is_alive(self) -> bool:
        if self._child is not None:
            return self._child.process.poll() is None
        try:
            with contextlib.suppress(NoQuorumError):
                self.gateway.describe()
        except NoClusterError:
            return False
        return True

    def stop(self) -> None:
        """Returns when the member, if this started one, has handed its data over and left."""
        if self._stopped.is_set():
            return
        self._stopped.set()
        atexit.unregister(self.stop)
        self.gateway.close()
        if self._child is not None and self._child.stop():
            self._report_no_handover()

    def _report_no_handover(self) -> None:
        ending = "the member was killed, or stopped for the reason on stderr, before it had handed"
        if self.gateway.config.settings.is_persistent:
            raise UnavailableError(
                f"{ending} its data over; that stays in its data folder until it starts again"
            )
        if not self.gateway.is_private:  # whose data goes in any case
            raise DataLostError(f"{ending} its data over; any entries that only it held are lost")


def existing_cache(manager: CacheManager, name: str | None) -> Cache:
    """Unlike `get_cache`, this does not make one out of a typo."""
    description = manager.gateway.describe()
    name = description.default_cache if name is None else name
    if name not in description.caches:
        raise no_such_cache(name, description.caches)
    if not isinstance(cache := manager.get_cache(name), Cache):
        raise CacheStateError(f"the cache {name!r} only shows the map outputs of running jobs")
    return cache
