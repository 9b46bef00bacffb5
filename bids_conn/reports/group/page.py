"""Put the report together, and write its files."""

import base64
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from bids_conn.errors import DataError, MissingInputError
from bids_conn.io.files import read_json, write_json, write_text
from bids_conn.io.store.results import REPORT, VERDICT, SavedAnalysis, set_columns
from bids_conn.io.tables.tsv import write_table
from bids_conn.reports.group import comparisons, listings, robustness, score_terms
from bids_conn.reports.group.brain_shapes import describe_shapes
from bids_conn.reports.group.brainnet import brainnet_files
from bids_conn.reports.group.claims import claims
from bids_conn.reports.group.conclusions import Verdict, conclude, imbalanced_columns
from bids_conn.reports.group.edge_sets import significant_sets, stable_sets, top_fives
from bids_conn.reports.group.explorer import explore
from bids_conn.reports.group.figures import draw_plates
from bids_conn.reports.group.figures.sheet import colours_by_group, house_style
from bids_conn.reports.group.findings import Findings
from bids_conn.reports.group.methods_text import write_methods
from bids_conn.reports.group.motion import motion_sentence
from bids_conn.reports.group.network_results import network_results, units_of
from bids_conn.reports.templating import render
from bids_conn.reports.wording import FILTERS, group_names
from bids_conn.resampling.pvalues import ALPHA
from bids_conn.runtime.folders import write_bytes

#: Each file in ``figures/`` with its caption. It also tells the report's files from the user's.
CAPTIONS = "captions.json"
TOP_EDGES = "top_edges.tsv"
_PIXELS_AN_INCH = 118


def write_report(saved: SavedAnalysis, folder: Path) -> Verdict:
    """Write ``report.html``, ``figures/``, the methods text and the verdict, and return that."""
    findings = Findings(saved)
    verdict, methods, sets = conclude(findings), write_methods(findings), significant_sets(findings)
    captions: dict[str, str] = {}
    pictures = _write_figures(findings, folder / "figures", captions)
    for each in sets:
        files = brainnet_files(each, findings.groups) if each.is_placed else {}
        for suffix, text in files.items():
            write_text(folder / "figures" / f"{each.name}.{suffix}", text)
            captions[f"{each.name}.{suffix}"] = f"{each.label}, for BrainNet Viewer."
    _remove_stale(folder / "figures", captions)
    write_text(folder / "methods.md", methods.markdown())
    write_text(folder / "references.bib", methods.bibliography.bibtex())
    if not findings.is_applied:
        write_table(folder / TOP_EDGES, listings.top_edges(findings))
    explorers = {
        "edge-table": explore(findings, findings.listed_edges),
        "component-edge-table": explore(findings, findings.component_edges.assign(is_finding=True)),
    }
    has_places = any(each and each.has_places for each in explorers.values())
    page = render(
        "group",
        "report.html",
        FILTERS,
        alpha=ALPHA,
        findings=findings,
        verdict=verdict,
        methods=methods,
        pictures=pictures,
        sets=sets,
        explorers=explorers,
        shapes=describe_shapes() if has_places else None,
        networks=network_results(findings),
        units_of=units_of,
        embedded=lambda name: base64.b64encode((folder / name).read_bytes()).decode(),
        stable_sets=stable_sets(findings),
        top_fives=top_fives(findings),
        imbalanced=list(imbalanced_columns(findings)["column"]),
        group_names=group_names(findings.design),
        colours=colours_by_group(findings.groups),
        balance_columns=set_columns(type(findings.target), findings.groups),
        score_terms=score_terms,
        listings=listings,
        claims=claims(findings),
        robustness=robustness,
        comparisons=comparisons,
        motion=motion_sentence(findings),
    )
    write_text(folder / REPORT, page)
    write_text(folder / VERDICT, verdict.text() + "\n")
    return verdict


def _write_figures(
    findings: Findings, folder: Path, captions: dict[str, str]
) -> dict[str, list[dict[str, Any]]]:
    """Write the figures, note their captions, and return what the page shows in each place."""
    pictures = defaultdict(list)
    with house_style():
        for plate in draw_plates(findings):
            files = plate.files()
            for suffix, content in files.items():
                write_bytes(folder / f"{plate.name}.{suffix}", content)
                captions[f"{plate.name}.{suffix}"] = plate.caption
            pictures[plate.place].append(
                {
                    "name": plate.name,
                    "caption": plate.caption,
                    "size": (plate.figure.get_size_inches() * _PIXELS_AN_INCH).astype(int),
                    "inches": round(plate.figure.get_figwidth(), 3),
                    "svg": base64.b64encode(files["svg"]).decode(),
                }
            )
    return pictures


def _remove_stale(folder: Path, captions: dict[str, str]) -> None:
    """Remove what an earlier drawing wrote and this one has not, then record this one's files."""
    with suppress(MissingInputError, DataError):
        stale = read_json(folder / CAPTIONS).keys() - captions.keys()
        for path in [each for each in folder.iterdir() if each.name in stale]:
            path.unlink()
    write_json(folder / CAPTIONS, captions)
