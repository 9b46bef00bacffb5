"""The rows of the page's tables."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bids_conn.analysis.findings import ANALYSIS, CONNECTOME, EDGE, ENDS, MOST_ROWS
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.store.results import SURVIVAL
from bids_conn.models.registry import description_of
from bids_conn.reports.group.figures import colouring
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.region_names import network_titles, region_title, tested_sets
from bids_conn.reports.wording import amount, method_title
from bids_conn.resampling.pvalues import ALPHA

#: Reasons that open with so many of the same words differ only in names and numbers.
_GIST = 4
Rows = list[dict[str, Any]]


def titled_nodes(findings: WordedFindings) -> pd.DataFrame:
    """Return ``nodes.tsv`` with each region's ``title``, network and tested ``region_set``."""
    tables = []
    for _, nodes in findings.tables["nodes"].groupby(CONNECTOME, sort=False):
        networks = network_titles(nodes["network"].dropna().unique())
        titles = list(map(region_title, nodes["name"], nodes["hemisphere"]))
        sets = tested_sets(findings, nodes.iloc[0])
        set_titles = sets.titles
        network = [networks.get(name, "") for name in nodes["network"]]
        region_set = [set_titles.get(name, "") for name in sets.of_node]
        tables.append(nodes.assign(title=titles, network=network, region_set=region_set))
    return pd.concat(tables)


def edge_rows(findings: WordedFindings, edges: pd.DataFrame) -> Rows:
    """Return the first edges, with their connectome's label and their nodes' plain names."""
    rows = edges.head(MOST_ROWS)
    nodes = titled_nodes(findings)[[*CONNECTOME, "name", "title", "network"]]
    for end in ENDS:
        own = {"name": end, "title": f"title_{end[-1]}", "network": f"network_{end[-1]}"}
        rows = rows.merge(nodes.rename(columns=own), how="left", on=[*CONNECTOME, end])
    return [
        row | {"label": findings.connectome_label(row)}
        for row in rows.fillna({"higher_in": "neither"}).to_dict("records")
    ]


def with_region_titles(findings: WordedFindings, rows: pd.DataFrame) -> Rows:
    """Return the first rows, with their connectome's label and their ``node``'s plain names."""
    nodes = titled_nodes(findings).rename(columns={"name": "node"})
    rows = rows.head(MOST_ROWS).merge(nodes[[*CONNECTOME, "node", "title", "network"]], "left")
    rows = rows.fillna({"title": "", "network": ""})
    return [row | {"label": findings.connectome_label(row)} for row in rows.to_dict("records")]


def top_edges(findings: WordedFindings) -> pd.DataFrame:
    """Return the listed edges as a table to download, with four digits."""
    edges, effect = findings.listed_edges.head(MOST_ROWS), findings.columns.effect
    numbers = [effect, "effect_low", "effect_high", "p_fwer", "q_fdr"]
    return edges[[*CONNECTOME, *ENDS, "modality"]].assign(
        higher_in=findings.as_stored(edges["higher_in"]),
        **edges[numbers].map(lambda value: float(f"{value:.4g}")),
        evidence=np.where(edges["is_finding"], "finding", "likely"),
        methods=edges["methods"].map(" ".join, na_action="ignore"),
        **edges[list(SURVIVAL)].astype("Int64"),
        term=edges["term"],
    )


def agreement_rows(findings: WordedFindings) -> Rows:
    """Return the edges that several methods found, gathered by connectome and set of methods."""
    agreed = findings.edges[EDGE].merge(findings.tables["agreement"], on=EDGE)
    agreed = agreed.sort_values("n_methods", ascending=False, kind="stable")
    return [
        {
            "label": findings.connectome_label(rows.iloc[0]),
            "methods": [method_title(method) for method in rows["methods"].iloc[0].split()],
            "edges": [" – ".join(pair) for pair in rows[ENDS].to_numpy()],
        }
        for _, rows in agreed.groupby([*CONNECTOME, "methods"], sort=False)
    ]


