"""False discoveries among edges, false pairs of networks, and the coverage of edges' intervals.

Each study has 100 rows of real connectomes and goes through the default adjustment. Where something
is planted, it is in half the edges of three pairs of networks, so the other pairs stay null.
"""

from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd

from benchmarks.calibration import PARTICIPANTS, default_design
from benchmarks.common import abide, aomic_areas, barcelona_fa, print_table, read_cell_options
from benchmarks.simulations.scenarios import OWN_PART, Cohort, Scenario, SimulatedStudy, draw_study
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.association.effects import effect_sizes
from bids_conn.association.networks import NetworkPairs
from bids_conn.connectomes.matrices import COMMON_TOTAL
from bids_conn.data.design import Design, within_people
from bids_conn.data.features import Features
from bids_conn.io.atlases.known_atlases import aal_regions
from bids_conn.models.description import SCORE, SEVERAL_GROUPS, TWO_GROUPS, TWO_SCANS
from bids_conn.models.edge_tests.estimators import Edgewise
from bids_conn.resampling.pvalues import ALPHA

#: In standard deviations: Cohen's d of the last group, dz, or the slope.
EFFECTS = {TWO_GROUPS: 0.7, SCORE: 0.35, SEVERAL_GROUPS: 1.0, TWO_SCANS: 0.5}


class Cell(NamedTuple):
    """A scenario, and what its edges are: ``correlations``, ``counts``, ``FA`` or ``areas``."""

    scenario: Scenario
    edges: str = "correlations"


CELLS = {
    "random": Cell(Scenario()),
    "4:1": Cell(Scenario(share=0.2)),
    "motion": Cell(Scenario("motion")),
    "sites": Cell(Scenario("site")),
    "siblings": Cell(Scenario("family")),
    "discordant pairs": Cell(Scenario("motion in pairs")),
    "counts": Cell(Scenario(), "counts"),
    "counts, 4:1": Cell(Scenario(share=0.2), "counts"),
    "counts, sites": Cell(Scenario("site"), "counts"),
    "counts, siblings": Cell(Scenario("family"), "counts"),
    "FA, 4:1": Cell(Scenario(share=0.2), "FA"),
    **{
        f"{name}, {label}": Cell(Scenario(cause, kind=kind), edges)
        for name, kind in {"score": SCORE, "three": SEVERAL_GROUPS, "within": TWO_SCANS}.items()
        for label, cause, edges in [
            ("sites", "site", "correlations"),
            ("siblings", "family", "correlations"),
            ("counts", "random", "counts"),
        ]
    },
    "areas, head size": Cell(Scenario("head size"), "areas"),
}


def draw(
    cohort: Cohort, cell: Cell, is_planted: bool, size: int, rng: np.random.Generator
) -> tuple[SimulatedStudy, NetworkPairs]:
    """Draw a study on ``size`` random nodes. Its ``shift`` is in standard deviations."""
    n_nodes = round((1 + np.sqrt(1 + 8 * cohort.values.shape[1])) / 2)
    nodes = np.sort(rng.choice(n_nodes, min(size, n_nodes), replace=False))
    values = cohort.values[:, np.isin(np.triu_indices(n_nodes, 1), nodes).all(axis=0)]
    # Nodes of another atlas borrow AAL's networks, which need only be some grouping.
    pairs = np.column_stack(np.triu_indices(len(nodes), 1))
    networks = NetworkPairs.create(aal_regions()["network"].iloc[nodes], pairs)
    assert networks
    study = draw_study(cohort._replace(values=values), cell.scenario, PARTICIPANTS, rng)
    signs = np.zeros(len(networks.sizes))
    signs[rng.choice(len(signs), 3 if is_planted else 0, replace=False)] = rng.choice([-1, 1])
    shift = EFFECTS[study.kind] * signs[networks.of_edge] * (rng.random(len(pairs)) < 0.5)
    dose = study.labels if study.kind == SCORE else study.labels == study.labels.max()
    unit = values.std(axis=0) * (OWN_PART * np.sqrt(2) if study.kind == TWO_SCANS else 1)
    shifted = study.values + np.outer(dose, shift * unit)
    if cell.edges == "FA":  # an absent connection stays absent
        shifted = np.where(np.abs(study.values) < 1e-9, 0, shifted)
    elif cell.edges == "counts":  # the median edge is absent in two people of three
        standard = (shifted - values.mean(axis=0)) / values.std(axis=0)
        counts = rng.poisson(np.exp(rng.normal(-1.2, 2.5, len(pairs)) + standard))
        shifted = np.log1p(counts * COMMON_TOTAL / counts.sum(axis=1).mean())
    shifted = within_people(shifted, study.people)
    return study._replace(values=shifted, shift=shift), networks


