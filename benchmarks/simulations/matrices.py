"""A study of correlation matrices, of any size, in which nothing differs."""

from pathlib import Path

import numpy as np
import pandas as pd

_VOLUMES, _NETWORKS = 200, 12


def write_study(folder: Path, people: int, nodes: int, runs: int = 1, series: bool = False) -> str:
    """Write a table with ``group``, ``age`` and ``site``; return the files' template."""
    rng = np.random.default_rng(0)
    (folder / "files").mkdir(parents=True)
    labels = [f"{number:05d}" for number in range(people)]
    mixing = rng.normal(0, _NETWORKS**-0.5, (_NETWORKS, nodes))
    for label in labels:
        own = mixing + rng.normal(0, 0.1, mixing.shape)
        for run in range(1, 1 + runs):
            values = rng.normal(size=(_VOLUMES, _NETWORKS)) @ own
            values += rng.standard_normal(values.shape)
            path = folder / "files" / f"sub-{label}_run-{run}.npy"
            np.save(path, values if series else np.corrcoef(values.T))
    columns = {
        "participant_id": [f"sub-{label}" for label in labels],
        "group": rng.permutation(np.resize(["case", "control"], people)),
        "age": rng.uniform(20, 70, people).round(1),
        "site": rng.choice(list("ABCDE"), people),
    }
    pd.DataFrame(columns).to_csv(folder / "participants.tsv", sep="\t", index=False)
    return "files/sub-{subject}_run-{run}.npy"
