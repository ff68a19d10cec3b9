"""Keeps numeric libraries to a worker's share of the cores. Each would otherwise take them all."""

import os

_GENERAL = "OMP_NUM_THREADS"
_BLAS = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"
_OTHERS = "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS"

_in_force: dict[str, int] | None = None


def limit_threads(share: int) -> None:
    """Within the job's environment. What the user has set there stands."""
    global _in_force
    if _GENERAL not in os.environ:
        for name in (_GENERAL, *_BLAS, *_OTHERS):
            os.environ.setdefault(name, str(share))
    counts = {
        "openmp": os.environ[_GENERAL],
        "blas": os.environ.get(_BLAS[0], os.environ[_GENERAL]),
    }
    wanted = {api: int(count) for api, count in counts.items() if count.isdecimal()}
    if _in_force not in (None, wanted):  # a library reads the variables only as it is loaded
        import threadpoolctl

        threadpoolctl.threadpool_limits(wanted)
    _in_force = wanted
