"""Cut permutation tests into batches, run those that are not done yet, and collect them."""

import logging
import threading
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from fractions import Fraction
from pickle import PicklingError
from typing import Any, NamedTuple, Protocol, runtime_checkable

import joblib
import numpy as np

from bids_conn.errors import ReadWriteError
from bids_conn.runtime.processes import in_forks, joblib_workers, one_thread, workers_share_memory

logger = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]
#: What a process may keep between batches, unless it is told how much memory there is.
SPARE_BYTES = 1.5e9
#: A batch has fewer label vectors than usual if they would give more numbers than this.
MOST_RESULTS = 2**24


class Computation(Protocol):
    """Something to compute for every label vector."""

    #: A digest of all that the results depend on, labels aside.
    fingerprint: str
    batch_size: int

    def run(self, labels: np.ndarray, first: int, scratch: dict[Any, Any]) -> Arrays:
        """Return arrays with one row for each of permutations ``first``, ``first + 1`` and so on.

        A tally may have one row for the whole batch. Permutation 0, the real labels, comes alone
        and may return more. ``scratch`` is kept between batches that run in the same place;
        results must not depend on it.
        """


@runtime_checkable
class Divisible(Protocol):
    """A computation whose real labels are done in pieces, which run side by side and are kept."""

    @property
    def pieces(self) -> int:
        """How many there are."""

    def run_piece(self, labels: np.ndarray, piece: int, scratch: dict[Any, Any]) -> Arrays:
        """Return one piece's part for the (1, n) real labels."""

    def assemble(self, labels: np.ndarray, parts: Sequence[Arrays]) -> Arrays:
        """Return what :meth:`Computation.run` would for the real labels."""


class Store(Protocol):
    """Where finished work is kept. A dict will do."""

    def get(self, key: str, /) -> Arrays | None:
        """Return what was saved under the key, if anything."""

    def __setitem__(self, key: str, arrays: Arrays, /) -> None: ...


class Portion(NamedTuple):
    """One batch of one computation: its position, its first permutation and its label vectors."""

    computation: int
    first: int
    labels: np.ndarray
    #: Which piece of the real labels, if they are divided.
    piece: int = 0


class Statistics(NamedTuple):
    """A computation's arrays for the real labels, and stacked over permutations."""

    observed: Arrays
    null: Arrays


#: Each portion's position and result, as it finishes.
Finished = Generator[tuple[int, Arrays], None, None]
Executor = Callable[[Sequence[Computation], Sequence[Portion]], Finished]
#: Is told, for each computation, how many label vectors are done. A piece is a fraction of one.
Reporter = Callable[[Sequence[float]], None]

_local = threading.local()


def run_portion(computation: Computation, portion: Portion, position: int) -> tuple[int, Arrays]:
    """Run one batch on one thread, so that its result does not depend on the number of cores."""
    if getattr(_local, "fingerprint", None) != computation.fingerprint:
        one_thread()  # each time, since another library may have been loaded
        _local.fingerprint, _local.scratch = computation.fingerprint, {}
    return position, evaluate_portion(computation, portion, _local.scratch)


def evaluate_portion(computation: Computation, portion: Portion, scratch: dict[Any, Any]) -> Arrays:
    """Run a batch, or a piece of the real labels."""
    if portion.first == 0 and isinstance(computation, Divisible):
        return computation.run_piece(portion.labels, portion.piece, scratch)
    return computation.run(portion.labels, portion.first, scratch)


