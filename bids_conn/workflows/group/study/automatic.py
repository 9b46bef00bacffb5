"""What is allowed for automatically, because it can make a finding out of nothing."""

from dataclasses import replace

import pandas as pd

from bids_conn.inference.splines import PEOPLE_A_COLUMN
from bids_conn.inference.targets.two_scans import within_people
from bids_conn.io.phenotypes.scan_rows import cancels_within, having
from bids_conn.models.common.linear import confound_basis
from bids_conn.workflows.group.study.adjustment import (
    Adjustment,
    is_measure,
    site_columns,
)
from bids_conn.workflows.group.study.ledger import Ledger
from bids_conn.workflows.group.study.measures import Measures
from bids_conn.workflows.group.study.questions.base import Question

#: A covariate that a larger share of the people lack would cost too many of them their place.
_MOST_LACKING = 0.1


def adjust_automatically(
    adjustment: Adjustment,
    measures: Measures,
    question: Question,
    roster: list[str],
    ledger: Ledger,
) -> None:
    """Add sites, head motion, scan length and head size, whatever the target is."""
    table = measures.table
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
    terms = Adjustment(adjustment.columns, roles=adjustment.roles).covariates(roster, rows_each)
    return confound_basis(within_people(terms) if rows_each > 1 else terms).shape[1]


def _not_yet_covered(measures: Measures, adjustment: Adjustment) -> list[pd.Series]:
    """Leave out a measure of which the user has named another kind, as ICV for head size."""
    covered = {adjustment.roles[name] for name in adjustment.confounds if name in adjustment.roles}
    return [
        each for each in measures.relevant if adjustment.roles.get(str(each.name)) not in covered
    ]
