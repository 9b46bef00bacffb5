"""The tables about the sample: who was analysed, and data quality."""

import numpy as np
import pandas as pd

from bids_conn.inference import quality
from bids_conn.inference.targets.two_scans import change_within
from bids_conn.workflows.group.outputs.prediction_tables import stack
from bids_conn.workflows.group.result import GroupResult
from bids_conn.workflows.group.study.automatic import find_families
from bids_conn.workflows.group.study.loading import Study
from bids_conn.workflows.group.study.measures import MEAN_FD
from bids_conn.workflows.group.study.selection import Modality


def sample_tables(run: GroupResult) -> dict[str, pd.DataFrame]:
    """Return ``sample``, ``balance``, ``excluded`` and ``nodes``, and with edges their quality."""
    return {
        "sample": _sample(run.study),
        "balance": run.balance,
        "excluded": run.study.ledger.table(),
        "nodes": stack([each.nodes.assign(**each.key) for each in run.study.connectomes]),
        **(_quality(run.study) if run.edge_values else {}),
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


def _quality(study: Study) -> dict[str, pd.DataFrame]:
    """Return ``quality`` (how typical each participant is) and ``motion`` (QC-FC by edge)."""
    typical: dict[Modality, pd.DataFrame] = {}
    with_motion = []
    measured = study.measures.motion
    by_person = change_within if study.design.target.rows_each > 1 else np.asarray
    motion = by_person(measured[0][study.roster].to_numpy()) if measured else np.array([np.nan])
    known = ~np.isnan(motion)
    for connectome in study.connectomes:
        blocks = np.split(connectome.scans().values, len(connectome.parts), axis=1)
        for part, values in zip(connectome.parts, blocks, strict=True):
            key = {"connectome": part.modality.name, "atlas": part.modality.atlas}
            if part.modality in typical:
                continue
            correlation, outlier = quality.typicality(values)
            columns = {
                "participant_id": study.rows,
                "typicality": correlation,
                "outlier": outlier,
            }
            typical[part.modality] = pd.DataFrame(key | columns)
            if known.sum() > 2 and part.example.kind != "morphology":
                ends = connectome.nodes[["x", "y", "z"]].to_numpy(dtype=float)[connectome.pairs]
                following = quality.motion_correlation(by_person(values)[known], motion[known])
                table = connectome.edge_names().assign(
                    **key,
                    correlation=following.round(5),
                    distance=np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1).round(1),
                )
                with_motion.append(table)
    return {"quality": stack(list(typical.values())), "motion": stack(with_motion)}
