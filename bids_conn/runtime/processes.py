"""How worker processes start and end, and the one thread that each uses.

Python's default start method differs between systems and versions, so it is never used.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

#: A forked worker shares the libraries and the data that its parent has loaded. On macOS it may
#: crash: the system's libraries, NumPy's Accelerate among them, have threads that a fork loses.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_SECONDS_BETWEEN_LOOKS = 0.1
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
    *("BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"),
)
Result = TypeVar("Result")
#: In a fork, the function that it was started for.
_inherited: list[Callable[[int], object]] = []


def use_one_thread() -> None:
    """Keep libraries from starting a thread for every core of the machine: ``--nprocs`` rules."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))


def one_thread() -> AbstractContextManager:
    """Limit every loaded library at once; in a ``with`` block, until it ends."""
    return _libraries(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import brings a new one."""
    return ThreadpoolController()


def workers_share_memory() -> bool:
    """Tell whether the workers of :func:`worker_pool` see what this process holds, uncopied."""
    return START_METHOD == "fork"


def worker_pool(
    processes: int, prepare: Callable[[], object] | None = None, *, inherit: bool = True
) -> ProcessPoolExecutor:
    """Return a pool whose workers first call ``prepare``, and end with this process.

    Without ``inherit`` they are new interpreters on every system, which load the libraries anew.
    """
    context = multiprocessing.get_context(START_METHOD if inherit else "spawn")
    return ProcessPoolExecutor(processes, context, partial(_start, os.getpid(), prepare))


def in_forks(
    function: Callable[[int], Result], count: int, processes: int
) -> Generator[tuple[int, Result], None, None]:
    """Yield each number below ``count`` with the function's result, as that arrives.

    Forks start at once, and share the function's data. They end when the generator is closed.
    """
    pool = worker_pool(min(processes, count), partial(_inherit, function))
    try:
        numbers = {pool.submit(_call_inherited, number): number for number in range(count)}
        for future in as_completed(numbers):
            yield numbers.pop(future), future.result()
    finally:
        # A call may have minutes to go, and the pool would wait for ever for half of a result.
        internals: Any = pool
        for worker in list(internals._processes.values()):
            worker.kill()
        internals._result_queue._writer.close()
        pool.shutdown(cancel_futures=True)


def _inherit(function: Callable[[int], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    _inherited.append(function)


def _call_inherited(number: int) -> Any:
    return _inherited[-1](number)


def joblib_workers(*, fresh: bool = False) -> Callable[[], AbstractContextManager]:
    """Return what makes the context in which joblib's workers end with this process.

    loky starts new interpreters on every system, and maps large arrays into them. joblib keeps
    them between calls while their initializer is the same, unless they must be ``fresh``.
    """
    import joblib

    start = partial(end_with_parent) if fresh else end_with_parent
    settings = {"inner_max_num_threads": 1, "initializer": start, "initargs": (os.getpid(),)}
    return partial(joblib.parallel_config, "loky", **settings)


def end_with_parent(parent: int) -> None:
    """End this process once its parent has gone. A killed parent cannot stop its workers."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _start(parent: int, prepare: Callable[[], object] | None) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a fork has the command's handler
    end_with_parent(parent)
    if prepare:
        prepare()
