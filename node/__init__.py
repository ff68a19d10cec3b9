"""Start or reach a gridnode cluster, and use its caches."""

from typing import TYPE_CHECKING

from ..transport.errors import (
    CacheChangedError,
    CacheStateError,
    ConfigError,
    DamagedDataError,
    DataLostError,
    DiskFullError,
    GridError,
    InputError,
    LimitError,
    MemoryFullError,
    NoClusterError,
    NoQuorumError,
    NoSuchCacheError,
    OutcomeUnknownError,
    RefusedError,
    UnavailableError,
    UnsupportedKeyError,
    UnsupportedValueError,
    WatchError,
)
from ..transport.host.lazy_names import lazy_names

if TYPE_CHECKING:
    from .client.cache import Cache
    from .client.manager import CacheManager

# A node stays smaller without what only callers need.
__getattr__, __dir__ = lazy_names(__name__, Cache=".client.cache", CacheManager=".client.manager")

__all__ = [
    "Cache",
    "CacheChangedError",
    "CacheManager",
    "CacheStateError",
    "ConfigError",
    "DamagedDataError",
    "DataLostError",
    "DiskFullError",
    "GridError",
    "InputError",
    "LimitError",
    "MemoryFullError",
    "NoClusterError",
    "NoQuorumError",
    "NoSuchCacheError",
    "OutcomeUnknownError",
    "RefusedError",
    "UnavailableError",
    "UnsupportedKeyError",
    "UnsupportedValueError",
    "WatchError",
]
