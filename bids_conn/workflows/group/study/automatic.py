"""What is allowed for automatically, because it can make a finding out of nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bids_conn.inference.design import Design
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


def association(
    values: pd.Series, adjustment: Adjustment, question: Question, roster: list[str]
) -> float:
    """Return the p with which a column goes with the target, overall or within the blocks.

    Among relatives, or at one site, a difference shows that is lost in everyone's spread. Labels
    are swapped just there, so that is where a confound does its harm.
    """
    target = question.target(roster)
    overall = target.association(values[roster])
    has_blocks = (
        adjustment.site is not None or adjustment.family is not None or target.rows_each > 1
    )
    if np.isnan(overall) or not has_blocks:
        return overall
    return min(overall, _within_blocks(values, adjustment, question, roster))


def _within_blocks(
    values: pd.Series, blocks: Adjustment, question: Question, roster: list[str]
) -> float:
    needed = [values] if blocks.site is None else [values, blocks.site]
    complete = set.intersection(*map(having, needed))
    people = [name for name in roster if name in complete]
    if not people:
        return 1.0
    sites = None if blocks.site is None else blocks.site[people].to_numpy(dtype=str)
    design = Design.create(question.target(people), None, sites, blocks.family_numbers(people))
    terms = values[people].to_frame() if is_measure(values) else pd.get_dummies(values[people])
    return design.exchangeability.association(terms.to_numpy(dtype=float), design.target.coding)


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
