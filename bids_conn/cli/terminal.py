"""Messages to the terminal, and faults to exit codes."""

import errno
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from bids_conn.errors import (
    BidsConnError,
    MissingInputError,
    OutputError,
    ReadWriteError,
    TemporaryError,
    UsageError,
)
from bids_conn.runtime.processes import use_one_thread

logger = logging.getLogger("bids_conn")

_SIGNALLED = 128
_RESUME = "Finished work is kept: the same command goes on from there."
_ON_WINDOWS = (
    "bids-conn does not run on Windows itself. Install it in WSL (wsl --install), or use its "
    "Docker image: see docs/containers.md."
)


class _Printer(logging.Handler):
    """Prints progress and results to standard output, and faults to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        serious = record.levelno >= logging.WARNING
        prefix = f"{record.levelname.capitalize()}: " if serious else ""
        stream = sys.stderr if serious else sys.stdout
        try:
            print(prefix + record.getMessage(), file=stream, flush=True)
        except OSError:
            # A closed pipe, or a job's log on a full disk, must not end the work or hide its fault.
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


class _Terminated(KeyboardInterrupt):
    """SIGTERM, from a time limit or ``docker stop``. Libraries clean up as they do on Ctrl-C."""


@contextmanager
def _raising_on_sigterm() -> Iterator[None]:
    def stop(*_: object) -> NoReturn:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def run_command(command: Callable[[], None]) -> int:
    """Run a command with its messages shown, and return the exit code."""
    printer = _Printer(logging.INFO)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name that the locale lacks must not end a run
            stream.reconfigure(errors="backslashreplace")
    logger.addHandler(printer)
    logger.setLevel(logging.DEBUG)
    use_one_thread()
    try:
        if sys.platform == "win32":
            raise UsageError(_ON_WINDOWS)
        with _raising_on_sigterm():
            command()
    except KeyboardInterrupt as stop:
        logger.error("Interrupted. %s", _RESUME)
        return _SIGNALLED + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
    except (BidsConnError, OSError, MemoryError, BrokenExecutor) as error:
        fault = _explain(error)
        logger.error("%s", fault)
        return fault.exit_code
    finally:
        logger.removeHandler(printer)
    return 0


def _explain(error: Exception) -> BidsConnError:
    if isinstance(error, BidsConnError):
        return error
    if not isinstance(error, OSError):
        return TemporaryError(
            "A process ran out of memory or was killed. Ask for more memory or lower --nprocs. "
            + _RESUME
        )
    cause = f"{error.filename or 'The disk'}: {error.strerror or error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return ReadWriteError(f"{cause} Free space for the output and work folders. {_RESUME}")
    if error.errno == errno.ENOENT:
        return MissingInputError(f"{cause} Check the path.")
    if error.errno in (errno.EACCES, errno.EROFS, errno.EPERM, errno.ENOTDIR, errno.EEXIST):
        return OutputError(f"{cause} Check that OUTPUT_DIR and the work folder can be written to.")
    return ReadWriteError(f"{cause} {_RESUME}")
