"""Error rates and power of ``--model``, with Freedman-Lane permutation of the same model beside it.

Each study is read by the group level itself, which adds its covariates and terms. It is then tested
twice: as it is, and with the tested term planted in some edges.
"""

import logging
import math
from collections.abc import Sequence
from functools import cache

import joblib
import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from scipy.stats import binom, zscore

from benchmarks.common import abide, abide_in_thirds, barcelona_fa, print_table, read_cell_options
from benchmarks.simulations.linear_models import Cell, Study, draw_study, planted_pattern
from bids_conn.analysis.corrections import Result, correct_contrasts
from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.analysis.study.loading import load_study, outline_study
from bids_conn.association.effects import effect_sizes
from bids_conn.association.estimates import Combination, TermEstimates
from bids_conn.association.networks import NetworkPairs
from bids_conn.data.features import Features
from bids_conn.data.linear_model import LinearModel, unit_basis
from bids_conn.errors import BidsConnError
from bids_conn.models.edge_tests.estimators import Edgewise, NetworkBasedStatistic
from bids_conn.prediction.steps.sequence import steps_for
from bids_conn.resampling.pvalues import ALPHA
from bids_conn.settings import StudySettings

RESAMPLES, NETWORKS, PLANTED = 199, 4, 10
_AGE, _TRIAL = "group*age", "group*session"
#: H: the smallest group has twice the spread. S: skewed values.
CELLS = {
    "group × age, 20 and 20": Cell(_AGE, (20, 20)),
    "group × age, 15 and 45, H": Cell(_AGE, (15, 45), spread=2, effect=1.5),
    "group × age, 75 and 225, HS": Cell(_AGE, (75, 225), spread=2, source="skewed", effect=0.8),
    "three groups × age, H": Cell(_AGE, (15, 20, 25), spread=2, effect=1.2),
    "group × time, up to 6 scans, dropouts": Cell(
        "group*months", (25, 25), 6, "dropout", effect=0.6
    ),
    "four conditions, 20 people": Cell("session", (20,), 4, effect=0.8),
    "group × three conditions, H": Cell(_TRIAL, (15, 30), 3, spread=2, source="thirds", effect=1.6),
    "motion": Cell(_AGE, (50, 50), hazard="motion", effect=0.7),
    "site": Cell(_AGE, (50, 50), hazard="site"),
    "site, in a trial": Cell(_TRIAL, (30, 30), 3, "site", source="thirds", effect=1.5),
    "families": Cell(_AGE, (50, 50), hazard="families", effect=0.8),
    "sparse counts": Cell(_AGE, (30, 70), source="counts", effect=0.8),
    "sparse FA": Cell(_AGE, (30, 70), source="fa", effect=0.8),
    "curved age": Cell(_AGE, (50, 50), hazard="curved age"),
    "skewed age, H": Cell(_AGE, (20, 60), hazard="skewed age", spread=2, effect=1.5),
    "dropout by the last visit": Cell(
        _TRIAL, (40, 40), 3, "dropout by the last visit", source="thirds"
    ),
    "the same, 300 people": Cell(
        _TRIAL, (150, 150), 3, "dropout by the last visit", source="thirds", effect=0.5
    ),
    "dropout by trait, 300 people": Cell(
        _TRIAL, (150, 150), 3, "dropout by trait", source="thirds", effect=0.5
    ),
    "the same, change in everyone": Cell(
        "session", (150,), 3, "dropout by trait", source="thirds", effect=0.4
    ),
    "score × age, 48 people": Cell("score*age", (48,)),
    "the same, 6,670 normal edges": Cell("score*age", (48,), source="normal", edges=6670),
    "trial, 6,670 normal edges, H": Cell(_TRIAL, (10, 20), 3, "dropout", 2, "normal", 3, 6670),
    "group × spline of age, H": Cell("group*ns(age,3)", (25, 50), spread=2, effect=1.3),
    "a lower term, H": Cell(
        _TRIAL, (15, 30), 3, "dropout", 2, "thirds", 1.5, options={"test": ("group",)}
    ),
    "three terms, H": Cell(
        _AGE, (15, 45), spread=2, effect=1.5, options={"test": ("group:age", "group", "age")}
    ),
    "two complete scans": Cell("session", (20,), 2, effect=0.9),
    "one column, motion": Cell("group + age", (30, 50), hazard="motion"),
    "group × age, 5 and 5": Cell(_AGE, (5, 5), effect=4),
    "group × age, 5 and 40, H": Cell(_AGE, (5, 40), spread=2, effect=4),
    "group × age, 8 and 40, H": Cell(_AGE, (8, 40), spread=2, effect=3),
    "trial, 5 and 20, H": Cell(_TRIAL, (5, 20), 3, spread=2, source="thirds", effect=4),
    "three visits, 6 people": Cell("session", (6,), 3, source="thirds", effect=4),
    "3 edges, H": Cell(_AGE, (15, 45), spread=2, edges=3, effect=1.5),
    "10 edges, H": Cell(_AGE, (15, 45), spread=2, edges=10, effect=1.5),
    "45 edges, H": Cell(_AGE, (15, 45), spread=2, edges=45, effect=1.5),
}
COLUMNS = {
    "edges": "FWE",
    "networks": "networks",
    "nbs": "NBS",
    "overall": "overall",
    "any discovery": "FDR, no effect",
    "freedman-lane": "Freedman-Lane",
    "false edge": "FWE, planted",
    "false contrast": "contrasts",
    "false share": "FDR",
    "covered": "estimate covered",
    "size covered": "size covered",
    "power": "power",
    "freedman-lane power": "its power",
    "refused": "refused",
}


