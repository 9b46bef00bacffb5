"""What served as id, session, site, family, head motion, scan length and head size, and why."""

import logging

import pandas as pd

from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.participants import RoleColumn
from bids_conn.io.phenotypes.request import ROLE_OPTIONS
from bids_conn.workflows.group.study.loading import Study
from bids_conn.workflows.group.study.relatives import find_families

logger = logging.getLogger(__name__)

_MEASURED = "measured at the participant level"


def roles_table(study: Study) -> pd.DataFrame:
    """Return ``role column source``, with a row for each role that nothing has too."""
    measures, family = study.measures, study.adjustment.family
    of_table = [each for each in study.table.roles if each.column != study.question.column]
    rows = [each for each in of_table if each.role in (Role.ID, Role.SESSION, Role.SITE)]
    if family is not None:
        rows.append(RoleColumn(Role.FAMILY, str(family.name), study.adjustment.family_source))
    sources = {each.column: each.source for each in of_table}
    for role, found in measures.by_role.items():
        names = [str(each.name) for each in found if each.name != study.question.column]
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
    table, target = study.table, study.question.column
    reasons = [f"{each.column} {each.source}" for each in table.misfits if each.role == role]
    if target in table.columns_for(role):
        reasons.append(f"{target} is the target")
    if role == Role.FAMILY and (unused := find_families(table, study.roster)) is not None:
        reasons.append(f"{unused.name} is not used: no one shares a value, or --confounds is none")
    if role == Role.ID:
        return RoleColumn(role, None, "there is no participants table")
    default = "no one has several rows" if role == Role.SESSION else "not found"
    option = f"; {ROLE_OPTIONS[role]} names one" if role in ROLE_OPTIONS else ""
    return RoleColumn(role, None, (", and ".join(reasons) or default) + option)
