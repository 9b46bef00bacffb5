"""The ROI-to-ROI results of the CONN toolbox."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from bids_conn.errors import DataError, listed
from bids_conn.io.atlases.nodes import describe_nodes
from bids_conn.io.imports.variables import as_texts
from bids_conn.io.matching import NODE, match_names
from bids_conn.io.tables.numeric import Numbers


def is_conn(variables: dict[str, Any]) -> bool:
    """Tell whether these are the variables of a ``resultsROI`` file."""
    return {"Z", "names", "names2"} <= variables.keys()


def read_conn(path: Path, variables: dict[str, Any]) -> Numbers:
    """Return Fisher's z between the sources: (nodes, nodes), or that by people.

    The columns are the targets. They include the sources, and may add such as ``Grey Matter``.
    """
    sources, targets = (as_texts(variables[name]) or [] for name in ("names", "names2"))
    values = np.asarray(variables["Z"])
    if len(sources) < 2 or values.shape[:2] != (len(sources), len(targets)):
        raise DataError(
            f"{path} is CONN's, but has no matrix of several sources by their targets. Run a "
            "ROI-to-ROI analysis with all regions as sources."
        )
    matches = match_names(sources, targets, NODE, path)
    if absent := [name for name in sources if name not in matches]:
        raise DataError(f"{path} has no column for {listed(absent, 4)}. Run CONN's analysis again.")
    columns = [targets.index(matches[name]) for name in sources]
    nodes = describe_nodes(sources)
    if len(centres := variables.get("xyz", ())) == len(targets):
        known = [centres[c] if np.shape(centres[c]) == (3,) else [np.nan] * 3 for c in columns]
        nodes[[*"xyz"]] = np.array(known, dtype=float).round(2)
    return Numbers(values[:, columns], sources, nodes=nodes, is_fisher_z=True)


def running_number(path: Path, label: str) -> int | None:
    """Return CONN's number for the subject of a file, if the label that it got is only that."""
    match = re.fullmatch(r"resultsROI_Subject(\d+)_Condition\d+\.mat", path.name)
    is_number = match and label.removeprefix("Subject").lstrip("0") == match[1].lstrip("0")
    return int(match[1]) if match and is_number else None
