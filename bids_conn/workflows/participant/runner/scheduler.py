"""nipype's MultiProc scheduler, made safe against workers that are killed."""

import gc
import re
from collections.abc import Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bids_conn.errors import ReadWriteError
from bids_conn.runtime import processes
from bids_conn.runtime.progress import showing_progress
from bids_conn.settings import Resources
from bids_conn.workflows.participant.runner.jobs import JOB_MEGABYTES
from bids_conn.workflows.participant.runner.nodes import new_workflow, node, silence_nipype

#: The share of the smallest job's memory that its worker keeps afterwards: the libraries.
_IDLE = 0.9


class Work(NamedTuple):
    """One node of the scheduler: a picklable call, its peak megabytes and its share of it all."""

    call: partial[None]
    memory: int
    share: float


def run_in_parallel(
    what: str, pieces: Sequence[Work], scratch: Path, resources: Resources, threads: int = 1
) -> None:
    """Run independent pieces of work within ``--nprocs`` and ``--mem``, and show the progress.

    Raises
    ------
    concurrent.futures.process.BrokenProcessPool
        If a worker was killed.
    ReadWriteError
        If a piece raised, which they do only when they cannot write.
    """
    workflow = new_workflow("participant")
    workflow.base_dir = workflow.config["execution"]["crashdump_dir"] = str(scratch)
    named, done = {f"work{number:05d}": each for number, each in enumerate(pieces)}, []
    needs = [min(each.memory, resources.mem) for each in pieces]
    # A worker with libraries of its own holds them also while it waits, so that is set aside.
    idle = 0 if processes.workers_share_memory() else int(_IDLE * min(JOB_MEGABYTES, *needs))
    most = min(resources.nprocs // threads, len(pieces), resources.mem // min(needs))
    workers = max(n for n in range(1, most + 1) if (n - 1) * idle + max(needs) <= resources.mem)
    for (name, (call, *_)), need in zip(named.items(), needs, strict=True):
        gigabytes = (need - idle) / 1000
        workflow.add_nodes([node(name, "nothing", call, mem_gb=gigabytes, n_procs=threads)])

    def report(finished: Any, status: str) -> None:
        if status == "end":
            done.append(named[finished.name].share)
            show(sum(done))

    plugin = _plugin(
        n_procs=threads * workers,
        memory_gb=(resources.mem - workers * idle) / 1000,
        status_callback=report,
        mp_context=processes.START_METHOD,
    )
    # MultiProc's own pool, which has started nothing yet, would outlive a killed parent.
    plugin.pool = processes.worker_pool(workers, silence_nipype)
    # MultiProc collects garbage at every turn; this spares it all that is already loaded.
    gc.freeze()
    try:
        with showing_progress(what) as show:
            workflow.run(plugin=plugin)
    except BrokenProcessPool:
        raise
    except (OSError, RuntimeError) as error:
        # nipype keeps only the text of a worker's traceback.
        text = f"{error}\n{error.__cause__}"
        cause = next(iter(re.findall(r"\[Errno \d+\] (.+)", text)), text.strip().splitlines()[0])
        raise ReadWriteError(
            f"Writing to {resources.output_dir} or {resources.work_dir} failed ({cause}). "
            "Free some space or mend the permissions, and run the command again; finished work "
            "is kept."
        ) from error
    finally:
        gc.unfreeze()
        plugin.pool.shutdown(cancel_futures=True)


def _plugin(**arguments: Any) -> Any:
    from nipype.pipeline.plugins import MultiProcPlugin

    class WatchfulPlugin(MultiProcPlugin):
        """Stops when a worker dies, where MultiProc would wait for it for ever."""

        fatal: BaseException | None = None

        def _async_callback(self, future: Future) -> None:
            if future.cancelled():
                return
            if future.exception():
                self.fatal = future.exception()
            else:
                super()._async_callback(future)

        def _send_procs_to_workers(self, **options: Any) -> None:
            if self.fatal:
                raise self.fatal
            super()._send_procs_to_workers(**options)

    return WatchfulPlugin(arguments)
