"""The tables about edges: every edge's test, the methods' agreement, and groups pair by pair."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pandas as pd

from bids_conn.inference.design import Design
from bids_conn.inference.targets.several_groups import SeveralGroups
from bids_conn.models.common.fisher import fisher_p
from bids_conn.models.description import TWO_GROUPS
from bids_conn.models.registry import methods_with
from bids_conn.workflows.group.outputs.effects import Described, findings_among, with_survival
from bids_conn.workflows.group.outputs.network_tables import network_tables
from bids_conn.workflows.group.outputs.prediction_tables import stack
from bids_conn.workflows.group.outputs.value_tables import value_tables
from bids_conn.workflows.group.plan import Planned
from bids_conn.workflows.group.result import GroupResult
from bids_conn.workflows.group.robustness.following import kinds_followed

_EDGE = ["connectome", "atlas", "node_a", "node_b"]
_RANKED = 5
#: Rows for a connectome. Fifty groups have 1,225 pairs at each finding.
_MOST_CONTRASTS = 100_000


def edge_tables(run: GroupResult) -> dict[str, pd.DataFrame]:
    """Return ``edges`` and ``networks``, the tables that sum them up, and their values."""
    effect, parts = run.study.design.target.words.effect, defaultdict(list)
    for name, table in chain(_parts(run), network_tables(run)):
        parts[name].append(table)
    if not parts:
        return {}
    tables = {name: stack(each) for name, each in parts.items()}
    edges = tables["edges"]
    views = [each.name for each in run.study.connectomes if each.kinds == ["morphology"]]
    ranking = reproducible_ranking(edges[edges["connectome"].isin(views)], effect)
    return tables | {"agreement": agreement(edges, effect), "ranking": ranking}


def _parts(run: GroupResult) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each connectome's parts of the tables, each with its table's name."""
    design = run.study.design
    for connectome, plain in run.edge_values.items():
        described = Described.create(connectome.edge_names(), plain, connectome, design)
        planned = [each for each in run.results if each.connectome is connectome]
        tables = {each: _tested_edges(run, each, described.effects) for each in planned}
        yield from (("edges", table) for table in tables.values())
        yield from (("contrasts", each) for each in _contrasts(described, design, tables.values()))
        yield from value_tables(run, connectome, described, tables)


def _contrasts(
    described: Described, design: Design, tables: Iterable[pd.DataFrame]
) -> list[pd.DataFrame]:
    """Return each pair of groups at the strongest findings, in the modality that describes each."""
    found = pd.concat(map(findings_among, tables)).drop_duplicates(_EDGE)
    if not isinstance(design.target, SeveralGroups) or found.empty:
        return []
    most = _MOST_CONTRASTS // math.comb(len(design.target.names), 2)
    found = found.nlargest(most, design.target.words.effect)
    values = described.values(described.columns[found.index])
    pairs = design.target.contrasts(values, design.confounds.terms)
    return [found[[*_EDGE, "modality"]].reset_index(drop=True).join(pairs)]


def agreement(edges: pd.DataFrame, effect: str) -> pd.DataFrame:
    """Return the edges that two or more methods found, the most agreed first."""
    found = findings_among(edges).drop_duplicates([*_EDGE, "method"])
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


def _tested_edges(run: GroupResult, planned: Planned, effects: pd.DataFrame) -> pd.DataFrame:
    """Return one analysis's edges, best first, indexed by their position in the connectome."""
    table = effects.assign(**planned.key, **run.results[planned].edges)
    target = run.study.design.target
    if "component" in table:
        table["component"] = table["component"].astype("Int64")
    if planned.analysis.colouring and target.kind == TWO_GROUPS:
        table["fisher_p"] = fisher_p(run.colourings[planned.connectome][1], target.values)
    for kind in kinds_followed(planned)[:1]:
        table = with_survival(table, run.survival.get((planned.connectome, kind)))
    size = table[target.words.effect].abs()
    return table.iloc[np.lexsort((-size, table["p_fwer"], -table["score"]))]
