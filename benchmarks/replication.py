"""How often findings replicate in a study that has no effect, and their intervals' coverage.

Each cell has one first study with large effects on single edges, a network and a region.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.command_line import run
from benchmarks.common import print_table, rates, read_cell_options, run_studies
from benchmarks.real_scans import ENDS, NETWORKS, Scans, draw_sample, noise_of, real_scans
from bids_conn.analysis.replication.record import FINDINGS, describe_findings
from bids_conn.io.store.results import SavedAnalysis, write_versioned
from bids_conn.resampling.pvalues import ALPHA


class Cell(NamedTuple):
    """A question, and any of ``motion sites families spread skewed`` in the second study."""

    options: str
    traits: str = ""
    sizes: tuple[int, ...] = (40, 40)
    visits: int = 1
    #: The share of the first study's true effects that the second has.
    share: float = 0.0


CELLS = {
    "two groups, with motion and site": Cell("--target group", "motion sites", (50, 50)),
    "20 and 60, H": Cell("--target group", "spread", (20, 60)),
    "a score, in families": Cell("--target x", "families"),
    "a skewed score that follows motion": Cell("--target x", "motion skewed"),
    "three groups, H": Cell("--target group", "spread", (20, 30, 30)),
    "two scans": Cell("--within session v1 v2", sizes=(30,), visits=2),
    "group × score, H": Cell("--model group*x", "spread", (20, 60)),
    "a trial with dropouts": Cell("--model group*session", sizes=(20, 20), visits=3),
    "two scores, with motion": Cell("--target x y", "motion"),
    "two groups, a fifth of the effect": Cell("--target group", share=0.2),
}
#: In standard deviations: of six single edges, within the last network, and of one region.
_PATTERN = (
    np.isin(np.arange(ENDS.shape[1]), np.arange(40, 400, 60)) * np.resize([1, -1, -1], 435)
    + 0.6 * (NETWORKS[ENDS] == 3).all(axis=0)
    + (ENDS == 0).any(axis=0) * np.resize([0.8, -0.8], 435)
)


def simulate(
    real: Scans, cell: Cell, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the scans' edges and their table."""
    n, visits = sum(cell.sizes), [f"v{k + 1}" for k in range(cell.visits)]
    sample = draw_sample(real, n, cell.traits, rng)
    risk, x, y = (noise_of(sample, 3, rng) + 0.7 * sample.nuisance[:, None]).T
    codes = np.repeat(np.arange(len(cell.sizes)), cell.sizes)[risk.argsort().argsort()]
    x = np.exp(x) if "skewed" in cell.traits else x
    table = sample.table.assign(group=np.take([*"ABC"], codes), x=x, y=y)
    values, is_last = sample.values, codes == codes.max()
    dose = {"--target group": 1.0 * is_last, "--model group*x": is_last * x}.get(
        cell.options, x / 2
    )
    if "spread" in cell.traits:
        values = values + (values - real.whole[:, 0].mean(axis=0)) * (codes == 0)[:, None]
    if visits[1:]:
        people = rng.choice(len(real.thirds), n, replace=False)
        order = rng.permuted(np.tile(np.arange(3), (n, 1)), axis=1)[:, : cell.visits]
        table = table.merge(pd.DataFrame({"session_id": visits}), "cross")
        stays = (table["session_id"] != "v3") | (rng.random(len(table)) > 0.25)
        dose = np.outer(is_last, np.linspace(0, 1.3, cell.visits)).ravel()[stays]
        values = real.thirds[people[:, None], order].reshape(len(table), -1)[stays]
        table = table[stays]
    return values + share * np.outer(dose, _PATTERN * real.whole[:, 0].std(axis=0)), table


def write_first_study(real: Scans, name: str, folder: Path) -> None:
    """Analyse one of twice the size, and pass on its findings."""
    cell = CELLS[name]
    large = cell._replace(sizes=tuple(2 * size for size in cell.sizes), traits="")
    values, table = simulate(real, large, 1, np.random.default_rng([*name.encode()]))
    options = f"{cell.options} --method edgewise --permutations 999 --robustness none"
    found = run({"func": values}, table, NETWORKS, options, plans=True)
    saved = SavedAnalysis(None, found.settings | {"Name": "first"}, found.tables)
    write_versioned(folder / FINDINGS, describe_findings(saved))


def one_study(real: Scans, name: str, folder: str, number: int) -> dict[str, float]:
    """Return what replicates, and whether the edges' interval holds the truth."""
    cell, rng = CELLS[name], np.random.default_rng([*name.encode(), number])
    values, table = simulate(real, cell, cell.share, rng)
    options = f"--replicate {folder} --permutations 199 --seed {number}"
    found = run({"func": values}, table, NETWORKS, options).tables
    edges = found["replication"].set_index("level").loc["edges"]
    rows = found["replicated"].query("level == 'edges'")
    position = pd.MultiIndex.from_arrays(np.char.add("n", ENDS.astype(str)))
    ends = pd.MultiIndex.from_frame(rows[["node_a", "node_b"]])
    true = cell.share * _PATTERN[position.get_indexer(ends)]
    truth = np.sum(true * np.sign(rows["first_effect"])) / rows["first_effect"].abs().sum()
    return dict(found["overall"].set_index("family")["p_value"] <= ALPHA) | {
        "a single edge": edges["significant"] > 0,
        "coverage": edges["size_low"] <= truth <= edges["size_high"],
    }


def main() -> None:
    options = read_cell_options(__doc__, CELLS)
    columns = ["overall", "edges", "networks", "regions", "a single edge", "coverage"]

    def row(name: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            write_first_study(real_scans(), name, Path(folder))
            studies = run_studies(one_study, options, real_scans(), name, folder)
        return [name, *rates(studies, columns)]

    print_table(["second study", *columns], map(row, options.cells))


if __name__ == "__main__":
    main()
