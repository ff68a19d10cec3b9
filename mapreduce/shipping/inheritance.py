"""What a job takes along from its caller's process, besides its functions."""

from msgspec import Struct

from .module_state import ModuleState

# Functions of csv, sqlite3 and pandas whose effect outlasts a job.
REGISTRARS = frozenset(
    {"register_dialect", "unregister_dialect", "register_adapter", "register_converter"}
    | {f"register_{kind}_accessor" for kind in ("dataframe", "index", "series")}
)


class Module(Struct, array_like=True):
    file: bytes  # on the caller's host; for a folder without an __init__.py, as if it had one
    source: bytes | None  # None: it is compiled
    is_package: bool
    imports: list[str]
    is_namespace: bool = False
    settings_named: list[str] = []  # such as `set_option`, which may be a library's


class Tree(Struct, array_like=True):
    """An outermost package with all its files, or one file that is compiled or in a zip."""

    path: bytes
    witness: tuple[bytes, int, int] | None  # a file, its inode and its time: is this the same disk?


class Bundle(Struct):
    modules: dict[str, Module] = {}
    trees: list[Tree] = []


# By each tree's path: its files, from the folder above it, and whether they can be run.
TreeFiles = dict[bytes, dict[bytes, tuple[bytes, bool]]]


class Inheritance(Struct):
    decimal: bytes
    numpy_errors: dict[str, str]
    module_state: ModuleState
    modules_used: list[str]  # those that the job's functions name
    settings_named: list[str]
    path: list[bytes]  # to import from
    folder: bytes | None = None  # these three only on a private cluster
    environment: dict[bytes, bytes] | None = None
    arguments: list[bytes] | None = None
