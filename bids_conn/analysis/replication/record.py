"""``findings.json``: an analysis's question and findings, with nothing of any one person."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.analysis.battery.parts import split_parts
from bids_conn.analysis.findings import (
    ANALYSIS,
    CONNECTOME,
    ENDS,
    PAIR,
    SUBJECT,
    Findings,
    Key,
    matching,
    significant_pairs,
)
from bids_conn.association.networks import region_sets
from bids_conn.data.features import EDGES, NETWORKS, REGIONS
from bids_conn.errors import MissingInputError, UsageError
from bids_conn.io.store.results import (
    REPLICATION,
    SETTINGS,
    SavedAnalysis,
    read_analysis,
    read_versioned,
    require_keys,
)

FINDINGS, COMPONENTS = "findings.json", "components"
#: What a replication keeps, unless its own options say otherwise.
_OPTIONS = (
    *("model", "test", "within", "session_contrast", "session_label", "task_label"),
    *("features", "confounds", "site", "family", "motion", "where"),
)
_OF_THE_DESIGN = ("Target", "Kind", "Groups", "Meanings", "Units", "Tested", "Predictors")


def has_own_findings(settings: Mapping[str, Any]) -> bool:
    """Tell an analysis that searched for findings from one that tested another's."""
    return not {"AppliedModel", REPLICATION} & settings.keys()


def read_findings(folder: Path) -> dict[str, Any]:
    """Read a finished analysis's, or make them from its tables if it is older than the file."""
    if (folder / FINDINGS).is_file():
        record = read_versioned(folder / FINDINGS)
        require_keys(folder / FINDINGS, record, "Name Participants Options Connectomes Questions")
        return record
    if not (folder / SETTINGS).is_file():
        raise MissingInputError(
            f"{folder} has no {FINDINGS}. Give --replicate OUTPUT_DIR/group/NAME of a finished "
            f"analysis, or a folder with its {FINDINGS}."
        )
    if not has_own_findings((saved := read_analysis(folder)).settings):
        raise UsageError(
            f"{folder} tested the models or findings of another analysis, and has none of its own. "
            "Give --replicate that other analysis."
        )
    return describe_findings(saved)


def describe_findings(saved: SavedAnalysis) -> dict[str, Any]:
    """Return the content of ``findings.json``."""
    settings, nodes = saved.settings, saved.tables["nodes"]
    connectomes = [
        own | {"Nodes": list(matching(nodes, _key(own), CONNECTOME)["name"])}
        for own in settings["Connectomes"]
    ]
    conditions = settings["Settings"].get("where") or ()
    return {
        "Name": settings["Name"],
        "Participants": int(saved.tables["sample"]["participant_id"].nunique()),
        # A condition can name a person.
        "Options": {key: settings["Settings"].get(key) for key in _OPTIONS}
        | {"where": bool(conditions)},
        "Connectomes": connectomes,
        "Questions": [
            _question(Findings(part), connectomes) for part in split_parts(saved).values()
        ],
    }


def _key(connectome: Key) -> dict[str, str]:
    return {"connectome": connectome["Connectome"], "atlas": connectome["Atlas"]}


def _question(findings: Findings, connectomes: list[dict[str, Any]]) -> dict[str, Any]:
    described, models = [], findings.ranked
    for subject, rows in (
        findings.tables["edges"].groupby(SUBJECT, sort=False) if findings.alpha else ()
    ):
        key = dict(zip(SUBJECT, subject, strict=True))
        position = [_key(own).items() <= key.items() for own in connectomes].index(True)
        subject_edges = _SubjectEdges(findings, key, rows, connectomes[position])
        described += [own | {"Connectome": position} for own in subject_edges.findings()]
    on_colours = findings.count_edges(findings.edges) - findings.count_edges(findings.shifted_edges)
    others = {"edges that differ only in their colours": on_colours}
    others |= {"measures": len(findings.measures)}
    others |= {family: len(rows) for family, rows in findings.other_findings.items()}
    shown = [*ANALYSIS, findings.columns.metric, "significant"] if len(models) else []
    return {key: findings.design.get(key) for key in _OF_THE_DESIGN} | {
        "Findings": described,
        "Others": {name: count for name, count in others.items() if count},
        "Models": models[shown].to_dict("records"),
    }


