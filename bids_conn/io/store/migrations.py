"""Give an analysis that an earlier release stored the fields that are written today.

This is the only place that knows an exclusion, a check, a note or a tractogram by its wording.
"""

import re
from collections import Counter
from typing import Any

import pandas as pd

from bids_conn.io.phenotypes.known_columns import known_column
from bids_conn.models.description import TWO_GROUPS

#: How each cause's reasons began in ``excluded.tsv``. The first that fits counts.
_CAUSES = {
    "not_selected": r"Not named by --participant-label|Not listed in ",
    "condition": r"(Does not|Not known to) meet --where ",
    "other_group": r".*(which is not one of the (two )?groups|is that of fewer than \d+ people)",
    "motion": r"Mean framewise displacement is above",
    "missing_covariate": r"Head motion is unknown|.*, which is adjusted for|Its .* is none",
    "missing_target": r"No value for ",
    "missing_scan": r"Has no \S+ in (session|task) ",
    "missing_regions": r"\S+ has no value for ",
    "duplicate": r"Duplicate scan",
    "by_option": r"Left out by --exclude",
    "no_connectome": "",
}
#: By the first word of a matrix's ``Method``. Counts that another program made have neither.
_TRACTOGRAMS = {"Probabilistic": "tracked", "Existing": "existing"}


def migrate(settings: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
    """Add, in place, what an analysis's settings and tables lack."""
    design = settings["Design"]
    design.setdefault("Kind", TWO_GROUPS)
    design.setdefault("EdgesOf", settings["Settings"].get("edges_of"))
    if "Excluded" not in design:
        design["Excluded"] = _count_exclusions(tables["excluded"], tables["sample"])
    if "DuplicateNotes" not in design:
        fits = [re.match("(Possible d|D)uplicate", note) for note in settings["Notes"]]
        design["DuplicateNotes"] = [position for position, fit in enumerate(fits) if fit]
    for part in (p for c in settings["Connectomes"] for p in c["Modalities"] if p.get("Method")):
        part.setdefault("Tractogram", _TRACTOGRAMS.get(part["Method"].partition(" ")[0]))
    if "obstacle" not in (checks := tables["robustness"]):
        checks["obstacle"] = pd.Series(
            map(_name_obstacle, checks["note"], checks["column"]), dtype=object
        )
    if tables["roles"].empty:
        names = [*design["Confounds"], design["Site"], *tables["balance"]["column"]]
        known = {name: known_column(name) for name in names if name}
        roles = [(column.role, name, None) for name, column in known.items() if column]
        tables["roles"] = pd.DataFrame(roles, columns=tables["roles"].columns)


def _count_exclusions(excluded: pd.DataFrame, sample: pd.DataFrame) -> dict[str, int]:
    is_person = (excluded["kind"] == "participant") & ~excluded["reason"].str.endswith("has no id.")
    people = excluded[is_person & ~excluded["id"].isin(sample["participant_id"])]
    causes = (
        next(cause for cause, form in _CAUSES.items() if re.match(form, reason))
        for reason in people.drop_duplicates("id")["reason"]
    )
    return dict(Counter(causes))


def _name_obstacle(note: Any, column: Any) -> str | None:
    if pd.isna(note):
        return None
    if note.startswith(f"{column} determines"):
        return "determines"
    return "too_few" if note.startswith("too few") else "other"