@cache
def cohort(source: str) -> np.ndarray:
    """Return standardised (people, scans, edges) values."""
    if source == "thirds":
        values = abide_in_thirds()
    elif source == "normal":  # independent edges put the threshold far into the tail
        values = np.random.default_rng(0).normal(size=(600, 1, 6670))
    elif source in ("fa", "counts"):
        values = barcelona_fa()[:, None]
        if source == "counts":  # a few streamlines where there is a tract, on the scale analysed
            rng = np.random.default_rng(0)
            values = np.log1p(rng.poisson(values * rng.lognormal(0, 1.5, values.shape[2])))
    else:
        values = abide()[0][:, None]
        values = np.exp(0.7 * zscore(values)) if source == "skewed" else values
    spreads = values.std(axis=(0, 1))
    return ((values - values.mean(axis=(0, 1))) / np.where(spreads > 0, spreads, 1)).astype(
        np.float32
    )


def draw(source: np.ndarray, cell: Cell, rng: np.random.Generator) -> Study:
    """Draw a study on some random nodes."""
    size, total = (math.ceil(math.sqrt(2 * edges)) for edges in (cell.edges, source.shape[2]))
    nodes = rng.choice(total, size, replace=False)
    chosen = np.isin(np.triu_indices(total, 1), nodes).all(axis=0)
    return draw_study(source[:, :, chosen].astype(float), cell, rng)


def read_design(study: Study, cell: Cell) -> LinearModel:
    """Return the design that the group level makes of the table. No edge plays a part in that."""
    stand_ins = np.array([squareform(row) for row in study.values[:, :3] + 100])
    dataset = Dataset.from_arrays({"net": stand_ins}, study.table)
    settings = StudySettings(model=cell.formula, **cell.options or {})
    logging.disable(logging.WARNING)
    try:
        return load_study(outline_study(dataset, settings)).design
    finally:
        logging.disable(logging.NOTSET)


