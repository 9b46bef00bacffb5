"""Put the report together, and write its files."""

import base64
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from bids_conn.errors import DataError, MissingInputError
from bids_conn.io.files import read_json, write_json, write_text
from bids_conn.io.store.results import REPLICATION, TARGETS_KEY, VERDICT, SavedAnalysis
from bids_conn.io.tables.tsv import write_table
from bids_conn.reports.group import listings
from bids_conn.reports.group.edge_sets import brainnet_files, significant_sets, top_fives
from bids_conn.reports.group.explorer import explore
from bids_conn.reports.group.figures import colouring
from bids_conn.reports.group.figures.graphs import describe_shapes
from bids_conn.reports.group.figures.sheet import Plate, colours_by_group, house_style
from bids_conn.reports.group.methods_text import MethodsText
from bids_conn.reports.group.model_findings import in_words
from bids_conn.reports.group.replication_report import ReplicationReport
from bids_conn.reports.group.report import Report
from bids_conn.reports.group.scores_report import ScoresReport
from bids_conn.reports.group.verdict import Verdict
from bids_conn.reports.templating import render, tidy
from bids_conn.resampling.pvalues import ALPHA
from bids_conn.runtime.folders import write_bytes
from bids_conn.runtime.processes import in_forks, workers_share_memory

#: Each file in ``figures/`` with its caption. It also tells the report's files from the user's.
CAPTIONS = "captions.json"
TOP_EDGES = "top_edges.tsv"
_PIXELS_AN_INCH = 118
_KINDS = "svg", "png"
#: What a page needs of a figure.
Picture = dict[str, Any]


def report_of(saved: SavedAnalysis) -> Report:
    """Return that of any analysis, and write no file."""
    if REPLICATION in saved.settings:
        return ReplicationReport(saved)
    return ScoresReport(saved) if TARGETS_KEY in saved.settings else Report(in_words(saved))


def notebook_html(report: Report) -> str:
    """Return a self-contained fragment of HTML with the verdict and the main figure."""
    with house_style():
        plate = report.main_plate()
        picture = plate and _describe_picture(plate, plate.svg())
    return render("group", "notebook.html", verdict=report.verdict, picture=picture)


def write_report(saved: SavedAnalysis, folder: Path, processes: int = 1) -> Verdict:
    """Write ``report.html``, ``figures/``, the methods text and the verdict, and return that."""
    report, captions = report_of(saved), dict[str, str]()
    methods = report.methods()
    write_text(folder / "methods.md", methods.markdown())
    write_text(folder / "references.bib", methods.bibliography.bibtex())
    pages = [*report.pages.values(), report]
    for page, pictures in zip(pages, _write_figures(pages, folder, processes), strict=True):
        for picture in pictures:
            captions |= {f"{picture['name']}.{kind}": picture["caption"] for kind in _KINDS}
        _write_page(page, methods, pictures, folder, captions)
    _remove_stale(folder / "figures", captions)
    write_text(folder / VERDICT, report.verdict.text() + "\n")
    return report.verdict


def _write_page(
    report: Report,
    methods: MethodsText,
    drawn: list[Picture],
    folder: Path,
    captions: dict[str, str],
) -> None:
    """Write a page with its figures and its files for BrainNet Viewer, and note their captions."""
    findings, verdict = report.findings, report.verdict
    sets, pictures = significant_sets(findings), defaultdict(list)
    for picture in drawn:
        pictures[picture["place"]].append(picture)
    for edge_set in sets:
        files = brainnet_files(edge_set, findings.negative_sides) if edge_set.is_placed else {}
        for suffix, text in files.items():
            name = f"{report.stem}{edge_set.name}.{suffix}"
            write_text(folder / "figures" / name, text)
            captions[name] = f"{edge_set.label}, for BrainNet Viewer."

    def embedded(name: str) -> str:
        return base64.b64encode((folder / name).read_bytes()).decode()

    # Each score's page holds its own. That of all the scores is written last, and stays.
    if (top_edges := report.top_edges()) is not None:
        write_table(folder / TOP_EDGES, top_edges)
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
    is_own = not findings.has_only_summaries
    blocked = checks.dropna(subset="obstacle").groupby("check", sort=False)
    page = render(
        "group",
        "report.html",
        alpha=ALPHA,
        report=report,
        findings=findings,
        words=findings.words,
        columns=findings.columns,
        verdict=verdict,
        methods=methods,
        pictures=pictures,
        sets=sets,
        explorers=explorers,
        shapes=describe_shapes() if has_places else None,
        embedded=embedded,
        stable_sets=colouring.stable_sets(findings),
        top_fives=top_fives(findings),
        colours=colours_by_group(findings.groups),
        listings=listings,
        remarks=lambda own: tidy(said.beside_the_mean(own) + said.faults(own)),
        claims=[(claim, tidy(robustness.describe(claim))) for claim in verdict.claims if is_own],
        not_run=[tidy(robustness.not_run(rows.head(1))) for _, rows in blocked],
    )
    write_text(folder / report.file, page)


def _write_figures(pages: list[Report], folder: Path, processes: int) -> list[list[Picture]]:
    """Write the figures, and return what each page shows of them."""

    def write(plate: Plate, name: str) -> Picture:
        svg = plate.svg()
        for kind, content in zip(_KINDS, (svg, plate.png()), strict=True):
            write_bytes(folder / "figures" / f"{name}.{kind}", content)
        return _describe_picture(plate, svg) | {"name": name}

    def draw(number: int) -> list[Picture]:
        page, plates = parts[number]
        return [write(plate, page.stem + plate.name) for plate in plates]

    with house_style():
        parts = [(page, plates) for page in pages for plates in page.drawings()]
        if processes > 1 and workers_share_memory():
            if any(own.is_placed for page in pages for own in significant_sets(page.findings)):
                describe_shapes()  # or each fork would load the brain's outlines anew
            drawn = dict(in_forks(draw, len(parts), processes))
        else:
            drawn = {number: draw(number) for number in range(len(parts))}
    return [
        [picture for k, (own, _) in enumerate(parts) if own is page for picture in drawn[k]]
        for page in pages
    ]


def _describe_picture(plate: Plate, svg: bytes) -> Picture:
    return {
        "name": plate.name,
        "place": plate.place,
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
