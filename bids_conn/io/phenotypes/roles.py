"""Which columns hold the site, head motion, scan length and head size.

A column has a role if an option says so, or if its whole name is a known one and its values fit.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bids_conn.errors import UsageError
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.known_columns import KnownColumn, Role, known_column
from bids_conn.io.phenotypes.participants import (
    ParticipantTable,
    RoleColumn,
    header_key,
    wide_columns,
)
from bids_conn.io.phenotypes.request import ROLE_OPTIONS, TableRequest
from bids_conn.io.phenotypes.session_summaries import wide_pair, with_summaries
from bids_conn.io.tables.cells import is_number, parse_number

#: The roles that a column has by its own values. Sessions and families depend on other things.
COVARIATE_ROLES = (Role.SITE, Role.MOTION, Role.SCAN_LENGTH, Role.HEAD_SIZE)
#: The bounds of the median under a name that has other meanings: millimetres, and volumes.
_MEDIANS = {Role.MOTION: (0, 1.5), Role.SCAN_LENGTH: (20, 20_000)}
#: A scanner may go by a fraction, as in 1.5 tesla, but not by many.
_MOST_FIELD_STRENGTHS = 3
#: So many different values may be sites, however few people there are.
_FEW_SITES = 10


def with_roles(table: ParticipantTable, request: TableRequest) -> ParticipantTable:
    """Return the table with the roles of its columns.

    ``mean_fd_pre`` is head motion too, if ``pre`` is the analysed session. In a contrast it is
    joined with ``mean_fd_post`` into one column.
    """
    contrast = () if request.pairing.is_within else request.pairing.labels
    roles, misfits = [], []
    for column, (name, header) in _candidates(table, request, contrast).items():
        role = request.role_by_name(name)
        assert role is not None
        is_named = header_key(request.named.get(role, "")) == header_key(name)
        known = known_column(name)
        if fault := _misfit(table, header, role, None if is_named else known):
            if is_named:
                raise UsageError(
                    f"{ROLE_OPTIONS[role]}: the column {header} of {table.path_of(header)} "
                    f"{fault}. Name another, or adjust for this one with --confounds."
                )
            misfits.append(RoleColumn(role, column, fault))
        else:
            source = ROLE_OPTIONS[role] if is_named else known_as(name, table.path_of(header))
            rank = known.rank if known and not is_named else -1
            roles.append((rank, RoleColumn(role, column, source)))
    ranked = [entry for _, entry in sorted(roles)]
    table = table.at_every_scan(roles=(*table.roles, *ranked), misfits=tuple(misfits))
    return with_summaries(table, [str(entry.column) for entry in ranked], contrast)


def known_as(header: str, path: Path) -> str:
    """Return the ``source`` of a role that a column has by its name."""
    known = known_column(header)
    user = f" of {known.used_by}" if known and known.used_by != "general" else ""
    return f"known name{user}, in {path.name}"


def role_name(header: str, request: TableRequest) -> str:
    """Return a header without the label of an analysed scan, if what is left names a role."""
    labels = request.analysed_labels
    if request.role_by_name(header) or (labels[1:] and not request.scan_labels):
        return header
    stems = (stem for label in labels for stem in wide_columns(label, [header]))
    return next(filter(request.role_by_name, stems), header)


def _candidates(
    table: ParticipantTable, request: TableRequest, contrast: Sequence[str]
) -> dict[str, tuple[str, str]]:
    """Return, by column that may have a role: the name that says so, and a header of its values."""
    found = {}
    for header in table.cells.columns:
        name = role_name(header, request)
        if request.role_by_name(name) not in COVARIATE_ROLES:
            continue
        if name == header or not (request.scan_labels or table.has(name)):
            found[table.column(header)] = name, header
        elif contrast and not table.has(name) and all(wide_pair(table, name, contrast)[1]):
            found[wide_pair(table, name, contrast)[0]] = name, header
    return found


def _misfit(table: ParticipantTable, column: str, role: Role, known: KnownColumn | None) -> str:
    """Say why values cannot be a role's, or return ``""``. A ``known`` name needs more proof."""
    cells = pd.concat([part.cells[column] for part in table.sessions or [table]]).dropna()
    if cells.empty:  # its people lack it, or its rows are of other sessions: its reader says so
        return ""
    values = np.array([parse_number(cell) for cell in cells if is_number(cell)])
    fractions = np.unique(values[values % 1 > 0])
    if role == Role.SITE:
        is_numeric, most = 2 * len(values) > len(cells), max(_FEW_SITES, len(cells) / 2)
        has_units = header_key(column) in table.units and cells.nunique() > _MOST_FIELD_STRENGTHS
        is_amount = is_numeric and known and (has_units or cells.nunique() > most)
        if is_amount or len(fractions) > _MOST_FIELD_STRENGTHS:
            return "holds measurements"
        is_unique = cells.nunique() == len(cells) > _FEW_SITES
        return "has another value for everyone" if is_unique and known else ""
    if not any(columns.holds_numbers(part, column) for part in table.sessions or [table]):
        return "holds categories"
    if not (known and known.is_ambiguous and len(values)):
        return ""
    low, high = _MEDIANS[role]
    if not low <= np.median(values) <= high:
        return f"has a median of {np.median(values):.3g}"
    return "holds only whole numbers" if role == Role.MOTION and not len(fractions) else ""