def evaluate(
    engine: Engine, values: np.ndarray, with_nbs: bool
) -> tuple[list[Analysis], list[Result]]:
    """Test each term edge by edge, and then by components."""
    size = math.ceil(math.sqrt(2 * values.shape[1]))
    pairs = np.column_stack(np.triu_indices(size, 1))
    networks = NetworkPairs.create(np.arange(size) * NETWORKS // size, pairs)
    methods = [Edgewise(), NetworkBasedStatistic(2.5)][: 1 + with_nbs]
    features = Features(values, pairs=pairs)
    analyses = [
        Analysis(features, method, steps=steps_for(), networks=networks, term=term)
        for method in methods
        for term in engine.design.tested
    ]
    single = len(engine.design.tested)
    return analyses, engine.evaluate(analyses[:single]) + (
        engine.evaluate(analyses[single:]) if with_nbs else []
    )


def freedman_lane(design: LinearModel, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Tell which edges have a corrected p of at most 0.05, by the F of the first tested term.

    For a term within people, each gets an intercept and residuals move among their own scans.
    """
    own, people = design.columns_of(design.tested[0]), np.eye(design.n_people)[design.owners]
    tested, nuisance = design.matrix[:, own], design.matrix[:, ~own]
    is_within = not np.allclose(people @ np.linalg.pinv(people) @ tested, tested)
    basis = unit_basis(np.hstack([nuisance, people]) if is_within else nuisance)
    axes = unit_basis(tested - basis @ (basis.T @ tested))
    residuals = (values - basis @ (basis.T @ values)).astype(np.float32)
    residuals /= np.maximum(np.linalg.norm(residuals, axis=0), 1e-6)
    if is_within:  # the people's intercepts stay zero
        centred = nuisance - people @ np.linalg.pinv(people) @ nuisance
        basis = unit_basis(centred * (np.abs(centred).max(axis=0) > 1e-9))
    orders = np.argsort(is_within * design.owners + rng.random((1 + RESAMPLES, len(values))))
    orders[0] = np.arange(len(values))
    fits = (np.hstack([axes, basis]).astype(np.float32)[orders].mT @ residuals) ** 2
    f = fits[:, : axes.shape[1]].sum(axis=1) / np.maximum(1 - fits.sum(axis=1), 1e-9)
    return np.sum(f.max(axis=1)[:, None] >= f[0], axis=0) <= ALPHA * len(f)


def under_no_effect(engine: Engine, study: Study, rng: np.random.Generator) -> dict[str, float]:
    """Return which tests find anything."""
    results, terms = evaluate(engine, study.values, with_nbs=True)[1], len(engine.design.tested)
    found = {name: p <= ALPHA for name, p in results[0].overall.items()}
    return found | {
        "nbs": results[-1].overall["edges"] <= ALPHA,
        "any discovery": any((own.edges["q_fdr"] <= ALPHA).any() for own in results[:terms]),
        "freedman-lane": freedman_lane(engine.design, study.values, rng).any(),
    }


def with_an_effect(
    engine: Engine, study: Study, cell: Cell, rng: np.random.Generator
) -> dict[str, float]:
    """Return what the first tested term finds, and whether its intervals hold the truth."""
    varies = np.ptp(study.values, axis=0) > 0
    # An absent connection cannot grow in proportion to anything.
    is_present = np.mean(study.values == study.values.min(axis=0), axis=0) < 0.5
    is_planted = np.zeros(cell.edges, dtype=bool)
    is_planted[
        rng.choice(np.flatnonzero(is_present), min(PLANTED, cell.edges // 3), replace=False)
    ] = True
    shift = np.outer(
        planted_pattern(study.table, engine.design.tested[0]), cell.effect * is_planted
    )
    values = study.values + shift
    (analysis, *_), (result, *_) = evaluate(engine, values, with_nbs=False)
    model, (found, listed) = (
        engine.tested_design(analysis),
        (result.edges[["p_fwer", "q_fdr"]] <= ALPHA).to_numpy().T,
    )
    estimates = TermEstimates(model)
    own = model.columns_of(model.tested[0])
    pairs = estimates.contrasts() or [Combination({}, row) for row in np.eye(len(own))[own]]
    table, truth = (estimates.estimate(own[:, varies], pairs) for own in (values, shift))
    figures = {
        "false edge": (found & ~is_planted).any(),
        "false share": (listed & ~is_planted).sum() / max(listed.sum(), 1),
        "power": found[is_planted].mean(),
        "freedman-lane power": freedman_lane(engine.design, values, rng)[is_planted].mean(),
        "size covered": _covers_size(model, study, shift, is_planted),
        "covered": truth["estimate"].between(table["ci_low"], table["ci_high"]).mean(),
    }
    if estimates.contrasts() and (freedom := model.axes.shape[1]) > 1:
        p = correct_contrasts(table["z"].to_numpy(), freedom, result.families["edges"])
        is_claimed = (p <= ALPHA) & found[varies][table.index]
        figures["false contrast"] = (is_claimed & (truth["estimate"].abs() < 1e-8)).any()
    return figures


def _covers_size(
    model: LinearModel, study: Study, shift: np.ndarray, is_planted: np.ndarray
) -> float:
    """Return the share of the planted edges whose effect size's interval holds the true one."""
    basis, errors = np.hstack([model.null_basis, model.axes]), []
    for _ in range(10):
        whitened = model.whiten(study.redraw()[:, is_planted])
        errors.append(np.sum((whitened - basis @ (basis.T @ whitened)) ** 2, axis=0))
    error = np.mean(errors, axis=0) * len(basis) / (len(basis) - basis.shape[1])
    explained = np.sum((model.axes.T @ model.whiten(shift[:, is_planted])) ** 2, axis=0)
    truth = explained / (explained + error)
    sizes = effect_sizes(model, (study.values + shift)[:, is_planted], with_limits=True)
    truth = pd.Series(truth if model.has_joint_test else np.sqrt(truth))
    return truth.between(sizes["effect_low"], sizes["effect_high"]).mean()


def measure(source: np.ndarray, name: str, numbers: Sequence[int]) -> list[dict[str, float]]:
    """Return the figures of some studies of one cell."""
    rows = []
    for number in numbers:
        cell, rng = CELLS[name], np.random.default_rng([*name.encode(), number])
        study = draw(source, cell, rng)
        try:
            engine = Engine(read_design(study, cell), RESAMPLES, number)
            figures = under_no_effect(engine, study, rng) | with_an_effect(engine, study, cell, rng)
        except BidsConnError:
            figures = {}
        rows.append(figures | {"refused": not figures})
    return rows


def main() -> None:
    options = read_cell_options(__doc__, CELLS)
    count = len(options.studies)
    print(
        f"{count} studies a cell; a rate up to {binom.ppf(0.975, count, ALPHA) / count:.3f} is "
        "compatible with 0.05."
    )

    def row(name: str) -> list[str]:
        parts = np.array_split(options.studies, options.nprocs)
        calls = (joblib.delayed(measure)(cohort(CELLS[name].source), name, part) for part in parts)
        table = pd.DataFrame(
            [own for part in joblib.Parallel(options.nprocs)(calls) for own in part]
        )
        means = table.reindex(columns=list(COLUMNS)).astype(float).mean()
        return [name, *means.map("{:.3f}".format, na_action="ignore").fillna("")]

    print_table(["design", *COLUMNS.values()], map(row, options.cells))


if __name__ == "__main__":
    main()
