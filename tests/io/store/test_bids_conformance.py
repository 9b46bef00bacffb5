"""The output folder is a BIDS derivative, also in the files that ``.bidsignore`` hides.

BIDS has no matrices or series yet, so the validator also runs with the proposals' rules added.
"""

import json
import shutil
import subprocess

import numpy as np
import pytest
from bidsschematools.schema import load_schema

from bids_conn.io.store.matrices import differences, find_matrices, stored_at, write_matrix
from bids_conn.simulate.study import write_study
from tests.workflows.participant.participant_study import run

needs_validator = pytest.mark.skipif(
    not shutil.which("bids-validator-deno"), reason="needs bids-validator-deno"
)
#: BEP017's, with their types.
REQUIRED = dict.fromkeys(("Directed", "ValidDiagonal", "Weighted"), "boolean")
REQUIRED |= dict.fromkeys(("RelationshipMeasure", "Software"), "string")
RECOMMENDED = {"NonNegative": "boolean", "NodeFiles": "array"}
ENTITIES = "session task acquisition run hemisphere space atlas description"


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    root = tmp_path_factory.mktemp("conformance")
    write_study(root / "in", per_group=1)
    np.savetxt(root / "in/m01_a.txt", np.arange(4) + np.arange(4)[:, None])
    run(root, participant_label=("01",), work_dir=root / "out/.work")
    run(root, matrices=(("fa", "m{subject}_{session}.txt"),))
    assert len({each.kind for each in find_matrices(root / "out")}) == 4
    return root / "out"


def validate(folder, *options):
    """Return the errors, as pairs of a code and a file, and how many files were looked at."""
    command = ["bids-validator-deno", "--format", "json", *options, folder]
    said = json.loads(subprocess.run(command, capture_output=True, timeout=120).stdout)
    errors = [each for each in said["issues"]["issues"] if each["severity"] == "error"]
    return {(e["code"], e.get("location", "")[1:]) for e in errors}, said["summary"]["totalFiles"]


def schema_with_proposals(path):
    schema = json.loads(load_schema().to_json())
    objects, rules = schema["objects"], schema["rules"]
    objects["entities"]["statistic"] = objects["entities"]["description"] | {"name": "stat"}
    rules["entities"].insert(rules["entities"].index("description"), "statistic")
    objects["suffixes"] |= {name: {"value": name} for name in ("relmat", "timeseries")}
    for key, kind in (REQUIRED | RECOMMENDED).items():
        objects["metadata"][key] = {"name": key, "type": kind}
    entities = dict.fromkeys(ENTITIES.split(), "optional")
    rules["files"]["deriv"]["tables"]["regional"] = {
        "suffixes": ["relmat", "timeseries", "bold"],
        "extensions": [".tsv", ".json"],
        "datatypes": ["anat", "dwi", "func"],
        "entities": entities | dict.fromkeys(("subject", "statistic"), "required"),
    }
    fields = dict.fromkeys(REQUIRED, "required") | dict.fromkeys(RECOMMENDED, "recommended")
    # The validator requires nothing of a derivative unless the rule names derivatives.
    derivative = 'dataset.dataset_description.DatasetType == "derivative"'
    relmat = {"selectors": [derivative, 'suffix == "relmat"'], "fields": fields}
    rules["sidecars"]["derivatives"]["relmat"] = {"Relmat": relmat}
    path.write_text(json.dumps(schema))
    return path.as_uri()


@needs_validator
def test_the_folder_passes_as_it_is(output):
    assert validate(output)[0] == set()


@needs_validator
def test_the_hidden_files_pass_and_planted_faults_do_not(output, tmp_path):
    folder = shutil.copytree(output, tmp_path / "out")
    ignored = (folder / ".bidsignore").read_text().split()
    (folder / ".bidsignore").write_text("\n".join(n for n in ignored if not n.startswith("*_")))
    sound = next(each for each in find_matrices(folder) if each.connectome == "dwi")

    def plant(name, **changes):
        path = sound.path.with_name(f"{name}_relmat.tsv")
        shutil.copy(sound.path, path)
        sidecar = {k: v for k, v in (sound.sidecar | changes).items() if v is not None}
        path.with_suffix(".json").write_text(json.dumps(sidecar))
        return path.relative_to(folder).with_suffix("").as_posix()

    planted = {
        ("FILENAME_MISMATCH", plant("sub-01_stat-a_atlas-A")),
        ("INVALID_ENTITY_LABEL", plant("sub-01_atlas-A_stat-b%")),
        ("INVALID_LOCATION", plant("sub-02_atlas-A_stat-c")),
        ("SIDECAR_KEY_REQUIRED", plant("sub-01_atlas-A_stat-d", Directed=None)),
        ("JSON_SCHEMA_VALIDATION_ERROR", plant("sub-01_atlas-A_stat-e", Weighted="yes")),
    }
    errors, seen = validate(folder, "--schema", schema_with_proposals(tmp_path / "schema.json"))
    assert {(code, name.rpartition(".")[0]) for code, name in errors} == planted
    data = [path for path in folder.glob("sub-*/**/*.*") if path.parent.name != "figures"]
    assert seen > len(data) > 20


def test_sidecars_say_what_each_matrix_is(output):
    matrices = {each.connectome: each.sidecar for each in find_matrices(output)}
    keys = ("RelationshipMeasure", "Weighted", "Directed", "ValidDiagonal", "NonNegative")
    expected = {
        "func": ["Pearson correlation", True, False, True, False],
        "dwi": ["streamline count", True, False, False, True],
        "lh-thickness": ["absolute difference in thickness", True, False, False, True],
        "fa": ["fa", True, False, False, True],
    }
    assert {name: [matrices[name][key] for key in keys] for name in expected} == expected
    assert "NodeFiles" not in matrices.pop("fa")  # nothing names its nodes
    for sidecar in matrices.values():
        (uri,) = sidecar["NodeFiles"]
        assert sidecar["Atlas"] in uri and (output / uri.removeprefix("bids::")).is_file()


def test_the_proposal_s_keys_keep_no_matrices_apart(tmp_path):
    def stored(subject, matrix):
        entities = {"sub": subject, "atlas": "A", "stat": "net"}
        facts = {"connectome": "net", "kind": "weights", "sources": [tmp_path / "source"]}
        return stored_at(write_matrix(tmp_path, "func", entities, "abc", matrix, **facts)[0])

    binary, signed = stored("1", 1 - np.eye(3)), stored("2", np.eye(3) - 0.5)
    assert [each.sidecar["Weighted"] for each in (binary, signed)] == [False, True]
    older = {key: signed.sidecar[key] for key in ("Connectome", "Kind", "Atlas")}
    signed.path.with_suffix(".json").write_text(json.dumps(older))
    for other in (signed, stored_at(signed.path)):
        assert list(differences(binary.recipe, other.recipe)) == []
