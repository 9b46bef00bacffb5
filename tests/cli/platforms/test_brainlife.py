import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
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
NETWORK = {"keys": ["network"], "meta": {"subject": "1"}}


@pytest.fixture(autouse=True)
def task_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(config):
    Path("config.json").write_text(json.dumps({"nprocs": 1} | config))
    return brainlife.main()


def messages():
    assert Path("product.json").stat().st_size < 5000
    return json.loads(Path("product.json").read_text())["brainlife"]


def conmat(folder, values, labels=None, described="corrleation between 2 parc"):
    """Write one as the apps do: every measure in one file's name, and under one description."""
    labels = labels or dict(enumerate(NODES, 1))
    nodes = [{"name": n, "label": str(1000 + k), "voxel_value": k} for k, n in labels.items()]
    entry = {"filename": "correlation.csv", "unit": "xyz^3", "name": described, "desc": "edit me"}
    if described.startswith("connectivity"):
        entry |= {"filename": "cm/csv/correlation.csv", "unit": "r"}
        nodes.insert(0, {"name": "self-loop", "desc": "index(x,x) is the diagonal"})
    (folder / "csv").mkdir(parents=True)
    np.savetxt(folder / "csv/correlation.csv", values, delimiter=",", fmt="%.9g")
    (folder / "index.json").write_text(json.dumps([entry]))
    (folder / "label.json").write_text(json.dumps(nodes))
    return str(folder / "index.json")


def streamlines(scale=1, nodes=8):
    """The edge of rows i and j, counted from 1, is i times j."""
    return scale * np.outer(*[np.arange(1, nodes + 1)] * 2) * (1 - np.eye(nodes))


def conmats(*inputs):
    """Return the configuration of inputs given as a subject, values, datatype tags and more."""
    config = {"conmat": [], "_inputs": []}
    for subject, values, datatype_tags, *more in inputs:
        more = dict(*more)
        folder = Path(tempfile.mkdtemp(dir="."), "staged")
        entry = {"id": "conmat", "keys": ["conmat"], "datatype_tags": datatype_tags.split()}
        entry |= {"meta": {"subject": subject}, "tags": more.pop("tags", "").split()}
        entry |= {"task_id": folder.parent.name, "subdir": folder.name, "dataset_id": folder.name}
        config["conmat"].append(conmat(folder, values, **more))
        config["_inputs"].append(entry)
    return config


def first_edges():
    """Return the value between the first two areas, by participant and connectome."""
    found = {}
    for stored in find_matrices(Path("output")):
        names, values = read_matrix(stored)
        found[stored.participant, stored.connectome] = values[*map(names.index, NODES[:2])]
    return found


