"""How the other columns of the participants table go with the target.

The report prints this, and is sent to others. So of a column that no option named it says nothing
that describes only a few people, and it repeats no free text.
"""

import logging
import re

import numpy as np
import pandas as pd

from bids_conn.analysis.study.adjustment import Adjustment, read_column
from bids_conn.analysis.study.loading import Study
from bids_conn.analysis.study.model import Model
from bids_conn.analysis.study.variable import Variable
from bids_conn.association.balance import determines_term, imbalance_p, is_measure
from bids_conn.data.design import Design, Term
from bids_conn.errors import DataError, listed
from bids_conn.io.phenotypes.columns import changes_category, holds_numbers
from bids_conn.io.phenotypes.known_columns import SCAN_ARTEFACTS, Role, is_named_for
from bids_conn.io.phenotypes.participants import ParticipantTable, having, header_words
from bids_conn.io.phenotypes.session_summaries import (
    BASELINE,
    CHANGE,
    SessionSummary,
    parse_summary,
    with_summaries,
)
from bids_conn.io.store.results import set_columns
from bids_conn.runtime.limits import FEWEST_DESCRIBED

logger = logging.getLogger(__name__)

#: Beyond these a table is a database and a column is free text, and neither describes a sample.
_MOST_COLUMNS = 200
_MOST_CATEGORIES = 30
_CATEGORIES_SHOWN = 4
#: A longer label is a remark, however many people share it.
_LABEL_WORDS, _LABEL_LENGTH = 3, 30
#: The words of a header that invites remarks or personal details.
_FREE_TEXT = re.compile(
    r"notes?|comments?|remarks?|text|description|details?|reason|history|findings?|name"
    r"|surname|initials|address|email|phone|dob|birth\w*"
)


def balance_table(study: Study) -> pd.DataFrame:
    """Compare the groups, or a score's halves, on the other columns and on what was measured."""
    adjustment, design = study.adjustment, study.design
    variable, roster = study.variable, study.roster
    is_within = isinstance(variable, Model) and variable.changes_within(variable.values, roster)
    # Groups of people are compared at each person's first scan.
    roster = roster if is_within else variable.first_scans(roster)
    term = variable.design(roster).term
    labels, headers = term.sets, set_columns(design.kind, term.names)
    rows = []
    for name, column in _columns(study).items():
        values = column[roster]
        adjusted = name in (*adjustment.columns, *adjustment.redundant, *variable.columns)
        is_automatic = name in (*adjustment.automatic, *adjustment.redundant)
        how = "unasked" if is_automatic else "asked" if adjusted else "no"
        role = study.measures.roles.get(name)
        if not adjusted and not _describes_many(values, labels, role):
            continue
        if design.is_within and _comes_with_the_scan(values, design, role):
            continue
        p = (
            _change_p(column, study, role)
            if is_within
            else _association(column, adjustment, variable, roster)
        )
        if not np.isnan(p):
            sets = (values[labels == c] for c in range(len(headers)))
            summaries = (_summary(each, values, how == "asked", role) for each in sets)
            kind = "measure" if is_measure(values) else "categories"
            rows.append((name, kind, *summaries, p, how))
    return pd.DataFrame(rows, columns=["column", "kind", *headers, "p_value", "adjusted"])


def _association(
    values: pd.Series, adjustment: Adjustment, variable: Variable, roster: list[str]
) -> float:
    """Return the p with which a column goes with the target, overall or within the blocks.

    Among relatives, or at one site, a difference shows that is lost in everyone's spread. Labels
    are swapped just there, so that is where a confound does its harm.
    """
    overall = imbalance_p(variable.design(roster), values[roster])
    has_blocks = adjustment.site is not None or adjustment.family is not None or variable.is_within
    if np.isnan(overall) or not has_blocks:
        return overall
    return min(overall, _within_blocks(values, adjustment, variable, roster))


