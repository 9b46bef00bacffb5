"""What this job was granted, which on a cluster or in a container is less than the machine has."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def granted_cores() -> int:
    """Return the cores that affinity, the control group, SLURM and PBS all allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for folder in _control_groups("cpu"):
        # A quota of processor time and its period: in one file, or in two in version 1.
        quota = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / quota[1]))
    limits += [_slurm_cores(), _stated("PBS_NUM_PPN")]
    return min(filter(None, limits), default=1)


def granted_megabytes() -> int:
    """Return the memory that the machine, the control group and SLURM all allow."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for folder in _control_groups("memory"):
        limits += _numbers(folder, "memory.max", "memory.limit_in_bytes")
    by_slurm = _stated("SLURM_MEM_PER_NODE") or _stated("SLURM_MEM_PER_CPU") * _slurm_cores()
    limits.append(2**20 * by_slurm)
    return int(min(filter(None, limits)) // 10**6)


def _slurm_cores() -> int:
    return _stated("SLURM_CPUS_PER_TASK") or _stated("SLURM_CPUS_ON_NODE")


def _stated(variable: str) -> int:
    """Return a scheduler's number, or 0 for no limit."""
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the folder of this process's control group and those above it, whose limits add."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_CONTROL_GROUPS / controllers / level for level in (group, *group.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Return the numbers in those of the files that exist. No limit reads as max or -1."""
    files = [folder / name for name in names if os.access(folder / name, os.R_OK)]
    return [int(word) for file in files for word in file.read_text().split() if word.isdecimal()]
