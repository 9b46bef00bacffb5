"""A small study with a battery of scores."""

import numpy as np

from tests.workflows.group.design_studies import people
from tests.workflows.group.group_study import symmetric


def battery(root, n=60, slope=0.2, seed=0, first=1):
    """The first edge follows ``memory``. Each score is missing in other people."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(3, n))
    shown = np.where(np.arange(n) % 12 == np.arange(3)[:, None], np.nan, scores)
    columns = dict(zip(["memory", "NEO_A", "NEO_N"], shown, strict=True))
    study = people(
        root, n, first, **columns, age=rng.uniform(20, 60, n), sex=rng.choice([*"FM"], n)
    )
    for name, own in zip(study.ids, scores[0], strict=True):
        study.store(name, symmetric(rng, slope * own))
    return study
