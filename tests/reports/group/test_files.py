"""The files of a report, its methods text, and the index."""

import html
import json
import re
import subprocess
import sys
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from bids_conn.io.store.results import read_analysis
from bids_conn.models.registry import METHODS
from bids_conn.reports.group.findings import WordedFindings
from bids_conn.reports.group.methods_text import write_methods
from bids_conn.reports.group.page import write_report
from bids_conn.reports.index import write_index
from bids_conn.runtime.source import PACKAGE
from tests.reports.group.group_analysis import Made, applied, hostile, unscored, verdict

#: No source at hand gives their volume and pages.
UNCONFIRMED = ["chen2015", "nebli2020"]


def report(made, output_dir):
    saved = made.save(output_dir)
    write_report(saved, saved.folder)
    return saved.folder


def visible(folder):
    page = re.sub(r"(?s)<(script|style).*?</\1>", "", (folder / "report.html").read_text("utf-8"))
    return html.unescape(" ".join(re.sub(r"<[^>]*>", " ", page).split()))


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def methods(made, output_dir):
    return write_methods(WordedFindings(made.save(output_dir)))


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    names = tuple(f"node {i}" for i in range(12))
    return report(
        Made(names=names, methods=("elrc", "forest", "nbs")), tmp_path_factory.mktemp("out")
    )


def test_figures_are_written_as_svg_and_300_dpi_png_with_captions(usual):
    captions = json.loads((usual / "figures/captions.json").read_bytes())
    assert {*captions, "captions.json"} == {each.name for each in (usual / "figures").iterdir()}
    pictures = [name.removesuffix(".png") for name in captions if name.endswith(".png")]
    assert {"performance", "null", "roc", "edges_func", "nbs_func", "distributions"} < set(pictures)
    for name in pictures:
        assert f"{name}.svg" in captions
        with Image.open(usual / f"figures/{name}.png") as picture:
            assert picture.info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_every_link_is_relative_and_leads_somewhere(usual):
    write_index(usual.parents[1])
    page = (usual / "report.html").read_text("utf-8")
    links = re.findall(r'(?:href|src)="(?!data:)([^"]*)"', page)
    assert len(links) > 20
    for link in links:
        assert f'id="{link[1:]}"' in page if link[0] == "#" else (usual / unquote(link)).is_file()
    assert str(usual.parent) not in page


def test_brainnet_files_hold_the_findings_with_their_d(usual):
    saved = read_analysis(usual)
    nodes = [line.split() for line in (usual / "figures/edges_func.node").read_text().splitlines()]
    matrix = np.loadtxt(usual / "figures/edges_func.edge")
    names = [row[5].replace("_", " ") for row in nodes]
    assert {len(row) for row in nodes} == {6}
    places = saved.tables["nodes"].set_index("name").loc[names, ["x", "y", "z"]]
    np.testing.assert_allclose(np.array(nodes)[:, :3].astype(float), places, atol=1e-3)
    expected = np.zeros_like(matrix)
    for edge in saved.tables["edges"].head(3).itertuples():
        expected[names.index(edge.node_a), names.index(edge.node_b)] = edge.cohens_d
    np.testing.assert_allclose(matrix, expected + expected.T, atol=1e-5)


def test_nbs_takes_no_part_in_agreement(usual):
    assert set(read_analysis(usual).tables["agreement"]["methods"]) == {"elrc forest"}
    assert "func lasso ensemble and random forest 3 " in visible(usual)


def test_redrawing_gives_the_same_bytes(usual):
    before = contents(usual)
    write_report(read_analysis(usual), usual)
    assert contents(usual) == before


def test_redrawing_removes_its_own_stale_figures_and_no_others(tmp_path):
    folder = report(Made(methods=("edgewise",)), tmp_path)
    (folder / "figures/edges_func_edited.svg").write_text("mine")
    assert (folder / "figures/edges_func.edge").exists()
    report(Made(methods=("edgewise",), found=0), tmp_path)
    assert [each.name for each in folder.glob("figures/edges*")] == ["edges_func_edited.svg"]


@pytest.mark.parametrize("permutations", [0, 9, 99])
def test_without_findings_no_node_is_named(tmp_path, permutations):
    made = Made(methods=("bmcp", "nbs"), permutations=permutations, p_fwer=0.4, found=0)
    folder = report(made, tmp_path)
    assert not re.search(r"node\d|\bnan\b", visible(folder))
    assert "chance alone gives a ranking too" in visible(folder)


@pytest.mark.parametrize("made", [applied(), unscored(1), unscored(6, "patient")])
def test_applied_models_count_their_predictions(tmp_path, made):
    folder = report(made, tmp_path)
    text, table = visible(folder), read_analysis(folder).tables["predictions"]
    predicted = list(table.query("method == 'elrc'")["predicted"])
    counts = f"{predicted.count('control')} {predicted.count('patient')}"
    assert f"Model control patient func: lasso ensemble {counts} " in text
    assert not re.search(r"\b(nan|Edges)\b", text)


def test_exclusions_are_grouped_by_reason(tmp_path):
    rows = [("participant", f"sub-{i}", "Not listed in a.tsv.") for i in range(565)]
    rows += [
        ("participant", f"sub-x{i}", f"func has no value for {'AB'[i % 2]}{i}.") for i in range(30)
    ]
    rows += [("node", "Vermis", "Missing: in 9.")]
    table = pd.DataFrame(rows, columns=["kind", "id", "reason"])
    made = Made(methods=("edgewise",), found=0, changes={"excluded": lambda _: table})
    text = visible(report(made, tmp_path))
    assert text.count("Not listed in a.tsv.") == 1
    assert re.search("565 participants.*30 participants.*B29.*1 node.*Vermis", text)
    assert "sub-" not in text


