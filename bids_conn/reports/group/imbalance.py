"""The columns that go with the target, and that were not adjusted for."""

from collections.abc import Collection

import pandas as pd

from bids_conn.io.phenotypes.known_columns import SCAN_ARTEFACTS
from bids_conn.resampling.pvalues import ALPHA

#: What can make a finding out of nothing is named at this p already.
_SUSPECT = 0.1


def imbalances(balance: pd.DataFrame, suspects: Collection[str]) -> pd.DataFrame:
    """Return those rows of ``balance.tsv``, strongest first, given the :func:`artefacts`."""
    differs = [
        p < _SUSPECT if name in suspects else p <= ALPHA
        for name, p in zip(balance["column"], balance["p_value"], strict=True)
    ]
    rows = balance[pd.Series(differs, balance.index, dtype=bool) & (balance["adjusted"] == "no")]
    return rows.sort_values("p_value", kind="stable")


def artefacts(roles: pd.DataFrame, head_size: str | None) -> set[str]:
    """Return the columns that can make a finding out of nothing, given any relevant head size."""
    columns = roles["column"][roles["role"].isin(SCAN_ARTEFACTS)].dropna()
    return {*columns, *filter(None, [head_size])}
