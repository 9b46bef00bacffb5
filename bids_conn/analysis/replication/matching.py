"""Find the first study's connectomes and edges in the new one, by their nodes' names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.findings import ENDS, Key
from bids_conn.analysis.study.connectome import Connectome
from bids_conn.analysis.study.for_models import as_denoised_before, names_as_before
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.data.features import EDGES
from bids_conn.errors import DataError, NothingSelectedError, listed
from bids_conn.io.store.matrices import differences
from bids_conn.settings import AnalysisSettings

#: A finding of many edges is tested if this share of them is here, and an atlas of its nodes.
_LEAST_SHARE = 0.5


def with_connectomes(
    settings: AnalysisSettings, dataset: Dataset, used: Sequence[Key]
) -> tuple[AnalysisSettings, Dataset]:
    """Choose the matrices that are like those of the first study's connectomes."""
    parts = [part for own in used for part in own["Modalities"]]
    on_disk = {(own.connectome, own.atlas) for own in dataset.matrices}
    names = [
        p["Name"] for p in parts if p["Name"] in dict(on_disk) and settings.asks_for(p["Name"])
    ]
    if not names:
        raise NothingSelectedError(
            f"The first study's results are in {listed(dict.fromkeys(p['Name'] for p in parts))}, "
            f"and this study has {listed(sorted(dict(on_disk)))}. Build or import them under that "
            "name at the participant level, and let --connectome name them."
        )
    atlases = [part["Atlas"] for part in parts if (part["Name"], part["Atlas"]) in on_disk]
    chosen = tuple(dict.fromkeys(names)), settings.atlas or tuple(dict.fromkeys(atlases))
    if not settings.denoise:
        dataset = replace(dataset, matrices=as_denoised_before(dataset.matrices, parts))
    return replace(settings, connectome=chosen[0], atlas=chosen[1]), dataset


class Located(NamedTuple):
    """Findings of one level and term, made of the features that the new study has."""

    #: A row for each: its names, and ``first_effect``, which is positive.
    findings: pd.DataFrame
    #: (scans, features), each one's row of ``findings``, and their (q, features) directions.
    values: np.ndarray
    finding_of: np.ndarray
    directions: np.ndarray


@dataclass(frozen=True)
class EdgeFinder:
    """Takes the first study's ``Connectomes``, and the values of the new study's."""

    first: Sequence[Key]
    values: dict[Connectome, np.ndarray]
    ledger: Ledger

    def locate(self, entries: Sequence[Key]) -> tuple[Located | None, int]:
        """Return the findings that can be tested here, and how many cannot."""
        found = [own for entry in entries for own in self._locate(entry)]
        total = sum(len(own["Effects"]) if own["Level"] == EDGES else 1 for own in entries)
        if not found:
            return None, total
        tables, values, numbers, directions = zip(*found, strict=True)
        starts = np.cumsum([0, *map(len, tables)])
        finding_of = np.concatenate(
            [own + start for own, start in zip(numbers, starts, strict=False)]
        )
        table = pd.concat(tables, ignore_index=True)
        located = Located(table, np.hstack(values), finding_of, np.hstack(directions))
        return located, total - len(table)

    def _locate(self, entry: Key) -> Iterator[Located]:
        first, (a, b, modality) = self.first[entry["Connectome"]], np.array(entry["Edges"], int)
        values = np.zeros((len(next(iter(self.values.values()))), len(a)))
        for position in np.unique(modality):
            if own := self._connectome(first, first["Modalities"][position]):
                edges = np.flatnonzero(modality == position)
                columns = own[1][a[edges], b[edges]]
                values[:, edges[columns >= 0]] = self.values[own[0]][:, columns[columns >= 0]]
                modality[edges[columns < 0]] = -1
            else:
                modality[modality == position] = -1
        is_here, is_single = modality >= 0, entry["Level"] == EDGES
        if not is_here.any() or (not is_single and is_here.mean() < _LEAST_SHARE):
            return
        values, effects = values[:, is_here], np.array(entry["Effects"])
        directions = np.array(entry["Directions"])
        if entry["Mean"]:
            values = values.mean(axis=1, keepdims=True)
        else:
            effects, directions = effects[is_here], directions[:, is_here]
        names: dict[str, Any] = {"connectome": first["Connectome"], **entry["Names"]}
        has_sign = len(directions) == 1 and (is_single or entry["Mean"])
        if is_single:
            names |= dict(
                zip(ENDS, np.array(first["Nodes"])[[a[is_here], b[is_here]]], strict=True)
            )
        names["first_effect"] = effects if is_single else [effects.mean()]
        table = pd.DataFrame(names).assign(sign=np.sign(directions[0]) if has_sign else 1.0)
        numbers = np.arange(len(effects)) * is_single
        yield Located(table, values, numbers, directions)

    def _connectome(self, first: Key, part: Key) -> tuple[Connectome, np.ndarray] | None:
        """Return the one here that is like a modality, and its column for each pair of nodes."""
        alike = [own for own in self.values if own.name == part["Name"]]
        others = {(p["Name"], p["Atlas"]) for own in self.first for p in own["Modalities"]}
        same = [own for own in alike if own.atlas == part["Atlas"]]
        if not (alike := same or [own for own in alike if (own.name, own.atlas) not in others]):
            return None
        own, theirs = alike[0], first["Nodes"]
        scans = own.parts[0]
        names = pd.Series(names_as_before(scans, theirs), scans.nodes["name"])
        shared = names.isin(theirs).sum()
        # Numbers alone name the same regions only in the same atlas.
        are_numbers = all(map(str.isdecimal, theirs))
        is_other = are_numbers and len(names) != first.get("AtlasNodeCount", len(names))
        if is_other or shared < _LEAST_SHARE * max(len(names), len(theirs)):
            raise DataError(
                f"{scans.example.path} has other nodes than the first study ({part['Atlas']}): it "
                f"has {len(names)}, such as {listed(names, 3)}, against {len(theirs)}, such as "
                f"{listed(theirs, 3)}. Run the participant level with the first study's atlas or "
                "--nodes."
            )
        for key, here, there in differences(scans.example.recipe, part):
            self.ledger.note(
                f"{own.name} was not made as in the first study: {key} is {here} here and was "
                f"{there}."
            )
        ends = pd.Index(theirs).get_indexer(names[own.nodes["name"]])[own.pairs]
        columns, is_known = np.full((len(theirs),) * 2, -1), (ends >= 0).all(axis=1)
        columns[*ends[is_known].T] = np.flatnonzero(is_known)
        return own, np.maximum(columns, columns.T)
