import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bids_conn.cli.platforms import brainlife
from bids_conn.io.store.matrices import find_matrices, read_matrix
from bids_conn.simulate.study import write_study
from tests.workflows.group.small_study import matrix
from tests.workflows.participant.participant_study import beside, paint

ROOT = Path(__file__).parents[3]
NODES = [f"area {letter}" for letter in "abcdefgh"]


@pytest.fixture(autouse=True)
def task_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(config):
    Path("config.json").write_text(json.dumps({"nprocs": 1} | config))
    return brainlife.main()


def messages():
    assert Path("product.json").stat().st_size < 5000
    return json.loads(Path("product.json").read_text())["brainlife"]


def conmat(folder, values):
    (folder / "csv").mkdir(parents=True)
    np.savetxt(folder / "csv/density.csv", values, delimiter=",")
    (folder / "index.json").write_text(json.dumps([{"filename": "density.csv", "name": "Density"}]))
    (folder / "label.json").write_text(json.dumps([{"name": n} for n in ["self-loop", *NODES]]))
    return str(folder / "index.json")


def cohort(numbers):
    groups = ["control", "patient"]
    return {
        "conmat": [
            conmat(Path(f"in/{n}"), matrix(np.random.default_rng(n), n % 2)) for n in numbers
        ],
        "_inputs": [
            {"keys": ["conmat"], "meta": {"subject": f"S_{n}", "<b>group": groups[n % 2]}}
            for n in numbers
        ],
    }


def test_main_runs_the_participant_sample():
    write_study(Path("demo/study"), per_group=1)
    shutil.copy(ROOT / "brainlife/config-participant.json", "config.json")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run([ROOT / "main"], env=os.environ | {"PATH": path}, check=True)
    assert {"func", "lh-thickness"} <= {each.connectome for each in find_matrices(Path("output"))}
    assert [each["type"] for each in messages()] == ["info"]


def test_tasks_are_merged_and_the_groups_compared():
    first, second = cohort(range(10)), cohort(range(10, 20))
    assert run(first) == 0
    Path("output").rename("earlier")
    earlier = [{"keys": ["connectomes"], "meta": each["meta"]} for each in first["_inputs"]]
    merged = {"connectomes": ["earlier"] * 10, "_inputs": earlier + second["_inputs"]}
    question = {"target": "<b>group", "method": "logistic, edgewise", "permutations": "39"}
    assert run(second | merged | question | {"site": "", "dry_run": False}) == 0
    folder = Path("output/group/analysis")
    assert list(pd.read_csv(folder / "performance.tsv", sep="\t")["n"]) == [20]
    edges = pd.read_csv(folder / "edges.tsv", sep="\t").query("method == 'edgewise'")
    assert list(edges.iloc[0][["node_a", "node_b", "higher_in"]]) == [*NODES[:2], "patient"]
    said = " ".join(each["msg"] for each in messages())
    assert "patient" in said
    assert "<b>" not in said


def test_a_network_keeps_its_order_and_weights():
    graph = {
        "directed": False,
        "nodes": {key: {"label": f"n{key}"} for key in sorted(map(str, range(12)))},
        "edges": [
            {"source": "10", "target": "2", "metadata": {"weight": 0.5}},
            {"source": "0", "target": "1", "metadata": {"weight": -2}},
        ],
    }
    Path("network.json.gz").write_bytes(gzip.compress(json.dumps({"graph": graph}).encode()))
    described = [{"keys": ["network"], "meta": {"subject": "01", "session": "pre", "run": 2}}]
    assert run({"network": "network.json.gz", "_inputs": described}) == 0
    (stored,) = find_matrices(Path("output"))
    names, values = read_matrix(stored)
    assert stored.path.name.startswith("sub-01_ses-pre_run-2_")
    assert names == [f"n{number}" for number in range(12)]
    assert (values[2, 10], values[10, 2], values[0, 1], values[3, 4]) == (0.5, 0.5, -2, 0)


@pytest.mark.parametrize(
    ("change", "code", "said"),
    [
        ({"targt": "group"}, 64, "Did you mean 'target'"),
        ({"dry_run": "no"}, 64, "true or false"),
        ({"_inputs": []}, 65, "_inputs describes 0"),
        ({"conmat": ["absent", "absent"]}, 66, "does not exist"),
        ({"_inputs": [{"keys": ["conmat"], "meta": {"subject": "a"}}] * 2}, 65, "same subject"),
        ({"_inputs": [{"keys": ["conmat"]}] * 2}, 65, "has no subject"),
        (
            {"conmat": [], "network": "in/0/label.json", "_inputs": [{"keys": ["network"]}]},
            65,
            "not of Brainlife's network datatype",
        ),
        (
            {"conmat": [], "bold": "in/0/label.json", "_inputs": [{"keys": ["bold"]}]},
            64,
            "space of",
        ),
    ],
)
def test_faults_are_named_in_the_product(change, code, said):
    assert run(cohort(range(2)) | change) == code
    (message,) = messages()
    assert message["type"] == "error"
    assert said in message["msg"]


@pytest.mark.parametrize(
    ("meta", "mask_tags", "config", "code"),
    [
        ({}, [], {}, 0),
        ({"space": "MNI152NLin6Asym:res-2"}, ["space-MNI152NLin6Asym"], {}, 0),
        ({"space": "MNI152NLin2009cAsym"}, [], {}, 64),
        ({}, ["space-T1w"], {}, 64),
        ({}, [], {"space": "MNI152NLin2009cAsym"}, 64),
    ],
)
def test_the_space_is_read_from_a_tag(tmp_path, meta, mask_tags, config, code):
    image = paint(tmp_path)[0]
    files = {"bold": str(image), "mask": str(beside(image, "*brain_mask*")), "denoise": "none"}
    inputs = [
        {"keys": ["bold"], "meta": {"subject": "1", **meta}, "tags": ["space-MNI152NLin6Asym"]},
        {"keys": ["mask"], "meta": {"subject": "1"}, "tags": mask_tags},
    ]
    assert run(files | config | {"_inputs": inputs}) == code
    if code:
        assert "disagree on the space" in messages()[0]["msg"]
    else:
        assert find_matrices(Path("output"))[0].entities["space"] == "MNI152NLin6Asym"


def test_two_tasks_of_each_person_are_told_apart_with_their_own_motion():
    config = cohort(range(32))
    for number, each in enumerate(config["_inputs"]):
        person, task = divmod(number, 2)
        each["meta"] = {"subject": str(person), "task": "ab"[task], "age": person}
        each["meta"]["mean_fd"] = number * 7 % 5 / 10
    question = {"within": "task a b", "where": "age>=2", "confounds": "mean_fd"}
    assert run(config | question | {"method": "edgewise", "permutations": 39}) == 0
    assert "change within people from task a to task b in 1 edge" in messages()[0]["msg"]
    sample = pd.read_csv("output/group/analysis/sample.tsv", sep="\t")
    assert len(sample) == 28 and sample.groupby("participant_id")["mean_fd"].nunique().min() == 2