def _change_p(values: pd.Series, study: Study, role: Role | None) -> float:
    """Return the p with which a column changes between each person's two most distant scans."""
    variable, names = study.variable, np.array(study.roster)
    order = names[np.argsort(variable.design(study.roster).term.values, kind="stable")]
    by_person = pd.Series(order).groupby([*map(variable.owner_of, order)])
    ends = by_person.agg(["first", "last"])[by_person.size() > 1].to_numpy().ravel()
    rows = np.arange(len(ends))
    paired = Design.create(Term.factor(rows % 2), people=rows // 2)
    own = values[ends]
    return np.nan if _comes_with_the_scan(own, paired, role) else imbalance_p(paired, own)


def _within_blocks(
    values: pd.Series, blocks: Adjustment, variable: Variable, roster: list[str]
) -> float:
    needed = [values] if blocks.site is None else [values, blocks.site]
    complete = set.intersection(*map(having, needed))
    people = [name for name in roster if name in complete]
    if not people:
        return 1.0
    sites = None if blocks.site is None else blocks.site[people].to_numpy(dtype=str)
    plain = variable.design(people)
    design = Design.create(plain.term, None, sites, blocks.family_numbers(people), plain.people)
    terms = values[people].to_frame() if is_measure(values) else pd.get_dummies(values[people])
    return design.exchangeability.association(terms.to_numpy(dtype=float), design.term.coding)


def _comes_with_the_scan(values: pd.Series, design: Design, role: Role | None) -> bool:
    """Its label is no imbalance, nor is an age that is higher at everyone's second visit."""
    if role == Role.SESSION or is_named_for(str(values.name), Role.TASK):
        return True
    return determines_term(design, values) and role not in SCAN_ARTEFACTS


def other_column(study: Study, name: str) -> pd.Series:
    """Return a column that the table of balance lists, and that was not adjusted for."""
    measured = {each.name: each for each in study.measures.relevant}
    if name in measured:
        return measured[name]
    labels = study.connectomes[0].parts[0].pairing.labels
    return read_column(with_summaries(study.table, [name], labels), name)


def _accounted_for(study: Study) -> set[str]:
    """Return the columns that the target or a covariate is made of, and a contrast's sessions."""
    table = study.table
    of_target = {
        source for name in study.variable.columns for source in table.sources.get(name, ())
    }
    names = of_target | {name for name, own in table.sources.items() if of_target & set(own)}
    for name in study.adjustment.columns:
        summary, sources = parse_summary(name), table.sources.get(name, ())
        if not summary or summary.function != CHANGE:
            names |= set(sources[:1] if summary and summary.function == BASELINE else sources)
    return names | set(table.columns_for(Role.SESSION))


def _with_one_value(table: ParticipantTable, name: str) -> str:
    """Return a column's name or, if its categories change in a contrast, that of its baseline."""
    is_plain = not table.sessions or holds_numbers(table, name) or table.is_site(name)
    return (
        name
        if is_plain or not changes_category(table, name)
        else str(SessionSummary(BASELINE, name))
    )


def _columns(study: Study) -> dict[str, pd.Series]:
    adjustment, names = study.adjustment, study.table.cells.columns
    columns = adjustment.columns | {str(each.name): each for each in study.measures.relevant}
    if isinstance(model := study.variable, Model):
        columns = model.moderators(study.roster) | columns
    skipped = {*study.variable.columns, getattr(adjustment.family, "name", None), *columns}
    skipped |= _accounted_for(study)
    unreadable = []
    for name in names[:_MOST_COLUMNS].difference(skipped, sort=False):
        try:
            values = other_column(study, _with_one_value(study.table, name))
            columns.setdefault(str(values.name), values)
        except DataError as error:
            # The error quotes a cell, so it stays out of the report.
            logger.info("%s", error)
            unreadable.append(name)
    if unreadable:
        study.ledger.note(
            f"Balance is not checked on {listed(unreadable)}, for want of one plain value a "
            "person. The log says why."
        )
    if len(names) > _MOST_COLUMNS:
        study.ledger.note(f"Balance is checked on the table's first {_MOST_COLUMNS} columns.")
    return columns


def _describes_many(values: pd.Series, labels: np.ndarray, role: Role | None) -> bool:
    counts = values.value_counts()
    if counts.empty or counts.sum() - counts.max() < FEWEST_DESCRIBED:
        return False
    if is_measure(values):
        return bool(np.bincount(labels, values.notna()).min() >= FEWEST_DESCRIBED)
    is_text = len(counts) > _MOST_CATEGORIES or counts.max() < FEWEST_DESCRIBED
    return role == Role.SITE or not is_text


def _summary(group: pd.Series, everyone: pd.Series, is_asked: bool, role: Role | None) -> str:
    if is_measure(group):
        return f"{group.mean():.4g} ± {group.std():.3g}"
    counts = everyone.value_counts().sort_index()
    shown = counts.index if is_asked else counts.index[counts >= FEWEST_DESCRIBED]
    is_text = any(len(name) > _LABEL_LENGTH or len(name.split()) > _LABEL_WORDS for name in shown)
    if not is_asked and role != Role.SITE:
        is_text |= any(map(_FREE_TEXT.fullmatch, header_words(str(everyone.name))))
    if is_text or not len(shown) or len(counts) > _CATEGORIES_SHOWN:
        return f"{group.nunique()} of {len(counts)} categories"
    parts = [f"{name}: {(group == name).sum()}" for name in shown]
    return ", ".join(parts) + (", and rarer ones" if len(shown) < len(counts) else "")
