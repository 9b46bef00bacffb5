"""Refuse a study that cannot be held in memory."""

from collections.abc import Sequence

from bids_conn.errors import DataError

#: The interpreter, the libraries and the compiled kernels.
PROCESS_MEGABYTES = 400


def check_size(granted: int, participants: int, node_counts: Sequence[int]) -> None:
    """Refuse, before reading them, matrices that cannot be held in memory."""
    sizes = [8e-6 * participants * nodes * (nodes - 1) / 2 for nodes in node_counts]
    require_memory(granted, PROCESS_MEGABYTES + 2 * sum(sizes) + 3 * max(sizes), participants)


def require_memory(granted: int, megabytes: float, participants: int) -> None:
    """Refuse to need more megabytes than are granted."""
    if megabytes > granted:
        raise DataError(
            f"Analysing {participants:,} participants needs about {megabytes:,.0f} MB of memory, "
            f"and {granted:,} MB is granted. Raise --mem, or use fewer connectomes, fewer "
            "folds or a coarser atlas."
        )
