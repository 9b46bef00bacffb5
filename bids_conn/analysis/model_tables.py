"""The tables that put a finding in its model's terms: contrasts, simple effects and means."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from bids_conn.analysis.corrections import correct_contrasts
from bids_conn.analysis.feature_effects import FeatureEffects, findings_among
from bids_conn.analysis.plan import Planned
from bids_conn.analysis.results import GroupResult
from bids_conn.association.effects import EFFECT_SIZES, pairwise_contrasts
from bids_conn.association.estimates import Combination, TermEstimates
from bids_conn.data.features import EDGES
from bids_conn.data.linear_model import LinearModel

#: Rows of one table for a connectome. Fifty groups have 1,225 pairs at each finding.
_MOST_ROWS = 100_000
_Positions = Sequence[int] | np.ndarray


def design_table(run: GroupResult) -> dict[str, pd.DataFrame]:
    """Return ``design``: a linear model's matrix, with a row for each scan."""
    if not isinstance(design := run.study.design, LinearModel):
        return {}
    matrix = pd.DataFrame(design.matrix, columns=[column.name for column in design.columns])
    rows = run.study.variable.identify(run.study.roster).assign(cluster=design.families + 1)
    return {"design": rows.join(matrix.rename(columns={name: f"{name}_coded" for name in rows}))}


def coefficient_table(planned: Planned, described: FeatureEffects) -> pd.DataFrame:
    """Return each edge's coefficients, which say the direction that η² does not."""
    assert isinstance(described.design, LinearModel)
    estimates = TermEstimates(described.design).coefficients(described.plain)
    rows = [described.names.assign(modality=name) for name in planned.connectome.modalities]
    columns = {f"estimate_{name}": own.astype(np.float32) for name, own in estimates.items()}
    return pd.concat([pd.concat(rows, ignore_index=True), pd.DataFrame(columns)], axis=1)


def model_tables(
    run: GroupResult,
    described: FeatureEffects,
    listed: _Positions,
    drawn: _Positions,
    values: str = "",
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the simple effects of the listed features, and the marginal means of the drawn ones.

    Each scan's value of those goes into any table that ``values`` names.
    """
    assert isinstance(described.design, LinearModel)
    estimates = TermEstimates(described.design)
    for name, positions, combinations in [
        ("simple_effects", listed, estimates.simple_effects()),
        ("marginal_means", drawn, estimates.marginal_means()),
    ]:
        own = np.array(positions, dtype=int)[: max(_MOST_ROWS // max(len(combinations), 1), 1)]
        yield name, _estimates(estimates, described, own, combinations).drop(columns="z")
    if values and len(drawn):
        rows = described.keys(drawn).merge(run.study.variable.identify(run.study.roster), "cross")
        yield values, rows.assign(value=described.values(described.columns[drawn]).T.ravel())


def _estimates(
    estimates: TermEstimates,
    described: FeatureEffects,
    positions: np.ndarray,
    combinations: Sequence[Combination],
) -> pd.DataFrame:
    found = estimates.estimate(described.plain[:, described.columns[positions]], combinations)
    return described.keys(positions).set_axis(range(len(positions))).join(found, how="inner")


def contrasts(
    run: GroupResult, described: FeatureEffects, edges: Mapping[Planned, pd.DataFrame]
) -> pd.DataFrame:
    """Test each pair of levels at the strongest findings, given each analysis's table of edges."""
    design, found = described.design, pd.concat(map(findings_among, edges.values()))
    if found.empty or not (isinstance(design, LinearModel) or design.term.names[2:]):
        return pd.DataFrame()
    sizes = described.effects[EFFECT_SIZES[design.kind].column][found.index.unique()].abs()
    if isinstance(design, LinearModel):
        estimates = TermEstimates(design)
        pairs, freedom = estimates.contrasts(), design.axes.shape[1]
        if not pairs:
            return pd.DataFrame()
        positions = sizes.nlargest(_MOST_ROWS // len(pairs)).index.to_numpy()
        table = _estimates(estimates, described, positions, pairs)
        table = table.rename(columns={"estimate": "difference"})
        table["higher_in"] = table["group_b"].where(table["difference"] > 0, table["group_a"])
    else:
        freedom = len(design.term.names) - 1
        positions = sizes.nlargest(_MOST_ROWS // math.comb(freedom + 1, 2)).index.to_numpy()
        table = described.keys(positions).reset_index(drop=True)
        table = table.join(
            pairwise_contrasts(design, described.values(described.columns[positions]))
        )
    of_edge = found["p_fwer"].groupby(level=0).min()[positions].to_numpy()[table.index]
    if freedom == 1:  # the contrast is the term
        return table.drop(columns="z").assign(p_fwer=of_edge)
    # Every test of single edges in a run is corrected by one largest statistic.
    tests = run.results[next(p for p in edges if len(findings_among(edges[p])))].families[EDGES]
    p = correct_contrasts(table.pop("z").to_numpy(dtype=float), freedom, tests)
    return table.assign(p_fwer=np.maximum(p, of_edge))
