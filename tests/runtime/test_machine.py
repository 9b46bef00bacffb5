import os
import subprocess
import sys

import pytest

from bids_conn.runtime import machine
from bids_conn.runtime.machine import granted_cores, granted_megabytes


@pytest.fixture(autouse=True)
def groups(tmp_path, monkeypatch):
    """A machine of 64 cores outside SLURM. Returns a function that sets its control groups."""
    for name in [name for name in os.environ if name.startswith(("SLURM_", "PBS_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return write


def test_affinity_alone():
    assert granted_cores() == 64


def test_the_tightest_of_nested_groups_holds(groups):
    groups(
        {
            "membership": "0::/job/step",
            "job/cpu.max": "250000 100000",
            "job/memory.max": "500000000",
            "job/step/cpu.max": "max 100000",
            "job/step/memory.max": "max",
        }
    )
    assert (granted_cores(), granted_megabytes()) == (3, 500)


@pytest.mark.parametrize(("quota", "cores"), [("-1", 64), ("400000", 4)])
def test_a_container_under_version_1_sees_its_group_as_the_root(groups, quota, cores):
    groups(
        {
            "membership": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
            "cpu,cpuacct/cpu.cfs_quota_us": quota,
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "300000000",
        }
    )
    assert (granted_cores(), granted_megabytes()) == (cores, 300)


@pytest.mark.parametrize(
    ("variables", "granted"),
    [
        ({"CPUS_PER_TASK": "2", "CPUS_ON_NODE": "8", "MEM_PER_NODE": "500"}, (2, 524)),
        ({"CPUS_PER_TASK": "", "CPUS_ON_NODE": "4", "MEM_PER_CPU": "100"}, (4, 419)),
    ],
)
def test_slurm(monkeypatch, variables, granted):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert (granted_cores(), granted_megabytes()) == granted


def test_pbs(monkeypatch):
    monkeypatch.setenv("PBS_NUM_PPN", "8")
    assert granted_cores() == 8


@pytest.mark.parametrize("threads", [None, "8"])
def test_libraries_keep_to_one_thread(threads):
    script = (
        "from bids_conn.cli.main import main; main([])\n"
        "import sklearn.svm, threadpoolctl\n"
        "print({pool['num_threads'] for pool in threadpoolctl.threadpool_info()})"
    )
    environment = {key: value for key, value in os.environ.items() if "_THREADS" not in key}
    environment |= {"OMP_NUM_THREADS": threads} if threads else {}
    command = [sys.executable, "-c", script]
    assert subprocess.run(command, env=environment, capture_output=True).stdout == b"{1}\n"
