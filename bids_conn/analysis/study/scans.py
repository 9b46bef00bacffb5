"""Read one modality's matrices, check their nodes, and pool each person's runs."""

import logging
import math
import os
import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import compress
from typing import IO, NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.selection import Modality, is_of
from bids_conn.connectomes import matrices
from bids_conn.connectomes.node_order import Anatomy, Rival, typical_matrix
from bids_conn.data.features import FISHER_Z
from bids_conn.errors import DataError, UsageError, listed
from bids_conn.io.atlases.known_atlases import with_aal_networks
from bids_conn.io.store.matrices import StoredMatrix, read_series
from bids_conn.settings import Pairing

logger = logging.getLogger(__name__)

#: A modality's runs stay in memory up to this size.
SPOOLED_BYTES = 2**24
#: The mean of so many matrices shows the anatomy as well as that of all.
_MOST_AVERAGED = 50
#: Matrices that fit less than this share of what the better ones do are checked on their own.
_POOR_FIT = 0.7


class NoLogarithmError(DataError):
    """A matrix of correlations is not positive semi-definite."""


class RunEdges(NamedTuple):
    """One matrix, as its upper triangle in the modality's order of nodes."""

    stored: StoredMatrix
    #: Where its edges start in the modality's file.
    offset: int
    #: Each of the modality's nodes' position in the file.
    order: np.ndarray
    #: (nodes,) bool.
    missing: np.ndarray
    #: (gaps, 2) the pairs of other nodes that have no value.
    gaps: np.ndarray


