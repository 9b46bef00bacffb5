"""``--measures`` and ``--measures-file``: each scan's values, as features that can be tested."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import joblib
import numpy as np
import pandas as pd

from bids_conn.analysis.study.connectome import Connectome, join
from bids_conn.analysis.study.loading import Study
from bids_conn.connectomes.graphs.measures import FACTS, MEASURES, WEIGHT, measure_scan
from bids_conn.errors import DataError, UsageError, listed
from bids_conn.models.common.linear import reciprocal
from bids_conn.phrases import joined
from bids_conn.resampling.batches import Arrays, Store, digest
from bids_conn.runtime.limits import MAX_GRAPH_NODES
from bids_conn.runtime.processes import one_thread
from bids_conn.runtime.progress import duration, showing_progress
from bids_conn.settings import ALL_MEASURES, REGIONAL_VALUES, AnalysisSettings

logger = logging.getLogger(__name__)
#: A range of densities is averaged over so many, evenly spaced.
_DENSITIES = 11
_FEWEST_NODES = 3
#: What a mean connectivity is taken over.
ALL_EDGES, KEPT_EDGES = "all edges", "the strongest edges"


@dataclass(frozen=True, eq=False)
class Measured:
    """The measures of one connectome, or of one file. Arrays have a row for each scan."""

    connectome: Connectome
    #: ``measure node``, a row for each column of the values. A whole graph's has no node.
    columns: pd.DataFrame
    values: np.ndarray
    #: Whether the two scans of a contrast are already one row, their change.
    are_changes: bool = False
    #: The rest is of graphs. Each scan's mean over all edges, and over those that its graphs keep.
    means: Arrays = field(default_factory=dict)
    #: The values, had every scan's graphs the same mean weight; betweenness as its logarithm.
    normalised: np.ndarray | None = None
    densities: Sequence[float] = ()
    #: By name, the (scans, densities) values of the whole graph.
    curves: Arrays = field(default_factory=dict)

    def within(self, connectome: Connectome) -> "Measured":
        """Return the measures of those who are in a narrower copy of its connectome."""
        is_kept = np.isin(self.connectome.roster, connectome.roster)
        rows = is_kept.repeat(len(self.values) // len(is_kept))
        return replace(
            self,
            connectome=connectome,
            values=self.values[rows],
            means={name: own[rows] for name, own in self.means.items()},
            normalised=None if self.normalised is None else self.normalised[rows],
            curves={name: own[rows] for name, own in self.curves.items()},
        )

    def as_analysed(self, values: np.ndarray) -> np.ndarray:
        """Return the study's rows of one of its arrays: under a contrast, each person's change."""
        pairing = self.connectome.parts[0].pairing
        is_contrast = pairing.labels and not (pairing.is_within or self.are_changes)
        return values[1::2] - values[::2] if is_contrast else values


@dataclass(eq=False)
class MeasureFile(Connectome):
    """Stands where a connectome does for the user's own numbers, and is named after their file."""

    stem: str = ""

    @property
    def name(self) -> str:
        return self.stem

    @property
    def atlas(self) -> str:
        return "none"


