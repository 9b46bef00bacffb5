import subprocess
import sys

import pytest

from bids_conn.cli.main import main
from bids_conn.cli.parser import LEVELS, options_of, parse_settings
from bids_conn.workflows.options import OPTIONS


def test_every_setting_is_an_option_and_every_option_a_setting():
    fields = {name for level in LEVELS for name in options_of(level)} - {"method_options"}
    fields -= {"targets", "scores"}  # --target fills these too
    assert {option.field for option in OPTIONS} == fields - {"bids_dir", "output_dir"}


def test_aliases_prefixes_and_units(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = "--participant_label sub-01 02 --n_cpus 3 --mem-mb 1.5G -w scratch"
    settings = parse_settings([".", "out", "participant", *options.split()])
    assert (settings.participant_label, settings.nprocs, settings.mem) == (("01", "02"), 3, 1500)
    assert settings.work_dir == tmp_path / "scratch"
    assert parse_settings([".", "out", "group"]).work_dir == tmp_path / "out" / ".work"


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (". out", 64, "required"),
        (". out subject", 17, "Available: participant, group"),
        (". . participant", 64, "never written to"),
        ("absent out participant", 66, "is not a folder"),
        (". out group --permutation 5", 64, "Did you mean '--permutations'"),
        (". out group --method lasso", 64, "Available: elrc"),
        (". out group --nprocs 0", 64, "whole number of at least 1"),
        (". out group --subsample nan", 64, "above 0 and at most 1"),
        (". out group --cv 1", 64, "2 or more"),
        (". out group --analysis-name ../x", 64, "plain name"),
        (". out participant --matrices a.csv", 64, "FA=a.csv"),
    ],
)
def test_wrong_usage(tmp_path, monkeypatch, capsys, arguments, code, message):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == code
    assert message in capsys.readouterr().err


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "bids_conn", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in done.stdout
    assert "numpy" not in done.stderr
