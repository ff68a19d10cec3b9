"""MapReduce and distributed execution on a gridnode cluster."""

from ..transport.errors import GridError, InputError, JobCancelledError, JobError, JobTimeoutError
from .api import Collator, Collector, Mapper, Reducer
from .caller.executor import DistributedExecutor
from .caller.task import MapReduceTask
from .context import TaskContext, current_task
from .files.input import read_records
from .folds import Count, Max, Min, Sum
from .ordering import RangePartitioner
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
