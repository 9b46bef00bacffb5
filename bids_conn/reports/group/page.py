"""Put the report together, and write its files."""

import base64
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from bids_conn.errors import DataError, MissingInputError
from bids_conn.io.files import read_json, write_json, write_text
from bids_conn.io.store.results import REPORT, VERDICT, SavedAnalysis
from bids_conn.io.tables.tsv import write_table
from bids_conn.reports.group import listings
from bids_conn.reports.group.edge_sets import brainnet_files, significant_sets, top_fives
from bids_conn.reports.group.explorer import explore
from bids_conn.reports.group.figures import colouring, draw_main_plate, draw_plates
from bids_conn.reports.group.figures.graphs import describe_shapes
from bids_conn.reports.group.figures.sheet import Plate, colours_by_group, house_style
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.methods_text import write_methods
from bids_conn.reports.group.model_findings import in_words
from bids_conn.reports.group.verdict import Verdict, write_verdict
from bids_conn.reports.templating import render, tidy
from bids_conn.resampling.pvalues import ALPHA
from bids_conn.runtime.folders import write_bytes

#: Each file in ``figures/`` with its caption. It also tells the report's files from the user's.
CAPTIONS = "captions.json"
TOP_EDGES = "top_edges.tsv"
_PIXELS_AN_INCH = 118


def verdict_of(saved: SavedAnalysis) -> Verdict:
    """Return an analysis's verdict, and write no file."""
    return write_verdict(in_words(saved))


def notebook_html(saved: SavedAnalysis) -> str:
    """Return a self-contained fragment of HTML with the verdict and the main figure."""
    findings = in_words(saved)
    with house_style():
        plate = draw_main_plate(findings)
        picture = plate and _describe_picture(plate, plate.svg())
    return render("group", "notebook.html", verdict=write_verdict(findings), picture=picture)


def write_report(saved: SavedAnalysis, folder: Path) -> Verdict:
    """Write ``report.html``, ``figures/``, the methods text and the verdict, and return that."""
    findings = in_words(saved)
    verdict, methods = write_verdict(findings), write_methods(findings)
    sets = significant_sets(findings)
    captions: dict[str, str] = {}
    pictures = _write_figures(findings, folder / "figures", captions)
    for edge_set in sets:
        files = brainnet_files(edge_set, findings.negative_sides) if edge_set.is_placed else {}
        for suffix, text in files.items():
            write_text(folder / "figures" / f"{edge_set.name}.{suffix}", text)
            captions[f"{edge_set.name}.{suffix}"] = f"{edge_set.label}, for BrainNet Viewer."
    _remove_stale(folder / "figures", captions)
    write_text(folder / "methods.md", methods.markdown())
    write_text(folder / "references.bib", methods.bibliography.bibtex())
    if not findings.is_applied:
        write_table(folder / TOP_EDGES, listings.top_edges(findings))
    explorers = {
        "edge-table": explore(findings, findings.listed_edges),
        "component-edge-table": explore(findings, findings.component_edges.assign(is_finding=True)),
        "region-edge-table": explore(
            findings, findings.edges_of_lone_regions.assign(is_finding=True)
        ),
    }
    has_places = any(explorer and explorer.has_places for explorer in explorers.values())
    robustness, checks = findings.fill("robustness.txt"), findings.tables["robustness"]
    said = findings.fill("measures.txt")
    blocked = checks.dropna(subset="obstacle").groupby("check", sort=False)
    page = render(
        "group",
        "report.html",
        alpha=ALPHA,
        findings=findings,
        words=findings.words,
        columns=findings.columns,
        verdict=verdict,
        methods=methods,
        pictures=pictures,
        sets=sets,
        explorers=explorers,
        shapes=describe_shapes() if has_places else None,
        embedded=lambda name: base64.b64encode((folder / name).read_bytes()).decode(),
        stable_sets=colouring.stable_sets(findings),
        top_fives=top_fives(findings),
        colours=colours_by_group(findings.groups),
        listings=listings,
        remarks=lambda own: tidy(said.beside_the_mean(own) + said.faults(own)),
        claims=[(claim, tidy(robustness.describe(claim))) for claim in verdict.claims],
        not_run=[tidy(robustness.not_run(rows.head(1))) for _, rows in blocked],
    )
    write_text(folder / REPORT, page)
    write_text(folder / VERDICT, verdict.text() + "\n")
    return verdict


def _write_figures(
    findings: WordedFindings, folder: Path, captions: dict[str, str]
) -> dict[str, list[dict[str, Any]]]:
    """Write the figures, note their captions, and return what the page shows in each place."""
    pictures = defaultdict(list)
    with house_style():
        for plate in draw_plates(findings):
            files = {"svg": plate.svg(), "png": plate.png()}
            for suffix, content in files.items():
                write_bytes(folder / f"{plate.name}.{suffix}", content)
                captions[f"{plate.name}.{suffix}"] = plate.caption
            pictures[plate.place].append(_describe_picture(plate, files["svg"]))
    return pictures


def _describe_picture(plate: Plate, svg: bytes) -> dict[str, Any]:
    return {
        "name": plate.name,
        "caption": plate.caption,
        "size": (plate.figure.get_size_inches() * _PIXELS_AN_INCH).astype(int),
        "inches": round(plate.figure.get_figwidth(), 3),
        "svg": base64.b64encode(svg).decode(),
    }


def _remove_stale(folder: Path, captions: dict[str, str]) -> None:
    """Remove what an earlier drawing wrote and this one has not, then record this one's files."""
    with suppress(MissingInputError, DataError):
        stale = read_json(folder / CAPTIONS).keys() - captions.keys()
        for path in [path for path in folder.iterdir() if path.name in stale]:
            path.unlink()
    write_json(folder / CAPTIONS, captions)
