"""The memory that a group analysis needs, and how what is granted is shared out.

It is worked out before any matrix is read, from bounds that ``benchmarks/resources.py`` checks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from bids_conn.analysis.plan import choose_methods, create_method, usual_folds
from bids_conn.analysis.study.inclusion import PROCESS_MEGABYTES, Shape, require_memory
from bids_conn.data.features import AUTOMATIC, LOGARITHM
from bids_conn.models.base import Predictor
from bids_conn.models.registry import METHODS
from bids_conn.resampling.batches import MOST_RESULTS, SPARE_BYTES
from bids_conn.runtime.processes import workers_share_memory
from bids_conn.settings import ALL_MEASURES, AnalysisSettings, MethodSettings

#: What a worker holds of its own: a fork, and a new interpreter.
_FORK_MEGABYTES, _WORKER_MEGABYTES = 40, 260
#: The part of :data:`PROCESS_MEGABYTES` that only the report needs.
_REPORT_MEGABYTES = 80
#: What is worked on a block of columns at a time.
_BLOCKS_MEGABYTES = 40
#: A batch of permutations holds a few numbers for each of them and each column, and more for a row.
_USUAL_BATCH, _BATCH_BYTES_A_NUMBER, _BATCH_BYTES_A_ROW = 100, 24, 20_000
#: With many columns it is cut short.
_MOST_BATCH_BYTES = 16 * MOST_RESULTS
#: What each analysis, and the connectome itself, keeps of an edge until the tables are made.
_RESULT_BYTES = 70
#: What a scan's measure of a region takes, on its way into ``measure_values.tsv`` and back.
_BYTES_A_VALUE = 200
#: As many as most studies adjust for, besides site.
_COVARIATES = 8
#: Copies of the matrix that fitting a tangent space, colourings or ComBat takes.
_COSTLY_COPIES = 3


class Need(NamedTuple):
    """Megabytes."""

    #: Held by the main process to the end.
    held: float
    #: The part of that of which workers need a copy, one between them.
    shared: float
    #: Used for a while by each process that fits.
    working: float
    #: Used when all is fitted.
    tables: float

    def with_workers(self, workers: int) -> float:
        """Return the most that is used at once."""
        working = max(workers, 1) * self.working + workers * _FORK_MEGABYTES
        own = PROCESS_MEGABYTES + self.held + max(working - _REPORT_MEGABYTES, self.tables)
        if workers_share_memory() or not workers:
            return own
        return own + self.shared + workers * _WORKER_MEGABYTES


class Allowance(NamedTuple):
    """What a run may use."""

    processes: int
    #: What each process may keep between batches.
    spare_bytes: float
    #: The ``--mem`` that is left for reading and checking other matrices of the same people.
    for_other_data: int


def allot_resources(
    settings: AnalysisSettings,
    asked: MethodSettings,
    kind: str,
    sites: int,
    shapes: Sequence[Shape],
    terms: int = 1,
) -> Allowance:
    """Return as many processes as fit in ``--mem``, or refuse a study for which one does not."""
    scores = len(settings.scores)
    chosen = choose_methods(asked, [each.kinds for each in shapes], kind, bool(settings.connectome))
    needs = [
        _need(asked, kind, sites, shape, names * terms * max(scores, 1))
        for shape, names in zip(shapes, chosen, strict=True)
    ]
    held, shared, working, tables = zip(*needs, strict=True)
    # Each of several scores keeps its labels, and the one at hand has its own rows of the matrices.
    of_scores = 9e-6 * scores * asked.permutations * shapes[0].rows
    of_scores += sum(shape.held for shape in shapes) * bool(scores)
    need = Need(sum(held) + of_scores, sum(shared), max(working), sum(tables))
    require_memory(settings.mem, need.with_workers(0), shapes[0].people)
    fitting = (n for n in range(settings.nprocs, 1, -1) if need.with_workers(n) <= settings.mem)
    workers = next(fitting, 0)
    # Half, since a laptop's memory is not all ours. Without permutations nothing is used twice.
    spare = (settings.mem - need.with_workers(workers)) / 2 / (workers + 1)
    spare = spare if asked.permutations else 0
    lasting = 0 if workers_share_memory() else workers * (_WORKER_MEGABYTES + spare)
    left = int(settings.mem - need.held - lasting)
    # Nothing is known here of the memory on a cluster's nodes.
    return Allowance(workers or 1, SPARE_BYTES if settings.scheduler else 1e6 * spare, left)


def _need(asked: MethodSettings, kind: str, sites: int, shape: Shape, names: list[str]) -> Need:
    """Return what these methods need on one connectome."""
    stacks = _fold_stacks(asked, kind, sites, shape, names)
    # Colourings have their own matrix, and keep what the mixtures saw. ComBat keeps its result.
    copies = 2.2 * any(coloured for coloured, _ in stacks) + (asked.harmonise == "combat")
    copies += _takes_logarithms(kind, shape, names) / 2
    shared = shape.held + copies * shape.megabytes + sum(stacks.values())
    working = max((_working(asked, name, kind, sites, shape) for name in set(names)), default=0)
    if asked.harmonise == "combat":
        working += _COSTLY_COPIES * shape.megabytes
    if asked.permutations:
        numbers = min(asked.permutations, _USUAL_BATCH) * shape.edges * len(shape.kinds)
        of_columns = min(_BATCH_BYTES_A_NUMBER * numbers, _MOST_BATCH_BYTES)
        working += 1e-6 * (of_columns + _BATCH_BYTES_A_ROW * shape.rows)
    analyses = len(names) * max(1, len(asked.cv))
    own = 1e-6 * _RESULT_BYTES * shape.edges * (analyses + len(shape.kinds))
    own += sum(METHODS[name].library_megabytes for name in set(names))
    # At most six measures have a value for each region, and a contrast has two scans in a row.
    count = 6 if ALL_MEASURES in asked.measures else len(asked.measures)
    values = 2 * shape.people * math.sqrt(2 * shape.edges) * len(shape.kinds) * count
    tables = shape.tables(analyses) + 1e-6 * _BYTES_A_VALUE * values
    return Need(shared + own, shared, working, tables)


def _takes_logarithms(kind: str, shape: Shape, names: list[str]) -> bool:
    if shape.features == AUTOMATIC:
        return any(METHODS[name].given(kind).prefers_logarithms for name in names)
    return shape.features == LOGARITHM


def _working(asked: MethodSettings, name: str, kind: str, sites: int, shape: Shape) -> float:
    method, created = METHODS[name].given(kind), create_method(asked, name, kind, len(shape.kinds))
    copies, squares = method.memory
    if isinstance(created, Predictor):  # a fold's slopes, and any copy without the confounds
        slopes = (sites + _COVARIATES) / shape.rows * (1 + _takes_logarithms(kind, shape, [name]))
        copies += slopes + (not created.reads_blocks)
    copies += _COSTLY_COPIES * bool(shape.covariances or method.uses_categories(len(shape.kinds)))
    return _BLOCKS_MEGABYTES + copies * shape.megabytes + 8e-6 * squares * shape.rows**2


def _fold_stacks(
    asked: MethodSettings, kind: str, sites: int, shape: Shape, names: list[str]
) -> dict[tuple[bool, str], float]:
    """Return the megabytes of everyone's tangent edges or colours in every fold of each scheme."""
    stacks, modalities = {}, len(shape.kinds)
    for name in dict.fromkeys(names):
        method = create_method(asked, name, kind, modalities)
        coloured = METHODS[name].uses_categories(modalities)
        if isinstance(method, Predictor) and (coloured or shape.covariances):
            a_fold = shape.megabytes / (8 * modalities if coloured else 2)
            for scheme in asked.cv or (str(usual_folds(method, coloured)),):
                named = {"loo": shape.people, "site": sites}
                folds = named[scheme] if scheme in named else int(scheme) * asked.repeats
                stacks[coloured, scheme] = a_fold * folds
    return stacks
