"""The tables about edges: every edge's test, agreement between methods, and the top edges' data."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bids_conn.inference.design import Design
from bids_conn.inference.pvalues import ALPHA
from bids_conn.inference.targets.several_groups import SeveralGroups
from bids_conn.models.common.fisher import fisher_p
from bids_conn.models.description import TWO_GROUPS
from bids_conn.models.registry import methods_with
from bids_conn.workflows.group.outputs.prediction_tables import stack
from bids_conn.workflows.group.plan import Planned
from bids_conn.workflows.group.result import GroupResult
from bids_conn.workflows.group.study.connectome import Connectome

_EDGE = ["connectome", "atlas", "node_a", "node_b"]
#: Edges of each analysis whose values are written out, for the report to draw.
_DRAWN = 12
_RANKED = 5
#: Rows for a connectome. Fifty groups have 1,225 pairs at each finding.
_MOST_CONTRASTS = 100_000


def edge_tables(run: GroupResult) -> dict[str, pd.DataFrame]:
    """Return ``edges``, ``agreement``, ``ranking``, the top edges' data, and any ``contrasts``."""
    design, effect = run.study.design, run.study.design.target.words.effect
    edges, values, signatures, contrasts = list[pd.DataFrame](), [], [], []
    rows = pd.DataFrame({"participant_id": run.study.rows})
    if design.target.rows_each > 1:
        rows["group"] = run.study.question.values[run.study.roster].to_numpy()
    for connectome, plain in run.edge_values.items():
        tested = design.target.adjusted(plain, design.confounds.terms)
        effects = _effects(connectome, tested, design)
        tables = {
            p: _tested_edges(run, p, effects) for p in run.results if p.connectome is connectome
        }
        edges.extend(tables.values())
        contrasts += _contrasts(connectome, tested, design, tables.values())
        shown = tested + run.levels[connectome] if connectome.is_paired else tested
        values.append(_values(connectome, shown, _drawn(tables.values()), rows))
        if drawn := _drawn(table for p, table in tables.items() if p.analysis.colouring):
            # The values that the mixtures saw, confounds removed, with each one's colour.
            before, colours = run.colourings[connectome]
            repeated = np.repeat(colours.T[drawn], len(connectome.parts), axis=0)
            signatures.append(
                _values(connectome, before, drawn, rows).assign(colour=repeated.ravel())
            )
    if not edges:
        return {}
    table = stack(edges)
    views = [each.name for each in run.study.connectomes if each.kinds == ["morphology"]]
    return {
        "edges": table,
        "agreement": agreement(table, effect),
        "ranking": reproducible_ranking(table[table["connectome"].isin(views)], effect),
        "edge_values": stack(values),
        "signatures": stack(signatures),
        "contrasts": stack(contrasts),
    }


def _findings(edges: pd.DataFrame) -> pd.DataFrame:
    of_components = edges["method"].isin(methods_with(tests="components"))
    return edges[(edges["p_fwer"] <= ALPHA) & ~of_components]


def _contrasts(
    connectome: Connectome, values: np.ndarray, design: Design, tables: Iterable[pd.DataFrame]
) -> list[pd.DataFrame]:
    """Return each pair of groups at the strongest findings, in the modality that describes each."""
    if not isinstance(design.target, SeveralGroups):
        return []
    found = pd.concat(map(_findings, tables)).drop_duplicates(_EDGE)
    if found.empty:
        return []
    most = _MOST_CONTRASTS // math.comb(len(design.target.names), 2)
    found = found.nlargest(most, design.target.words.effect)
    parts = pd.Index(connectome.modalities).get_indexer(found["modality"])
    columns = parts * len(connectome.pairs) + found.index
    pairs = design.target.contrasts(values[:, columns], design.confounds.terms)
    return [found[[*_EDGE, "modality"]].reset_index(drop=True).join(pairs)]


def agreement(edges: pd.DataFrame, effect: str) -> pd.DataFrame:
    """Return the edges that two or more methods found, the most agreed first."""
    found = _findings(edges).drop_duplicates([*_EDGE, "method"])
    table = found.groupby(_EDGE, sort=False, as_index=False).agg(
        methods=("method", " ".join),
        n_methods=("method", "size"),
        **{column: (column, "first") for column in ("higher_in", effect)},
    )
    return table[table["n_methods"] > 1].sort_values("n_methods", ascending=False, kind="stable")


def reproducible_ranking(edges: pd.DataFrame, effect: str) -> pd.DataFrame:
    """Return each hemisphere's top edges after Nebli and Rekik, with one row for each view.

    Each scheme's top weights are averaged over schemes and then over views; an edge that is not
    among a scheme's top counts zero there.
    """
    selected = edges[edges["method"].isin(methods_with(shows="ranking"))]
    selected = selected.assign(hemisphere=selected["connectome"].str[:2])
    pair, tables = ["node_a", "node_b"], []
    for _, rows in selected.groupby(["hemisphere", "atlas"]):
        rankings = rows.groupby(["connectome", "cv"])
        weights = rankings.head(_RANKED).groupby(pair)["score"].sum() / rankings.ngroups
        top = weights.nlargest(_RANKED).rename("weight").reset_index()
        views = rows.groupby([*pair, "hemisphere", "atlas", "connectome"], as_index=False).agg(
            {effect: "first", "p_fwer": "max"}
        )
        tables.append(top.assign(rank=1 + top.index).merge(views, on=pair))
    return stack(tables)


def _effects(connectome: Connectome, values: np.ndarray, design: Design) -> pd.DataFrame:
    """Describe each edge; of joined connectomes, by the modality that differs most."""
    target, n_edges = design.target, len(connectome.pairs)
    effects = target.effects(values, design.confounds.terms)
    sizes = effects[target.words.effect].abs().fillna(np.inf).to_numpy().reshape(-1, n_edges)
    best = sizes.argmax(axis=0)
    chosen = effects.iloc[best * n_edges + np.arange(n_edges)].reset_index(drop=True)
    return connectome.edge_names().assign(**chosen, modality=np.array(connectome.modalities)[best])


def _tested_edges(run: GroupResult, planned: Planned, effects: pd.DataFrame) -> pd.DataFrame:
    """Return one analysis's edges, best first, indexed by their position in the connectome."""
    table = effects.assign(**planned.key, **run.results[planned].edges)
    target = run.study.design.target
    if "component" in table:
        table["component"] = table["component"].astype("Int64")
    if planned.analysis.colouring and target.kind == TWO_GROUPS:
        table["fisher_p"] = fisher_p(run.colourings[planned.connectome][1], target.values)
    size = table[target.words.effect].abs()
    return table.iloc[np.lexsort((-size, table["p_fwer"], -table["score"]))]


def _drawn(tables: Iterable[pd.DataFrame]) -> list[int]:
    """Return the positions of each analysis's best edges, findings first."""
    best = [each.iloc[np.argsort(~(each["p_fwer"] <= ALPHA), kind="stable")] for each in tables]
    return sorted({position for each in best for position in each.index[:_DRAWN]})


def _values(
    connectome: Connectome, values: np.ndarray, positions: list[int], rows: pd.DataFrame
) -> pd.DataFrame:
    """Return one row for each edge, modality and row of the values, in that order."""
    chosen = values.reshape(len(values), len(connectome.parts), -1)[:, :, positions]
    table = connectome.edge_names().iloc[positions]
    for each in (pd.DataFrame({"modality": connectome.modalities}), rows):
        table = table.merge(each, how="cross")
    return table.assign(value=chosen.T.ravel())
