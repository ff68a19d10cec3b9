"""A job as a Python file: `mapper`, and optionally the other parts, at its top level."""

import contextlib
import difflib
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...mapreduce import MapReduceTask, examples
from ...mapreduce.shapes import callable_of
from ...transport.errors import ConfigError, GridError, JobError
from ..client.cache import Cache

_PARTS = "mapper", "reducer", "combiner", "collator", "partitioner", "setup", "cleanup"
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
        self.path = _EXAMPLES / f"{job}.py" if job in shipped else Path(job).absolute()
        if not self.path.is_file():
            raise ConfigError(
                f"{job} is no file, and no shipped job; those are: {', '.join(shipped)}"
            )
        if job not in shipped:
            sys.path.insert(0, str(self.path.parent))
        with users_code(f"loading {job}", self.path):
            names = runpy.run_path(str(self.path), run_name="__job__")
        self._parts: dict[str, Any] = {part: names.get(part) for part in _PARTS}
        if self._parts["mapper"] is None:
            raise JobError(f"{job} defines no `mapper`")
        if self._parts["reducer"] is None:
            others = [name for name in names if name not in _PARTS and callable(names[name])]
            for near in difflib.get_close_matches("reducer", others, cutoff=0.8):
                raise JobError(f"{job} defines `{near}` but no `reducer`; rename it")

    def task(self, cache: Cache, distribute: bool) -> MapReduceTask:
        parts = self._parts
        task = MapReduceTask(cache, distribute).named(self.path.stem).mapped_with(parts["mapper"])
        task.reduced_with(parts["reducer"] or _all_values).with_hooks(
            parts["setup"], parts["cleanup"]
        )
        if parts["combiner"] is not None:
            task.combined_with(parts["combiner"])
        if parts["partitioner"] is not None:
            task.partitioned_with(parts["partitioner"])
        return task

    def collate(self, results: dict[Any, Any], as_json: bool) -> Any:
        if self._parts["collator"] is not None:
            with users_code("the collator", self.path):
                collated = callable_of(self._parts["collator"], "collate", "collator")(results)
                return list(collated) if isinstance(collated, Iterator) else collated
        if self._parts["reducer"] is None and not as_json:
            return [(key, value) for key, values in results.items() for value in values]
        return results


def _all_values(key: Any, values: Iterator[Any]) -> list[Any]:
    return list(values)
