"""The command line's shape. Each command's module is imported only when it runs."""

import argparse
import importlib
import os
import signal
import sys
from typing import Any, NoReturn

from ...transport.errors import ConfigError, GridError, NoAddressError, NoClusterError
from ...transport.version import release

FAILED, BAD_USAGE, NO_CLUSTER = 1, 2, 3

_EXAMPLES = """\
With no command, gridnode runs a node.

examples:
  gridnode demo                       count words on a private cluster of three
  gridnode cluster --nodes 3          run three nodes on this host
  gridnode load book.txt              one entry for each line
  gridnode submit wordcount | head    run a job over them
  gridnode submit job.py --input 'logs/*.gz' --output out/

exit status: 1 the work failed, 2 bad usage or configuration, 3 no cluster
"""
_COMMAND_EXAMPLES = {
    "init": ["grid.yaml"],
    "cluster": ["--nodes 3 --config grid.yaml"],
    "demo": ["book.txt"],
    "status": ["--json", "--wait-nodes 3 --timeout 30"],
    "shutdown": ["--config grid.yaml"],
    "wipe": ["--yes"],
    "doctor": ["--config grid.yaml"],
    "declare-dead": ["B C --node A"],
    "accept-loss": ["--cache books"],
    "load": ["'logs/*.gz' --cache logs", "people.csv --key id", "books.dump --replace"],
    "get": ["greeting", "--json 42"],
    "put": ["greeting hello", "--json 42 '[1, 2]' --lifespan 60"],
    "keys": ["--cache stock | head"],
    "remove": ["greeting", "--json 42 43"],
    "remove-cache": ["stock"],
    "watch": ["--cache stock --initial", "bolts nuts"],
    "dump": ["books.dump --cache books", "--all everything.dump", "- | gzip > default.dump.gz"],
    "submit": ["wordcount | head", "job.py --input 'logs/*.gz' --output out/"],
    "jobs": ["--all", "3f2a"],
    "cancel": ["3f2a9c1b7d04"],
}


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def _types(text: str) -> dict[str, str]:
    return {name.strip(): kind.strip() for name, kind in map(_assignment, text.split(","))}


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 10_000:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 10000, not {text!r}")
    return int(text)


