"""A small trial of two arms, as arrays or on disk."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.study.loading import load_study, outline_study
from bids_conn.settings import StudySettings
from tests.workflows.group.group_study import SmallStudy


def trial(people, visits=3, dropout=0.0, effect=2.5, seed=0):
    """Return a row for each scan, and 55 edges. The first grows in the active arm.

    With one visit, it grows with age there.
    """
    rng = np.random.default_rng(seed)
    person, visit = np.divmod(np.arange(people * visits), visits)
    table = pd.DataFrame(
        {
            "participant_id": [f"sub-{k:02d}" for k in person],
            "session": [f"v{k + 1}" for k in visit],
            "arm": np.where(person % 2, "active", "sham"),
            "age": rng.uniform(20, 60, people).round(1)[person],
            "month": (6 * visit + rng.uniform(0, 1, len(visit))).round(1),
        }
    )
    values = (rng.normal(size=(people, 55))[person] + rng.normal(size=(len(table), 55))) / 2**0.5
    values[:, 0] += effect * (person % 2) * (visit if visits > 1 else (table["age"] - 40) / 10)
    stays = (rng.random((people, visits)) >= dropout * (np.arange(visits) > 0)).cumprod(axis=1)
    table = table if visits > 1 else table.drop(columns=["session", "month"])
    return table[stays.ravel() > 0].reset_index(drop=True), values[stays.ravel() > 0]


def on_disk(root, table, values):
    """Store the scans as correlations, with the table as ``participants.tsv``."""
    study = SmallStudy(root, table)
    study.save_table()
    for row, own in zip(table.to_dict("records"), values, strict=True):
        labels = {
            key: row[name] for name, key in [("session", "ses"), ("task", "task")] if name in row
        }
        matrix = np.tanh(squareform(0.2 + 0.1 * own)) + np.eye(11)
        study.store(row["participant_id"], matrix, **labels)
    return study


def stored_trial(root, people=30, **more):
    return on_disk(root, *trial(people, **{"dropout": 0.15} | more))


def design_of(table, model):
    """Return the design that the group level makes of a table."""
    values = np.random.default_rng(0).normal(size=(len(table), 6))
    dataset = Dataset.from_arrays({"net": np.array([*map(squareform, values)])}, table)
    return load_study(outline_study(dataset, StudySettings(model=model))).design