class _SubjectEdges:
    """The edges of one connectome for one term, of which its findings are made.

    A finding has ``Edges``: its nodes' and modalities' positions. Either it is their ``Mean``, with
    one effect, or each has its own. A ``Direction`` is a sign or, for a term of several columns,
    their coefficients. ``Effects`` are sizes; η² stands there as its root.
    """

    def __init__(self, findings: Findings, key: Key, rows: pd.DataFrame, connectome: Key) -> None:
        self.of, self.key, self.connectome = findings, key, connectome
        self.edges = rows.drop_duplicates(ENDS).set_index(ENDS, drop=False)
        self.nodes = pd.Index(connectome["Nodes"])
        self.modalities = pd.Index([part["Name"] for part in connectome["Modalities"]])

    def findings(self) -> Iterator[dict[str, Any]]:
        """Yield its significant edges, pairs of networks, regions and components."""
        found, edges = self.of, self.edges
        single = edges.loc[pd.MultiIndex.from_frame(self._own(found.shifted_edges)[ENDS])]
        if len(single):
            yield self._describe(EDGES, {}, single)
        for row in self._pairs().to_dict("records"):
            names, members = {end: row[end] for end in PAIR}, edges[self._is_in_pair(row)]
            yield self._describe(NETWORKS, names, members, row if row["is_shifted"] else None)
        for node in self._own(found.regions)["node"]:
            yield self._describe(REGIONS, {"node": node}, edges[(edges[ENDS] == node).any(axis=1)])
        for _, rows in self._own(found.component_edges).groupby(["method", "component"]):
            yield self._describe(COMPONENTS, {}, rows)

    def _own(self, rows: pd.DataFrame) -> pd.DataFrame:
        return matching(rows, self.key, SUBJECT)

    def _pairs(self) -> pd.DataFrame:
        if not self.of.network_pairs:
            return pd.DataFrame()
        rows = pd.concat(map(significant_pairs, self.of.network_pairs))
        return self._own(rows[~self.of.repeats_a_part(rows, PAIR)])

    def _is_in_pair(self, pair: Key) -> np.ndarray:
        nodes = self.of.rows_of("nodes", self.key, CONNECTOME)
        sets, (a, b) = region_sets(nodes, self.of.edges_of or ()), (pair[end] for end in PAIR)
        sets = sets if {a, b} <= {*sets} else nodes["network"]  # older results split no network
        first, second = (sets.to_numpy()[self.nodes.get_indexer(self.edges[end])] for end in ENDS)
        return (first == a) & (second == b) | (first == b) & (second == a)

    def _describe(
        self, level: str, names: Key, edges: pd.DataFrame, mean: Key | None = None
    ) -> dict[str, Any]:
        """Single edges are listed as one entry, in which each is a finding."""
        effect = self.of.columns.effect
        edges = edges.assign(modality=mean["modality"]) if mean else edges[edges[effect] != 0]
        sized = pd.DataFrame([mean]) if mean else edges
        sizes = sized[effect].abs() ** (1 if self.of.has_signed_effects else 0.5)
        if self.of.has_signed_effects:
            # Groups without any spread have no d, only a side.
            is_higher = (sized[effect] > 0).mask(
                sizes.isna(), sized["higher_in"] == self.of.groups[-1]
            )
            directions = np.where(is_higher.to_numpy(dtype=bool), 1.0, -1.0)[:, None]
        else:
            directions = self._coefficients(edges)
            directions = directions.mean(axis=0, keepdims=True) if mean else directions
        ends = [self.nodes.get_indexer(edges[end]).tolist() for end in ENDS]
        return {
            "Level": level,
            "Term": self.key["term"],
            "Names": dict(names),
            "Edges": [*ends, self.modalities.get_indexer(edges["modality"]).tolist()],
            "Mean": bool(mean),
            "Effects": sizes.fillna(sizes.max()).fillna(1).round(5).tolist(),
            "Directions": [[float(f"{x:.5g}") for x in column] for column in directions.T],
        }

    def _coefficients(self, edges: pd.DataFrame) -> np.ndarray:
        found, key = self.of, ["modality", "atlas", *ENDS]
        if found.is_formula:
            table = matching(found.tables["coefficients"], self.key, SUBJECT)
            names = [c["name"] for c in found.design["Columns"] if c["term"] == self.key["term"]]
            names = [f"estimate_{name}" for name in names]
        else:
            table, names = found.tables["means"], [f"mean_{group}" for group in found.groups]
        rows = edges[key].reset_index(drop=True).merge(table.drop_duplicates(key), "left", key)
        values = rows[names].to_numpy(dtype=float)
        return values if found.is_formula else values[:, 1:] - values[:, :1]
