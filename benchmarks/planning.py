"""The power of studies that have the size which ``planning.tsv`` gave.

People are drawn from a normal distribution with the covariance of ABIDE's edges on 30 nodes.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import zscore

from benchmarks.command_line import run
from benchmarks.common import print_table, read_cell_options, run_studies
from benchmarks.real_scans import ENDS, NETWORKS, real_scans
from bids_conn.resampling.pvalues import ALPHA

Tables = dict[str, pd.DataFrame]
_EDGE, _IN_NETWORK = 200, (NETWORKS[ENDS] == 3).all(axis=0)
_NAMES = {"edges": ["node_a", "node_b"], "networks": ["network_a", "network_b"]}
_PLANTED = {"edges": tuple(f"n{k}" for k in ENDS[:, _EDGE]), "networks": ("3", "3")}
#: A pilot serves so many studies. A larger plan than the last is not simulated, and is cut to it.
_EACH_PILOT, _LARGEST = 20, 2000


class Cell(NamedTuple):
    """A question, where its effect lies, how large it is in standard deviations, and a pilot."""

    options: str
    #: ``an edge`` or ``a network``, whose size is assumed; or ``few``, ``many`` or ``one
    #: network``, whose size the pilot must estimate from its own findings.
    where: str = "an edge"
    size: float = 0.8
    pilot: int = 80
    shares: tuple[float, ...] = (0.5, 0.5)
    visits: int = 1


CELLS = {
    "two groups": Cell("--target group"),
    "the same, a network": Cell("--target group", "a network", 0.4),
    "1 to 3, with covariates": Cell("--target group --confounds x", shares=(0.25, 0.75)),
    "a score": Cell("--target x", size=0.4),
    "three groups": Cell("--target group", shares=(0.3, 0.3, 0.4)),
    "two scans": Cell("--within session v1 v2", size=0.7, pilot=40, shares=(1,), visits=2),
    "group × score": Cell("--model group*x"),
    "a trial with dropouts": Cell("--model group*session", size=1.2, pilot=60, visits=3),
    "three scores": Cell("--target x y z", size=0.4),
    "selected: 5 strong edges, 60 people": Cell("--target group", "few", 0.9, 60),
    "selected: 5 weaker edges, 100 people": Cell("--target group", "few", 0.6, 100),
    "selected: every edge a little, 100 people": Cell("--target group", "many", 0.25, 100),
    "selected: a score, 60 people": Cell("--target x", "many", 0.17, 60),
    "selected: a network, 60 people": Cell("--target group", "one network", 0.45, 60),
}


def analysed(
    root: np.ndarray, cell: Cell, n: int, effects: np.ndarray, seed: list[int], plans: bool = False
) -> Tables:
    """Simulate a study with these (edges,) effects, given a root of their correlation matrix."""
    rng = np.random.default_rng(seed)
    codes = np.searchsorted(np.cumsum(cell.shares), (0.5 + np.arange(n)) / n)
    table = pd.DataFrame(zscore(rng.normal(size=(n, 3))), columns=[*"xyz"])
    table = table.assign(
        participant_id=[f"sub-{k}" for k in range(n)], group=np.take([*"ABC"], codes)
    )
    is_last, noise = codes == codes.max(), rng.normal(size=(n, len(root)))
    dose = is_last * table["x"] if "*x" in cell.options else 1.0 * is_last
    dose = table["x"] if "--target x" in cell.options else dose
    if cell.visits > 1:
        visits = pd.DataFrame({"session_id": ["v1", "v2", "v3"][: cell.visits]})
        table, noise = table.merge(visits, "cross"), noise.repeat(cell.visits, axis=0)
        stays = (table["session_id"] != "v3") | (rng.random(len(table)) > 0.25)
        noise = (noise + rng.normal(size=noise.shape))[stays] / np.sqrt(2)
        table, dose = table[stays], np.outer(is_last, np.linspace(0, 1, cell.visits)).ravel()[stays]
    values = noise @ root.T + np.outer(dose, effects)
    options = (
        f"{cell.options} --method edgewise --robustness none --permutations {999 if plans else 399}"
    )
    return run({"func": values}, table, NETWORKS, options, plans=plans).tables


def rows_of(tables: Tables, level: str) -> pd.DataFrame:
    """Return the first term's edges or network means, with ``effect`` and ``is_found``."""
    rows = tables[level] if level == "edges" else tables[level].query("test == 'mean'")
    rows = rows[rows["term"] == rows["term"].iloc[0]].set_index(_NAMES[level])
    passes = tables["overall"].set_index("family")["p_value"]["overall"] <= ALPHA
    effect = rows.filter(["cohens_d", "partial_r", "eta_squared"]).iloc[:, 0].abs()
    return rows.assign(effect=effect, is_found=passes & (rows["p_fwer"] <= ALPHA))