def test_a_page_with_79800_findings_stays_small(tmp_path):
    made = Made(names=tuple(f"n{i}" for i in range(400)), methods=("edgewise",), found=79_800)
    folder = report(made, tmp_path)
    assert (folder / "report.html").stat().st_size < 3_000_000
    assert "first 2,000 of 79,800 rows" in visible(folder)
    assert np.count_nonzero(np.loadtxt(folder / "figures/edges_func.edge")) == 2 * 79_800


def test_the_methods_text_tells_what_ran_and_cites_only_that(tmp_path):
    made = Made(
        methods=("forest", "nbs"),
        schemes=("loo",),
        sites=("a", "b"),
        design={"Confounds": ["age"], "Family": "kin"},
        options={"trees": 77, "nbs_threshold": 2.5, "seed": 4, "features": "tangent"},
    )
    written = methods(made, tmp_path)
    text = written.markdown()
    for words in ["77 trees", "beyond 2.5", "99 times (seed 4)", "leave-one-family-out", "1.2.3"]:
        assert words in text
    assert "within each site" in text
    assert "conditionally on age" in text
    assert "lasso" not in text
    keys = re.findall(r"@\w+\{([a-z]+)(\d+),", written.bibliography.bibtex())
    assert [name for name, _ in keys] == [
        *("berrett", "breiman", "casanova", "tzourio", "varoquaux", "westfall", "zalesky")
    ]
    for name, year in keys:
        assert len(re.findall(f"{name}[^()]*\\(?{year}", text, re.IGNORECASE)) >= 2


def test_exclusions_are_told_from_their_counts_or_else_from_the_earlier_wording(tmp_path):
    reasons = ["Not listed in p.tsv.", "No value for y.", "No value for y.", "It is empty."]
    table = pd.DataFrame({"kind": "participant", "id": [f"sub-x{i}" for i in range(4)]})
    counts = {"not_selected": 1, "no_connectome": 1, "missing_target": 2, "motion": 0}
    for made in (
        Made(design={"Excluded": counts}),
        Made(changes={"excluded": lambda _: table.assign(reason=reasons)}),
    ):
        assert (
            "1 further participant, who were not selected. Of 27 eligible participants, 3 were "
            "excluded: 2 for an unknown group and 1 for no usable connectome."
        ) in methods(made, tmp_path).paragraphs[0]


def test_the_methods_text_claims_no_test_that_was_not_run(tmp_path):
    text = methods(Made(permutations=0), tmp_path).markdown()
    assert "No significance test was run" in text
    assert "permuted" not in text


@pytest.mark.parametrize("method", METHODS)
def test_every_method_has_a_description_of_its_own(tmp_path, method):
    paragraph = methods(Made(methods=(method,)), tmp_path).paragraphs[1]
    assert "on the functional connectome" in paragraph
    assert "The method" not in paragraph


def test_every_reference_is_complete():
    paths = PACKAGE.glob("*/*/references.json")
    works = {key: work for path in paths for key, work in json.loads(path.read_bytes()).items()}
    for key, work in works.items():
        assert key.endswith(work["year"])
        assert "others" not in work["author"]
        assert work.keys() & {"doi", "url", "isbn"}
    assert [key for key in works if not works[key].keys() & {"pages", "isbn"}] == UNCONFIRMED


def test_the_software_cites_itself_with_the_version_that_ran(tmp_path):
    written = methods(Made(), tmp_path)
    assert "bids-conn 1.2.3 (The bids-conn developers 2026)" in written.paragraphs[0]
    entry = re.search(r"(?s)@misc\{bidsconn,.*?\n\}", written.bibliography.bibtex())[0]
    assert "author = {{The bids-conn developers}}" in entry
    assert "version 1.2.3" in entry


def test_names_survive_markdown(tmp_path):
    written = methods(hostile(connectomes=("{on}[a](b)",)), tmp_path)
    rendered = re.findall("<p>(.*)</p>", MarkdownIt().render(written.markdown()))
    assert [html.unescape(each) for each in rendered] == written.paragraphs
    assert not any("<" in each for each in rendered)
    assert "12 <b> and 12 $x^$" in written.paragraphs[0]


def test_the_index_links_analyses_and_participants_and_survives_damage(usual):
    output_dir = usual.parents[1]
    for name in (".partial-1", "empty", "binary", "a #1 <b>"):
        (output_dir / "group" / name).mkdir()
    for name, text in {
        ".partial-1": b"Hidden",
        "binary": b"\xff",
        "a #1 <b>": b"a&b\nmore",
    }.items():
        (output_dir / "group" / name / "verdict.txt").write_bytes(text)
        (output_dir / "group" / name / "report.html").touch()
    (output_dir / "sub-01.html").touch()
    write_index(output_dir)
    page = (output_dir / "index.html").read_text("utf-8")
    assert [unquote(link) for link in re.findall('<a href="([^"#]*)"', page)] == [
        *("group/a #1 <b>/report.html", "group/made/report.html", "sub-01.html")
    ]
    assert verdict(read_analysis(usual)).splitlines()[0] in page
    assert "<dd>a&amp;b</dd>" in page
    assert page.count("missing or damaged") == 2
    assert "partial" not in page


def test_the_index_needs_no_matplotlib(tmp_path):
    code = (
        "import pathlib, sys; from bids_conn.reports.index import write_index; "
        "write_index(pathlib.Path(sys.argv[1])); sys.exit('matplotlib' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert "None yet" in (tmp_path / "index.html").read_text("utf-8")