def measure(
    cohort: Cohort, name: str, is_planted: bool, number: int, size: int, permutations: int
) -> dict[str, float]:
    """Return one study's errors and discoveries."""
    rng = np.random.default_rng([list(CELLS).index(name), is_planted, number])
    study, networks = draw(cohort, CELLS[name], is_planted, size, rng)
    design = default_design(study)
    analysis = Analysis(Features(study.values), Edgewise(), networks=networks)
    (result,) = Engine(design, permutations, number).evaluate([analysis])
    edges, is_true, varies = result.edges, study.shift != 0, np.ptp(study.values, axis=0) > 0
    likely, small = edges["q_fdr"] <= ALPHA, edges["p_uncorrected"] <= 0.01
    is_dense = np.mean(study.values == 0, axis=0) < 0.5
    found = result.networks["p_fwer"] <= ALPHA
    in_pair = np.tile(networks.sums(is_true[None])[0] > 0, 2)
    false_pair = (found & ~in_pair).any()
    return {
        "false share": (likely & ~is_true).sum() / max(likely.sum(), 1),
        "likely": (likely & is_true).sum(),
        "findings": ((edges["p_fwer"] <= ALPHA) & is_true).sum(),
        "p, dense": small[~is_true & is_dense].mean(),
        "p, sparse": small[~is_true & ~is_dense & varies].mean(),
        "false pair": false_pair,
        "true pair": (found & in_pair).any(),
        "false edge or pair": false_pair or (edges["p_fwer"] <= ALPHA)[~is_true].any(),
        **_coverage(study, design, CELLS[name], varies),
    }


def _coverage(
    study: SimulatedStudy, design: Design, cell: Cell, varies: np.ndarray
) -> dict[str, float]:
    """A planted effect's true size is known where nothing bends it or is adjusted for."""
    effects, shift = effect_sizes(design, study.values, with_limits=True), study.shift
    low, high = effects["effect_low"], effects["effect_high"]
    explained = shift**2 * np.var(study.labels == study.labels.max())
    truth = {SCORE: shift / np.sqrt(1 + shift**2), SEVERAL_GROUPS: explained / (1 + explained)}
    truth = truth.get(study.kind, shift)
    covered = pd.Series((low <= truth) & (truth <= high))
    is_known = cell.edges == "correlations" and cell.scenario.cause in ("random", "family")
    return {
        "covered, null": covered[(shift == 0) & varies].mean(),
        "covered, planted": covered[shift != 0].mean() if is_known else np.nan,
    }


def run(
    cohort: Cohort, name: str, is_planted: bool, studies: range, size: int, permutations: int
) -> pd.DataFrame:
    """Return one row a study."""
    calls = (
        joblib.delayed(measure)(cohort, name, is_planted, number, size, permutations)
        for number in studies
    )
    return pd.DataFrame(joblib.Parallel()(calls), dtype=float)


def main() -> None:
    options = read_cell_options(__doc__, CELLS)
    values, people = abide()
    resting = Cohort.of_table(values, people)
    others = {
        edges: Cohort(own, np.ones(len(own)), np.zeros(len(own), dtype=int), sizes)
        for edges, (own, sizes) in {"FA": (barcelona_fa(), None), "areas": aomic_areas()}.items()
    }
    studies, rows = options.studies, []
    for name in options.cells:
        cohort = others.get(CELLS[name].edges, resting)
        # Welch's F costs some thirty times as much as t.
        effort = (58, 199) if CELLS[name].scenario.kind == SEVERAL_GROUPS else (116, 1000)
        with joblib.parallel_config(n_jobs=options.nprocs):
            null, planted = (run(cohort, name, each, studies, *effort) for each in (False, True))
        row = {
            "cell": name,
            "false share, planted": planted["false share"].mean(),
            "its standard error": planted["false share"].sem(),
            **{f"{key}, null": null[key].mean() for key in ("false share", "false pair")},
            "false pair, planted": planted["false pair"].mean(),
            **null[["false edge or pair", "p, dense", "p, sparse", "covered, null"]].mean(),
            **planted[["covered, planted", "findings", "likely", "true pair"]].mean(),
        }
        rows.append(row)
    print_table(list(rows[0]), [list(row.values()) for row in rows])


if __name__ == "__main__":
    main()
