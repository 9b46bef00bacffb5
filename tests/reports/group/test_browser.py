"""The page in a real browser: offline, free of errors, and its controls work."""

import pandas as pd
import pytest

from bids_conn.cli.main import main
from bids_conn.reports.group.page import write_report
from tests.reports.group.group_analysis import HOSTILE, Made, hostile


def written(made, output_dir):
    saved = made.save(output_dir)
    write_report(saved, saved.folder)
    return saved.folder


@pytest.fixture(scope="module")
def usual(browser, tmp_path_factory):
    return written(Made(found=40), tmp_path_factory.mktemp("out"))


def column(page, number):
    return page.locator(f"#edge-table tbody td:nth-child({number})").all_inner_texts()


def effect_sizes(page):
    return [float(text.replace("−", "-")) for text in column(page, 5)]


def picture(page):
    return page.locator("canvas").evaluate("canvas => canvas.toDataURL()")


def test_the_edge_table_sorts_all_its_rows(visit, usual):
    page = visit(usual)
    every = sorted(round(2 * (-1) ** rank / (1 + rank), 2) for rank in range(40))
    page.get_by_role("button", name="Cohen's d").click()
    assert effect_sizes(page) == every[:15]
    page.get_by_role("button", name="Cohen's d").press("Enter")
    page.get_by_role("button", name="Show all").click()
    assert effect_sizes(page) == every[::-1]
    page.get_by_role("button", name="Node").first.click()
    numbers = [int(text.split()[0].removeprefix("node")) for text in column(page, 2)]
    assert numbers == sorted(numbers)


def test_the_edge_table_filters_on_every_word(visit, usual):
    page = visit(usual)
    page.get_by_role("button", name="Show all").click()
    rows = page.locator("#edge-table tbody tr")
    wanted = [row for row in rows.all_inner_texts() if "node7" in row and "patient" in row]
    page.get_by_role("searchbox").fill("PATIENT  node7")
    assert rows.all_inner_texts() == wanted
    assert 0 < len(wanted) < 20
    page.get_by_role("searchbox").fill("[(*")
    assert rows.count() == 0
    assert page.locator("output").inner_text().startswith("0 of 0")


def test_the_connectome_rotates_by_mouse_and_by_key(visit, usual):
    page = visit(usual)
    canvas = page.locator("canvas")
    page.get_by_role("button", name="Left", exact=True).click()
    left = picture(page)
    canvas.press("ArrowRight")
    assert picture(page) != left
    canvas.press("ArrowLeft")
    assert picture(page) == left
    canvas.hover(position={"x": 20, "y": 20})
    page.mouse.down()
    canvas.hover(position={"x": 120, "y": 20})
    page.mouse.up()
    assert picture(page) != left


def test_seen_from_above_left_is_left_and_front_is_up(visit, tmp_path):
    def place(nodes):
        return nodes.assign(x=[-40, 40], y=[22, -58], z=0)

    made = Made(names=("front left", "back right"), methods=("edgewise",), changes={"nodes": place})
    page = visit(written(made, tmp_path))
    page.get_by_role("button", name="Above").click()
    canvas = page.locator("canvas")
    box = canvas.bounding_box()
    for side, name in [(-1, "front left"), (1, "back right")]:
        shift = side * 40 * min(box["width"], box["height"]) / 215
        canvas.hover(position={"x": box["width"] / 2 + shift, "y": box["height"] / 2 + shift})
        assert canvas.get_attribute("title") == name


def test_hostile_names_stay_text(visit, tmp_path):
    made = hostile()
    people = made.changes["excluded"](None)
    # Of what is left out, only nodes are named.
    made.changes["excluded"] = lambda _: pd.concat([people, people.assign(kind="node")])
    page = visit(written(made, tmp_path))
    assert page.locator("h1").inner_text() == "<u>name"
    assert "tell $x^$ from <b>" in page.locator("#verdict").inner_text()
    for place in ("#edge-table", "#balance-table", "#exclusion-table"):
        text = page.locator(place).inner_text()
        assert [name for name in HOSTILE if name not in text] == []
    titles = page.locator(".brain circle title").all_text_contents()
    assert [name for name in HOSTILE if not any(each.startswith(name) for each in titles)] == []
    for row in page.locator("#edge-table tbody tr").all():
        row.click()
        ends = [cell.split("\n")[0] for cell in row.locator("td").all_inner_texts()[1:3]]
        assert all(name in page.locator(".chosen").inner_text() for name in ends)


@pytest.mark.parametrize(("media", "width"), [("screen", 380), ("print", 673)])
def test_the_page_fits_a_phone_and_a4_paper(visit, tmp_path, media, width):
    names = tuple(f"{'AVeryLongNameWithoutAnyBreak' * 3}{i}" for i in range(6))
    page = visit(written(Made(names=names, methods=("edgewise",)), tmp_path))
    page.set_viewport_size({"width": width, "height": 900})
    page.emulate_media(media=media)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def import_options(cohort, folder):
    """Return a cohort's options at the participant level, its table, and its question."""
    if cohort == "abide":
        series = ["--timeseries", "timeseries/sub-{subject}.1D.gz", "--atlas", "AAL116"]
        return series, folder / "age148.tsv", "age_group"
    if cohort == "aomic":
        tables = map(str, sorted(folder.glob("*aparc_measure-area*.tsv")))
        return ["--freesurfer-tables", *tables], folder / "participants.tsv", "sex"
    matrices = [f"{name}={name}/{{subject}}.csv.gz" for name in ("RS", "FA")]
    nodes = ["--nodes", str(folder / "nodes.csv")]
    return ["--matrices", *matrices, *nodes], folder / "participants.csv", "group"


@pytest.mark.parametrize("cohort", ["abide", "ms_barcelona", "aomic"])
def test_a_real_cohorts_report_opens_offline(visit, real_data, tmp_path, cohort):
    options, table, target = import_options(cohort, real_data / cohort)
    people = pd.read_csv(table, sep=None, engine="python", dtype=str).groupby(target).head(16)
    labels = ["--participant-label", *people.iloc[:, 0], "--nprocs", "1"]
    folders = [str(real_data / cohort), str(tmp_path / "out")]
    assert main([*folders, "participant", *options, *labels]) == 0
    question = ["--participants-file", str(table), "--target", target, "--permutations", "19"]
    assert main([*folders, "group", *question, "--method", "logistic", "edgewise", *labels]) == 0
    folder = tmp_path / "out" / "group" / target
    page = visit(folder)
    headline = (folder / "verdict.txt").read_text("utf-8").splitlines()[0]
    assert page.locator("#verdict h2").inner_text() == headline
    edges = pd.read_table(folder / "edges.tsv").query("p_fwer <= 0.05")
    found = len(edges.drop_duplicates(["connectome", "node_a", "node_b"]))
    assert page.locator("#edge-table tbody tr").count() == min(found, 15)
