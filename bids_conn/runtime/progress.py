"""Progress and time left: a bar in a terminal, and plain lines wherever output is kept."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.progress import BarColumn, Progress, TaskProgressColumn

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


def duration(seconds: float) -> str:
    """Return a length of time in round words."""
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def showing_progress(what: str) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the share of the work that is done."""
    history: list[tuple[float, float]] = []
    last_line = time.monotonic()
    # A thread that redraws the bar could hold its lock while a worker is forked.
    parts = (what, BarColumn(), TaskProgressColumn(), "{task.description}")
    bar = Progress(*parts, auto_refresh=False, transient=True, disable=not sys.stdout.isatty())
    row = bar.add_task("", total=1)

    def show(share: float) -> None:
        nonlocal last_line
        now = time.monotonic()
        history.append((now, share))
        # The first pieces include starting up, so the pace is taken from the latest half.
        then, earlier = history[len(history) // 2]
        left = "estimating the time left"
        if share > earlier and len(history) > 4:
            left = f"about {duration((1 - share) * (now - then) / (share - earlier))} left"
        bar.update(row, completed=share, description=left, refresh=True)
        if now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            level = logging.INFO if bar.disable else logging.DEBUG
            logger.log(level, "%s: %.0f%% done, %s.", what, min(99, 100 * share), left)

    with bar:
        yield show


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Add every message, with its time, to a log file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _QuietFileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("bids_conn").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("bids_conn").removeHandler(handler)
        handler.close()


class _QuietFileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Print no traceback on a full disk: the next result's write reports it in words."""