def exclusion_rows(findings: WordedFindings) -> Rows:
    """Count what was left out, by kind and reason. Reasons that differ in details go together.

    Only nodes are named: a reason may give a participant's group, motion or covariates.
    """
    excluded = findings.tables["excluded"]
    gists = [" ".join(re.findall(r"[^\W\d]+", reason)[:_GIST]) for reason in excluded["reason"]]
    groups = [
        {"kind": kind, "count": rows["id"].nunique(), "reasons": _reason_rows(rows, kind == "node")}
        for (kind, _), rows in excluded.assign(gist=gists).groupby(["kind", "gist"])
    ]
    return sorted(groups, key=lambda group: (group["kind"] != "participant", -group["count"]))


def _reason_rows(excluded: pd.DataFrame, with_names: bool) -> Rows:
    """Return each reason with its count, the commonest first and never in the order of the ids."""
    rows: Rows = [
        {"text": text, "count": ids.nunique(), "names": list(ids) if with_names else []}
        for text, ids in excluded.groupby("reason")["id"]
    ]
    return sorted(rows, key=lambda row: -row["count"])[:MOST_ROWS]


def outlier_counts(findings: WordedFindings) -> dict[str, int]:
    """Return how many participants are outliers, in each connectome that has any.

    They are not named, since an outlier can often be picked out in a plot by group or score.
    """
    quality = findings.tables["quality"]
    return {
        findings.connectome_label(rows.iloc[0]): rows["participant_id"].nunique()
        for _, rows in quality[quality["outlier"].astype(bool)].groupby(CONNECTOME)
    }


def contrast_rows(findings: WordedFindings) -> Rows:
    """Return each pair of levels at the strongest findings."""
    if "contrasts" not in findings.tables or findings.edges.empty:
        return []
    return edge_rows(findings, findings.edges[EDGE].merge(findings.tables["contrasts"], on=EDGE))


def worst_motion(findings: WordedFindings) -> dict[str, Any] | None:
    """Describe the connectome in which the largest ``share`` of edges follows head motion."""
    if findings.tables["motion"].empty:
        return None
    freedom = findings.motion_count - 2
    t = stats.t.isf(ALPHA / 2, freedom)
    parts = [
        {
            "label": findings.connectome_label(rows.iloc[0]),
            "share": np.mean(rows["correlation"].abs() > t / np.sqrt(freedom + t**2)),
            "median": rows["correlation"].abs().median(),
        }
        for _, rows in findings.tables["motion"].groupby(CONNECTOME, sort=False)
    ]
    shared = {"is_only": len(parts) == 1, "is_adjusted": findings.adjusts_for(Role.MOTION)}
    return max(parts, key=lambda part: part["share"]) | shared


def prediction_rows(findings: WordedFindings) -> Rows:
    """Summarise each applied model's predictions. A good one gives away a person's true value."""
    return [
        {"label": findings.analysis_label(rows.iloc[0]), "cells": _summarise(findings, rows)}
        for _, rows in findings.tables["predictions"].groupby(ANALYSIS, sort=False)
    ]


def _summarise(findings: WordedFindings, predictions: pd.DataFrame) -> dict[str, str]:
    """Return one model's cells by their headings."""
    predicted = predictions["predicted"]
    if findings.is_score:
        quantiles = {"Lower quartile": 0.25, "Median": 0.5, "Upper quartile": 0.75}
        return {name: amount(predicted.quantile(share)) for name, share in quantiles.items()}
    if findings.is_paired:
        signs = np.sign(predictions.groupby("participant_id")["score"].diff())
        orders = {"Right order": 1, "Wrong order": -1, "Tied": 0}
        return {name: f"{np.sum(signs == sign):,}" for name, sign in orders.items()}
    return {group: f"{np.sum(predicted == group):,}" for group in findings.groups}


def further_figures(method: str) -> dict[str, str]:
    """Return the meaning of each figure that ``performance.tsv`` may add for a method."""
    return {
        "mean_member_accuracy": "mean accuracy of a member",
        **description_of(method).columns,
        **colouring.COLUMNS,
    }
