"""The columns that go with the target, and that were not adjusted for."""

import pandas as pd

from bids_conn.inference.pvalues import ALPHA
from bids_conn.io.phenotypes.headers import names_motion, names_scan_length, names_site

#: What can make a finding out of nothing is named at this p already.
_SUSPECT = 0.1


def imbalances(balance: pd.DataFrame, head_size: str | None) -> pd.DataFrame:
    """Return those rows of ``balance.tsv``, strongest first, given any column of head size."""
    differs = [
        p < _SUSPECT if can_fake_a_finding(name, head_size) else p <= ALPHA
        for name, p in zip(balance["column"], balance["p_value"], strict=True)
    ]
    rows = balance[pd.Series(differs, balance.index, dtype=bool) & (balance["adjusted"] == "no")]
    return rows.sort_values("p_value", kind="stable")


def can_fake_a_finding(column: str, head_size: str | None) -> bool:
    """Tell whether a column is one of those that are adjusted for automatically."""
    named = any(fits(column) for fits in (names_site, names_motion, names_scan_length))
    return named or column == head_size
