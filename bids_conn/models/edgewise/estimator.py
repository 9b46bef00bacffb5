"""The test of single edges."""

from dataclasses import dataclass

from bids_conn.models.base import EdgeTest


@dataclass(frozen=True)
class Edgewise(EdgeTest):
    """Welch's t for each edge, corrected by the largest statistic of each permutation.

    With confounds it is the heteroscedasticity-robust (HC2) t of the group in
    edge ~ group + confounds. A score gets that t too, several groups Welch's F, and two scans of
    each person the paired t. It has no parameters. Give it to ``permutation_test``.
    """
