"""The tables of the edges' values, from which the report draws."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from bids_conn.inference.pvalues import ALPHA
from bids_conn.inference.targets.base import Target
from bids_conn.models.common.linear import BLOCK_ENTRIES, column_blocks
from bids_conn.models.registry import methods_with
from bids_conn.reports.group.findings import strongest_first
from bids_conn.reports.group.listings import MOST_ROWS
from bids_conn.workflows.group.outputs.effects import Described, findings_among
from bids_conn.workflows.group.outputs.prediction_tables import stack
from bids_conn.workflows.group.plan import Planned
from bids_conn.workflows.group.result import GroupResult
from bids_conn.workflows.group.study.connectome import Connectome
from bids_conn.workflows.group.study.loading import Study

#: Edges of each analysis whose values are written out for everyone.
_DRAWN = 12
#: Rows of percentiles for a connectome's edges, which many groups would multiply.
_MOST_DISTRIBUTIONS = 20_000
#: Gives some columns of a (rows, modalities × edges) matrix.
_Columns = Callable[[np.ndarray | slice], np.ndarray]


def value_tables(
    run: GroupResult,
    connectome: Connectome,
    described: Described,
    tables: Mapping[Planned, pd.DataFrame],
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield a connectome's part of each, given its analyses' edges, indexed by their positions."""
    target, rows = run.study.design.target, pd.DataFrame({"participant_id": run.study.rows})
    if target.rows_each > 1:
        rows["group"] = run.study.question.values[run.study.roster].to_numpy()
    passing = pd.concat(_passing(table) for table in tables.values())
    yield "percentiles", described.percentiles(target, _listed(passing, target))

    def shown(columns: np.ndarray | slice) -> np.ndarray:
        values = described.values(columns)
        return values + run.levels[connectome][:, columns] if connectome.is_paired else values

    yield "means", _means(run.study, connectome, shown)
    on_colours = [each for each in tables if each.analysis.colouring]
    shifted = findings_among(passing[~passing["method"].isin([p.method for p in on_colours])])
    drawn = {*_drawn(tables.values()), *_strongest(shifted, target.words.effect)[:_DRAWN]}
    yield "edge_values", _values(connectome, shown, sorted(drawn), rows)
    if coloured := _drawn(tables[each] for each in on_colours):
        # The values that the mixtures saw, confounds removed, with each one's colour.
        before, colours = run.colourings[connectome]
        values = _values(connectome, lambda columns: before[:, columns], coloured, rows)
        repeated = np.repeat(colours.T[coloured], len(connectome.parts), axis=0).ravel()
        yield "signatures", values.assign(colour=repeated)


def _passing(edges: pd.DataFrame) -> pd.DataFrame:
    """Return the findings, the edges of significant components, and the likely edges."""
    return edges[(edges.filter(["p_fwer", "q_fdr"]) <= ALPHA).any(axis=1)]


def _strongest(edges: pd.DataFrame, effect: str) -> pd.Index:
    """Return the edges' positions in their connectome, in the report's order."""
    return strongest_first(edges[~edges.index.duplicated()], effect).index


def _listed(passing: pd.DataFrame, target: Target) -> np.ndarray:
    """Return the positions of those that the report's two tables may list."""
    effect, most = target.words.effect, min(MOST_ROWS, _MOST_DISTRIBUTIONS // len(target.names))
    of_components = passing["method"].isin(methods_with(tests="components"))
    found, single = _strongest(findings_among(passing), effect), passing[~of_components]
    tiers = found.append(_strongest(single, effect)).unique()
    return np.union1d(tiers[:most], _strongest(passing[of_components], effect)[:most]).astype(int)


def _means(study: Study, connectome: Connectome, values: _Columns) -> pd.DataFrame:
    """Return each group's mean at every edge. A join leaves out the parts that run alone too."""
    target, names = study.design.target, connectome.edge_names()
    members = target.sets == np.arange(len(target.names))[:, None]
    shares = members / members.sum(axis=1, keepdims=True)
    blocks = column_blocks(len(names) * len(connectome.parts), len(target.sets), BLOCK_ENTRIES)
    found = np.hstack([shares @ values(block) for block in blocks], dtype=np.float32)
    means = {f"mean_{name}": own for name, own in zip(target.names, found, strict=True)}
    table = stack([names.assign(modality=each) for each in connectome.modalities]).assign(**means)
    alone = [
        c.name for c in study.connectomes if c.atlas == connectome.atlas and c is not connectome
    ]
    return table[~table["modality"].isin(alone)]


def _drawn(tables: Iterable[pd.DataFrame]) -> list[int]:
    """Return the positions of each analysis's best edges, findings first."""
    best = [each.iloc[np.argsort(~(each["p_fwer"] <= ALPHA), kind="stable")] for each in tables]
    return sorted({position for each in best for position in each.index[:_DRAWN]})


def _values(
    connectome: Connectome, values: _Columns, positions: list[int], rows: pd.DataFrame
) -> pd.DataFrame:
    """Return one row for each edge, modality and row of the values, in that order."""
    starts = len(connectome.pairs) * np.arange(len(connectome.parts))
    chosen = values(np.add.outer(np.array(positions, dtype=int), starts).ravel())
    table = connectome.edge_names().iloc[positions]
    for each in (pd.DataFrame({"modality": connectome.modalities}), rows):
        table = table.merge(each, how="cross")
    return table.assign(value=chosen.T.ravel())