def _limit(text: str) -> int:
    if not text.isdecimal() or len(text) > 15:
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def seconds(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise ValueError(text)
    return float(text)


def _add_config_options(parser: argparse.ArgumentParser, properties: str) -> None:
    # Suppressed defaults, so that the options may stand before the command or after it.
    add, default = parser.add_argument, argparse.SUPPRESS
    add("-c", "--config", metavar="FILE", default=default, help="default: $GRIDNODE_CONFIG")
    add("-D", dest=properties, metavar="NAME=VALUE", type=_assignment, action="append",
        default=default, help="fills ${NAME} in the configuration")  # fmt: skip


def _add_persistence_options(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_mutually_exclusive_group().add_argument, argparse.SUPPRESS
    add("--data-dir", metavar="DIR", default=default, help="default: ~/.local/share/gridnode")
    add("--no-persistence", action="store_true", default=default, help="keep data in memory alone")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse quotes the arguments that it refuses, and a URL may hold secrets."""
        from ...mapreduce.formats.masking import scrubbed

        for argument in sorted(sys.argv[1:], key=len, reverse=True):
            if ":/" in argument:
                message = scrubbed(message, argument)
        super().error(message)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> NoReturn:
        print(f"gridnode {release()}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gridnode",
        description="A peer-to-peer data grid with MapReduce.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_config_options(parser, "properties")
    parser.add_argument("--version", action=_Version, nargs=0, help="show it, and exit")
    parser.add_argument("--name", help="the node's name (default: host and port)")
    parser.add_argument(
        "--workers", type=_count, metavar="N", help="default: one for each usable core"
    )
    _add_persistence_options(parser)
    parser.add_argument("--log-format", choices=["plain", "json"])
    parser.set_defaults(run="nodes.node")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, module: str, summary: str, is_client: bool = True) -> Any:
        sub = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog="examples:\n"
            + "".join(f"  gridnode {name} {e}\n" for e in _COMMAND_EXAMPLES[name]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        _add_config_options(sub, "more_properties")
        if is_client:
            sub.add_argument("--node", help="the node to go through: a name, or host:port")
        sub.set_defaults(run=f"{module}.{name.replace('-', '_')}")
        return sub

    _add_node_commands(command)
    _add_data_commands(command)
    _add_key_commands(command)
    _add_job_commands(command)
    return parser


def _add_node_commands(command: Any) -> None:
    add = command("init", "nodes", "write a starter configuration", False).add_argument
    add("file", nargs="?", help="default: infinispan.yaml")
    _add_persistence_options(
        cluster := command("cluster", "nodes", "run several nodes on this host", False)
    )
    add = cluster.add_argument
    add("--nodes", type=_count, default=3, metavar="N")
    add("--workers", type=_count, metavar="N", default=argparse.SUPPRESS, help="for each node")
    add = command("demo", "demo", "count words on a private cluster of three", False).add_argument
    add("files", nargs="*", metavar="FILE", help="default: Python's own help texts")
    add("--encoding", default="utf-8")
    add = command("status", "operate", "show the members and the caches").add_argument
    add("--json", action="store_true")
    add("--wait-nodes", type=_count, metavar="N", help="wait for exactly N members, and safety")
    add("--timeout", type=seconds, default=60, metavar="SECONDS", help="for --wait-nodes")
    add = command(
        "declare-dead", "operate", "go on without nodes that are gone for good"
    ).add_argument
    add("names", nargs="+", metavar="NAME")
    command("shutdown", "stopping", "stop every node where it stands, moving no data")
    add = command(
        "wipe", "stopping", "delete what this host stores of the cluster", False
    ).add_argument
    add("--yes", action="store_true", help="do not ask")
    add("--data-dir", metavar="DIR", default=argparse.SUPPRESS)
    command("doctor", "doctor", "find out why nodes do not see each other", False)
    add = command("accept-loss", "operate", "treat lost segments as empty").add_argument
    add("--cache", metavar="NAME", help="default: every cache")


def _add_input_options(add: Any) -> None:
    add("--format", help="text, whole, csv, tsv, jsonl, json or parquet (default: by the file)")
    add("--encoding", default="utf-8")
    add("--delimiter", metavar="CHAR", help="of CSV columns (default: as the file has it)")
    add("--skip-lines", type=_limit, metavar="N", help="leave out each file's first N lines")
    add("--columns", type=lambda names: names.split(","), metavar="A,B", help="if it has no header")
    add("--no-quotes", action="store_true", help="quotes in CSV or TSV are plain text")
    add("--types", type=_types, metavar="A=int,B=date", help="the others stay text")
    add("--decimal", default=".", metavar="CHAR", help="the mark in those numbers (default: .)")
    add("--thousands", default="", metavar="CHAR")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    add("--split-size", metavar="SIZE", help="such as 4MB; the records are the same at any")


def _add_data_commands(command: Any) -> None:
    load = command("load", "load", "put files into a cache, one entry for each record")
    add = load.add_argument
    add("files", nargs="+", metavar="FILE", help="a file, folder, pattern, URL, or - for stdin")
    add("--cache", metavar="NAME")
    _add_input_options(add)
    add("--key", metavar="COLUMN", help="key the entries by this column or JSON field")
    add("--on-duplicate", choices=["error", "first", "last"], default="error", help="which wins")
    fill = load.add_mutually_exclusive_group()
    fill.add_argument(
        "--replace", action="store_true", help="take the place of what the cache holds"
    )
    fill.add_argument("--append", action="store_true", help="add to what the cache holds")
    add = command("remove-cache", "entries", "remove a cache with all its entries").add_argument
    add("cache", metavar="NAME")
    dump = command("dump", "entries", "save a cache in a file that `load` restores")
    add = dump.add_argument
    add("file", metavar="FILE", nargs="?", default="-", help="default: stdout")
    which = dump.add_mutually_exclusive_group().add_argument
    which("--cache", metavar="NAME")
    which("--all", action="store_true", help="every cache, each to be restored under its name")
    add("--overwrite", action="store_true")


def _add_key_commands(command: Any) -> None:
    for name, summary in (("get", "print one entry's value"), ("put", "store one entry")):
        add = command(name, "entries", summary).add_argument
        add("key", metavar="KEY")
        add("--cache", metavar="NAME")
        add("--json", action="store_true", help="keys and values are JSON, not strings")
    add("value", metavar="VALUE")
    add("--lifespan", type=seconds, metavar="SECONDS")
    add = command("remove", "entries", "remove entries").add_argument
    add("keys", nargs="+", metavar="KEY")
    add("--cache", metavar="NAME")
    add("--json", action="store_true", help="the keys are JSON, not strings")
    add = command("keys", "entries", "print each key on a line").add_argument
    add("--cache", metavar="NAME")
    add("--json", action="store_true", help="as JSON, strings too")
    add = command("watch", "entries", "print each change as a line of JSON").add_argument
    add("keys", nargs="*", metavar="KEY", help="default: all")
    add("--cache", metavar="NAME")
    add("--initial", action="store_true", help="first a put for each entry that is there")
    add("--json", action="store_true", help="the keys are JSON, not strings")


def _add_job_commands(command: Any) -> None:
    submit = command("submit", "submit", "run a job over a cache or files")
    add = submit.add_argument
    add("job", metavar="JOB", help="a shipped job such as wordcount, or a Python file")
    source = submit.add_mutually_exclusive_group().add_argument
    source("--cache", metavar="NAME")
    source("--input", nargs="+", action="extend", metavar="FILE", help="as for `load`")
    _add_input_options(add)
    add("--shared-input", action="store_true", help="the nodes read the paths themselves")
    result = submit.add_mutually_exclusive_group().add_argument
    result("--output", metavar="DIR", help="write a file for each partition")
    result("--json", action="store_true", help="print one JSON object")
    add("--output-format", choices=["tsv", "csv", "jsonl", "parquet"])
    add("--overwrite", action="store_true", help="replace an earlier job's --output")
    add("--runner", choices=["grid", "local", "dask"], default="grid")
    add("--scheduler", metavar="ADDRESS", help="Dask's (default: $DASK_SCHEDULER_ADDRESS)")
    add("--distribute-reduce", action="store_const", const=True, help="reduce on all nodes")
    add("--param", type=_assignment, action="append", default=[], metavar="K=V")
    add("--cache-file", action="append", default=[], metavar="FILE", help="a side file")
    add("--cache-archive", action="append", default=[], metavar="FILE", help="a zip or tar file")
    add("--partitions", type=_count, metavar="N")
    add("--skip-bad-records", type=_limit, default=0, metavar="LIMIT")
    add("--timeout", type=seconds, metavar="SECONDS")
    add("--incremental", action="store_true", help="map only what has changed since the last run")
    add("--incremental-dir", metavar="DIR", help="where that is kept (default: ~/.cache/gridnode)")
    add("--incremental-size", metavar="SIZE", help="how much, at most (default: 10GiB)")
    jobs = command("jobs", "jobs", "list the running jobs, or show what one is doing or has done")
    which = jobs.add_mutually_exclusive_group().add_argument
    which("job", metavar="ID", nargs="?", help="or its beginning")
    which("--all", action="store_true", help="those that have ended too")
    jobs.add_argument("--json", action="store_true")
    add = command("cancel", "jobs", "stop a running job").add_argument
    add("job", metavar="ID", help="as `gridnode jobs` shows it")


def main() -> NoReturn:
    options = _parser().parse_args()
    given = vars(options)
    for name, default in (("config", None), ("data_dir", None), ("no_persistence", False)):
        given.setdefault(name, default)
    options.properties = dict(given.get("properties", []) + given.get("more_properties", []))
    module, function = options.run.split(".")
    try:
        status = getattr(importlib.import_module(f"{__package__}.{module}"), function)(options)
        sys.stdout.flush()
    except GridError as error:
        print(f"gridnode: {error}", file=sys.stderr)
        kinds = {ConfigError: BAD_USAGE, NoAddressError: BAD_USAGE, NoClusterError: NO_CLUSTER}
        status = kinds.get(type(error), FAILED)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except OSError as error:  # such as a full disk under stdout
        print(f"gridnode: {error}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = FAILED
    sys.exit(status or 0)
