"""No linear combination of a saved model's arrays singles out one participant's connectome."""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from pgmpy.readwrite import BIFReader

from bids_conn.cli.main import main
from bids_conn.models.bmcp.colour_bayes import safe_names
from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_GROUPS, TWO_SCANS, Description
from bids_conn.models.registry import methods_for, methods_with
from bids_conn.prediction.steps.sequence import geometric_mean, tangent_edges
from bids_conn.runtime.limits import FEWEST_DESCRIBED
from tests.workflows.group.group_study import SmallStudy

#: With far more edges than people, chance explains next to nothing of anyone.
PEOPLE, REGIONS, VOLUMES = 48, 50, 200
OPTIONS = "--permutations 0 --cv 2 --ensemble-size 1 --trees 10 --top-edges 5"


class Case(NamedTuple):
    kind: str
    #: The function that makes someone unusual.
    oddity: Callable
    options: str = ""
    #: All that take this kind of target, unless some are named.
    methods: str = ""


def lone_site(table):
    table.loc[0, "site"] = "lone"


def two_lone_sites(table):
    table.loc[[0, 1], "site"] = "lone", "other"


def lone_category(table):
    table.loc[0, "hand"] = "mixed"


def far_covariate(table):
    table.loc[1, "dose"] = 8.3  # a leverage of about 0.6


def two_far_covariates(table):
    table.loc[1, "dose"] = table.loc[2, "weight"] = 9.3


def extreme_covariate(table):
    table.loc[1, "dose"] = 61.3


def far_score(table):
    table.loc[3, "y"] = 7.3


def exception_to_the_sites(table):
    """Two columns agree but for one person, though no category is rare."""
    table["hand"] = np.where(table["site"] == "a", "L", "R")
    table.loc[0, "hand"] = "R"


def exception_to_the_groups(table):
    """A confound would determine the group but for one person."""
    table["hand"] = np.where(table["y"] == "g0", "L", "R")
    table.loc[0, "hand"] = "R"


def only_control_of_a_site(table):
    table["site"] = np.where(table["y"] == "g0", "a", "b")
    table.loc[0, "site"] = "b"


def all_at_once(table):
    lone_site(table)
    table.loc[4, "hand"], table.loc[7, "dose"] = "mixed", 8.3


COMBAT, TANGENT = "--harmonise combat", "--features tangent"
CASES = [
    Case(TWO_GROUPS, lone_site, COMBAT),
    Case(TWO_GROUPS, two_lone_sites, COMBAT, "svm"),
    Case(TWO_GROUPS, lone_site, f"{COMBAT} --colouring mixture", "bmcp"),
    Case(TWO_GROUPS, lone_category, COMBAT, "svm"),
    Case(TWO_GROUPS, far_covariate, "", "logistic forest"),
    Case(TWO_GROUPS, two_far_covariates, "", "svm"),
    Case(TWO_GROUPS, extreme_covariate, COMBAT, "svm"),
    Case(TWO_GROUPS, extreme_covariate, TANGENT, "svm"),
    Case(TWO_GROUPS, exception_to_the_sites, COMBAT, "svm"),
    Case(TWO_GROUPS, exception_to_the_groups, "", "logistic svm"),
    Case(TWO_GROUPS, only_control_of_a_site, "", "logistic svm"),
    Case(TWO_GROUPS, all_at_once, f"{COMBAT} {TANGENT}", "logistic svm bmcp"),
    Case(SEVERAL_GROUPS, all_at_once, COMBAT),
    Case(SCORE, far_score),
    Case(SCORE, extreme_covariate, "", "ridge"),
    Case(SCORE, all_at_once, f"{COMBAT} {TANGENT}", "ridge cpm"),
    Case(TWO_SCANS, far_covariate),
    Case(TWO_SCANS, extreme_covariate, TANGENT, "logistic svm"),
]


