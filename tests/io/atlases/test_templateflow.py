"""TemplateFlow's atlases, against the tables that its package ships."""

import json
import os
import subprocess
import sys
import zipfile

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_conn.io.atlases import known_atlases
from bids_conn.io.atlases.known_atlases import packaged_file
from bids_conn.io.imports.node_rows import Naming, name_nodes

TEMPLATES = ("MNI152NLin2009cAsym", "MNI152NLin6Asym")
# TemplateFlow reads its folder's name once, on import, so this needs a process of its own.
_LOAD = """
import json, sys, requests
from bids_conn.errors import BidsConnError
from bids_conn.io.atlases.loading import load_atlas

def offline(*_, **__):
    raise requests.ConnectionError

def outcome(name, space):
    try:
        return load_atlas(name, space).nodes.to_dict("list")
    except BidsConnError as error:
        return f"{error.exit_code} {error}"

requests.Session.request = offline
print(json.dumps([outcome(*each) for each in json.loads(sys.argv[1])]))
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The package's tables, and in place of some images a voxel for each label."""
    folder = tmp_path_factory.mktemp("templateflow")
    with zipfile.ZipFile(packaged_file("templateflow", "conf/templateflow-skel.zip")) as archive:
        archive.extractall(
            folder, [n for n in archive.namelist() if n.startswith("tpl-MNI152NLin")]
        )
    sizes = {"*-100Parcels*": 100, "*-500Parcels17*": 500, "*HOCPA_*": 48, "*HOSPA_*": 21}
    for pattern, size in sizes.items():
        for path in folder.glob(f"*/{pattern}.nii.gz"):
            labels = np.arange(size + 1, dtype=np.int16).reshape(-1, 1, 1)
            nib.Nifti1Image(labels, np.eye(4)).to_filename(path)
    return folder


def load(home, *atlases):
    environment = {**os.environ, "TEMPLATEFLOW_HOME": str(home), "TEMPLATEFLOW_AUTOUPDATE": "0"}
    command = [sys.executable, "-c", _LOAD, json.dumps(atlases)]
    return json.loads(subprocess.check_output(command, env=environment))


@pytest.mark.parametrize("space", TEMPLATES)
def test_known_atlases_get_their_names(home, space):
    names = ["Schaefer100", "Schaefer100x17", "Schaefer500x17", "HOCPA:th25", "hospa:th50"]
    seven, seventeen, reordered, cortex, deep = load(home, *((name, space) for name in names))
    # As the authors' notice of the change has it.
    assert seven["name"][21:23] == ["7Networks_LH_DorsAttn_PrCv_1", "7Networks_LH_DorsAttn_FEF_1"]
    assert (seven["network"][0], seven["hemisphere"][0], seven["x"][:2]) == ("Vis", "L", [1, 2])
    assert len(set(seventeen["network"])) == 17 and not known_atlases.old_version(seventeen["name"])
    assert known_atlases.old_version(reordered["name"]) == (500, 17)
    assert (len(cortex["name"]), cortex["name"][0]) == (48, "Frontal Pole")
    assert deep["name"][deep["index"].index(4)] == "Left Thalamus"


def test_atlases_that_cannot_be_had(home):
    names = ("Schaefer200", "AAL16", "HOCPAL:th25")
    asked = [*((name, TEMPLATES[0]) for name in names), ("Schaefer100", "T1w")]
    unfetched, mistyped, unnamed, elsewhere = load(home, *asked)
    assert unfetched.startswith("66") and "TEMPLATEFLOW_HOME" in unfetched
    assert mistyped.startswith("64") and "Did you mean 'AAL116'" in mistyped
    assert unnamed.startswith("64") and "Use HOCPA:th25" in unnamed
    assert elsewhere.startswith("64")


@pytest.mark.parametrize("networks", [7, 17])
@pytest.mark.parametrize("parcels", known_atlases.PARCELS)
def test_a_name_is_corrected_only_where_every_parcel_kept_its_place(home, parcels, networks):
    (table,) = home.glob(f"tpl-{TEMPLATES[0]}/*-{parcels}Parcels{networks}Networks_dseg.tsv")
    old = list(pd.read_csv(table, sep="\t")["name"])
    current = known_atlases._names(parcels, networks)[1]

    def homes(names):
        return [name.replace("LimbicA", "Limbic").replace("LimbicB", "Limbic") for name in names]

    pairs = zip(homes(old), homes(current), strict=True)
    is_in_place = all(a.split("_")[:3] == b.split("_")[:3] for a, b in pairs)
    assert known_atlases.corrected(old) == (current if is_in_place else old)
    assert known_atlases.corrected(current) == current


def test_the_current_names_are_those_of_the_authors_file(real_data):
    (table,) = real_data.glob("samples/cifti/atlas-Schaefer*.tsv")
    assert known_atlases.volume_names((100, 17)) == list(pd.read_csv(table, sep="\t")["label"])


def test_a_header_with_the_old_names_fits_the_current_ones():
    old, current = known_atlases._names(100, 7)
    naming = Naming(100, "the atlas", tuple(current), tuple(range(1, 101)))
    names, columns = name_nodes("file", old[::-1], 100, naming)
    assert names == current and list(columns) == list(range(99, -1, -1))
