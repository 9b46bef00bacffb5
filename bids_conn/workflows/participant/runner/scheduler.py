"""Our functions as nipype nodes, run in turn or on its MultiProc scheduler.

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
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import chdir
from functools import partial
from pathlib import Path
from types import GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from bids_conn.errors import ReadWriteError
from bids_conn.runtime import processes
from bids_conn.runtime.progress import showing_progress
from bids_conn.settings import Resources
from bids_conn.workflows.participant.runner.jobs import JOB_MEGABYTES

if TYPE_CHECKING:
    from nipype import Node, Workflow

_RESULT = "result.pickle"


def silence_nipype() -> None:
    """Keep nipype quiet and offline in this process."""
    # Both turn off the check for a newer version.
    os.environ["NIPYPE_NO_ET"] = os.environ["NO_ET"] = "1"
    import nipype  # noqa: F401  # it sets its loggers' levels as it is imported

    logging.getLogger("nipype").propagate = False
    for part in ("workflow", "interface", "utils"):
        logging.getLogger(f"nipype.{part}").setLevel(logging.CRITICAL)


def new_workflow(name: str) -> "Workflow":
    """Return an empty workflow that is quiet and stays offline."""
    silence_nipype()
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
