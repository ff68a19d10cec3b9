"""A job as a Python file: `pipeline`, or `mapper` and any other parts, at its top level."""

import contextlib
import difflib
import inspect
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...mapreduce import MapReduceTask, Stream, examples
from ...mapreduce.api.context import Params
from ...mapreduce.api.shapes import callable_of
from ...mapreduce.formats.masking import shown
from ...mapreduce.grid import GridCache
from ...transport.errors import ConfigError, GridError, JobError
from .common import say

_PARTS = (
    "pipeline",
    "mapper",
    "reducer",
    "combiner",
    "collator",
    "partitioner",
    "setup",
    "cleanup",
    "reader",
    "prepare_input",
)
_OF_TASKS = "reducer", "combiner", "collator", "partitioner", "prepare_input"
_EXAMPLES = Path(examples.__file__).parent


@contextlib.contextmanager
def users_code(what: str, path: Path) -> Iterator[None]:
    """What it prints is no result, and what it raises is shown from its own first line on."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except GridError:
        raise
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(path):
            frames = frames.tb_next
        story = "".join(traceback.format_exception(type(error), error, frames))
        raise JobError(f"{what} failed:\n{story.rstrip()}") from None


class JobFile:
    def __init__(self, job: str) -> None:
        shipped = sorted(path.stem for path in _EXAMPLES.glob("[a-z]*.py"))
        job = job.replace("-", "_") if job.replace("-", "_") in shipped else job
        self.path = _EXAMPLES / f"{job}.py" if job in shipped else Path(job).absolute()
        if not self.path.is_file():
            raise ConfigError(
                f"{shown(job)} is no file, and no shipped job; those are: {', '.join(shipped)}"
            )
        if job not in shipped:
            sys.path.insert(0, str(self.path.parent))
        with users_code(f"loading {job}", self.path):
            names = runpy.run_path(str(self.path), run_name="__job__")
        for name, value in names.items():
            if inspect.isfunction(value) and value.__module__ == "__job__":
                value.__module__ = "__main__"  # where pickle finds it, as a Pool needs
                vars(sys.modules["__main__"]).setdefault(name, value)
        self._parts: dict[str, Any] = {part: names.get(part) for part in _PARTS}
        self.types = names["types"] if isinstance(names.get("types"), dict) else {}
        if self.has("mapper"):  # such a file may use that name for anything
            self._parts["pipeline"], self.types = None, {}
        elif not callable(self._parts["pipeline"]):
            raise JobError(f"{job} defines no `mapper`, and no `pipeline`")
        elif unused := [part for part in _OF_TASKS if self.has(part)]:
            raise JobError(f"{job} defines a `pipeline`, which has no use for `{unused[0]}`")
        else:
            names = {}
        others = [name for name in names if name not in _PARTS and callable(names[name])]
        for part in ("reducer", "combiner", "collator", "partitioner"):
            for near in () if self.has(part) else difflib.get_close_matches(part, others, 1, 0.8):
                if part == "reducer":
                    raise JobError(f"{job} defines `{near}` but no `reducer`; rename it")
                say(f"{job} defines `{near}` but no `{part}`, so it runs without one")
        reader = self._parts["reader"]  # not the one that `from csv import reader` brings
        self.reader: Any = reader if callable(reader) and not inspect.isbuiltin(reader) else None

    def has(self, part: str) -> bool:
        return self._parts[part] is not None

    @contextlib.contextmanager
    def prepared(self, manager: Any, source: Any, params: dict[str, str]) -> Iterator[Any]:
        """The job's input, or what `prepare_input` makes of it with jobs and caches of its own."""
        names: list[str] = []

        def new_cache() -> Any:
            names.append(f"{self.path.stem[:100]}-{os.urandom(4).hex()}")
            return manager.get_cache(names[-1])

        try:
            if self.has("prepare_input"):
                with users_code("prepare_input", self.path):
                    source = self._parts["prepare_input"](source, params, new_cache)
                if not isinstance(source, GridCache | Stream):
                    raise JobError(
                        "`prepare_input` must return the cache that the mapper is to read"
                    )
            yield source
        finally:
            for name in names:
                with contextlib.suppress(GridError):
                    manager.remove_cache(name)

    def task(self, source: Any, distribute: bool | None) -> MapReduceTask:
        parts = self._parts
        task = MapReduceTask(source, distribute).named(self.path.stem).mapped_with(parts["mapper"])
        setters = task.reduced_with, task.combined_with, task.partitioned_with
        for part, setter in zip(("reducer", "combiner", "partitioner"), setters, strict=True):
            if self.has(part):
                setter(parts[part])
        return task.with_hooks(parts["setup"], parts["cleanup"]).show_progress(sys.stderr.isatty())

    def piped(self, stream: Stream, params: dict[str, str]) -> Any:
        """What `pipeline` returns: a stream, or a result that it has brought about itself."""
        stream = stream.named(self.path.stem).with_params(**params)
        stream = stream.with_hooks(self._parts["setup"], self._parts["cleanup"])
        with users_code("the pipeline", self.path):
            result = self._parts["pipeline"](
                stream.show_progress(sys.stderr.isatty()), Params(params)
            )
            return list(result) if isinstance(result, Iterator) else result

    def results(self, task: MapReduceTask) -> Any:
        """All in this process. With no reducer, each key has the list of its values."""
        results = (task if self.has("reducer") else task.reduced_with(_all_values)).execute()
        if not self.has("collator"):
            return results
        with users_code("the collator", self.path):
            collated = callable_of(self._parts["collator"], "collate", "collator")(results)
            return list(collated) if isinstance(collated, Iterator) else collated


def _all_values(key: Any, values: Iterator[Any]) -> list[Any]:
    return list(values)