def simulate(root, case, rng):
    """Import a study of noise; return it, and everyone's connectome or change of connectome."""
    sessions = ["pre", "post"] if case.kind == TWO_SCANS else ["pre"]
    ids, rows = [f"sub-{k:02d}" for k in range(PEOPLE)], PEOPLE * len(sessions)
    groups = np.resize(["g0", "g1", "g2"][: 3 if case.kind == SEVERAL_GROUPS else 2], rows)
    table = pd.DataFrame(
        {
            "participant_id": np.repeat(ids, len(sessions)),
            "y": rng.normal(size=rows) if case.kind == SCORE else groups,
            "site": np.repeat(list("abc"), rows // 3),
            "hand": rng.permutation(np.resize(["L", "R"], rows)),
            "dose": rng.normal(size=rows),
            "weight": rng.normal(size=rows),
        }
    )
    case.oddity(table)
    if case.kind == TWO_SCANS:
        table = table.drop(columns=["y", "hand"]).assign(session_id=np.resize(sessions, rows))
    study = SmallStudy(root, table)
    study.save_table()
    series = rng.normal(size=(PEOPLE, len(sessions), VOLUMES, REGIONS))
    if TANGENT in case.options:  # the covariance of pure noise would be shrunk to nothing
        series += rng.normal(size=(*series.shape[:3], 3)) @ rng.normal(size=(3, REGIONS))
    matrices = np.empty((PEOPLE, len(sessions), REGIONS, REGIONS))
    for person, scan in np.ndindex(matrices.shape[:2]):
        np.savetxt(root / "in" / f"{ids[person]}_{sessions[scan]}.txt", series[person, scan])
        matrices[person, scan] = np.corrcoef(series[person, scan].T)
    matrices, pairs = np.concatenate(matrices), np.transpose(np.triu_indices(REGIONS, 1))
    edges = matrices[:, *pairs.T]
    if TANGENT in case.options:
        edges = tangent_edges(matrices, geometric_mean(matrices), pairs)
    imports = ["--timeseries", "sub-{subject}_{session}.txt", "--nprocs", "1"]
    assert main([str(root / "in"), str(root / "out"), "participant", *imports]) == 0
    return study, edges[1::2] - edges[::2] if case.kind == TWO_SCANS else edges


def edge_vectors(path):
    """Return (vectors, edges): all in a model's files that has an entry for each edge."""
    with np.load(path) as saved:
        arrays = dict(saved)
    pairs, vectors = arrays.pop("pairs"), []
    if "references" in arrays:
        arrays["references"] = arrays["references"][:, *pairs.T]
    if "combat.scales" in arrays:  # what the regression found of a site, before it was rescaled
        scales = arrays["combat.scales"]
        arrays["unscaled"] = scales * arrays["confounds.slopes"][-len(scales) :]
    if (exported := path.with_suffix(".bif")).exists():
        network, selected = BIFReader(exported).get_model(), arrays["classifier.selected_"]
        nodes = np.array(json.loads(path.with_suffix(".json").read_text())["Nodes"])
        names = safe_names(map("--".join, nodes[pairs[selected]]))
        tables = np.array([network.get_cpds(name).values.ravel() for name in names])
        arrays["bif"] = np.zeros((len(pairs), tables.shape[1]))
        arrays["bif"][selected] = tables
    for array in arrays.values():
        if len(pairs) in array.shape:
            by_edge = np.moveaxis(array, array.shape.index(len(pairs)), -1)
            vectors += list(by_edge.reshape(-1, len(pairs)))
    return np.nan_to_num(np.array(vectors, dtype=float), posinf=0, neginf=0)


def explained_variance(connectomes, vectors):
    """Return the R² of each person's departure from the mean, regressed on the vectors."""
    terms = vectors[np.ptp(vectors, axis=1) > 0]
    terms = terms - terms.mean(axis=1, keepdims=True)
    terms /= np.linalg.norm(terms, axis=1, keepdims=True)
    own = connectomes - connectomes.mean(axis=0)
    own -= own.mean(axis=1, keepdims=True)
    fitted = terms.T @ np.linalg.lstsq(terms.T, own.T, rcond=1e-10)[0]
    return np.sum(fitted**2, axis=0) / np.sum(own**2, axis=1)


def case_name(case):
    return " ".join(filter(None, [case.kind, case.oddity.__name__, case.options]))


@pytest.fixture
def unfiltered(monkeypatch):
    """Every edge passes the filter, so that the filtered methods save the most that they can."""
    create = Description.create
    monkeypatch.setattr(
        Description, "create", lambda self, options: create(self, {**options, "filter_p": 1})
    )


@pytest.mark.usefixtures("without_figures", "unfiltered")
@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_no_combination_of_a_model_s_arrays_singles_out_a_connectome(tmp_path, case):
    study, connectomes = simulate(tmp_path, case, np.random.default_rng(0))
    methods = case.methods.split() or methods_with(methods_for(case.kind), tests="predictions")
    question = "--target y --site site --confounds hand dose weight"
    if case.kind == TWO_SCANS:
        question = "--within session pre post --confounds dose weight"
    options = f"{OPTIONS} --colouring quantile {case.options} --analysis-name a"
    assert study.run(f"{question} --method {' '.join(methods)} {options}") == 0
    files = list((tmp_path / "out/group/a/models").iterdir())
    assert {path.suffix for path in files} <= {".json", ".npz", ".bif"}
    models = [path for path in files if path.suffix == ".npz"]
    assert len(models) == len(methods)
    for path in models:
        ranked = np.sort(explained_variance(connectomes, edge_vectors(path)))[::-1]
        assert ranked[0] - ranked[1] < 0.1, path.stem
        # Nor may a few hide behind each other. The level itself grows with the covariates.
        assert ranked[0] - ranked[FEWEST_DESCRIBED - 1] < 0.1 + 1 / FEWEST_DESCRIBED, path.stem
