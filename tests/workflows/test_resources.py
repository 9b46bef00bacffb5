"""A refusal for want of memory comes before anything is loaded, and names an amount that does."""

import re
import sys

import numpy as np
import pytest
from scipy.io import savemat

from benchmarks import resources
from benchmarks.simulations.matrices import write_study
from bids_conn.cli.main import main
from bids_conn.errors import DataError
from bids_conn.io.imports import formats, variables
from bids_conn.io.imports.source import Source
from bids_conn.io.tables import numeric
from bids_conn.reports.participant import summary
from tests.workflows.group.small_study import tables

pytestmark = pytest.mark.usefixtures("without_figures")
QUICK = "--permutations 20 --trees 5 --ensemble-size 1 --robustness none --nprocs 2"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    template = write_study(folder / "in", 30, 20, runs=2, series=True)
    places = [str(folder / "in"), str(folder / "out")]
    assert main([*places, "participant", "--timeseries", template, "--nprocs", "1"]) == 0
    return folder


def named_amount(arguments, granted, capsys):
    assert main([*arguments, "--mem", str(granted)]) != 0
    return re.search(r"Give --mem (\d+) or more", capsys.readouterr().err)[1]


@pytest.mark.parametrize(
    "options",
    [
        "--target group",
        "--target age --features tangent --cv site 3 --repeats 2",
        "--target group --method bmcp --colouring quantile --harmonise combat",
    ],
)
def test_the_group_level_s_amount_is_just_enough_and_changes_no_table(
    study, options, monkeypatch, capsys
):
    arguments = [str(study / "in"), str(study / "out"), "group", *f"{options} {QUICK}".split()]
    with monkeypatch.context() as patch:
        patch.setattr("bids_conn.analysis.study.inclusion.read_scans", None)
        amount = named_amount(arguments, 100, capsys)
        assert named_amount(arguments, int(amount) - 1, capsys) == amount
    tight = ["--mem", amount, "--analysis-name", "tight", "-w", str(study / "tight")]
    assert main([*arguments, *tight]) == 0
    assert "Using 1 of 2 cores" in capsys.readouterr().out
    assert main([*arguments, "--analysis-name", "roomy", "--nprocs", "1"]) == 0
    assert tables(study, "tight") == tables(study, "roomy")


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_the_amount_is_above_the_real_peak_by_at_most_a_half(tmp_path):
    size = 120, 400, 1, True  # 77 MB, and with the methods' own arrays half of the peak
    resources.run(*resources.import_arguments(tmp_path, size))
    options = "--target group --trees 20 --ensemble-size 1 --permutations 50 --cv 2"
    arguments = resources.group_arguments(tmp_path, size, f"{options} --robustness none")
    amount = resources.needed(*arguments)
    peak = resources.run(*arguments, "--mem", amount).peak_megabytes
    assert peak <= amount <= 1.5 * peak


def test_saved_models_of_one_connectome_need_the_memory_of_one(tmp_path, capsys):
    template = write_study(tmp_path / "in", 20, 80)
    places = [str(tmp_path / "in"), str(tmp_path / "out")]
    assert main([*places, "participant", "--matrices", f"func={template}", "--nprocs", "1"]) == 0
    assert main([*places, "group", *f"--target group {QUICK} --nprocs 1".split()]) == 0
    applying = [*places, "group", "--apply-model", str(tmp_path / "out/group/group")]
    amount = named_amount([*applying, "--method", "forest"], 100, capsys)
    assert main([*applying, "--mem", amount]) == 0


@pytest.mark.parametrize("granted", [100, 300])
@pytest.mark.parametrize("series", [False, True])
def test_the_participant_level_s_amount_is_enough(tmp_path, granted, series, capsys):
    template = write_study(tmp_path / "in", 2, 400, series=series)
    source = ["--timeseries", template] if series else ["--matrices", f"func={template}"]
    (tmp_path / "nodes.txt").write_text("\n".join(f"node{k}" for k in range(400)))
    arguments = [str(tmp_path / "in"), str(tmp_path / "out"), "participant", *source]
    arguments += ["--nodes", str(tmp_path / "nodes.txt"), "--nprocs", "1"]
    assert main([*arguments, "--mem", named_amount(arguments, granted, capsys)]) == 0


def test_the_amount_covers_the_stacks_of_every_option_and_none_is_read_before(
    tmp_path, monkeypatch, capsys
):
    (tmp_path / "in").mkdir()
    (tmp_path / "ids.txt").write_text("\n".join("abcd"))
    arguments = [str(tmp_path / "in"), str(tmp_path / "out"), "participant", "--dry-run"]
    arguments += ["--stack-ids", str(tmp_path / "ids.txt"), "--matrices"]
    for name in "abc":
        np.save(tmp_path / "in" / f"{name}.npy", np.ones((4, 5, 5)))
        arguments.append(f"{name}={name}.npy")
    sized = []
    monkeypatch.setattr(formats, "checked_bytes", lambda file: sized.append(file) or 10**9)
    with monkeypatch.context() as patch:
        patch.setattr(numeric, "read_numbers", None)
        amount = named_amount(arguments, 2500, capsys)  # one alone would fit
    assert len(sized) == 3
    assert main([*arguments, "--mem", amount]) == 0


def test_a_large_matrix_s_page_is_the_same_without_reading_it_back(tmp_path, monkeypatch):
    template = write_study(tmp_path / "in", 1, 300)
    path = tmp_path / "in" / template.format(subject="00000", run=1)
    matrix = np.load(path).round(6)
    matrix[7] = matrix[:, 7] = np.nan
    np.save(path, matrix)
    arguments = [str(tmp_path / "in"), str(tmp_path / "out"), "participant", "--nprocs", "1"]
    arguments += ["--matrices", f"func={template}"]
    page = tmp_path / "out" / "sub-00000.html"
    with monkeypatch.context() as patch:
        patch.setattr(summary, "read_matrix", None)
        assert main(arguments) == 0
    kept = page.read_text()
    monkeypatch.setattr(summary, "read_json", lambda path: {"SHA256": "another matrix's"})
    page.unlink()
    assert main(arguments) == 0
    assert page.read_text() == kept
    assert "1 missing node" in kept


@pytest.mark.parametrize("form", ["npy", "npz", "csv", "semicolons", "titled", "mat"])
def test_too_many_nodes_are_refused_before_the_file_is_loaded(tmp_path, form, monkeypatch):
    path, matrix = tmp_path / f"wide.{form}", np.eye(2100, dtype=np.int8)
    if form in ("csv", "semicolons"):
        path.write_text((("0," if form == "csv" else "0,5;") * 2099 + "1\n") * 2100)
    elif form == "titled":
        path.write_text("My matrix\n\n" + ("0," * 2099 + "1\n") * 2100)
    elif form == "npz":
        np.savez_compressed(path, m=matrix, tr=2.0)
    else:
        np.save(path, matrix) if form == "npy" else savemat(path, {"m": matrix, "tr": 2.0})
    monkeypatch.setattr(numeric, "read_numbers", None)
    monkeypatch.setattr(variables, "read_variables", None)
    with pytest.raises(DataError, match="has 2,100 nodes, and the limit is 2,000"):
        formats.read_square(Source(path))
