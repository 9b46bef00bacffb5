"""What is allowed for automatically, because it can make a finding out of nothing."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_conn.inference.design import Design
from bids_conn.inference.pvalues import GATE
from bids_conn.io.phenotypes import headers
from bids_conn.io.phenotypes.participants import ParticipantTable
from bids_conn.io.phenotypes.scan_rows import having, one_each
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


def adjust_automatically(
    adjustment: Adjustment,
    measures: Measures,
    question: Question,
    roster: list[str],
    ledger: Ledger,
) -> None:
    """Add relatives, and the sites, head motion and head size that go with the target."""
    table = measures.table
    families = find_families(table, roster) if adjustment.family is None else None
    if families is not None and _has_relatives(families[roster]):
        adjustment.family = families
        ledger.note(
            f"The column {families.name} is taken to name families, as --family would. "
            "--confounds none turns that off."
        )
    sites = site_columns(table, question.column)
    for values in [*sites, *_not_yet_covered(measures.relevant, adjustment)]:
        if values.name in adjustment.columns or values.name == question.column:
            continue
        if association(values, adjustment, question, roster) < GATE:
            _add(adjustment, values)
        elif is_measure(values) and adjustment.site is None and not values.index.has_duplicates:
            # Sites that differ in a measure can hide that it goes with the target in each of them.
            for site in sites:
                if _within_blocks(values, Adjustment(site=site), question, roster) < GATE:
                    _add(adjustment, site)
                    _add(adjustment, values)
                    break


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


def _not_yet_covered(measures: Sequence[pd.Series], adjustment: Adjustment) -> list[pd.Series]:
    """Leave out a measure of which the user has named another kind, as ICV for head size."""
    covered = [
        fits
        for fits in (_names_mean_motion, headers.names_head_size)
        if any(map(fits, adjustment.confounds))
    ]
    return [each for each in measures if not any(fits(str(each.name)) for fits in covered)]


def _names_mean_motion(name: str) -> bool:
    return headers.names_motion(name) and "change" not in name


def _add(adjustment: Adjustment, values: pd.Series) -> None:
    adjustment.add(values)
    adjustment.automatic.append(str(values.name))
