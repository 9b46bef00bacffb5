"""Studies of modular connectomes, whose cases differ in one way."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from bids_conn.reports.group.page import report_of
from tests.workflows.group.design_studies import people

NODES, MODULES = [f"n{k}" for k in range(24)], np.arange(24) // 6
FIRST, SECOND = np.triu_indices(24, 1)


def modular(root, n=60, region=0.0, rewired=0.0, scale=1.0, shift=0.0, seed=0, **columns):
    """In cases, n3's edges move both ways, a share of all edges swap places, or all change."""
    study = people(root, n, group=np.resize(["control", "case"], n), **columns)
    rng = np.random.default_rng(seed)
    for name, group in zip(study.ids, study.people["group"], strict=True):
        edges = rng.normal(0.1 + 0.3 * (MODULES[FIRST] == MODULES[SECOND]), 0.07)
        edges = edges * rng.uniform(0.9, 1.1) + rng.normal(0, 0.02)
        if group == "case":
            edges += region * ((FIRST == 3) | (SECOND == 3)) * np.resize([1, -1], len(edges))
            moved = np.flatnonzero(rng.random(len(edges)) < rewired)
            edges[moved] = edges[rng.permutation(moved)]
            edges = scale * edges + shift
        study.store(name, squareform(edges) + np.eye(24), nodes=NODES)
    return study


def name_networks(folder):
    path = folder / "networks.csv"
    pd.DataFrame({"name": NODES, "network": np.take([*"abcd"], MODULES)}).to_csv(path, index=False)
    return path


def analysed(study, options):
    assert study.run(f"--method edgewise --permutations 199 --analysis-name it {options}") == 0
    return study.saved("it")


def said(saved):
    return " ".join(report_of(saved).verdict.text().split())
