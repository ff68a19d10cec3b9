"""MapReduce and distributed execution on a gridnode cluster."""

from typing import TYPE_CHECKING

from ..transport.errors import GridError, InputError, JobCancelledError, JobError, JobTimeoutError
from ..transport.host.lazy_names import lazy_names
from .api.aggregates import Count, CountDistinct, Fold, Max, Mean, Min, Sum
from .api.context import TaskContext, current_task
from .api.functions import Collator, Collector, Mapper, Reducer
from .api.ordering import RangePartitioner
from .client.packaging.import_order import watch_imports as _watch_imports

if TYPE_CHECKING:
    from .client.executor import DistributedExecutor
    from .client.joblib_backend import JoblibBackend as JoblibBackend
    from .client.stream.stream import Stream
    from .client.task import MapReduceTask
    from .formats.input import read_records
    from .runners.dask import DaskRunner
    from .runners.local import LocalRunner

# A node stays smaller without what only callers need.
__getattr__, __dir__ = lazy_names(
    __name__,
    DistributedExecutor=".client.executor",
    JoblibBackend=".client.joblib_backend",
    MapReduceTask=".client.task",
    Stream=".client.stream.stream",
    read_records=".formats.input",
    DaskRunner=".runners.dask",
    LocalRunner=".runners.local",
)

# Without JoblibBackend: each worker imports all of these, and joblib would bring numpy along.
__all__ = [
    "Collator",
    "Collector",
    "Count",
    "CountDistinct",
    "DaskRunner",
    "DistributedExecutor",
    "Fold",
    "GridError",
    "InputError",
    "JobCancelledError",
    "JobError",
    "JobTimeoutError",
    "LocalRunner",
    "MapReduceTask",
    "Mapper",
    "Max",
    "Mean",
    "Min",
    "RangePartitioner",
    "Reducer",
    "Stream",
    "Sum",
    "TaskContext",
    "current_task",
    "read_records",
]

_watch_imports()