@dataclass(frozen=True, eq=False)
class GraphMeasures:
    """Those that are to be computed for one modality, on all its edges."""

    connectome: Connectome
    names: Sequence[str]
    densities: Sequence[float]

    def run(self, store: Store, threads: int) -> Measured:
        """Measure each scan that ``store`` does not have."""
        calls = (joblib.delayed(self._measure)(edges, store) for edges in self._scans())
        parallel, scans = joblib.Parallel(threads, backend="threading", return_as="generator"), []
        with one_thread(), showing_progress(f"Graph measures of {self.connectome.name}") as show:
            for arrays in parallel(calls):
                scans.append(arrays)
                show(len(scans) / self._count)
        found = {name: np.array([own[name] for own in scans]) for name in scans[0]}
        of_nodes = [name for name in self.names if f"{name}.nodes" in found]
        named = [(name, None) for name in self.names]
        named += [(name, node) for name in of_nodes for node in self.connectome.nodes["name"]]
        columns = pd.DataFrame(named, columns=["measure", "node"])
        whole = (found[name].mean(axis=1) for name in self.names)
        values = np.column_stack([*whole, *(found[f"{name}.nodes"] for name in of_nodes)])
        powers = np.array([MEASURES[name].is_proportional for name in columns["measure"]])
        weight = found[WEIGHT].mean(axis=1)
        # Other weights than correlations are divided by the study's largest.
        scale = 1.0 if self._kind == "correlation" else found["largest"].max() or 1.0
        found |= {
            name: found[name] / scale ** MEASURES[name].is_proportional for name in self.names
        }
        normalised = values * reciprocal(weight)[:, None] ** powers
        is_count = (columns["measure"] == "betweenness").to_numpy()  # its tail is long
        normalised[:, is_count] = np.log1p(normalised[:, is_count])
        return Measured(
            self.connectome,
            columns,
            values / scale**powers,
            means={ALL_EDGES: found["mean"], KEPT_EDGES: weight},
            normalised=normalised,
            densities=self.densities,
            curves={name: found[name] for name in (*self.names, *FACTS)},
        )

    def seconds(self, store: Store) -> float:
        """Return the expected time on one core, from that of one scan."""
        edges, some = next(self._scans()), self.densities[::5]
        if not (lacking := self._stored(edges, store)[2]):
            return 0.0
        measure_scan(np.arange(1.0, 7), self._kind, np.arange(4) // 2, lacking, [1])  # loads them
        with one_thread():
            start = time.process_time()
            measure_scan(edges, self._kind, self._networks, lacking, some)
            return (time.process_time() - start) * self._count * len(self.densities) / len(some)

    @property
    def _kind(self) -> str:
        return self.connectome.kinds[0]

    @property
    def _count(self) -> int:
        return len(self.connectome.roster) * max(len(self.connectome.parts[0].pairing.labels), 1)

    @cached_property
    def _networks(self) -> np.ndarray:
        return pd.factorize(self.connectome.nodes["network"])[0]

    def _scans(self) -> Iterator[np.ndarray]:
        own = self.connectome
        return own.parts[0].weights(own.roster, list(own.nodes["name"]), own.pairs)

    def _stored(self, edges: np.ndarray, store: Store) -> tuple[str, Arrays, list[str]]:
        """Return a scan's key, what is kept under it, and the measures that it lacks."""
        key = f"graph-{digest(edges, self._kind, self._networks, np.array(self.densities))}"
        kept = store.get(key) or {}
        return key, kept, [name for name in self.names if name not in kept]

    def _measure(self, edges: np.ndarray, store: Store) -> Arrays:
        key, kept, lacking = self._stored(edges, store)
        if lacking:
            kept = kept | measure_scan(edges, self._kind, self._networks, lacking, self.densities)
            store[key] = kept
        wanted = {*self.names, *FACTS}
        own = {name: kept[name] for name in kept if name.removesuffix(".nodes") in wanted}
        return own | {"mean": edges.mean(), "largest": np.abs(edges).max()}


def plan_measures(
    settings: AnalysisSettings, study: Study, store: Store, cores: int
) -> list[GraphMeasures | Measured]:
    """Return what is to be measured, and what needs only to be read. Refuse what cannot be."""
    asked, planned = settings.measures, list[GraphMeasures | Measured]()
    of_graphs = [name for name in MEASURES if name in asked or ALL_MEASURES in asked]
    low, high = settings.density[0], settings.density[-1]
    densities = np.linspace(low, high, _DENSITIES if high > low else 1).round(6).tolist()
    for connectome in _modalities(study) if asked else ():
        if connectome.kinds == ["morphology"]:
            if {REGIONAL_VALUES, ALL_MEASURES} & set(asked):
                planned.append(_regional_values(connectome))
        elif names := _possible(of_graphs, connectome, asked):
            planned.append(GraphMeasures(connectome, names, densities))
    graphs = [own for own in planned if isinstance(own, GraphMeasures)]
    if REGIONAL_VALUES in asked and len(graphs) == len(planned):
        raise UsageError(f"--measures {REGIONAL_VALUES} needs a morphological connectome.")
    if set(asked) & set(MEASURES) and not graphs:
        raise UsageError(
            "A morphological edge is a difference, so its graphs have no strongest edges. To test "
            f"the regions' own values, give --measures {REGIONAL_VALUES}."
        )
    if partly := [own.connectome.name for own in graphs if own.names != of_graphs]:
        study.ledger.note(
            f"Participation and segregation are not measured in {joined(partly)}, for want of "
            "networks. Name them with --networks."
        )
    if seconds := sum(own.seconds(store) for own in graphs):
        logger.info("The graph measures will take roughly %s more.", duration(seconds / cores))
    if settings.measures_file:
        planned.append(_from_file(study, settings.measures_file.name.partition(".")[0]))
    return planned


def _modalities(study: Study) -> Iterator[Connectome]:
    """Yield each modality once, with all its edges, whatever the tests of edges are narrowed to."""
    alone = {id(own.parts[0]): own for own in study.connectomes if len(own.parts) == 1}
    for part in {id(part): part for own in study.connectomes for part in own.parts}.values():
        whole, own = join([part], study.roster, "fisherz"), alone.get(id(part))
        yield own if own and len(own.pairs) == len(whole.pairs) else whole


def _possible(names: Sequence[str], connectome: Connectome, asked: Sequence[str]) -> list[str]:
    """Return the graph measures that a connectome allows. One that was named must be."""
    if names and not _FEWEST_NODES <= len(connectome.nodes) <= MAX_GRAPH_NODES:
        raise DataError(
            f"{connectome.name} has {len(connectome.nodes):,} nodes, and graph measures take "
            f"{_FEWEST_NODES} to {MAX_GRAPH_NODES:,}. Choose another with --connectome or --atlas."
        )
    sizes = connectome.nodes["network"].value_counts()
    has_networks = len(sizes) > 1 and sizes.max() > 1
    lacking = [name for name in names if MEASURES[name].needs_networks and not has_networks]
    if named := [name for name in lacking if name in asked]:
        raise UsageError(
            f"--measures {listed(named)}: {connectome.name} has no networks. Name them with "
            "--networks."
        )
    return [name for name in names if name not in lacking]


def _regional_values(connectome: Connectome) -> Measured:
    names = list(connectome.nodes["name"])
    columns = pd.DataFrame({"measure": connectome.name.partition("-")[2], "node": names})
    return Measured(connectome, columns, connectome.parts[0].regional(connectome.roster, names))


def _from_file(study: Study, stem: str) -> Measured:
    assert study.own_measures is not None
    table, first = study.own_measures.loc[study.roster], study.connectomes[0]
    stem = f"{stem}_file" if any(stem in own.modalities for own in study.connectomes) else stem
    source = MeasureFile(first.parts, first.roster, first.nodes[:0], first.pairs[:0], "", stem=stem)
    columns = pd.DataFrame({"measure": table.columns, "node": None})
    return Measured(source, columns, table.to_numpy(dtype=float), are_changes=True)


def measure_all(
    planned: Sequence[GraphMeasures | Measured], store: Store, threads: int
) -> list[Measured]:
    """Compute what is still to be computed."""
    return [own if isinstance(own, Measured) else own.run(store, threads) for own in planned]
