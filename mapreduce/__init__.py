"""MapReduce and distributed execution on a gridnode cluster."""

from ..transport.errors import GridError, JobCancelledError, JobError, JobTimeoutError
from .api import Collator, Collector, Mapper, Reducer
from .caller.executor import DistributedExecutor
from .caller.task import MapReduceTask
from .context import TaskContext, current_task
from .folds import Count, Max, Min, Sum
from .ordering import RangePartitioner

__all__ = [
    "Collator",
    "Collector",
    "Count",
    "DistributedExecutor",
    "GridError",
    "JobCancelledError",
    "JobError",
    "JobTimeoutError",
    "MapReduceTask",
    "Mapper",
    "Max",
    "Min",
    "RangePartitioner",
    "Reducer",
    "Sum",
    "TaskContext",
    "current_task",
]