@dataclass
class Scans:
    """Everyone's usable runs of one modality."""

    modality: Modality
    #: ``name x y z hemisphere network``.
    nodes: pd.DataFrame
    runs: dict[str, list[RunEdges]]
    pairing: Pairing
    #: (nodes,) bool.
    kept: np.ndarray
    #: Every run's edges. People may have ten runs, so beyond a size they wait on disk.
    file: IO[bytes]

    @property
    def example(self) -> StoredMatrix:
        """Any of the matrices; all were made alike."""
        return next(iter(self.runs.values()))[0].stored

    def drop_missing_nodes(self, most_missing: float, ledger: Ledger) -> None:
        """Drop the nodes that more than a share of the participants lack."""
        lacking = [
            np.any([np.all([run.missing for run in scan], axis=0) for scan in self._scans(name)], 0)
            for name in self.runs
        ]
        counts = np.sum(lacking, axis=0)
        self.kept = counts <= most_missing * len(lacking) + 1e-9
        for name, count in zip(self.nodes["name"][~self.kept], counts[~self.kept], strict=True):
            share = f"{count} of {len(lacking)} {ledger.unit}s"
            reason = f"Missing from {self.modality.name} in {share}{self._causes(name)}."
            ledger.exclude("node", [name], reason)
        if self.kept.sum() < 2:
            raise DataError(
                f"Nearly every node of {self.modality.name} is missing in more than "
                f"{most_missing:.0%} of participants. Look at their pages, or raise --max-missing."
            )

    def drop_incomplete_runs(self, roster: list[str], ledger: Ledger) -> list[str]:
        """Drop runs that miss a kept node, and return who is left. Nothing is imputed."""
        for participant in roster:
            runs = self.runs[participant]
            faults = [self._fault(run) for run in runs]
            usable = [run for run, fault in zip(runs, faults, strict=True) if not fault]
            self.runs[participant] = usable
            if all(self._scans(participant)):
                for run, fault in zip(runs, faults, strict=True):
                    if fault:
                        ledger.exclude("run", [run_name(run.stored)], fault)
            else:
                ledger.exclude(
                    "participant", [participant], next(filter(None, faults)), "missing_regions"
                )
                del self.runs[participant]
        return [participant for participant in roster if participant in self.runs]

    def values(
        self, roster: list[str], nodes: list[str], pairs: np.ndarray, features: str, gaps: bool
    ) -> np.ndarray:
        """Return (rows, edges) for ``pairs`` of ``nodes``: runs pooled, a change, or both scans."""
        kind, of_run = self.example.kind, self._reader(nodes, pairs, features)
        pooled = (self._pool(participant, of_run) for participant in roster)
        scans = (matrices.analysable(own, kind, with_gaps=gaps) for own in pooled)
        return self._rows(scans, len(roster), len(pairs), np.float64)

    def logarithms(
        self, roster: list[str], nodes: list[str], pairs: np.ndarray, threads: int
    ) -> np.ndarray:
        """Return the same, in float32, of the matrix logarithm of the nodes' correlations."""
        of_run = self._reader(nodes, np.column_stack(np.triu_indices(len(nodes), 1)), FISHER_Z)
        places = pairs[:, 0] * len(nodes) + pairs[:, 1]

        def of_scan(participant: str, edges: np.ndarray) -> np.ndarray:
            logarithm = matrices.matrix_logarithm(squareform(edges) + np.eye(len(nodes)))
            if logarithm is None:
                raise NoLogarithmError(
                    f"{self.runs[participant][0].stored.path} is not positive semi-definite, as a "
                    "true correlation matrix is, so its logarithm cannot be used. It may have been "
                    "thresholded or rescaled. Import the correlations as they were computed, or "
                    "train with --features fisherz."
                )
            return logarithm.take(places)

        def of_participant(name: str, pooled: np.ndarray) -> np.ndarray:
            return np.array([of_scan(name, edges) for edges in pooled])

        # A mean of r is still a correlation matrix, and a mean of z need not be.
        calls = (
            joblib.delayed(of_participant)(name, self._pool(name, lambda run: np.tanh(of_run(run))))
            for name in roster
        )
        found = joblib.Parallel(threads, backend="threading", return_as="generator")(calls)
        return self._rows(found, len(roster), len(pairs), np.float32)

    def _rows(self, scans: Iterable[np.ndarray], people: int, edges: int, kind: type) -> np.ndarray:
        """Stack each person's (scans, edges) values, or the change in them."""
        result: np.ndarray = np.empty((people, 2 if self.pairing.is_within else 1, edges), kind)
        is_change = bool(self.pairing.labels) and not self.pairing.is_within
        for row, own in enumerate(scans):
            result[row] = own[1] - own[0] if is_change else own
        return result.reshape(-1, edges)

    def weights(
        self, roster: list[str], nodes: list[str], pairs: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield each scan's (edges,) pooled runs: correlations as r, and counts as shares."""
        of_run, is_z = self._reader(nodes, pairs, FISHER_Z), self.example.kind == "correlation"
        for participant in roster:
            pooled = self._pool(participant, of_run)
            yield from np.tanh(pooled) if is_z else pooled

    def regional(self, roster: list[str], nodes: list[str]) -> np.ndarray:
        """Return the (scans, nodes) values from which morphological networks were made."""

        def of_run(run: RunEdges) -> np.ndarray:
            stated = run.stored.sidecar.get("RegionalValues") or {}
            if not np.isfinite(values := np.array([*map(stated.get, nodes)], dtype=float)).all():
                raise DataError(
                    f"The sidecar of {run.stored.path} lacks its RegionalValues. Run the "
                    "participant level again."
                )
            return values

        return np.vstack([self._pool(participant, of_run) for participant in roster])

    def _reader(
        self, nodes: list[str], pairs: np.ndarray, features: str
    ) -> Callable[[RunEdges], np.ndarray]:
        """Return the function that gives a run's values at ``pairs`` of ``nodes``."""
        positions = self._positions(nodes)
        low, high = np.sort(positions[pairs], axis=1).T
        columns = low * (2 * len(self.kept) - low - 1) // 2 + high - low - 1
        kind, size = self.example.kind, 8 * math.comb(len(self.kept), 2)

        def of_run(run: RunEdges) -> np.ndarray:
            if features != "partial" or kind != "correlation":
                self.file.seek(run.offset)
                return np.frombuffer(self.file.read(size)).take(columns)
            partial = matrices.partial_correlation(_covariance(run, positions))
            return matrices.poolable(partial[tuple(pairs.T)], kind)

        return of_run

    def matrix_as_stored(self, run: RunEdges) -> np.ndarray:
        """Return a run's (nodes, nodes) values, with the nodes in the order of its own file."""
        self.file.seek(run.offset)
        matrix = squareform(np.frombuffer(self.file.read(8 * math.comb(len(self.kept), 2))))
        as_stored = np.argsort(run.order)
        return matrix[np.ix_(as_stored, as_stored)] if (np.diff(as_stored) < 0).any() else matrix

    def covariances(self, roster: list[str], nodes: Sequence[str]) -> np.ndarray:
        """Return (rows, scans in a row, nodes, nodes) for the tangent space."""
        positions = self._positions(nodes)
        pooled = np.empty((len(roster), len(self._scans(roster[0])), len(nodes), len(nodes)))
        for row, name in enumerate(roster):
            pooled[row] = self._pool(name, lambda run: _covariance(run, positions))
        return pooled.reshape(-1, 1, *pooled.shape[2:]) if self.pairing.is_within else pooled

    def motion(self, participant: str) -> np.ndarray:
        """Return each scan's mean framewise displacement, NaN where it was not measured."""
        return self._pool(participant, lambda run: np.array(run_motion(run.stored)))

    def volumes(self, participant: str) -> np.ndarray:
        """Return each scan's retained volumes over its runs, NaN where they are not recorded."""
        counts = (
            [run.stored.sidecar.get("RetainedVolumes") or np.nan for run in runs] or [np.nan]
            for runs in self._scans(participant)
        )
        return np.array([sum(each) for each in counts], dtype=float)

    def _scans(self, participant: str) -> list[list[RunEdges]]:
        runs = self.runs[participant]
        key, labels = self.pairing.key, self.pairing.labels
        return [[run for run in runs if is_of(run.stored, key, each)] for each in labels] or [runs]

    def _pool(self, participant: str, of_run: Callable[[RunEdges], np.ndarray]) -> np.ndarray:
        """Return each scan's mean over runs, weighted by retained volumes."""
        means = []
        for runs in self._scans(participant):
            if len(runs) == 1:
                means.append(of_run(runs[0]))
                continue
            volumes = np.array([run.stored.sidecar.get("RetainedVolumes") or 1 for run in runs])
            shares = volumes / volumes.sum()
            weighted = (share * of_run(run) for share, run in zip(shares, runs, strict=True))
            means.append(reduce(np.add, weighted))
        return np.array(means)

    def _positions(self, nodes: Sequence[str]) -> np.ndarray:
        return np.asarray(pd.Index(self.nodes["name"]).get_indexer(nodes))

    def _causes(self, node: str) -> str:
        sidecars = (run.stored.sidecar for runs in self.runs.values() for run in runs)
        causes = {sidecar.get("MissingNodes", {}).get(node) for sidecar in sidecars} - {None}
        return f": {', or '.join(sorted(causes))}" if causes else ""

    def _fault(self, run: RunEdges) -> str:
        if (lacking := run.missing & self.kept).any():
            explained = map(run.stored.explain_missing, self.nodes["name"][lacking])
            return f"{self.modality.name} has no value for {listed(explained, 5)}."
        if gaps := np.count_nonzero(self.kept[run.gaps].all(axis=1)):
            return f"{self.modality.name} has no value for {gaps} of its edges."
        return ""


def read_scans(
    dataset: Dataset,
    modality: Modality,
    stored: dict[str, list[StoredMatrix]],
    pairing: Pairing,
) -> Scans:
    """Read the matrices of these participants. All must have the same nodes, in any order."""
    example = next(iter(stored.values()))[0]
    nodes = with_aal_networks(dataset.nodes_of(example), modality.atlas)
    index = pd.Index(nodes["name"])
    upper = np.flatnonzero(~np.tri(len(nodes), dtype=bool))
    # Not the system's folder for such files if there is a choice: on clusters it may be memory.
    folder = str(dataset.folder) if dataset.folder and os.access(dataset.folder, os.W_OK) else None
    file = tempfile.SpooledTemporaryFile(SPOOLED_BYTES, dir=folder)  # noqa: SIM115
    scans = Scans(modality, nodes, {}, pairing, np.ones(len(nodes), dtype=bool), file)
    weakref.finalize(scans, file.close)
    for participant, own in stored.items():
        for each in own:
            names, matrix = each.read()
            if set(names) != set(index):
                raise _different_nodes(modality, stored)
            order = pd.Index(names).get_indexer(index)
            if (np.diff(order) < 0).any():
                matrix = matrix[np.ix_(order, order)]
            np.fill_diagonal(matrix, np.nan)
            missing = np.isnan(matrix).all(axis=1)
            values = matrices.poolable(matrix.take(upper), each.kind)
            gaps = np.column_stack(np.divmod(upper[~np.isfinite(values)], len(nodes)))
            gaps = gaps[~missing[gaps].any(axis=1)].astype(np.int16)
            run = RunEdges(each, file.tell(), order.astype(np.int16), missing, gaps)
            file.write(values.data)
            scans.runs.setdefault(participant, []).append(run)
    return scans


def run_name(stored: StoredMatrix) -> str:
    """Return what ``excluded.tsv`` calls a run."""
    return stored.path.name.removesuffix("_relmat.tsv")


def run_motion(stored: StoredMatrix) -> float:
    """Return a run's mean framewise displacement in mm, or NaN."""
    motion = stored.sidecar.get("MeanFramewiseDisplacement")
    return np.nan if motion is None else float(motion)


def _covariance(run: RunEdges, positions: np.ndarray) -> np.ndarray:
    series = read_series(run.stored)
    if series is None:
        raise UsageError(
            f"--features partial and tangent need regional series, and {run.stored.path.name} has "
            "none. Import the series with --timeseries, or use --features fisherz."
        )
    return matrices.shrunk_covariance(series[:, run.order[positions]])


def _different_nodes(modality: Modality, stored: dict[str, list[StoredMatrix]]) -> DataError:
    sets = {m.path: frozenset(m.read()[0]) for each in stored.values() for m in each}
    usual = Counter(sets.values()).most_common(1)[0][0]
    odd = [path for path, names in sets.items() if names != usual]
    return DataError(
        f"The {modality.name} matrices differ in size or in their nodes: most have {len(usual)} "
        f"nodes, but {odd[0]} has {len(sets[odd[0]])}, differing in "
        f"{listed(sorted(usual ^ sets[odd[0]]), 5)} ({len(odd)} such file(s)). Build all on one "
        "atlas, or take those participants out of the table."
    )


def check_node_order(scans: Scans) -> None:
    """Check each import. Its worst-fitting matrices, perhaps from another program, go apart."""
    by_order: dict[bytes, list[RunEdges]] = defaultdict(list)
    for run in (run for runs in scans.runs.values() for run in runs):
        if run.stored.is_named_by_position:
            by_order[run.order.tobytes()].append(run)
    for runs in by_order.values():
        as_in_file = np.argsort(runs[0].order)
        anatomy = Anatomy(scans.nodes.iloc[as_in_file])
        if not anatomy.is_known:
            logger.info(
                "The nodes of %s were named by position. That order is not checked against "
                "anatomy, which takes an atlas or --nodes with coordinates.",
                scans.modality.name,
            )
            continue
        fits = np.array([anatomy.fit(scans.matrix_as_stored(run)) for run in runs])
        is_poor = fits < _POOR_FIT * np.quantile(fits, 0.9)
        poor, others = (list(compress(runs, each)) for each in (is_poor, ~is_poor))
        if others and (rival := anatomy.better_order(_typical_matrix(scans, others))):
            raise _refusal(scans, anatomy, rival, "")
        if poor and (rival := anatomy.better_order(_typical_matrix(scans, poor))):
            people = listed(dict.fromkeys(run.stored.participant for run in poor), 5)
            raise _refusal(scans, anatomy, rival, f" of {people}" if others else "")


def _refusal(scans: Scans, anatomy: Anatomy, rival: Rival, whose: str) -> DataError:
    names = anatomy.nodes["name"].to_numpy()
    row = int(np.flatnonzero(rival.nodes != np.arange(len(names)))[0])
    return DataError(
        f"The nodes of the {scans.modality.name} matrices{whose} seem to be in another order than "
        "their names, which were given by position at the participant level. The edges fit anatomy "
        f"clearly better if the rows are {rival.description}: row {row + 1} is then "
        f"{names[rival.nodes[row]]}, not {names[row]}. Look up the order in the program that wrote "
        "the files, and import them into a new output folder with --nodes in that order. If the "
        "order is right, give --trust-node-order."
    )


def _typical_matrix(scans: Scans, runs: Sequence[RunEdges]) -> np.ndarray:
    sampled = runs[:: math.ceil(len(runs) / _MOST_AVERAGED)]
    return typical_matrix(map(scans.matrix_as_stored, sampled), len(scans.nodes))
