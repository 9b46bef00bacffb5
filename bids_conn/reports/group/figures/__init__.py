"""The report's figures. None uses pyplot, and the style is in force only while they are drawn."""

from collections.abc import Iterator
from itertools import chain

from bids_conn.data.features import EDGES, MEASURES, NETWORKS, REGIONS
from bids_conn.reports.group.figures import (
    accuracy,
    colouring,
    connections,
    matrices,
    measures,
    model,
    planning,
    predictions,
    quality,
    robustness,
    values,
)
from bids_conn.reports.group.figures.sheet import Plate
from bids_conn.reports.group.findings import WordedFindings


def drawings(findings: WordedFindings, with_quality: bool = True) -> list[Iterator[Plate]]:
    """Return what yields every figure that the results allow. None is drawn yet."""
    kinds = (
        *(model.plates, accuracy.plates, predictions.plates, robustness.plates),
        *(matrices.pair_plates, connections.region_plates, measures.plates),
        *(connections.plates, colouring.stable_plates, connections.top_five_plates),
        *(values.plates, colouring.signature_plates, matrices.mean_plates, planning.plates),
        *[quality.plates] * with_quality,
    )
    return [draw(findings) for draw in kinds]


def draw_main_plate(findings: WordedFindings) -> Plate | None:
    """Draw the figure of the family that carries the headline, or else the first that there is."""
    own = {EDGES: connections.plates, NETWORKS: matrices.pair_plates}
    own |= {REGIONS: connections.region_plates, MEASURES: measures.plates}
    leading = [
        own[family](findings) for family in findings.conclusion.families[:1] if family in own
    ]
    plates = chain(
        model.plates(findings),
        *leading,
        accuracy.plates(findings),
        matrices.pair_plates(findings),
        matrices.mean_plates(findings),
    )
    return next(plates, None)
