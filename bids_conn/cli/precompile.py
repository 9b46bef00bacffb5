"""Compile every kernel now, so that no analysis waits for it.

Run as ``python -m bids_conn.cli.precompile``.
"""

import gc
import logging
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any

from bids_conn.cli.parser import Parser
from bids_conn.cli.terminal import run_command
from bids_conn.runtime.machine import granted_cores
from bids_conn.runtime.processes import worker_pool

logger = logging.getLogger("bids_conn")

#: A kernel's name as ``module:function``, and its argument types.
Signature = tuple[str, Any]


def precompile(argv: Sequence[str] | None) -> None:
    """Run every method on a tiny study, for this processor or for the portable targets."""
    parser = Parser(prog="python -m bids_conn.cli.precompile", description=__doc__)
    parser.add_argument(
        "--portable",
        action="store_true",
        help="Compile for any x86-64 processor with AVX2, and any with AVX-512, not for this "
        "one alone. For an image, or an installation that several machines share.",
    )
    portable = parser.parse_args(argv).portable
    from bids_conn.kernels.jit import PORTABLE_TARGETS, runnable_targets
    from bids_conn.simulate.rehearsal import REHEARSALS

    start = time.monotonic()
    logger.info("Compiling the kernels on %d core(s).", granted_cores())
    own = next(iter(runnable_targets()), None) if portable else None
    used = _in_processes(own, [partial(_rehearse, rehearsal) for rehearsal in REHEARSALS])
    # What this processor may be unable to run is compiled from the signatures just seen.
    for target in PORTABLE_TARGETS.keys() - {own} if own else ():
        _in_processes(target, [partial(_compile, signatures) for signatures in used])
    count = len({name for signatures in used for name, _ in signatures})
    logger.info("%d kernels are ready, after %.0f s.", count, time.monotonic() - start)


def _in_processes(target: str | None, calls: Sequence[Callable[[], Any]]) -> list[Any]:
    if target:
        os.environ.update(NUMBA_CPU_NAME=target, NUMBA_CPU_FEATURES="")
    with worker_pool(granted_cores(), inherit=False) as pool:  # numba reads them as it is imported
        return [future.result() for future in [pool.submit(call) for call in calls]]


def _rehearse(rehearsal: Callable[[], None]) -> list[Signature]:
    """Return the signatures that a rehearsal adds to this process."""
    before = _signatures()
    rehearsal()
    return [signature for signature in _signatures() if signature not in before]


def _signatures() -> list[Signature]:
    from numba.core.registry import CPUDispatcher

    return [
        (f"{kernel.__module__}:{kernel.py_func.__name__}", signature)
        for kernel in gc.get_objects()
        if type(kernel) is CPUDispatcher and kernel.__module__.startswith("bids_conn.")
        for signature in kernel.signatures
    ]


def _compile(signatures: Sequence[Signature]) -> None:
    for name, signature in signatures:
        resolve_name(name).compile(signature)


if __name__ == "__main__":
    raise SystemExit(run_command(lambda: precompile(None)))
