"""What earlier releases wrote must still open. The archives are never made again."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from bids_conn import api
from bids_conn.analysis.replication.record import read_findings
from bids_conn.cli.main import main


@pytest.fixture(
    params=sorted(Path(__file__).with_name("data").glob("format-*.tar.gz")),
    ids=lambda path: path.name,
)
def group(request, tmp_path):
    """Unpack a simulated study's output, and return a function that runs its group level."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    folders = [str(tmp_path / "in"), str(tmp_path / "out")]
    return lambda *options: main([*folders, "group", "--nprocs", "1", *map(str, options)])


def test_stored_models_predict_from_stored_matrices_as_they_did(group, tmp_path):
    analyses = tmp_path / "out" / "group"
    assert group("--apply-model", analyses / "group", "--analysis-name", "now") == 0
    then, now = (api.load_analysis(analyses / name) for name in ("group_applied", "now"))
    assert then.tables["predictions"]["method"].nunique() == 8
    assert np.allclose(now.tables["predictions"]["score"], then.tables["predictions"]["score"])


def test_stored_results_are_drawn_again(group, tmp_path):
    assert group("--target", "group", "--report-only") == 0
    saved = api.load_analysis(tmp_path / "out" / "group" / "group")
    report = (saved.folder / "report.html").read_text()
    assert f"{saved.tables['performance']['balanced_accuracy'].max():.1%}" in report
    assert ("Run the analysis again" in report) == (saved.settings["FormatVersion"] == 1)
    assert ("Rerun the analysis" in report) == (saved.settings["FormatVersion"] == 2)
    *families, overall = saved.tables["overall"]["p_value"]
    assert min(families) <= overall <= min(len(families) * min(families), 1)


def test_stored_results_can_be_replicated(group, tmp_path, capsys):
    folder = tmp_path / "out" / "group" / "group"
    (question,) = read_findings(folder)["Questions"]
    assert len(question["Models"]) == len(api.load_analysis(folder).tables["performance"])
    assert group("--replicate", folder) == 18
    assert "was in the first study" in capsys.readouterr().err


def test_stored_matrices_are_analysed_again(group):
    assert group("--target", "group", "--method", "edgewise", "--features", "partial") == 0


@pytest.mark.parametrize("source", ["forest.npz", "gp.json"])
def test_a_model_with_another_s_arrays_is_refused(group, tmp_path, capsys, source):
    folder = tmp_path / "out" / "group" / "group"
    (path,) = folder.glob(f"models/*_{source}")
    (next(folder.glob("models/*_logistic.npz"))).write_bytes(path.read_bytes())
    assert group("--apply-model", folder) == 65
    assert "logistic" in capsys.readouterr().err


def test_a_later_format_is_refused_by_name(group, tmp_path, capsys):
    path = tmp_path / "out" / "group" / "group" / "settings.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "FormatVersion": 999}))
    assert group("--target", "group", "--report-only") == 65
    assert "Install a newer bids-conn" in capsys.readouterr().err
