"""The matrices of AFNI's 3dNetCorr (``.netcc``) and 3dTrackID (``.grid``)."""

import re

from bids_conn.errors import DataError, UsageError, suggest
from bids_conn.io.files import open_text
from bids_conn.io.imports.source import Source
from bids_conn.io.tables.numeric import Numbers, parse_cells
from bids_conn.runtime.limits import check_node_count

#: The first line.
SIGNATURE = rb"#\s*(\d+)\s*#\s*Number of network ROI"


def read_afni_matrix(source: Source) -> Numbers:
    """Return the matrix that the source names, else the correlations or the only one.

    A row of names, if any, and one of label values come first. Each matrix follows its title.
    """
    head: list[list[str]] = []
    blocks: dict[str, list[list[str]]] = {}
    with open_text(source.path) as lines:
        count = int(re.findall(r"\d+", next(lines))[0])
        check_node_count(count, source.path)
        rows = head
        for line in filter(None, map(str.strip, lines)):
            if not line.startswith("#"):
                rows.append([cell.strip() for cell in line.split("\t" if "\t" in line else None)])
            elif head:
                rows = blocks.setdefault(line.lstrip("# "), [])
    title = source.variable or ("CC" if len(blocks) != 1 else next(iter(blocks)))
    if blocks and title not in blocks:
        raise UsageError(
            f"{source.path} has no matrix {title}. Name one after the template, as in "
            f"'FILE{source.path.suffix}:{min(blocks)}'. {suggest(title, blocks)}"
        )
    block = blocks.get(title, [])
    if len(head) > 2 or {len(block), *map(len, head + block)} != {count}:
        raise DataError(
            f"{source.path} does not hold a whole matrix of its {count} regions. Copy it again."
        )
    values = parse_cells(source.path, block)
    return Numbers(values, head[0], labels=head[-1], is_fisher_z=title == "FZ")
