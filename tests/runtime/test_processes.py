"""Workers start as we choose, hold no more than was planned, and end with their parent."""

import ast
import os
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from bids_conn.runtime import processes
from bids_conn.runtime.source import PACKAGE
from bids_conn.settings import Resources
from bids_conn.workflows.participant import level
from bids_conn.workflows.participant.runner import execution
from tests.workflows.group.small_study import wait_until
from tests.workflows.group.test_resume import ended
from tests.workflows.participant.participant_study import run, settings_for

#: Python 3.14's default is made this one's. The worker says what it sees, and waits.
WAITING = """
import multiprocessing, os, sys, time
from functools import partial
from pathlib import Path

def wait():
    print(os.getpid(), "held" in globals(), flush=True)
    time.sleep(600)

if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")
    from bids_conn.runtime import processes
    from bids_conn.settings import Resources
    from bids_conn.workflows.participant.runner.execution import Work, run_in_parallel

    held = processes.START_METHOD = sys.argv[1]
    here = Path.cwd()
    resources = Resources(bids_dir=here, output_dir=here, work_dir=here, nprocs=1, mem=200)
    run_in_parallel("Jobs", [Work(partial(wait), 200, 1)], here, resources)
"""


@pytest.mark.parametrize("method", sorted({processes.START_METHOD, "spawn"}))
def test_a_worker_starts_as_chosen_and_ends_with_its_killed_parent(tmp_path, method):
    (tmp_path / "waiting.py").write_text(WAITING)
    command = [sys.executable, "waiting.py", method]
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as parent:
        try:
            said = parent.stdout.readline().split()
            worker = psutil.Process(int(said[0]))
            assert (worker.ppid(), said[1]) == (parent.pid, str(method == "fork").encode())
        finally:
            started = psutil.Process(parent.pid).children(recursive=True)
            parent.kill()
            try:
                wait_until(lambda: all(map(ended, started)), 20)
            finally:
                for each in (each for each in started if not ended(each)):
                    each.kill()


@pytest.mark.skipif(not processes.workers_share_memory(), reason="forks are not used here")
def test_forks_pass_on_a_fault_and_do_not_finish_their_work_after_it():
    def work(number):
        time.sleep(600 * number)
        raise LookupError(number)

    before = psutil.Process().children()
    with pytest.raises(LookupError, match=r"^0$"):
        list(processes.in_forks(work, 3, 2))
    assert set(psutil.Process().children()) <= set(before)
    assert dict(processes.in_forks(lambda k: k * k, 5, 2)) == {k: k * k for k in range(5)}


@pytest.mark.skipif(not processes.workers_share_memory(), reason="forks are not used here")
def test_forks_can_be_stopped_while_they_send_large_results():
    for _ in range(10):
        with closing(processes.in_forks(lambda _: bytes(2**22), 100, 2)) as arriving:
            assert len(next(arriving)[1]) == 2**22


def test_only_one_module_starts_workers():
    starters = {"ProcessPoolExecutor", "Pool", "Process", "get_context", "parallel_config", "fork"}
    using = {
        path.relative_to(PACKAGE)
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if getattr(node, "id", getattr(node, "attr", "")) in starters
    }
    assert using == {Path("runtime/processes.py")}


@pytest.mark.parametrize("method", sorted({processes.START_METHOD, "spawn"}))
def test_a_stack_is_read_by_no_worker(tmp_path, monkeypatch, method):
    monkeypatch.setattr(processes, "START_METHOD", method)
    (tmp_path / "in").mkdir()
    (tmp_path / "ids.txt").write_text("a\nb\nc\n")
    stack = tmp_path / "in/all.npy"
    np.save(stack, np.random.default_rng(0).normal(size=(3, 9000, 5)))

    def spoil_and_run(*arguments):
        stack.write_bytes(b"Whoever reads this again fails.")
        execution.run_jobs(*arguments)

    monkeypatch.setattr(level, "run_jobs", spoil_and_run)
    options = {"timeseries": "all.npy", "stack_ids": tmp_path / "ids.txt", "nprocs": 2}
    assert len(run(tmp_path, **options)) == 3


@pytest.mark.parametrize(
    ("method", "needs", "workers"),
    [("fork", [900, *[200] * 7], 5), ("spawn", [900, *[200] * 7], 1), ("spawn", [300] * 8, 3)],
)
def test_waiting_workers_count_towards_the_memory(tmp_path, monkeypatch, method, needs, workers):
    def refuse(count, _):
        raise LookupError(count)

    monkeypatch.setattr(processes, "START_METHOD", method)
    monkeypatch.setattr(processes, "worker_pool", refuse)
    resources = settings_for(tmp_path, nprocs=8, mem=1000).only(Resources)
    pieces = [execution.Work(partial(os.getpid), need, 1 / 8) for need in needs]
    with pytest.raises(LookupError, match=f"^{workers}$"):
        execution.run_in_parallel("Jobs", pieces, tmp_path, resources)