def local_executor(processes: int, *, fresh: bool = False) -> Executor:
    """Return an executor that uses this machine. Large arrays are shared, not copied.

    Workers are forks where those are safe. Otherwise they outlive a call, with the modules that
    they have loaded, unless they must be ``fresh``: the user's code may not survive a fork.
    """
    workers = joblib_workers(fresh=fresh)

    def execute_in_forks(
        computations: Sequence[Computation], portions: Sequence[Portion]
    ) -> Finished:
        def run(i: int) -> Arrays:
            return run_portion(computations[portions[i].computation], portions[i], i)[1]

        return in_forks(run, len(portions), processes)

    def execute(computations: Sequence[Computation], portions: Sequence[Portion]) -> Finished:
        calls = (
            joblib.delayed(run_portion)(computations[portion.computation], portion, i)
            for i, portion in enumerate(portions)
        )
        try:
            with one_thread(), workers(), warnings.catch_warnings():
                # joblib warns of work left over when a run stops early.
                warnings.filterwarnings("ignore", r"\d+ tasks", module="joblib")
                yield from joblib.Parallel(
                    processes, return_as="generator_unordered", batch_size=1, mmap_mode="c"
                )(calls)
        except PicklingError as error:
            # joblib keeps only the text of what went wrong as it wrote the shared arrays.
            cause = str(error.__cause__).strip('"\n').rpartition("\n")[2]
            if not cause.startswith(("OSError", "PermissionError")):
                raise
            raise ReadWriteError(
                f"The data could not be shared between processes ({cause}). Set "
                "JOBLIB_TEMP_FOLDER to a folder with room, or give --nprocs 1."
            ) from error
        finally:
            vars(_local).clear()

    can_fork = processes > 1 and workers_share_memory() and not fresh
    return execute_in_forks if can_fork else execute


def run_computations(
    computations: Sequence[Computation],
    labels: Sequence[np.ndarray],
    executor: Executor,
    store: Store,
    progress: Reporter,
) -> list[Statistics]:
    """Run each computation on its (1 + permutations, n) labels, saving each batch as it arrives.

    Those with equal fingerprints run once. Results and ``progress`` have an entry for every one.
    """
    distinct = [*{work.fingerprint: work for work in computations}.values()]
    places = {work.fingerprint: index for index, work in enumerate(distinct)}
    positions = [places[work.fingerprint] for work in computations]
    drawn = [*dict(zip(positions, labels, strict=True)).values()]
    portions = [own for k, work in enumerate(distinct) for own in _portions(k, work, drawn[k])]
    keys = [key_of(distinct[portion.computation], portion) for portion in portions]
    results = {i: saved for i, key in enumerate(keys) if (saved := store.get(key)) is not None}
    # The first piece of each was only timed a moment ago.
    if any(portions[i].first or portions[i].piece for i in results):
        logger.info("Reusing %d of %d batches from an earlier run.", len(results), len(portions))
    done = [Fraction(0)] * len(distinct)

    def count(portion: Portion) -> None:
        pieces = 1 if portion.first else _pieces(distinct[portion.computation])
        done[portion.computation] += Fraction(len(portion.labels), pieces)

    for i in results:
        count(portions[i])
    pending = [i for i in range(len(portions)) if i not in results]
    if pending:
        progress([float(done[position]) for position in positions])
        # Closed at once on a fault, so that no worker goes on with what cannot be saved.
        with closing(executor(distinct, [portions[i] for i in pending])) as arriving:
            for position, arrays in arriving:
                i = pending[position]
                store[keys[i]] = results[i] = arrays
                count(portions[i])
                progress([float(done[position]) for position in positions])
    collected: list[list[Arrays]] = [[] for _ in distinct]
    for i, portion in enumerate(portions):
        collected[portion.computation].append(results.pop(i))
    found = [*map(_collect, distinct, collected, drawn)]
    return [found[position] for position in positions]


def digest(*content: Any) -> str:
    """Return a fingerprint of arrays and plain values."""
    return str(joblib.hash(content, hash_name="sha1"))


def key_of(computation: Computation, portion: Portion) -> str:
    """Return the name under which a portion's result is kept."""
    labels = digest(portion.labels.tobytes())[:16]
    return f"{computation.fingerprint}-{portion.first}-{portion.piece}-{labels}"


def _pieces(computation: Computation) -> int:
    return computation.pieces if isinstance(computation, Divisible) else 1


def _portions(index: int, computation: Computation, labels: np.ndarray) -> list[Portion]:
    size = computation.batch_size
    real = [Portion(index, 0, labels[:1], piece) for piece in range(_pieces(computation))]
    return real + [Portion(index, k, labels[k : k + size]) for k in range(1, len(labels), size)]


def _collect(computation: Computation, results: list[Arrays], labels: np.ndarray) -> Statistics:
    parts, batches = results[: _pieces(computation)], results[_pieces(computation) :]
    real = (
        computation.assemble(labels[:1], parts) if isinstance(computation, Divisible) else parts[0]
    )
    null = {name: np.concatenate([own[name] for own in batches]) for name in (batches or [{}])[0]}
    return Statistics({name: rows[0] for name, rows in real.items()}, null)
