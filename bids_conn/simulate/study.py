"""A small study with known effects: of groups, genotypes, a score, two visits and a trial."""

from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_conn.io.atlases.loading import load_atlas
from bids_conn.io.files import write_json
from bids_conn.io.freesurfer.cortical_atlases import region_names
from bids_conn.io.tables.tsv import format_numbers, write_table
from bids_conn.runtime.folders import write_bytes
from bids_conn.simulate.datasets import write_fmriprep, write_freesurfer, write_qsirecon

#: Functional connections that are stronger in patients.
FUNCTIONAL = (
    ("Cingulum_Ant_L", "Precuneus_R"),
    ("Cingulum_Ant_R", "Insula_R"),
    ("Hippocampus_L", "Frontal_Mid_L"),
)
#: Connections with fewer streamlines in patients; the first is also a functional one.
STRUCTURAL = (("Cingulum_Ant_L", "Precuneus_R"), ("Hippocampus_L", "Thalamus_L"))
#: A region of the left hemisphere that is thinner in patients, which changes all its edges.
THINNER = "entorhinal"

#: Functional connections that follow the memory score, that are stronger in one genotype, and that
#: are stronger after a training.
WITH_MEMORY = (
    ("Frontal_Sup_L", "Angular_L"),
    ("Frontal_Sup_R", "Angular_R"),
    ("Caudate_L", "Temporal_Mid_L"),
)
WITH_GENOTYPE = (("Amygdala_L", "Rectus_L"), ("Amygdala_R", "Rectus_R"))
TRAINED = (("Precentral_L", "Cerebelum_6_R"), ("Supp_Motor_Area_L", "Putamen_L"))
#: Those that grow stronger with each visit in the active arm of a trial.
TREATED = (("Cingulum_Ant_L", "Amygdala_L"), ("Frontal_Mid_R", "Parietal_Inf_R"))

#: Each visit of the trial: its month, the treatment's coupling, and who is expected to attend.
_TRIAL = {"baseline": (0, 0.0, 1.0), "month3": (3, 0.35, 0.85), "month6": (6, 0.6, 0.7)}
_GENOTYPES = ("AA", "AG", "GG")
_VOLUMES = 120
#: Each view's mean over regions, its spread between regions and its spread between people.
_VIEWS = {
    "thickness": (2.5, 0.25, 0.1),
    "sulc": (0.0, 2.0, 0.5),
    "curv": (0.0, 0.03, 0.01),
    "maxcurv": (0.0, 0.06, 0.02),
}


Couplings = dict[tuple[str, str], float]


class _Brain(NamedTuple):
    """What all participants share."""

    names: list[str]
    #: (nodes, networks): how strongly each region follows each network's signal.
    loadings: np.ndarray
    #: (nodes, nodes) expected streamlines.
    streamlines: np.ndarray


def write_study(folder: Path, per_group: int = 24, seed: int = 0) -> None:
    """Write a BIDS dataset with fMRIPrep, QSIRecon and FreeSurfer derivatives."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "participant_id": [f"sub-{k:02d}" for k in range(1, 2 * per_group + 1)],
            "diagnosis": ["control", "patient"] * per_group,
            "age": rng.integers(20, 60, 2 * per_group),
            "sex": rng.choice(["F", "M"], 2 * per_group),
        }
    )
    # A stream of its own, so that what it draws can change without changing the rest.
    extra = np.random.default_rng([seed, 1])
    people["memory"] = extra.normal(100, 15, len(people)).round().astype(int)
    people["genotype"] = np.resize(np.repeat(_GENOTYPES, 2), len(people))
    ill = dict(zip(people["participant_id"], people["diagnosis"] == "patient", strict=True))
    description = {"Name": "Simulated study", "BIDSVersion": "1.11.0", "Simulated": True}
    write_json(folder / "dataset_description.json", description)
    write_table(folder / "participants.tsv", people)
    write_json(folder / "participants.json", {"memory": {"Units": "points"}})
    brain, derivatives = _common_brain(rng), folder / "derivatives"
    couplings = {row.participant_id: _couplings(row) for row in people.itertuples()}
    series = {name: _series(brain, own, rng) for name, own in couplings.items()}
    _write_visits(folder / "sourcedata", brain, couplings, extra)
    _write_trial(folder / "sourcedata", brain, people, np.random.default_rng([seed, 2]))
    write_fmriprep(derivatives / "fmriprep", series, rng)
    counts = {name: _counts(brain, patient, rng) for name, patient in ill.items()}
    write_qsirecon(derivatives / "qsirecon", counts)
    write_freesurfer(derivatives / "fmriprep" / "sourcedata" / "freesurfer", _cortices(ill, rng))


def _common_brain(rng: np.random.Generator) -> _Brain:
    nodes = load_atlas("AAL116").nodes
    names, places = list(nodes["name"]), nodes[["x", "y", "z"]].to_numpy()
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    streamlines = 3000 * np.exp(-distances / 12)
    for pair in STRUCTURAL:
        a, b = map(names.index, pair)
        streamlines[a, b] = streamlines[b, a] = 400
    return _Brain(names, 0.6 * pd.get_dummies(nodes["network"]).to_numpy(float), streamlines)


def _couplings(person: Any) -> Couplings:
    """Return the correlation of each planted pair's own signals."""
    memory = float(np.clip(0.3 + (person.memory - 100) / 60, -0.9, 0.9))
    return (
        dict.fromkeys(FUNCTIONAL if person.diagnosis == "patient" else (), 0.6)
        | dict.fromkeys(WITH_MEMORY, memory)
        | dict.fromkeys(WITH_GENOTYPE, 0.4 * _GENOTYPES.index(person.genotype))
    )


