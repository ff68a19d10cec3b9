"""MapReduce and distributed execution on a gridnode cluster."""

from ..transport.errors import GridError, InputError, JobCancelledError, JobError, JobTimeoutError
from .api.aggregates import Count, Max, Min, Sum
from .api.context import TaskContext, current_task
from .api.functions import Collator, Collector, Mapper, Reducer
from .api.ordering import RangePartitioner
from .client.executor import DistributedExecutor
from .client.packaging.import_order import watch_imports as _watch_imports
from .client.task import MapReduceTask
from .formats.input import read_records
from .runners.dask import DaskRunner
from .runners.local import LocalRunner

__all__ = [
    "Collator",
    "Collector",
    "Count",
    "DaskRunner",
    "DistributedExecutor",
    "GridError",
    "InputError",
    "JobCancelledError",
    "JobError",
    "JobTimeoutError",
    "LocalRunner",
    "MapReduceTask",
    "Mapper",
    "Max",
    "Min",
    "RangePartitioner",
    "Reducer",
    "Sum",
    "TaskContext",
    "current_task",
    "read_records",
]

_watch_imports()
