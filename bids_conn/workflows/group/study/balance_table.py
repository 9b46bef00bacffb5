"""How the groups differ in the other columns of the participants table.

The report prints this, and is sent to others. So of a column that no option named it says nothing
that describes only a few people, and it repeats no free text.
"""

import logging

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, listed
from bids_conn.io.phenotypes.headers import names_free_text, names_site
from bids_conn.runtime.limits import FEWEST_DESCRIBED
from bids_conn.workflows.group.study.adjustment import is_measure, read_column
from bids_conn.workflows.group.study.automatic import association
from bids_conn.workflows.group.study.loading import Study

logger = logging.getLogger(__name__)

#: Beyond these a table is a database and a column is free text, and neither describes a sample.
_MOST_COLUMNS = 200
_MOST_CATEGORIES = 30
_CATEGORIES_SHOWN = 4
#: A longer label is a remark, however many people share it.
_LABEL_WORDS, _LABEL_LENGTH = 3, 30


def balance_table(study: Study) -> pd.DataFrame:
    """Compare the groups on every other column of the table, on head motion and on head size."""
    adjustment, labels = study.adjustment, study.design.target.values
    rows = []
    for name, column in _columns(study).items():
        values, adjusted = column[study.roster], name in adjustment.columns
        how = "unasked" if name in adjustment.automatic else "asked" if adjusted else "no"
        if not adjusted and not _describes_many(values, labels):
            continue
        if not np.isnan(p := association(column, adjustment, study.groups, study.roster)):
            summaries = (_summary(values[labels == c], values, how == "asked") for c in (0, 1))
            kind = "measure" if is_measure(values) else "categories"
            rows.append((name, kind, *summaries, p, how))
    return pd.DataFrame(
        rows, columns=["column", "kind", "negative", "positive", "p_value", "adjusted"]
    )


def _columns(study: Study) -> dict[str, pd.Series]:
    adjustment, names = study.adjustment, study.table.cells.columns
    columns = adjustment.columns | {str(each.name): each for each in study.measures.relevant}
    skipped = {study.groups.column, getattr(adjustment.family, "name", None), *columns}
    unreadable = []
    for name in names[:_MOST_COLUMNS].difference(skipped, sort=False):
        try:
            columns[name] = read_column(study.table, name)
        except DataError as error:
            # The error quotes a cell, so it stays out of the report.
            logger.info("%s", error)
            unreadable.append(name)
    if unreadable:
        study.ledger.note(
            f"The groups are not compared on {listed(unreadable)}, for want of one plain value a "
            "person. The log says why."
        )
    if len(names) > _MOST_COLUMNS:
        study.ledger.note(f"The groups are compared on the table's first {_MOST_COLUMNS} columns.")
    return columns


def _describes_many(values: pd.Series, labels: np.ndarray) -> bool:
    counts = values.value_counts()
    if counts.empty or counts.sum() - counts.max() < FEWEST_DESCRIBED:
        return False
    if is_measure(values):
        return bool(np.bincount(labels, values.notna()).min() >= FEWEST_DESCRIBED)
    is_text = len(counts) > _MOST_CATEGORIES or counts.max() < FEWEST_DESCRIBED
    return names_site(str(values.name)) or not is_text


def _summary(group: pd.Series, everyone: pd.Series, is_asked: bool) -> str:
    if is_measure(group):
        return f"{group.mean():.4g} ± {group.std():.3g}"
    counts = everyone.value_counts().sort_index()
    shown = counts.index if is_asked else counts.index[counts >= FEWEST_DESCRIBED]
    is_text = any(len(name) > _LABEL_LENGTH or len(name.split()) > _LABEL_WORDS for name in shown)
    if not is_asked and names_free_text(str(everyone.name)):
        is_text = True
    if is_text or not len(shown) or len(counts) > _CATEGORIES_SHOWN:
        return f"{group.nunique()} of {len(counts)} categories"
    parts = [f"{name}: {(group == name).sum()}" for name in shown]
    return ", ".join(parts) + (", and rarer ones" if len(shown) < len(counts) else "")
