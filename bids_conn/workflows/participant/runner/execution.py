"""Run jobs as nipype nodes, within the limits on cores and memory."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from bids_conn.errors import BidsConnError, TemporaryError
from bids_conn.reports.participant.page import write_participant_page
from bids_conn.reports.participant.summary import Surroundings
from bids_conn.runtime.limits import MAX_NODES
from bids_conn.runtime.processes import workers_share_memory
from bids_conn.runtime.progress import showing_progress
from bids_conn.settings import Resources
from bids_conn.workflows.participant.runner import bookkeeping
from bids_conn.workflows.participant.runner.jobs import Job, matrix_megabytes
from bids_conn.workflows.participant.runner.scheduler import Work, run_in_parallel

logger = logging.getLogger(__name__)

# A node costs about a tenth of a second, so quick jobs share one.
_SECONDS_PER_NODE = 4.0
_PAGES_PER_NODE = 50
_PAGE_MEMORY = 250 + matrix_megabytes(MAX_NODES)
_KILLED = (
    "Its process was killed, most likely for want of memory. Ask for more memory, or check that "
    "its files are sound."
)


def run_jobs(
    jobs: Sequence[Job], resources: Resources, threads: int = 1, held: Collection[str] = ()
) -> None:
    """Run and record every job, also if some of them take their process down.

    ``held`` names the files whose content this process has in memory. Unless workers share it,
    their jobs run here: each worker would read a whole copy.
    """
    if held and not workers_share_memory():
        _run_here([job for job in jobs if str(job.inputs[0]) in held], resources, threads)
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
                    raise _killed() from error
                marks = ("running", "ended")
                jobs = [j for j in jobs if not any(_mark(scratch, j, m).exists() for m in marks)]
        if len(suspects) == 1:
            bookkeeping.close(resources.output_dir, suspects[0], "failed", _KILLED)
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
            raise _killed() from error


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


def _run_here(jobs: Sequence[Job], resources: Resources, threads: int) -> None:
    with threadpool_limits(threads), showing_progress("Jobs") as show:
        for done, job in enumerate(jobs, 1):
            bookkeeping.perform(resources.output_dir, job)
            show(done / len(jobs))


def _run_pack(output_dir: Path, scratch: Path, threads: int, jobs: list[Job]) -> None:
    # What an image's nodes hand to each other can be large, and must go even if they are killed.
    tempfile.tempdir = str(scratch)
    with threadpool_limits(threads):
        for job in jobs:
            _mark(scratch, job, "running").touch()
            bookkeeping.perform(output_dir, job)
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


def _killed() -> TemporaryError:
    return TemporaryError(
        "A worker process was killed, most likely for want of memory. Lower --nprocs and run "
        "the command again; finished work is kept."
    )
