"""What is allowed for automatically, because it can make a finding out of nothing."""

from dataclasses import replace

import pandas as pd

from bids_conn.inference.splines import PEOPLE_A_COLUMN
from bids_conn.inference.targets.two_scans import within_people
from bids_conn.io.phenotypes import headers
from bids_conn.io.phenotypes.participants import ParticipantTable
from bids_conn.io.phenotypes.scan_rows import cancels_within, having, one_each
from bids_conn.models.common.linear import confound_basis
from bids_conn.workflows.group.study.adjustment import (
    Adjustment,
    is_measure,
    read_column,
    site_columns,
)
from bids_conn.workflows.group.study.ledger import Ledger
from bids_conn.workflows.group.study.measures import Measures
from bids_conn.workflows.group.study.questions.base import Question

_LARGEST_MEAN_FAMILY = 5
#: A covariate that a larger share of the people lack would cost too many of them their place.
_MOST_LACKING = 0.1


def adjust_automatically(
    adjustment: Adjustment,
    measures: Measures,
    question: Question,
    roster: list[str],
    ledger: Ledger,
) -> None:
    """Add relatives, sites, head motion, scan length and head size, whatever the target is."""
    table = measures.table
    families = find_families(table, roster) if adjustment.family is None else None
    if families is not None and _has_relatives(families[roster]):
        adjustment.family = families
        ledger.note(
            f"The column {families.name} is taken to name families, as --family would. "
            "--confounds none turns that off."
        )
    rows_each = question.target([]).rows_each
    candidates = [*site_columns(table, question.column), *_not_yet_covered(measures, adjustment)]
    for values in candidates:
        name, has_value = str(values.name), having(values)
        known = [each for each in roster if each in has_value]
        is_constant = values[known].nunique() < 2 or cancels_within(values[known])
        if name in adjustment.columns or name == question.column or is_constant:
            continue
        if (lacking := len(roster) - len(known)) > _MOST_LACKING * len(roster):
            adjustment.incomplete.append(name)
            ledger.note(
                f"{name} is not adjusted for, since {lacking} of {len(roster)} participants lack "
                f"it. To analyse only the others, give --confounds {name}."
            )
            continue
        known, wider = adjustment.complete(known, Ledger()), _with(adjustment, values, roster)
        if known and _rank(wider, known, rows_each) == _rank(adjustment, known, rows_each):
            adjustment.redundant.append(name)
        elif wider.covariates(known, rows_each).shape[1] > len(known) / PEOPLE_A_COLUMN:
            ledger.note(f"{name} is not adjusted for: {len(known)} participants leave no room.")
        else:
            adjustment.confounds, adjustment.site = wider.confounds, wider.site
            adjustment.automatic.append(name)


def _with(adjustment: Adjustment, values: pd.Series, roster: list[str]) -> Adjustment:
    """Return a copy that adjusts for one more column."""
    wider = replace(adjustment, confounds=dict(adjustment.confounds))
    if adjustment.family is not None and not is_measure(values):
        sites_of_family = values[roster].groupby(adjustment.family[roster].to_numpy()).nunique()
        # Labels cannot stay within sites that families span, so such a site is a plain covariate.
        if (sites_of_family > 1).any():
            wider.confounds[str(values.name)] = values
    wider.add(values)
    return wider


def _rank(adjustment: Adjustment, roster: list[str], rows_each: int) -> int:
    """Return how many independent columns are adjusted for, the site's among them."""
    terms = Adjustment(adjustment.columns).covariates(roster, rows_each)
    return confound_basis(within_people(terms) if rows_each > 1 else terms).shape[1]


def find_families(table: ParticipantTable, roster: list[str]) -> pd.Series | None:
    """Return a column that is named like families, and sorts people into small ones or singles."""
    found = []
    for name in filter(headers.names_family, table.cells.columns):
        values = read_column(table, name, as_categories=True)
        sizes = one_each(values[roster]).value_counts()
        # A few large groups are something else, such as a family history.
        if len(sizes) > 2 and sizes.mean() <= _LARGEST_MEAN_FAMILY:
            found.append(values)
    return min(found, key=lambda values: not _has_relatives(values[roster]), default=None)


def _has_relatives(families: pd.Series) -> bool:
    return bool(one_each(families).dropna().duplicated().any())


def _not_yet_covered(measures: Measures, adjustment: Adjustment) -> list[pd.Series]:
    """Leave out a measure of which the user has named another kind, as ICV for head size."""
    covered = [
        fits
        for fits in (_names_mean_motion, headers.names_scan_length, headers.names_head_size)
        if any(map(fits, adjustment.confounds))
    ]
    return [each for each in measures.relevant if not any(fits(str(each.name)) for fits in covered)]


def _names_mean_motion(name: str) -> bool:
    return headers.names_motion(name) and "change" not in name
