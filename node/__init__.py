"""Start or reach a gridnode cluster, and use its caches."""

from ..transport.errors import (
    CacheStateError,
    ConfigError,
    DataLostError,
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
    "CacheManager",
    "CacheStateError",
    "ConfigError",
    "DataLostError",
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
