"""Our functions as nipype nodes, and running the workflow of one image.

A node's result goes to the next as a file in the node's folder, which is temporary.
"""

import inspect
import itertools
import logging
import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Self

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
