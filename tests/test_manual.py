"""Run the manual's ``bash`` and ``python`` blocks.

Other blocks install the package, or need a container, a cluster or the network.
"""

import re
import shlex
from pathlib import Path

import pytest

from bids_conn.cli import demo, main
from bids_conn.cli.manual import options_page
from bids_conn.io.store.matrices import find_matrices
from bids_conn.reports.group.page import report_of
from bids_conn.workflows.group import publishing
from tests.manual_inputs import write_every_input

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
#: Added to every group command, so that the manual runs in minutes.
FEWER = ["--permutations", "2", "--ensemble-size", "1", "--trees", "20", "--colouring", "quantile"]
#: Pages that are read one after another in one folder, by the data that they need.
SIMULATED = [
    "usage.md",
    "designs.md",
    "python.md",
    "choosing-a-method.md",
    "extending.md",
    "../README.md",
]
INPUTS = ["imports.md", "inputs-structural.md"]
REAL = ["tutorial.md", "real-data.md"]


def blocks(page):
    return re.findall(r"^```(bash|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def words_of(line):
    """Split a command as the shell would, expanding ``*``."""
    words = shlex.split(line, comments=True)
    matches = [sorted(map(str, Path().glob(word))) if "*" in word else [] for word in words]
    return [each for word, found in zip(words, matches, strict=True) for each in found or [word]]


def run_pages(names, *quicker, folds=None):
    namespace = {}
    for language, code in (block for name in names for block in blocks(ROOT / "docs" / name)):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = words_of(line)
            command = {"bids-conn": main.main, "bids-conn-demo": demo.main}[program]
            fewer = [*FEWER, *quicker] if arguments[2:3] == ["group"] else []
            fewer += ["--cv", folds] if fewer and folds and "--model" not in arguments else []
            assert command([*arguments, *fewer, "--nprocs", "1"]) == 0, line


def without_reports(monkeypatch):
    """Word each verdict, and draw nothing. The tests of the reports draw every design."""
    monkeypatch.setattr(publishing, "write_report", lambda saved, *_: report_of(saved).verdict)
    monkeypatch.setattr(publishing, "write_index", lambda _: None)


def test_the_commands_on_simulated_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_pages(SIMULATED[:1])
    without_reports(monkeypatch)
    run_pages(SIMULATED[1:], "--robustness", "none")
    assert (tmp_path / "new" / "group" / "diagnosis_applied" / "predictions.tsv").is_file()


def test_the_commands_for_each_kind_of_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_every_input(tmp_path)
    run_pages(INPUTS)
    stored = {(each.connectome, each.atlas) for each in find_matrices(tmp_path / "out")}
    assert {name for name, _ in stored} >= {"func", "RS", "FA", "dwi", "lh-sulc", "rh-thickness"}
    assert {atlas for _, atlas in stored} == {
        "AAL116",
        "imported",
        "4S156Parcels",
        "aparc",
        "a2009s",
    }


def test_the_commands_on_real_data(tmp_path, monkeypatch, real_data):
    monkeypatch.chdir(tmp_path)
    for name in ("abide", "aomic", "ms_barcelona"):
        Path(name).symlink_to(real_data / name)
    run_pages(REAL[:1], "--robustness", "none")
    sample = (tmp_path / "abide-out" / "group" / "diagnosis" / "sample.tsv").read_text()
    assert len(sample.splitlines()) == 1 + 671
    # The tutorial has read and drawn all of ABIDE. The other page's commands get a third of it.
    Path("abide").unlink()
    Path("abide").mkdir()
    for table in (real_data / "abide").glob("*.tsv"):
        rows = table.read_text().splitlines(keepends=True)
        Path("abide", table.name).write_text("".join(rows[::3]))
    without_reports(monkeypatch)
    run_pages(REAL[1:], "--robustness", "none", folds="2")
    assert (tmp_path / "abide-out" / "group" / "half_replication" / "performance.tsv").is_file()


def test_no_page_has_commands_that_are_never_run():
    runnable = {page for page in PAGES if blocks(page)}
    assert runnable <= {(ROOT / "docs" / name).resolve() for name in [*SIMULATED, *INPUTS, *REAL]}


def test_the_page_of_options_is_current():
    assert (ROOT / "docs" / "options.md").read_text() == options_page() + "\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
