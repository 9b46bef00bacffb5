"""Error rates of the tests of regions, of TFNBS and of measures, through the whole group level.

A study draws real ABIDE scans on 30 nodes. Nothing differs in it but what its cell says.
"""

import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import zscore

from benchmarks.command_line import analyse
from benchmarks.common import print_table, rates, read_cell_options, run_studies
from benchmarks.real_scans import ENDS, NETWORKS, real_scans
from bids_conn.connectomes.graphs.measures import MEASURES, measure_scan
from bids_conn.resampling.batches import Arrays
from bids_conn.resampling.pvalues import ALPHA

_GROUPS, _GRAPH = "--target group", " --measures graph"
_BOTH = " --method edgewise tfnbs"


class Cell(NamedTuple):
    """A command, and what sets the first group apart."""

    options: str
    sizes: tuple[int, ...] = (40, 40)
    visits: int = 1
    #: ``spread``, ``weaker``, ``global signal``, ``noise``, ``one region``, ``all other regions``.
    difference: str = ""
    #: With ``spread``, which would truly change a graph's measures, these come in a file instead:
    #: so many, those of the whole graph first.
    measures: int = 0


CELLS = {
    "two groups": Cell(_GROUPS + _GRAPH + _BOTH),
    "a score that follows motion": Cell("--target score" + _GRAPH + _BOTH),
    "three groups": Cell(_GROUPS + _GRAPH + _BOTH, (20, 25, 35)),
    "two scans": Cell("--within session v1 v2" + _GRAPH + _BOTH, (30,), 2),
    "a trial with dropouts": Cell("--model group*session" + _GRAPH + _BOTH, (20, 20), 3),
    "20 and 60, H": Cell(_GROUPS + _BOTH, (20, 60), 1, "spread", 188),
    "the same, 8 whole-graph measures": Cell(_GROUPS, (20, 60), 1, "spread", 8),
    "three groups, H": Cell(_GROUPS + _BOTH, (20, 30, 30), 1, "spread", 188),
    "group × age, H": Cell("--model group*age" + _BOTH, (15, 45), 1, "spread", 188),
    "the same, 3 whole-graph measures": Cell("--model group*age", (15, 45), 1, "spread", 3),
    "the same, 1 measure": Cell("--model group*age", (15, 45), 1, "spread", 1),
    "weaker correlations": Cell(_GROUPS + _GRAPH, difference="weaker"),
    "more global signal": Cell(_GROUPS + _GRAPH, difference="global signal"),
    "more noise": Cell(_GROUPS + _GRAPH, difference="noise"),
    "one region": Cell(_GROUPS, (50, 50), difference="one region"),
    "all other regions": Cell(_GROUPS, (50, 50), difference="all other regions"),
}


class KeptMeasures(dict[str, Arrays]):
    """Lets the studies share each scan's measures, and keeps no permutation."""

    def __setitem__(self, key: str, arrays: Arrays) -> None:
        if key.startswith("graph-"):
            super().__setitem__(key, arrays)


class Cohort(NamedTuple):
    """Real scans."""

    #: (people, scans, edges) Fisher's z, whole or in thirds; and (people,) head motion.
    whole: np.ndarray
    thirds: np.ndarray
    motion: np.ndarray
    #: (people, measures), those of the whole graph first. A region's betweenness is a logarithm.
    measures: np.ndarray


@cache
def cohort() -> Cohort:
    """Read ABIDE, and measure each whole scan."""
    real, rows = real_scans(), []
    for edges in np.tanh(real.whole[:, 0]):
        own = measure_scan(
            edges, "correlation", NETWORKS, list(MEASURES), np.linspace(0.1, 0.3, 11)
        )
        own["betweenness.nodes"] = np.log1p(own["betweenness.nodes"])
        regional = [own[name] for name in own if name.endswith(".nodes")]
        rows.append(np.hstack([[own[name].mean() for name in MEASURES], *regional]))
    return Cohort(real.whole, real.thirds, real.table["mean_fd"].to_numpy(), np.array(rows))


