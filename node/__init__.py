"""Start or reach a gridnode cluster, and use its caches."""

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
)
from .client.cache import Cache
from .client.manager import CacheManager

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
]
