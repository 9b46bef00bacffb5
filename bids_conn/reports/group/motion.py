"""How far head motion still shows in the edges."""

import numpy as np
import pandas as pd
from scipy import stats

from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.reports.group.findings import CONNECTOME, Findings
from bids_conn.reports.wording import number
from bids_conn.resampling.pvalues import ALPHA

#: Shares of edges that follow motion, from which it is said to show, and to show widely.
_SOME, _WIDELY = 2 * ALPHA, 0.25


def chance_spread(findings: Findings) -> float:
    """Return the standard deviation of an edge's correlation with motion, if it has none."""
    return float(1 / np.sqrt(_people(findings) - 1))


def motion_sentence(findings: Findings) -> str:
    """Speak of the connectome in which it shows most."""
    if findings.tables["motion"].empty:
        return ""
    freedom = _people(findings) - 2
    t = stats.t.isf(ALPHA / 2, freedom)

    def share(rows: pd.DataFrame) -> float:
        return float(np.mean(rows["correlation"].abs() > t / np.sqrt(freedom + t**2)))

    parts = [rows for _, rows in findings.tables["motion"].groupby(CONNECTOME, sort=False)]
    rows = max(parts, key=share)
    degree = "hardly shows" if share(rows) < _SOME else "still shows"
    degree += " widely" if share(rows) >= _WIDELY else ""
    where = f", most of all in {findings.connectome_label(rows.iloc[0])}" if parts[1:] else ""
    is_adjusted = findings.adjusts_for(Role.MOTION)
    return (
        f"Head motion {degree} in the edges{where}: {share(rows):.0%} correlate with it at p < "
        f"{ALPHA}, where chance gives {ALPHA:.0%} (median |r| = "
        f"{number(rows['correlation'].abs().median())}). The analysis "
        f"{'adjusts' if is_adjusted else 'does not adjust'} for it."
    )


def _people(findings: Findings) -> float:
    return float(findings.tables["sample"]["mean_fd"].count() / findings.target.rows_each)