def people_for(tables: Tables, level: str, effect: float) -> int:
    """Read a sample size off the planned curve."""
    rows = tables["planning"].query("level == @level and basis == 'assumed'")
    rows = rows[rows["term"] == rows["term"].iloc[0]]
    return round(np.exp(np.interp(np.log(effect), *np.log(rows[["effect", "n"]].to_numpy().T))))


def assumed_study(root: np.ndarray, name: str, known: dict, number: int) -> dict[str, float]:
    """Plan for the true effect size in a pilot without any effect, and try to find it."""
    cell, key = CELLS[name], [*name.encode()]
    level = "edges" if cell.where == "an edge" else "networks"
    effects = cell.size * (np.arange(len(root)) == _EDGE if level == "edges" else _IN_NETWORK)
    if not known:  # the true effect size, from many independent features that have it
        weights = (effects > 0) / np.sum(effects > 0)
        alike = np.full(len(root), cell.size / np.linalg.norm(weights @ root))
        large = analysed(np.eye(len(root)), cell, 1000, alike, [*key, 0])
        known["size"] = rows_of(large, "edges")["effect"].mean()
    if (pilot := number // _EACH_PILOT) not in known:
        tables = analysed(root, cell, cell.pilot, 0 * effects, [*key, 1, pilot], plans=True)
        known[pilot] = people_for(tables, level, known["size"])
    found = rows_of(analysed(root, cell, known[pilot], effects, [*key, 2, number]), level)
    return {"n": known[pilot], "power": found["is_found"][_PLANTED[level]]}


def selected_study(root: np.ndarray, name: str, number: int) -> dict[str, float]:
    """Plan from a small study's own findings, and return the share that is found again."""
    cell, key = CELLS[name], [*name.encode(), number]
    rng, level = np.random.default_rng(key), "networks" if "network" in cell.where else "edges"
    patterns = {"few": rng.permutation(len(root)) < 5, "many": rng.normal(size=len(root))}
    effects = cell.size * patterns.get(cell.where, _IN_NETWORK)
    first = analysed(root, cell, cell.pilot, effects, [*key, 1], plans=True)
    if (findings := rows_of(first, level).query("is_found")).empty:
        return {}
    planned = first["planning"].query("level == @level and basis == 'this study'")["n"].iloc[0]
    sizes = {"power": min(planned, _LARGEST)} if pd.notna(planned) else {}
    if number % 3 == 0:
        sizes["naive"] = people_for(first, level, findings["effect"].mean())
    again = {
        way: rows_of(analysed(root, cell, int(n), effects, [*key, 2]), level)["is_found"]
        for way, n in sizes.items()
    }
    shares = {way: found[findings.index].mean() for way, found in again.items()}
    return shares | {"n": planned, "unplanned": pd.isna(planned)}


@cache
def root_of_correlation() -> np.ndarray:
    """Return Cholesky's factor."""
    return np.linalg.cholesky(np.corrcoef(real_scans().whole[:, 0].T))


def main() -> None:
    options = read_cell_options(__doc__, CELLS)

    def row(name: str) -> list[str]:
        given = (selected_study,) if name.startswith("selected") else (assumed_study, {})
        studies = run_studies(given[0], options, root_of_correlation(), name, *given[1:])
        figures = studies.reindex(columns=["power", "naive", "unplanned"]).mean()
        texts = figures.map("{:.2f}".format, na_action="ignore").fillna("")
        return [name, str(studies["power"].count()), f"{studies['n'].median():.0f}", *texts]

    header = ["study", "studies", "median n", "power", "from the reported effect", "no plan"]
    print_table(header, map(row, options.cells))


if __name__ == "__main__":
    main()
