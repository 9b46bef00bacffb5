"""Whether another column of the table is associated with the tested term, and may confound it.

A column is an (n,) Series with missing values: floats for a measure, anything else for categories.
"""

import numpy as np
import pandas as pd
from scipy import special, stats

from bids_conn.data.design import FEWEST_CORRELATED, Design

_RESAMPLES = 4999


def is_measure(column: pd.Series) -> bool:
    """Tell numbers from categories."""
    return bool(pd.api.types.is_float_dtype(column))


def imbalance_p(design: Design, column: pd.Series) -> float:
    """Return the p of a column's association with the term, or NaN if it cannot be tested."""
    if design.is_within:
        return _paired_p(_changes(design, column))
    term, known = design.term.values[column.notna().to_numpy()], column.dropna().to_numpy()
    if design.term.levels is not None:
        return _measure_by_group_p(known, term) if is_measure(column) else _table_p(known, term)
    if len(term) < FEWEST_CORRELATED or len(set(known)) < 2 or np.ptp(term) == 0:
        return np.nan
    if is_measure(column):
        return float(min(test(term, known).pvalue for test in (stats.pearsonr, stats.spearmanr)))
    return float(stats.kruskal(*(term[known == level] for level in pd.unique(known))).pvalue)


def determines_term(design: Design, column: pd.Series) -> bool:
    """Tell whether adjusting for a column would leave nothing to permute."""
    if design.is_within:
        signs = np.sign(_changes(design, column))
        return bool((np.abs(signs.sum(axis=0)) == len(signs)).any())
    term, column = pd.Series(design.term.values), column.reset_index(drop=True)
    if not is_measure(column):
        return bool(term.groupby(column).nunique().max() == 1)
    if design.term.levels is None:
        return column.nunique() > 1 and abs(term.corr(column, method="spearman")) > 1 - 1e-9
    spans = column.groupby(term).agg(["min", "max"]).sort_values("min").to_numpy()
    return bool((spans[1:, 0] > spans[:-1, 1]).all())


def _measure_by_group_p(measure: np.ndarray, labels: np.ndarray) -> float:
    """Return the p of Welch's t or, for more groups, of the Kruskal-Wallis test."""
    groups = [own for code in np.unique(labels) if len(own := measure[labels == code]) > 1]
    if len(groups) < 2:
        return np.nan
    if max(map(np.ptp, groups)) == 0:
        return float(len({group[0] for group in groups}) == 1)
    if len(groups) > 2:  # Welch's F would give a group without spread an infinite weight
        return float(stats.kruskal(*groups).pvalue)
    summaries = [part for own in groups for part in (own.mean(), own.std(ddof=1), len(own))]
    return float(stats.ttest_ind_from_stats(*summaries, equal_var=False).pvalue)


def _table_p(categories: np.ndarray, labels: np.ndarray) -> float:
    """Return the p of chi-square, by Monte Carlo for the sake of small sites."""
    counts = stats.contingency.crosstab(categories.astype(str), labels).count
    if min(counts.shape) < 2:
        return np.nan
    # A seed of its own, so that the table of balance does not change with the analysis's.
    method = stats.MonteCarloMethod(n_resamples=_RESAMPLES, rng=np.random.default_rng(0))
    return float(stats.chi2_contingency(counts, correction=False, method=method).pvalue)


def _paired_p(changes: np.ndarray) -> float:
    """Return the p of the paired t: of categories, the smallest, times their number."""
    if len(changes) < 2 or not changes.size:
        return np.nan
    spread = np.maximum(changes.std(axis=0, ddof=1), 1e-300)
    t = np.abs(changes.mean(axis=0)) * np.sqrt(len(changes)) / spread
    tests = max(changes.shape[1] - 1, 1)  # the categories' changes sum to zero
    return float(min(1, 2 * special.stdtr(len(changes) - 1, -t.max()) * tests))


def _changes(design: Design, column: pd.Series) -> np.ndarray:
    """Return (people with every value, terms that change): of a measure, or of its indicators."""
    terms = column.to_frame() if is_measure(column) else pd.get_dummies(column)
    is_known = column.notna().to_numpy()[design.scans].all(axis=1)
    changes = design.changes(terms.to_numpy(dtype=float))[is_known]
    return changes[:, changes.any(axis=0)]
