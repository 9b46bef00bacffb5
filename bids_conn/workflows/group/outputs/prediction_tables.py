"""The tables about predictions: performance, each participant's score, the null and the sites."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_conn.workflows.group.result import GroupResult


def prediction_tables(run: GroupResult) -> dict[str, pd.DataFrame]:
    """Return ``performance``, ``predictions``, ``null`` and ``sites``."""
    study, target = run.study, run.study.design.target
    true = study.groups.values[study.scored].reindex(study.roster).to_numpy()
    is_scored = np.isin(study.roster, study.scored)
    site = study.adjustment.site
    sites = {} if site is None else site[study.scored].groupby(site).indices
    performance, predictions, null, by_site = [], [], [], []
    for key, result in ((p.key, r) for p, r in run.results.items() if p.is_classifier):
        performance.append(key | result.performance)
        people = {"participant_id": study.roster, **key, "true": true}
        predictions.append(pd.DataFrame(people | target.predictions(result.scores)))
        numbers = 1 + np.arange(len(result.null))
        null.append(pd.DataFrame({**key, "permutation": numbers, target.words.metric: result.null}))
        scores = result.scores[is_scored]
        by_site += [
            {**key, "site": name, "n": len(rows), **target.of(rows).of_site(scores[rows])}
            for name, rows in sites.items()
        ]
    return {
        "performance": pd.DataFrame(performance),
        "predictions": stack(predictions),
        "null": stack(null),
        "sites": pd.DataFrame(by_site),
    }


def stack(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Put tables under one another; there may be none."""
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
