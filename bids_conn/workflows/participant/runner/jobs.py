"""The units of work that planners hand to the participant level, and what they depend on."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from bids_conn.errors import BidsConnError, UsageError

#: The process that plans the jobs and waits for them.
MAIN_MEGABYTES = 200
#: A process that works on tables, before it has read any.
JOB_MEGABYTES = 200
#: A larger file is sampled in this many evenly spaced blocks.
_BLOCKS, _BLOCK_BYTES = 64, 2**14

_library_version = cache(metadata.version)


def matrix_megabytes(nodes: int) -> int:
    """Return the most that making, storing and drawing a matrix takes: a dozen copies of it."""
    return math.ceil(12 * 8e-6 * nodes**2)


def too_little_memory(source: Path, needed: int, granted: int) -> UsageError:
    """Return the refusal of a run, given the input that takes most."""
    return UsageError(
        f"{source} needs about {needed} MB of memory, but the limit is {granted} MB. "
        f"Give --mem {needed} or more."
    )


class Origin(NamedTuple):
    """A job's main input: the file, and the variable in it if one was named."""

    file: str
    part: str


class Algorithm(NamedTuple):
    """A kind of job: its function, and what decides its results beside inputs and options."""

    #: Records hold it, so it stays when the function is renamed.
    name: str
    #: Defined at the top of a module. It takes the output folder, and returns what it wrote.
    function: Callable[..., list[Path]]
    #: Raise it with any change in results, also by a reader or a shared step: its jobs are redone.
    version: int
    #: The distributions that compute its numbers. A new release of one redoes its jobs.
    libraries: tuple[str, ...] = ("numpy",)

    @property
    def versions(self) -> dict[str, str]:
        """Its own version and those of its libraries, by name."""
        return {self.name: str(self.version)} | {n: _library_version(n) for n in self.libraries}


@dataclass(frozen=True)
class _Named:
    #: Unique, and valid as a file name: the outputs' entities, from ``sub-``. A later job of this
    #: name replaces this one's outputs, so it holds what may coexist (run, atlas, strategy) and
    #: nothing else.
    name: str

    @property
    def participant(self) -> str:
        return self.name.partition("_")[0]


@dataclass(frozen=True)
class Job(_Named):
    """One run of an algorithm, which is redone only if its fingerprint or its outputs change.

    It raises a class of :mod:`bids_conn.errors` to fail, or ``UnusableRunError`` to leave out a
    sound but unusable run.
    """

    algorithm: Algorithm
    #: The function's keywords: what JSON can hold, paths, and dataclasses of these.
    arguments: Mapping[str, Any]
    #: Every file that is read, the main one first.
    inputs: tuple[Path, ...]
    #: Further arguments that cannot change the result, such as the work folder.
    context: Mapping[str, Any] = field(default_factory=dict)
    #: Peak memory in megabytes, the interpreter included.
    memory: int = 300
    #: Expected time on one core.
    seconds: float = 1.0
    #: The variable that is read, where the main input has several.
    part: str = ""

    def fingerprint(self) -> str:
        """Digest all that its result depends on, as it is now."""
        return fingerprint(self.algorithm, [*self.arguments.values()], self.inputs)

    def run(self, output_dir: Path) -> list[Path]:
        """Compute and store the result, and return the files that were written."""
        return self.algorithm.function(output_dir, **self.arguments, **self.context)


@dataclass(frozen=True)
class Omission(_Named):
    """An input that cannot become a job. ``name`` is that of the job it would have been."""

    reason: str
    #: Its main file. Once that is removed, the omission is forgotten.
    source: Path | None = None
    #: A fault makes the command exit with an error; a deliberate exclusion does not.
    is_fault: bool = True


@dataclass
class Plan:
    """What one kind of input asks for. It is empty if there is no such input."""

    jobs: list[Job] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)
    #: Called with the output folder before the jobs, to write what they share (node tables).
    preparations: list[Callable[[Path], object]] = field(default_factory=list)
    #: Why inputs that exist gave no job, as when the filters match none. It is raised if no
    #: plan has a job, and otherwise shown as a warning.
    obstacle: BidsConnError | None = None
    #: For inputs that do not say whose they are: the scans that they now count as, such as
    #: ``sub-01_ses-2``. What an earlier run stored from them under other labels is removed.
    owners: dict[Origin, set[str]] = field(default_factory=dict)
    #: Megabytes that were read in planning, and stay in memory for the jobs.
    held: int = 0

    @property
    def items(self) -> list[Job | Omission]:
        """Its jobs, and then its omissions."""
        return [*self.jobs, *self.omissions]

    def __add__(self, other: "Plan") -> "Plan":
        jobs, omissions = self.jobs + other.jobs, self.omissions + other.omissions
        preparations, owners = self.preparations + other.preparations, self.owners | other.owners
        obstacle, held = self.obstacle or other.obstacle, self.held + other.held
        return Plan(jobs, omissions, preparations, obstacle, owners, held)


def fingerprint(algorithm: Algorithm, options: object, inputs: Iterable[Path]) -> str:
    """Digest an algorithm's versions, the values of its options and the state of its inputs.

    No name of a function, class, field or module enters it.
    """
    state = algorithm.versions, options, [*map(_file_state, inputs)]
    return hashlib.sha1(json.dumps(state, default=_bare_value).encode()).hexdigest()


def _bare_value(value: Any) -> object:
    """Return a path as text, and a dataclass as the values of the fields that it compares."""
    if isinstance(value, Path):
        return str(value)
    return [getattr(value, part.name) for part in fields(value) if part.compare]


def _file_state(path: Path) -> str:
    """Return text that changes when the file does."""
    # git-annex names content by its checksum, which outlasts dropping and fetching it again.
    if path.is_symlink() and "annex/objects" in (target := str(path.readlink())):
        return f"{path} {target}"
    try:
        status = path.stat()
        sample = _sample(path, status.st_size, (status.st_ino, status.st_ctime_ns))
    except OSError:
        return f"{path} absent"
    return f"{path} {status.st_size} {status.st_mtime_ns} {sample}"


@cache
def _sample(path: Path, size: int, identity: tuple[int, int]) -> str:
    """Tell apart files of one size and time, as an archive leaves them, without reading gigabytes.

    ``identity`` changes with the file, and so keeps the cache true.
    """
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            file.seek(start)
            digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()
