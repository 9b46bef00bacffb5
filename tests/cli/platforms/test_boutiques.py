import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bids_conn.cli.parser import build_parser
from bids_conn.cli.platforms.boutiques import descriptor
from bids_conn.workflows.options import OPTIONS
from tests.workflows.group.small_study import write_study

FOLDER = Path(__file__).parents[3] / "boutiques"
DESCRIPTOR = FOLDER / "bids-conn.json"
AWKWARD = """a b {c} $(touch x) `touch x`; 'd' "e" * [SEED]"""


def bosh(folder, *arguments, programs=Path(sys.executable).parent):
    path = os.pathsep.join([str(programs), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "HOME": str(folder)}
    command = [Path(sys.executable).with_name("bosh"), *arguments]
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def launch(folder, invocation, **options):
    (folder / "invocation.json").write_text(json.dumps(invocation))
    arguments = ["--no-container", "--skip-data-collection", DESCRIPTOR, "invocation.json"]
    return bosh(folder, "exec", "launch", *arguments, **options)


def test_the_descriptor_is_current():
    assert json.loads(DESCRIPTOR.read_text()) == descriptor(), "run: make boutiques"


def test_the_descriptor_is_that_of_a_bids_app(tmp_path):
    assert "BIDS validation OK" in bosh(tmp_path, "validate", "--bids", DESCRIPTOR)


@pytest.mark.parametrize("level", ["participant", "group"])
def test_the_examples_are_valid(tmp_path, level):
    example = FOLDER / f"invocation-{level}.json"
    said = bosh(tmp_path, "exec", "simulate", DESCRIPTOR, "-i", example)
    assert f"bids-conn demo/study demo/boutiques {level}" in said


def test_every_input_reaches_the_parser_as_text(tmp_path):
    special = {"mem": "8G", "cv": "loo", "top_edges": "auto", "matrix_kind": "a=counts"}
    special |= {"matrices": f"a={AWKWARD}", "target": f"-{AWKWARD}"}
    invocation = {}
    for entry in descriptor()["inputs"]:
        value = {"Flag": True, "Number": 1}.get(entry["type"], special.get(entry["id"], AWKWARD))
        value = entry.get("value-choices", [value])[0]
        invocation[entry["id"]] = (
            [value] * max(2, entry["min-list-entries"]) if entry.get("list") else value
        )
    recorder = tmp_path / "bids-conn"
    recorder.write_text("#!/bin/sh\nprintf '%s\\n' \"$@\" > arguments\n")
    recorder.chmod(0o755)
    launch(tmp_path, invocation, programs=tmp_path)
    parsed = vars(build_parser().parse_args((tmp_path / "arguments").read_text().splitlines()))
    assert parsed.keys() >= {option.field for option in OPTIONS}
    assert parsed["target"] == [f"-{AWKWARD}", AWKWARD, AWKWARD]
    assert parsed["groups"] == [AWKWARD, AWKWARD]
    assert parsed["output_dir"].name == parsed["nodes"].name == parsed["timeseries"] == AWKWARD
    assert not (tmp_path / "x").exists()


def test_bosh_runs_both_levels(tmp_path):
    write_study(tmp_path / "my study", people=14)
    common = {"bids_dir": "my study", "output_dir_name": "my results", "nprocs": 1}
    imports = {"analysis_level": "participant", "matrices": ["net=sub-{subject}.csv"]}
    launch(tmp_path, common | imports)
    question = {"target": "group", "method": ["logistic"], "permutations": 0}
    launch(tmp_path, common | question | {"analysis_level": "group", "output_dir": "my results"})
    assert (
        "net\tlogistic\t14\t" in (tmp_path / "my results/group/group/performance.tsv").read_text()
    )
    question = {"model": "group * poly(age, 1)", "test": ["group"], "analysis_name": "model"}
    launch(tmp_path, common | question | {"analysis_level": "group", "output_dir": "my results"})
    assert "group:poly(age,1)" in (tmp_path / "my results/group/model/verdict.txt").read_text()