def _write_visits(
    folder: Path, brain: _Brain, couplings: dict[str, Couplings], rng: np.random.Generator
) -> None:
    """Write denoised series from before and after a training, and each visit's head motion."""
    visits = {"pre": {}, "post": dict.fromkeys(TRAINED, 0.5)}
    for (name, own), (label, trained) in product(couplings.items(), visits.items()):
        series = _series(brain, own | trained, rng).round(3)
        text = format_numbers(brain.names, series, labelled=False)
        write_bytes(folder / "series" / f"{name}_ses-{label}.tsv", text)
    table = pd.DataFrame(product(couplings, visits), columns=["participant_id", "session_id"])
    motion = rng.lognormal(-2, 0.3, len(table)).round(3)
    write_table(folder / "visits.tsv", table.assign(mean_fd=motion))


def _write_trial(
    folder: Path, brain: _Brain, people: pd.DataFrame, rng: np.random.Generator
) -> None:
    """Write denoised series from two arms at three visits, of which some people miss the later."""
    rows = []
    for number, (name, age) in enumerate(zip(people["participant_id"], people["age"], strict=True)):
        arm, reluctance = ("sham", "active")[number // 2 % 2], rng.random()
        own = brain._replace(loadings=brain.loadings + rng.normal(0, 0.12, brain.loadings.shape))
        for label, (month, coupling, attending) in _TRIAL.items():
            if reluctance < attending:
                series = _series(own, dict.fromkeys(TREATED, coupling * (arm == "active")), rng)
                text = format_numbers(brain.names, series.round(3), labelled=False)
                write_bytes(folder / "trial" / f"{name}_ses-{label}.tsv", text)
                rows.append((name, label, arm, age, month, round(rng.lognormal(-2, 0.3), 3)))
    columns = ["participant_id", "session_id", "arm", "age", "month", "mean_fd"]
    write_table(folder / "trial.tsv", pd.DataFrame(rows, columns=columns))


def _series(brain: _Brain, couplings: Couplings, rng: np.random.Generator) -> np.ndarray:
    n_nodes, n_networks = brain.loadings.shape
    own = rng.standard_normal((_VOLUMES, n_nodes))
    for pair, r in couplings.items():
        a, b = map(brain.names.index, pair)
        own[:, b] = r * own[:, a] + np.sqrt(1 - r**2) * own[:, b]
    series = own + rng.standard_normal((_VOLUMES, n_networks)) @ brain.loadings.T
    return series / series.std(axis=0)


def _counts(brain: _Brain, patient: bool, rng: np.random.Generator) -> np.ndarray:
    expected = brain.streamlines * rng.lognormal(0, 0.3, brain.streamlines.shape)
    for pair in STRUCTURAL if patient else ():
        expected[tuple(sorted(map(brain.names.index, pair)))] *= 0.25
    upper = np.triu(rng.poisson(expected), 1)
    return upper + upper.T


def _cortices(
    ill: dict[str, bool], rng: np.random.Generator
) -> dict[str, dict[str, dict[str, np.ndarray]]]:
    regions = region_names("aparc")
    thinner = np.array(regions) == THINNER
    usual = {view: rng.normal(mean, sd, len(regions)) for view, (mean, sd, _) in _VIEWS.items()}
    usual["thickness"][thinner] = 3.4
    cortices = {}
    for name, patient in ill.items():
        cortices[name] = {
            hemisphere: {view: rng.normal(usual[view], _VIEWS[view][2]) for view in _VIEWS}
            for hemisphere in ("lh", "rh")
        }
        if patient:
            cortices[name]["lh"]["thickness"][thinner] -= 0.25
    return cortices