def cohort(numbers):
    groups, described = ["control", "patient"], {"described": "connectivity matrix of tors"}
    return {
        "conmat": [
            conmat(Path(f"in/{n}"), matrix(np.random.default_rng(n), n % 2), **described)
            for n in numbers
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
        ({"site": ["a", "b"]}, 64, "takes one value"),
        (
            {"conmat": [], "network": "in/0/label.json", "_inputs": [NETWORK]},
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


def test_a_formula_from_the_form_takes_each_scan_s_own_facts_and_is_never_run():
    config = cohort(range(48))
    for number, each in enumerate(config["_inputs"]):
        person, visit = divmod(number, 3)
        each["meta"] = {
            "subject": str(person),
            "session": f"v{visit}",
            "dose": number % 2 + visit / 9,
        }
        each["meta"]["age"] = 20 + person * 7 % 11
    question = {"model": "dose + session", "confounds": "poly(age, 2)", "permutations": 39}
    assert run(config | question) == 0
    assert "associated with dose, in 1 edge" in messages()[0]["msg"]
    design = pd.read_csv("output/group/analysis/design.tsv", sep="\t")
    assert len(design) == 48 and "poly(age,2)[2]" in design
    assert run(config | {"model": "dose + open('made', 'w')"}) == 64
    assert "open() is not allowed" in messages()[0]["msg"] and not Path("made").exists()


def test_measures_in_files_of_one_name_are_told_apart():
    scales = {"count": 1, "density": 0.001, "length": 1.5, "denlen": 0.25}
    # The app tags all four with the kind of length that it used.
    four = [("07", streamlines(s), name, {"tags": "length"}) for name, s in scales.items()]
    config = conmats(
        *four,
        ("8", streamlines(0.125), "length", {"tags": "inv_length"}),
        (
            "8",
            streamlines(0.01),
            "networkmatrices",
            {"described": "connectivity matrix of fa_mean"},
        ),
        ("8", streamlines(-0.01), "preprocessed"),
        ("8", streamlines(0.75), "count", {"tags": "measure-sift2"}),
    )
    assert run(config | {"matrix_kind": "count=counts"}) == 0
    others = {"invlength": 0.25, "famean": 0.02, "correlation": -0.02, "sift2": 1.5}
    expected = {("sub-07", name): 2 * scale for name, scale in scales.items()}
    assert first_edges() == expected | {("sub-8", name): edge for name, edge in others.items()}
    assert [s.connectome for s in find_matrices(Path("output")) if s.kind == "counts"] == ["count"]


def test_people_and_nodes_are_matched_however_they_are_spelled_and_listed():
    backwards = dict(reversed([*enumerate(NODES, 1)]))
    swapped = {k: name.upper().replace(" ", ".") for k, name in enumerate(NODES[::-1], 1)}
    gapped = dict(zip([2, 3, 5, 6, 7, 8, 9, 10], NODES, strict=True))
    with_gaps = streamlines(nodes=10)
    with_gaps[[0, 3]] = with_gaps[:, [0, 3]] = 0
    config = conmats(
        ("P_01", streamlines(), "count", {"labels": backwards}),
        ("P_02", streamlines(), "count", {"labels": swapped}),
        ("P_03", with_gaps, "count", {"labels": gapped}),
        ("sub-p1", streamlines(-0.01), "", {"labels": gapped}),  # a row for each label
    )
    assert run(config) == 0
    counts = {("sub-P01", "count"): 1 * 2, ("sub-P02", "count"): 8 * 7, ("sub-P03", "count"): 2 * 3}
    assert first_edges() == counts | {("sub-P01", "correlation"): -0.02}


@pytest.mark.parametrize(
    ("second", "said"),
    [
        (("2", streamlines(), "count density"), "both count and density"),
        (("2", streamlines(0.75), "count"), "may not be one measure"),
        (("2", streamlines(), "count filtered"), "may not be one measure"),
        (("1_12", streamlines(), "count"), "If they are two measures"),
        (("11_2", streamlines(), "count"), "both be stored as sub-112"),
        (("2", streamlines()[:7], "count"), "not a square matrix"),
        (("2", streamlines()[:, :7], "count"), "not a square matrix"),
        (("2", streamlines(nodes=7), "count"), "which is which"),
        (("2", streamlines(nodes=9), "count"), "which is which"),
        (("2", streamlines(nodes=3), "count", {"labels": {9: "a", 4: "b", 6: "c"}}), "is which"),
        (("2", streamlines(nodes=3), "count", {"labels": {1: "a", 3: "b"}}), "which is which"),
        (("2", streamlines(nodes=2), "count", {"labels": {1: "a", 2: "a"}}), "one name"),
        (("2", streamlines(), "count", {"labels": dict(enumerate("stuvwxyz", 1))}), "only one has"),
    ],
)
def test_a_doubtful_matrix_is_refused(second, said):
    assert run(conmats(("1_12", streamlines(), "count"), second)) == 65
    assert said in messages()[0]["msg"]
    assert not find_matrices(Path("output"))


@pytest.mark.parametrize(("tag", "scales"), [("count", (1, 0.75)), ("length", (1.5, 0.001))])
def test_unlike_measures_of_two_tasks_are_not_merged(tag, scales):
    for name, scale in zip(("one", "other"), scales, strict=True):
        assert run(conmats((name, streamlines(scale), tag))) == 0
        Path("output").rename(name)
    described = [{"keys": ["connectomes"]}] * 2
    assert run({"connectomes": ["one", "other"], "_inputs": described}) == 65
    assert "may not be one measure" in messages()[0]["msg"]


@pytest.mark.parametrize(
    ("labels", "moved", "code"),
    [([1, 2, 3], None, 0), ([2, 3, 4], 1, 65), ([2, 1, 3], None, 65), ([1, 3], None, 65)],
)
def test_a_converted_network_is_named_by_its_tag_unless_its_labels_slipped(labels, moved, code):
    nodes = {str(row): {} for row in range(3)}
    for row, k in enumerate(labels):
        nodes[str(row)] = {"label": str(k), "metadata": {"name": NODES[k - 1], "voxel_value": k}}
    extra = {"extra_name": NODES[0], "extra_voxel_value": moved} if moved else {}
    graph = {"label": "corrleation between 2 parc", "directed": False, "nodes": nodes}
    graph["metadata"] = {"unit": "xyz^3", "desc": "edit me", **extra}
    graph["edges"] = [{"source": "0", "target": "1", "metadata": {"weight": 0.5}}]
    Path("network.json.gz").write_bytes(gzip.compress(json.dumps({"graph": graph}).encode()))
    described = [NETWORK | {"datatype_tags": ["density"]}]
    assert run({"network": "network.json.gz", "_inputs": described}) == code
    assert first_edges() == ({} if code else {("sub-1", "density"): 0.5})


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("is_an_input", [False, True])
@pytest.mark.parametrize("given", ["my people, all.tsv", ["my people, all.tsv"], "not there.tsv"])
def test_the_participants_table_arrives_whole(monkeypatch, given, is_an_input, several):
    usage = {"participants_file": "FILE…" if several else "FILE"}
    options = [each._replace(usage=usage.get(each.field, each.usage)) for each in brainlife.OPTIONS]
    monkeypatch.setattr(brainlife, "OPTIONS", options)
    calls = []
    monkeypatch.setattr(brainlife, "run_level", calls.append)
    Path("my people, all.tsv").touch()
    config = conmats(("1", streamlines(), "count")) | {"target": "age", "participants_file": given}
    config["_inputs"] += [{"keys": ["participants_file"]}] * is_an_input
    run(config)
    name = given if isinstance(given, str) else given[0]
    assert name in [word.removeprefix("--participants-file=") for word in calls[-1]]


def test_main_asks_for_eight_cores_of_one_node_on_pbs_and_on_slurm():
    """Brainlife gives sbatch both kinds of line, and a PBS line's ppn sets its number of tasks."""
    header = re.findall(r"(?m)^#(?:PBS|SBATCH).*", (ROOT / "main").read_text())
    asked = dict(re.findall(r"([a-z-]+)=(\d+)", " ".join(header)))
    assert (asked["nodes"], asked["ppn"], asked["vmem"]) == ("1", "8", "16")
    # Brainlife adapts that line to each cluster. Its edits break SLURM's own --nodes.
    assert [line.split()[0] for line in header] == ["#PBS"]


def test_main_tells_the_image_what_was_granted(tmp_path):
    (tmp_path / "apptainer").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "apptainer").chmod(0o755)
    granted = {"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "16384", "PBS_NUM_PPN": "8"}
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "BIDS_CONN_IMAGE": "image.sif"}
    said = subprocess.check_output([ROOT / "main"], env=environment | granted, text=True)
    assert set(map("=".join, granted.items())) <= set(re.findall(r"--env\n(.*)", said))


def test_an_untagged_matrix_keeps_its_file_s_name_and_is_not_pooled_with_a_tagged_one():
    assert run(conmats(("1", streamlines(), "count"), ("2", streamlines(), ""))) == 0
    assert set(first_edges()) == {("sub-1", "count"), ("sub-2", "correlation")}
