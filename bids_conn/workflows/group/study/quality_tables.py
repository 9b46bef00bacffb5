"""How typical each participant's connectome is, and how far each edge follows head motion."""

import numpy as np
import pandas as pd

from bids_conn.inference import quality
from bids_conn.inference.targets.two_scans import change_within
from bids_conn.workflows.group.study.loading import Study
from bids_conn.workflows.group.study.selection import Modality


def quality_tables(study: Study) -> dict[str, pd.DataFrame]:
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
                following = quality.motion_correlation(by_person(values), motion)
                table = connectome.edge_names().assign(
                    **key,
                    correlation=following.round(5),
                    distance=np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1).round(1),
                )
                with_motion.append(table)
    motion_table = pd.concat(with_motion, ignore_index=True) if with_motion else pd.DataFrame()
    return {"quality": pd.concat(typical.values(), ignore_index=True), "motion": motion_table}
