"""Every kind of target, and the rule that tells a score from groups."""

from typing import Any

import numpy as np

from bids_conn.inference.targets.base import Target
from bids_conn.inference.targets.classes import Classes
from bids_conn.inference.targets.score import Score
from bids_conn.inference.targets.several_groups import SeveralGroups
from bids_conn.inference.targets.two_groups import TwoGroups
from bids_conn.inference.targets.two_scans import TwoScans

TARGETS: dict[str, type[Target]] = {
    each.kind: each for each in (TwoGroups, SeveralGroups, TwoScans, Score)
}
#: So many distinct numbers are a score. From three up to this, they could be either.
FEWEST_SCORE_VALUES = 10


def groups_of(codes: np.ndarray, names: Any) -> Classes:
    """Return the target of two or more groups."""
    return (TwoGroups if len(names) == 2 else SeveralGroups)(codes.astype(np.int8), names)
