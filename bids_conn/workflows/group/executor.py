"""Run batches of permutations on a Dask cluster: one that exists, or one started on SLURM."""

import logging
import pickle
import signal
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from bids_conn.errors import TemporaryError, UsageError
from bids_conn.io.store.records import code_fingerprint
from bids_conn.resampling.batches import (
    Arrays,
    Computation,
    Executor,
    Finished,
    Portion,
    run_portion,
)

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 20
_SECONDS_BETWEEN_CHECKS = 10
_SECONDS_BETWEEN_LOOKS = 0.05
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


@contextmanager
def executor_for(
    scheduler: str | None, config: Path | None, work_dir: Path
) -> Iterator[Executor | None]:
    """Yield an executor on the scheduler at an address, or on SLURM; None for this machine."""
    if not scheduler:
        yield None
        return
    if not (find_spec("distributed") and find_spec("dask_jobqueue")):
        raise UsageError(
            "--scheduler needs Dask. Install bids-conn with its extra: pip install '.[cluster]'"
        )
    if scheduler.lower() == "slurm":
        on_interrupt = signal.getsignal(signal.SIGINT)
        from bids_conn.workflows.group.slurm import read_options

        # Importing dask-jobqueue makes Ctrl-C exit with 0, as if all were done.
        signal.signal(signal.SIGINT, on_interrupt)
        yield partial(_execute_on_slurm, read_options(config, work_dir), work_dir)
        return
    if config:
        logger.warning("--scheduler-config is used only with --scheduler slurm.")
    with _connected(scheduler) as client:
        protocol, _, place = client.scheduler.address.partition("://")
        if protocol == "tcp" and place.rpartition(":")[0] not in _LOOPBACK:
            logger.warning(
                "The scheduler at %s asks for no key: anyone who can reach it can run code as its "
                "owner and read the connectomes. On a shared network, start it with TLS.",
                scheduler,
            )
        yield partial(_execute, client, lambda: None)


@contextmanager
def _connected(target: Any) -> Iterator[Any]:
    from distributed import Client

    try:
        client = Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise TemporaryError(
            f"No Dask scheduler answers at '{target}' ({error}). Check the address, which looks "
            "like tls://HOST:8786 or tcp://HOST:8786, and the key that DASK_CONFIG names."
        ) from error
    with closing(client):
        yield client


def _execute_on_slurm(
    options: dict[str, Any],
    work_dir: Path,
    computations: Sequence[Computation],
    portions: Sequence[Portion],
) -> Finished:
    """Hold the SLURM jobs only while there is work for them."""
    from bids_conn.workflows.group.slurm import slurm_cluster, watch_queue

    with slurm_cluster(options, work_dir) as cluster, _connected(cluster) as client:
        yield from _execute(client, watch_queue(cluster), computations, portions)


def _execute(
    client: Any,
    check_workers: Callable[[], None],
    computations: Sequence[Computation],
    portions: Sequence[Portion],
) -> Finished:
    """Run the portions. While there is no worker, ``check_workers`` may end the wait by raising."""
    from distributed import KilledWorker, as_completed

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # Not scattered: the scheduler keeps these bytes, so the data outlive any worker. Each
            # worker fetches the parcel once.
            parcel = client.submit(
                _Parcel, code_fingerprint(), pickle.dumps(computations), pure=False
            )
        # Dask would take a tuple apart, in search of futures.
        numbered = [SimpleNamespace(position=k, portion=own) for k, own in enumerate(portions)]
        # With results: to fetch one here would block for ever if its worker were the last to die.
        pending = as_completed(
            client.map(_run, numbered, parcel=parcel, pure=False), client.loop, with_results=True
        )
        for _ in portions:
            _wait_for_a_result(client, pending, check_workers)
            _, result = next(pending)
            if isinstance(result, CancelledError):
                raise result
            yield result
    except (KilledWorker, CancelledError, OSError, ImportError) as error:
        raise TemporaryError(
            f"The Dask cluster failed ({type(error).__name__}). Its scheduler may have stopped, or "
            "its workers lack memory, time or bids-conn. Finished work is kept: the same command "
            "goes on from there."
        ) from error


def _wait_for_a_result(client: Any, pending: Any, check_workers: Callable[[], None]) -> None:
    checked, told = time.monotonic(), False
    while not pending.has_ready():
        if client.status != "running":
            raise ConnectionError
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if time.monotonic() - checked > _SECONDS_BETWEEN_CHECKS:
            checked = time.monotonic()
            if not client.nthreads():
                check_workers()
                if not told:
                    logger.info("The scheduler has no worker; waiting for one.")
                told = True


class _Parcel:
    """The computations, packed so that a worker's version is checked before it unpacks them."""

    def __init__(self, code: str, packed: bytes) -> None:
        self.code, self.packed = code, packed

    def __sizeof__(self) -> int:
        return len(self.packed)


_unpacked: "weakref.WeakKeyDictionary[_Parcel, Sequence[Computation]]" = weakref.WeakKeyDictionary()
_unpacking = threading.Lock()


def _run(numbered: SimpleNamespace, parcel: _Parcel) -> tuple[int, Arrays]:
    if parcel.code != code_fingerprint():
        raise UsageError(
            "A Dask worker has another version of bids-conn or of its numerical libraries. "
            "Start the workers from the same image or environment."
        )
    with _unpacking:
        if parcel not in _unpacked:
            _unpacked[parcel] = pickle.loads(parcel.packed)
    portion = numbered.portion
    return run_portion(_unpacked[parcel][portion.computation], portion, numbered.position)
