"""The tables about the sample: who was analysed, the roles of columns, and data quality."""

import logging

import numpy as np
import pandas as pd

from bids_conn.analysis.prediction_tables import stack
from bids_conn.analysis.results import GroupResult
from bids_conn.analysis.study import quality
from bids_conn.analysis.study.loading import Study
from bids_conn.analysis.study.measures import MEAN_FD
from bids_conn.analysis.study.model import Model
from bids_conn.analysis.study.relatives import find_families
from bids_conn.analysis.study.selection import Modality
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.participants import RoleColumn
from bids_conn.io.phenotypes.request import ROLE_OPTIONS
from bids_conn.io.store.results import OWN_COLUMNS

logger = logging.getLogger(__name__)

_MEASURED = "measured at the participant level"


def roles_table(study: Study) -> pd.DataFrame:
    """Return ``role column source``, with a row for each role that nothing has too."""
    measures, family = study.measures, study.adjustment.family
    of_table = [each for each in study.table.roles if each.column not in study.variable.columns]
    rows = [each for each in of_table if each.role in (Role.ID, Role.SESSION, Role.SITE)]
    if family is not None:
        rows.append(RoleColumn(Role.FAMILY, str(family.name), study.adjustment.family_source))
    sources = {each.column: each.source for each in of_table}
    for role, found in measures.by_role.items():
        names = [str(each.name) for each in found if each.name not in study.variable.columns]
        for position, name in enumerate(names):
            other = f"the change in {names[0]} between the sessions" if position else _MEASURED
            rows.append(RoleColumn(role, name, sources.get(name, other)))
    served = {each.role for each in rows}
    rows += [_absent(role, study) for role in Role if role not in {*served, Role.TASK}]
    rows.sort(key=lambda each: list(Role).index(each.role))
    return pd.DataFrame(rows).astype({"role": str})


def print_roles(study: Study) -> None:
    """Log the roles, one a line."""
    rows = roles_table(study).fillna("none").itertuples(index=False)
    lines = (f"  {role.replace('_', ' '):<13}{column} ({source})" for role, column, source in rows)
    logger.info("Roles of the columns:\n%s", "\n".join(lines))


def _absent(role: Role, study: Study) -> RoleColumn:
    table, variable = study.table, study.variable
    reasons = [f"{each.column} {each.source}" for each in table.misfits if each.role == role]
    for name in variable.columns.intersection(table.columns_for(role)):
        reasons.append(
            f"{name} is {'in the model' if isinstance(variable, Model) else 'the target'}"
        )
    if (
        role == Role.FAMILY
        and (unused := find_families(table, variable.first_scans(study.roster))) is not None
    ):
        reasons.append(f"{unused.name} is not used: no one shares a value, or --confounds is none")
    if role == Role.ID:
        return RoleColumn(role, None, "there is no participants table")
    default = "no one has several rows" if role == Role.SESSION else "not found"
    option = f"; {ROLE_OPTIONS[role]} names one" if role in ROLE_OPTIONS else ""
    return RoleColumn(role, None, (", and ".join(reasons) or default) + option)


def quality_tables(study: Study) -> dict[str, pd.DataFrame]:
    """Return ``quality`` (how typical each participant is) and ``motion`` (QC-FC by edge)."""
    typical: dict[Modality, pd.DataFrame] = {}
    with_motion = []
    measured = study.measures.motion
    by_person = study.design.changes if study.design.is_within else np.asarray
    motion = by_person(measured[0][study.roster].to_numpy()) if measured else np.array([np.nan])
    known = ~np.isnan(motion)
    for connectome in study.connectomes:
        blocks = np.split(connectome.scans().values, len(connectome.parts), axis=1)
        for part, values in zip(connectome.parts, blocks, strict=True):
            key = {"connectome": part.modality.name, "atlas": part.modality.atlas}
            if part.modality in typical:
                continue
            correlation, outlier = quality.typicality(values)
            rows = study.variable.identify(study.roster)
            typical[part.modality] = rows.assign(**key, typicality=correlation, outlier=outlier)
            if known.sum() > 2 and part.example.kind != "morphology":
                ends = connectome.nodes[["x", "y", "z"]].to_numpy(dtype=float)[connectome.pairs]
                following = quality.motion_correlation(by_person(values), motion)
                table = connectome.named(connectome.edges).assign(
                    **key,
                    correlation=following.round(5),
                    distance=np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1).round(1),
                )
                with_motion.append(table)
    return {"quality": stack([*typical.values()]), "motion": stack(with_motion)}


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
        family = find_families(study.table, study.variable.first_scans(study.roster))
    truth = study.variable.values
    fixed = {
        **dict.fromkeys(
            OWN_COLUMNS[study.design.kind]["sample"].split(),
            truth.where(truth.index.isin(study.scored)),
        ),
        "site": adjustment.site,
        "family": family,
        MEAN_FD: next(iter(measures.motion), None),
    }
    of_model = study.variable.variables.values() if isinstance(study.variable, Model) else ()
    columns = adjustment.confounds | {
        name: each for name, each in fixed.items() if each is not None
    }
    columns |= {own.column: own.values for own in of_model if own}
    # Someone who was predicted need not have every column.
    rows = {
        name: (
            each[study.roster] if each.index.has_duplicates else each.reindex(study.roster)
        ).array
        for name, each in columns.items()
    }
    return pd.DataFrame(rows).assign(**study.variable.identify(study.roster))
