"""The tables about the sample: who and what was analysed, and what was left out."""

import pandas as pd

from bids_conn.workflows.group.outputs.prediction_tables import stack
from bids_conn.workflows.group.result import GroupResult
from bids_conn.workflows.group.study.loading import Study
from bids_conn.workflows.group.study.measures import MEAN_FD
from bids_conn.workflows.group.study.relatives import find_families
from bids_conn.workflows.group.study.roles_table import roles_table


def sample_tables(run: GroupResult) -> dict[str, pd.DataFrame]:
    """Return ``sample``, ``roles``, ``excluded`` and ``nodes``."""
    return {
        "sample": _sample(run.study),
        "roles": roles_table(run.study),
        "excluded": run.study.ledger.table(),
        "nodes": stack([each.nodes.assign(**each.key) for each in run.study.connectomes]),
    }


def _sample(study: Study) -> pd.DataFrame:
    adjustment, measures = study.adjustment, study.measures
    family = adjustment.family
    if family is None:  # kept even if no two are related here, to know relatives in a later study
        family = find_families(study.table, study.roster)
    truth = study.question.values
    fixed = {
        study.design.target.columns["sample"]: truth.where(truth.index.isin(study.scored)),
        "site": adjustment.site,
        "family": family,
        MEAN_FD: next(iter(measures.motion), None),
    }
    columns = adjustment.confounds | {
        name: each for name, each in fixed.items() if each is not None
    }
    # Someone who was predicted need not have every column.
    rows = {
        name: (
            each[study.roster] if each.index.has_duplicates else each.reindex(study.roster)
        ).array
        for name, each in columns.items()
    }
    return pd.DataFrame({**rows, "participant_id": study.rows})