def changed(
    values: np.ndarray, difference: str, people: np.ndarray, real: np.ndarray
) -> np.ndarray:
    """Return the (scans, edges) Fisher's z of the first group."""
    r, touches = np.tanh(values), (ENDS == 0).any(axis=0)
    if difference == "spread":
        return 2 * values - real.mean(axis=0)
    if "region" in difference:
        return values + 0.5 * real.std(axis=0) * (touches == (difference == "one region"))
    if difference == "noise":  # it weakens each correlation, and adds to its sampling error
        errors = [np.random.default_rng(k).normal(0, 0.06, values.shape[1]) for k in people]
        return np.arctanh(0.8 * r) + errors
    return np.arctanh({"weaker": 0.8 * r, "global signal": 0.85 * r + 0.15}.get(difference, r))


def one_study(real: Cohort, name: str, store: KeptMeasures, number: int) -> dict[str, float]:
    """Return which tests find anything."""
    cell, rng = CELLS[name], np.random.default_rng([*name.encode(), number])
    source, n = real.thirds if cell.visits > 1 else real.whole, sum(cell.sizes)
    people, group = (
        rng.choice(len(source), n, replace=False),
        np.repeat([*"ABC"][: len(cell.sizes)], cell.sizes),
    )
    table = pd.DataFrame({"participant_id": [f"sub-{k:03d}" for k in range(n)], "group": group})
    table["age"] = rng.uniform(20, 60, n).round(1)
    if "score" in cell.options:
        table["mean_fd"] = real.motion[people]
        table["score"] = zscore(np.log(table["mean_fd"])) + rng.normal(size=n)
    scans = rng.permuted(np.tile(np.arange(source.shape[1]), (n, 1)), axis=1)[:, : cell.visits]
    values = source[people[:, None], scans]
    first = values[group == "A", 0]
    values[group == "A", 0] = changed(first, cell.difference, people[group == "A"], source[:, 0])
    values = values.reshape(-1, values.shape[2])
    if cell.visits > 1:
        table = table.merge(
            pd.DataFrame({"session_id": ["v1", "v2", "v3"][: cell.visits]}), "cross"
        )
        stays = (table["session_id"] != "v3") | (rng.random(len(table)) > 0.25)
        table, values = table[stays], values[stays]
    with tempfile.TemporaryDirectory() as folder:
        options = (
            f"--method edgewise {cell.options} --permutations 99 --seed {number} --robustness none"
        )
        if cell.measures:
            own = real.measures[:, : cell.measures]
            own = (own - own.mean(axis=0))[people] * np.where(group == "A", 2, 1)[:, None]
            frame = pd.DataFrame(own, table["participant_id"]).add_prefix("m")
            frame.to_csv(Path(folder, "own.csv"))
            options += f" --measures-file {folder}/own.csv"
        findings, verdict = analyse(
            {"func": np.tanh(values)}, table, NETWORKS, options, "correlation", store
        )
    best, tables = findings.family_p, findings.tables
    found = {"headline": findings.overall_p <= ALPHA, "regions": best["regions"] <= ALPHA}
    found["first region"] = tables["regions"].query("node == 'n0'")["p_fwer"].min() <= ALPHA
    found |= dict(tables["edges"].groupby("method")["p_fwer"].min() <= ALPHA)
    found["edges or TFNBS"] = best["edges"] <= ALPHA
    if "measures" in best:
        found["measures"] = best["measures"] <= ALPHA
        found["topology"] = (
            np.nan
            if cell.measures
            else (len(verdict.conclusion.measures) and not verdict.conclusion.is_topology_in_doubt)
        )
        found["their FDR"] = tables["measures"]["q_fdr"].min() <= ALPHA
        found["a plain test"] = tables["measures"]["p_plain"].min() <= ALPHA
    return found


def main() -> None:
    options = read_cell_options(__doc__, CELLS)
    columns = ["headline", "regions", "first region", "edges or TFNBS", "tfnbs", "measures"]
    columns += ["their FDR", "topology", "a plain test"]

    def row(name: str) -> list[str]:
        return [
            name,
            *rates(run_studies(one_study, options, cohort(), name, KeptMeasures()), columns),
        ]

    print_table(["study", *columns], map(row, options.cells))


if __name__ == "__main__":
    main()
