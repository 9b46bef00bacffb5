"""The tables about predictions: performance, each participant's score, the null and the sites."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_conn.inference.targets.intervals import SiteSetting
from bids_conn.inference.targets.several_groups import SeveralGroups
from bids_conn.workflows.group.result import GroupResult


def prediction_tables(run: GroupResult) -> dict[str, pd.DataFrame]:
    """Return ``performance``, ``predictions``, ``null``, ``sites`` and any ``confusion``."""
    study, target = run.study, run.study.design.target
    is_scored = np.isin(study.rows, study.scored)
    true = study.question.values[study.roster].where(is_scored).to_numpy()
    sites = {} if study.sites is None else study.sites.groupby(study.sites.to_numpy()).indices
    performance, predictions, null, by_site, confusion = [], [], [], [], []
    for planned, result in ((p, r) for p, r in run.results.items() if p.is_model):
        key, folds = planned.key, planned.folds(study.design)
        performance.append(key | result.performance)
        people = {"participant_id": study.rows, **key, "true": true}
        table = pd.DataFrame(people | target.predictions(result.outputs))
        predictions.append(table.assign(fold=result.folds).astype({"fold": "Int64"}))
        numbers = 1 + np.arange(len(result.null))
        null.append(pd.DataFrame({**key, "permutation": numbers, target.words.metric: result.null}))
        scores, scored = result.outputs[is_scored], planned.analysis.scored(study.design).target
        for name, rows in sites.items():
            size = {"site": name, "n": len(rows) // target.rows_each}
            setting = SiteSetting(folds, len(rows) / len(scores), study.design.has_relatives)
            by_site.append(key | size | scored.of(rows).of_site(scores[rows], setting))
        if isinstance(target, SeveralGroups):
            confusion.append(target.confusion(scores).assign(**key))
    return {
        "performance": pd.DataFrame(performance),
        "predictions": stack(predictions) if predictions else pd.DataFrame(columns=["fold"]),
        "null": stack(null),
        "sites": pd.DataFrame(by_site),
        "confusion": stack(confusion),
    }


def stack(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Put tables under one another; there may be none."""
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
