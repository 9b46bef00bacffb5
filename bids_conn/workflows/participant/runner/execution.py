"""Run jobs, their steps and the writing of pages as nipype nodes, within the cores and memory.

A node's result goes to the next as a file in the node's folder, which is temporary.
"""

import gc
import inspect
import itertools
import logging
import os
import pickle
import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import chdir
from functools import partial
from pathlib import Path
from types import GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from threadpoolctl import threadpool_limits

from bids_conn.errors import BidsConnError, ReadWriteError, TemporaryError
from bids_conn.reports.participant.page import write_participant_page
from bids_conn.reports.participant.summary import Surroundings
from bids_conn.runtime import processes
from bids_conn.runtime.limits import MAX_NODES
from bids_conn.runtime.progress import showing_progress
from bids_conn.settings import Resources
from bids_conn.workflows.participant.runner import bookkeeping
from bids_conn.workflows.participant.runner.jobs import JOB_MEGABYTES, Job, matrix_megabytes

if TYPE_CHECKING:
    from nipype import Node, Workflow

logger = logging.getLogger(__name__)

# A node costs about a tenth of a second, so quick jobs share one.
_SECONDS_PER_NODE = 4.0
_PAGES_PER_NODE = 50
_PAGE_MEMORY = 250 + matrix_megabytes(MAX_NODES)
_JOB_KILLED = (
    "Its process was killed, most likely for want of memory. Ask for more memory, or check that "
    "its files are sound."
)
_WORKER_KILLED = (
    "A worker process was killed, most likely for want of memory. Lower --nprocs and run the "
    "command again; finished work is kept."
)
_RESULT = "result.pickle"
#: The share of the smallest job's memory that its worker keeps afterwards: the libraries.
_IDLE = 0.9


def run_jobs(
    jobs: Sequence[Job], resources: Resources, threads: int = 1, held: Collection[str] = ()
) -> None:
    """Run and record every job, also if some of them take their process down.

    ``held`` names the files whose content this process has in memory. Unless workers share it,
    their jobs run here: each worker would read a whole copy.
    """
    if held and not processes.workers_share_memory():
        here = [job for job in jobs if str(job.inputs[0]) in held]
        with threadpool_limits(threads), showing_progress("Jobs") as show:
            for done, job in enumerate(here, 1):
                bookkeeping.run_and_record(resources.output_dir, job)
                show(done / len(here))
        jobs = [job for job in jobs if str(job.inputs[0]) not in held]
    while jobs:
        # A folder of its own keeps this command apart from the other jobs of an array.
        with _scratch(resources) as folder:
            scratch = Path(folder)
            run = partial(_run_pack, resources.output_dir, scratch, threads)
            pieces = [
                Work(partial(run, pack), max(job.memory for job in pack), len(pack) / len(jobs))
                for pack in _pack(jobs, resources.nprocs)
            ]
            try:
                run_in_parallel("Jobs", pieces, scratch, resources, threads)
                return
            except BrokenProcessPool as error:
                suspects = [job for job in jobs if _mark(scratch, job, "running").exists()]
                if not suspects:
                    raise TemporaryError(_WORKER_KILLED) from error
                marks = ("running", "ended")
                jobs = [j for j in jobs if not any(_mark(scratch, j, m).exists() for m in marks)]
        if len(suspects) == 1:
            bookkeeping.record_outcome(resources.output_dir, suspects[0], "failed", _JOB_KILLED)
        else:
            # One death ends all workers. Alone, only the culprit dies again.
            for job in suspects:
                run_jobs([job], resources, threads)


def write_pages(pages: Mapping[str, Surroundings], resources: Resources) -> None:
    """Write these participants' pages; a few are not worth starting workers for."""
    participants = list(pages.items())
    if (count := len(participants)) <= _PAGES_PER_NODE:
        _write_pages(resources.output_dir, participants)
        return
    pieces = [
        Work(partial(_write_pages, resources.output_dir, some), _PAGE_MEMORY, len(some) / count)
        for start in range(0, count, _PAGES_PER_NODE)
        if (some := participants[start : start + _PAGES_PER_NODE])
    ]
    with _scratch(resources) as folder:
        try:
            run_in_parallel("Pages", pieces, Path(folder), resources)
        except BrokenProcessPool as error:
            raise TemporaryError(_WORKER_KILLED) from error


def _pack(jobs: Sequence[Job], workers: int) -> list[list[Job]]:
    """Fill nodes with jobs. Those that read the same file stay together, to share that work."""
    by_input = defaultdict(list)
    for job in jobs:
        by_input[job.inputs[0] if job.context else job.name].append(job)
    total = sum(job.seconds for job in jobs)
    # nipype's scheduling grows with the square of the number of nodes.
    target = max(min(_SECONDS_PER_NODE, total / workers), total / (200 * workers))
    packs: list[list[Job]] = [[]]
    seconds = 0.0
    for group in sorted(by_input.values(), key=lambda group: -group[0].seconds):
        if packs[-1] and seconds >= target:
            packs.append([])
            seconds = 0.0
        packs[-1] += group
        seconds += sum(job.seconds for job in group)
    return packs


