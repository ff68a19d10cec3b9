"""The named errors. They cross the wire by class name."""


class GridError(Exception):
    """The base of every error that gridnode raises."""


class ConfigError(GridError):
    """A configuration file, option or key file is wrong."""


class NoAddressError(ConfigError):
    """This host lacks an address that the configuration names, perhaps only as yet."""


class NoClusterError(GridError):
    """No node could be reached."""


class RefusedError(GridError):
    """The other side has another key, version, cluster name or cache settings."""


class NoQuorumError(GridError):
    """The node cannot reach a majority of its cluster. Nothing was changed."""


class UnavailableError(GridError):
    """No copy of a segment can be reached at present. Nothing was changed."""


class DataLostError(GridError):
    """Every copy of a segment is gone for good."""


class DamagedDataError(GridError):
    """Stored or sent bytes fail their checksum."""


class OutcomeUnknownError(GridError):
    """A write was sent but never confirmed: it may or may not have been applied."""


class MemoryFullError(GridError):
    """A node, or a bounded cache, is at its limit and refuses to store more."""


class DiskFullError(GridError):
    """A node's disk has no room for what it must record. Nothing was changed."""


class LimitError(GridError):
    """Something is larger than a stated limit."""


class UnsupportedKeyError(GridError, TypeError):
    """The key has no encoding that follows `==`."""


class UnsupportedValueError(GridError, TypeError):
    """The value cannot be pickled, or cannot be unpickled here."""


class NoSuchCacheError(GridError):
    """There is no cache of that name."""


class CacheStateError(GridError):
    """The cache is empty, occupied or read-only, and the request needs otherwise."""


class CacheChangedError(CacheStateError):
    """The cache was cleared, refilled or removed under a read of the whole of it."""


class WatchError(GridError):
    """A watch cannot go on without missing events."""


class InputError(GridError):
    """A file that the user named cannot be read as asked."""

    place: tuple[str, int] | None = None  # the key of the record that it is about

    @classmethod
    def at(cls, label: str, unit: str, number: int, problem: object) -> "InputError":
        error = cls(f"{label}, at {unit} {number}: {problem}")
        error.place = label, number
        return error


class JobError(GridError):
    """A job is malformed, or failed."""

    component = ""  # of the job's code, such as "mapper", if that raised the cause


class JobTimeoutError(JobError, TimeoutError):
    """A job ran past the timeout that its caller set."""


class JobCancelledError(JobError):
    """A job was cancelled."""


class LinkError(GridError):
    """A connection broke, or carried something malformed."""


def error_named(name: str, text: str) -> GridError:
    kind = globals().get(name)
    if isinstance(kind, type) and issubclass(kind, GridError):
        return kind(text)
    return GridError(f"{name}: {text}")


def printable(text: str) -> str:
    """Escape lone surrogates, which messages cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def one_line(text: str, most: int) -> str:
    """For a table or a log, in which a user's text must not move the cursor."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:most])
    return shown + "..." * (len(text) > most)
