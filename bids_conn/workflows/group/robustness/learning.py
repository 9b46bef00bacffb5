"""The learning curve: how well a model does in smaller studies."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_conn.inference import folds
from bids_conn.inference.batches import Arrays
from bids_conn.inference.design import Design
from bids_conn.inference.reruns import Rerun
from bids_conn.inference.splines import PEOPLE_A_COLUMN
from bids_conn.inference.streams import Purpose, stream
from bids_conn.workflows.group.plan import Planned
from bids_conn.workflows.group.study.questions.groups import FEWEST_PER_GROUP

_QUARTERS = 4


def learning_reruns(design: Design, models: Sequence[Planned], seed: int) -> list[Rerun]:
    """Return four studies each of a quarter, a half and three quarters; then four of everyone.

    They are made of the same four quarters, so that each size holds everyone equally often. The
    last differ in their folds, if those can be drawn in more than one way.
    """
    analyses, everyone = [each.analysis for each in models], np.arange(len(design.sites))
    reruns = []
    if design.families.max() + 1 >= _QUARTERS:
        quarters = folds.balanced_parts(design, _QUARTERS, stream(seed, Purpose.SUBSAMPLES))
        for size in range(1, _QUARTERS):
            parts = [np.roll(quarters, k, axis=0)[:size].max(axis=0) for k in range(_QUARTERS)]
            if all(_is_large_enough(design.of(rows), analyses[0].scheme) for rows in parts):
                reruns += [Rerun(design.of(r), analyses, everyone[r], seed) for r in parts]
    draws = range(folds.count_draws(analyses[0].scheme, _QUARTERS))
    return reruns + [Rerun(design, analyses, everyone, seed + draw) for draw in draws]


def learning_table(
    models: Sequence[Planned], reruns: Sequence[Rerun], found: Sequence[Sequence[Arrays] | None]
) -> pd.DataFrame:
    """Return each size's mean ``estimate``, with the ``lowest`` and ``highest`` of its studies."""
    rows = []
    for number, planned in enumerate(models):
        for start in range(0, len(reruns), _QUARTERS):
            own = slice(start, start + _QUARTERS)
            sizes = [len(each.rows) / each.design.target.rows_each for each in reruns[own]]
            estimates = pd.Series([float(each[number]["estimate"]) for each in found[own] if each])
            if estimates.empty:
                continue
            figures = estimates.agg(["mean", "min", "max"]).set_axis(
                ["estimate", "lowest", "highest"]
            )
            rows.append({**planned.key, "n": round(np.mean(sizes)), **figures})
    return pd.DataFrame(rows)


def _is_large_enough(design: Design, scheme: folds.Scheme) -> bool:
    target = design.target
    fewest = np.bincount(target.sets, minlength=len(target.names)).min()
    can_split = design.families.any() and (scheme != "site" or design.sites.any())
    has_room = design.covariates.shape[1] <= len(target.values) / target.rows_each / PEOPLE_A_COLUMN
    return bool(target.is_complete and fewest >= FEWEST_PER_GROUP and can_split and has_room)