def _run_pack(output_dir: Path, scratch: Path, threads: int, jobs: list[Job]) -> None:
    # What an image's nodes hand to each other can be large, and must go even if they are killed.
    tempfile.tempdir = str(scratch)
    with threadpool_limits(threads):
        for job in jobs:
            _mark(scratch, job, "running").touch()
            bookkeeping.run_and_record(output_dir, job)
            _mark(scratch, job, "running").rename(_mark(scratch, job, "ended"))


def _write_pages(output_dir: Path, pages: Sequence[tuple[str, Surroundings]]) -> None:
    for participant, surroundings in pages:
        try:
            write_participant_page(output_dir, participant, surroundings)
        except BidsConnError as error:
            logger.warning("%s.html is not written. %s", participant, error)


def _scratch(resources: Resources) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(
        prefix="participant-", dir=resources.work_dir, ignore_cleanup_errors=True
    )


def _mark(scratch: Path, job: Job, state: str) -> Path:
    return scratch / f"{job.name}.{state}"


def _silence_nipype() -> None:
    """Keep nipype quiet and offline in this process."""
    # Both turn off the check for a newer version.
    os.environ["NIPYPE_NO_ET"] = os.environ["NO_ET"] = "1"
    import nipype  # noqa: F401  # it sets its loggers' levels as it is imported

    logging.getLogger("nipype").propagate = False
    for part in ("workflow", "interface", "utils"):
        logging.getLogger(f"nipype.{part}").setLevel(logging.CRITICAL)


def new_workflow(name: str) -> "Workflow":
    """Return an empty workflow that is quiet and stays offline."""
    _silence_nipype()
    from nipype import Workflow

    workflow = Workflow(name)
    workflow.config["execution"] = {
        "poll_sleep_duration": 0.1,
        "create_report": "false",
        "crashfile_format": "txt",
    }
    return workflow


def node(name: str, output: str, call: partial[Any], **resources: float) -> "Node":
    """Return a node that makes a call.

    Parameters
    ----------
    name, output : str
        The names of the node and of its one output.
    call : functools.partial
        The parameters that it leaves open are the node's inputs. If it yields, the next node gets
        an iterator, and only one item is in memory at a time.
    **resources
        nipype's ``mem_gb`` and ``n_procs``.
    """
    from nipype import Function, Node

    inputs = [key for key in inspect.signature(call).parameters if key not in call.keywords]
    source = "def run(call, **files): return call(files)"
    interface = Function(["call", *inputs], [output], function_str=source)
    interface.inputs.call = _Call(call)
    return Node(interface, name, **resources)


def run_in_turn(workflow: "Workflow", last: str) -> Any:
    """Run the nodes one after another in this process, and return the named one's result."""
    with tempfile.TemporaryDirectory() as folder:
        workflow.base_dir = workflow.config["execution"]["crashdump_dir"] = folder
        try:
            workflow.run("Linear")
        except RuntimeError:
            # nipype keeps only the text of an exception, and its class decides a job's fate.
            calls = (workflow.get_node(name).inputs.call for name in workflow.list_node_names())
            for error in filter(None, (call.error for call in calls)):
                raise error from None
            raise
        return _load(Path(folder, workflow.name, last, _RESULT))


class _Call:
    """A call that nipype neither prints nor copies, which is slow for long arguments."""

    def __init__(self, call: partial[Any]) -> None:
        self.call, self.cwd = call, Path.cwd()
        self.error: BaseException | None = None

    def __call__(self, files: dict[str, str]) -> str:
        output = Path(_RESULT).absolute()
        try:
            # nipype enters the node's folder, but the user's relative paths start elsewhere.
            with chdir(self.cwd), output.open("wb") as file:
                result = self.call(**{key: _load(Path(path)) for key, path in files.items()})
                is_stream = isinstance(result, GeneratorType)
                for item in itertools.chain([is_stream], result if is_stream else [result]):
                    pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
        except BaseException as error:
            self.error = error
            raise
        return str(output)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _load(path: Path) -> Any:
    def items() -> Iterator[Any]:
        with path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    stored = items()
    is_stream = next(stored)
    return stored if is_stream else next(stored)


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
    named, done = {f"work{number:05d}": piece for number, piece in enumerate(pieces)}, []
    needs = [min(piece.memory, resources.mem) for piece in pieces]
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
    plugin.pool = processes.worker_pool(workers, _silence_nipype)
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
