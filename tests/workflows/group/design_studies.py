"""Small studies of a score, of three groups and of two scans, with an effect at the first edge."""

import numpy as np
import pandas as pd

from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.verdict import write_verdict
from tests.workflows.group.group_study import SmallStudy, symmetric

QUICK = "--permutations 39 --trees 20 --ensemble-size 2 --colouring quantile --top-edges 5"


def people(root, n, first=1, **columns):
    ids = [f"sub-{k:02d}" for k in range(first, first + n)]
    study = SmallStudy(root, pd.DataFrame({"participant_id": ids, **columns}))
    study.save_table()
    return study


def scored(root, n=40, slope=0.2, seed=0, first=1, **columns):
    """The column ``y`` is a score."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    study = people(root, n, first, y=(100 + 15 * z).round(2), **columns)
    for name, own in zip(study.ids, z, strict=True):
        study.store(name, symmetric(rng, slope * own))
    return study


def three_groups(root, n=42, seed=0, first=1, **columns):
    """The column ``y`` has the groups b, control and c. The edge is highest in b."""
    rng = np.random.default_rng(seed)
    study = people(root, n, first, y=np.resize(["b", "control", "c"], n), **columns)
    for name, group in zip(study.ids, study.people["y"], strict=True):
        study.store(name, symmetric(rng, {"b": 0.9, "c": 0.45, "control": 0}[group]))
    return study


def two_scans(root, n=20, shift=0.4, seed=0, first=1, key="ses", motion=None, **columns):
    """The edge rises from pre to post, by little beside how people differ."""
    rng, study = np.random.default_rng(seed), people(root, n, first, **columns)
    for row, name in enumerate(study.ids):
        level = rng.normal(0, 0.6)
        for scan, label in enumerate(["pre", "post"]):
            moved = {} if motion is None else {"MeanFramewiseDisplacement": motion[row, scan]}
            study.store(name, symmetric(rng, level + shift * scan), **{key: label}, **moved)
    return study


#: Each design's study, the options that ask its question, and its analysis's name.
DESIGNS = {
    "score": (scored, "--target y", "y"),
    "several": (three_groups, "--target y", "y"),
    "within": (two_scans, "--within session pre post", "session_within-pre+post"),
}


def verdict(saved):
    return write_verdict(WordedFindings(saved)).text()


def found_edges(saved, method="edgewise"):
    return saved.tables["edges"].query("p_fwer <= 0.05 and method == @method")
