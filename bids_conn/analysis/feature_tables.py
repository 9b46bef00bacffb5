"""The tables about edges, networks and other features: their tests, effects and values."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain

import numpy as np
import pandas as pd

from bids_conn.analysis.feature_effects import FeatureEffects, findings_among
from bids_conn.analysis.findings import EDGE, MOST_ROWS, PAIR, edges_of_regions, strongest_first
from bids_conn.analysis.model_tables import coefficient_table, contrasts, model_tables
from bids_conn.analysis.plan import Planned
from bids_conn.analysis.prediction_tables import stack
from bids_conn.analysis.results import GroupResult
from bids_conn.analysis.robustness.survival import kinds_followed
from bids_conn.analysis.study.connectome import Connectome
from bids_conn.analysis.study.loading import Study
from bids_conn.association.effects import EFFECT_SIZES
from bids_conn.data.design import Design
from bids_conn.data.features import MEASURES, NETWORKS, REGIONS, Features
from bids_conn.data.linear_model import LinearModel
from bids_conn.models.common.linear import BLOCK_ENTRIES, column_blocks
from bids_conn.models.registry import methods_with
from bids_conn.resampling.pvalues import ALPHA

#: Edges of each analysis whose values are written out for everyone.
_DRAWN = 12
#: Rows of percentiles for a connectome's edges, which many groups would multiply.
_MOST_DISTRIBUTIONS = 20_000
#: Gives some columns of a (rows, modalities × edges) matrix.
_Columns = Callable[[np.ndarray | slice], np.ndarray]
_RANKED = 5


def _effect(design: Design) -> str:
    return EFFECT_SIZES[design.kind].column


def derived_tables(run: GroupResult) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each connectome's part of the table of each further kind of feature."""
    design = run.study.design
    for planned, (features, result) in run.derived.items():
        effects = FeatureEffects.create(features, planned, run).effects
        tests = result.edges.drop(columns=["score", "p_selected"])
        table = with_survival(effects.assign(**tests), run.survival.get(planned.follows(MEASURES)))
        if features.modalities == 1:
            table = table.drop(columns="modality")
        yield (
            features.kind,
            table.iloc[np.lexsort((-table[_effect(design)].abs(), table["p_fwer"]))],
        )


def region_tables(run: GroupResult) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each connectome's part of ``regions``, best first."""
    for planned in run.results:
        if len(table := _tested_regions(run, planned)):
            table = with_survival(table, run.survival.get(planned.follows(REGIONS)))
            yield REGIONS, table.iloc[np.lexsort((-table["statistic"], table["p_fwer"]))]


def _tested_regions(run: GroupResult, planned: Planned) -> pd.DataFrame:
    connectome, tests = planned.connectome, run.results[planned].regions
    if tests.empty or not connectome.regions:
        return pd.DataFrame(columns=["node", "p_fwer"])
    names = connectome.nodes["name"].to_numpy()[connectome.regions.nodes]
    return tests.assign(**connectome.key, term=run.term_of(planned), node=names)


def with_survival(tests: pd.DataFrame, survival: pd.DataFrame | None) -> pd.DataFrame:
    """Give the significant ones, among tests in their own order, the checks that they survive."""
    if survival is None:
        return tests
    return tests.join(survival[(tests["p_fwer"] <= ALPHA)[survival.index]])


def network_tables(run: GroupResult) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each connectome's part of ``networks``, and of ``percentiles`` for people's means."""
    design = run.study.design
    for planned, result in run.results.items():
        connectome, pairs, tests = planned.connectome, planned.analysis.networks, result.networks
        if pairs is None or tests.empty:
            continue
        # The tests of the means come first. The others have no direction and no effect size.
        names, edges = (
            tests[["network_a", "network_b"]].head(len(pairs.names)),
            run.edges[connectome],
        )
        means = Features(pairs.means(edges.values), edges.modalities, columns=names, kind=NETWORKS)
        described = FeatureEffects.create(means, planned, run)
        table = tests.assign(**connectome.key, term=run.term_of(planned)).join(
            described.effects.drop(columns=[*described.names])
        )
        table = with_survival(table, run.survival.get(planned.follows("pairs")))
        size = table[_effect(design)].abs()
        yield "networks", table.iloc[np.lexsort((-size, table["p_fwer"]))]
        yield "percentiles", described.percentiles(np.arange(len(names)))
        if isinstance(described.design, LinearModel):
            found = table.index[(table["p_fwer"] <= ALPHA) & (table["test"] == "mean")]
            yield from model_tables(run, described, found, found[:_DRAWN], "network_values")


def value_tables(
    run: GroupResult,
    connectome: Connectome,
    described: FeatureEffects,
    tables: Mapping[Planned, pd.DataFrame],
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield a connectome's part of each, given its analyses' edges, indexed by their positions."""
    design, rows = described.design, run.study.variable.identify(run.study.roster)
    if design.is_within:
        rows["group"] = run.study.variable.values[run.study.roster].to_numpy()
    passing = pd.concat(_passing(table) for table in tables.values())
    listed = _listed(passing, design)
    regions = (
        _tested_regions(run, each).loc[lambda rows: rows["p_fwer"] <= ALPHA, "node"]
        for each in tables
    )
    of_regions = [
        edges_of_regions(*own).index for own in zip(tables.values(), regions, strict=True)
    ]
    yield (
        "percentiles",
        described.percentiles(np.unique(np.concatenate([listed, *of_regions])).astype(int)),
    )

    def shown(columns: np.ndarray | slice) -> np.ndarray:
        values = described.values(columns)
        return values + run.levels[connectome][:, columns] if design.is_within else values

    term = run.term_of(next(iter(tables)))
    if term == run.study.variable.tests[0]:
        yield "means", _means(run.study, connectome, shown)
    on_colours = [each for each in tables if each.analysis.on_categories]
    shifted = findings_among(passing[~passing["method"].isin([p.method for p in on_colours])])
    drawn = {*_drawn(tables.values()), *_strongest(shifted, _effect(design))[:_DRAWN]}
    yield "edge_values", _long_values(connectome, shown, sorted(drawn), rows).assign(term=term)
    if isinstance(design, LinearModel):
        yield from model_tables(run, described, np.union1d(listed, [*drawn]), sorted(drawn))
    if coloured := _drawn(tables[each] for each in on_colours):
        # The values that the mixtures saw, confounds removed, with each one's colour.
        before, colours = run.categories[connectome]
        values = _long_values(connectome, lambda columns: before[:, columns], coloured, rows)
        repeated = np.repeat(colours.T[coloured], len(connectome.parts), axis=0).ravel()
        yield "signatures", values.assign(colour=repeated, term=term)


def _passing(edges: pd.DataFrame) -> pd.DataFrame:
    """Return the findings, the edges of significant components, and the likely edges."""
    return edges[(edges.filter(["p_fwer", "q_fdr"]) <= ALPHA).any(axis=1)]


def _strongest(edges: pd.DataFrame, effect: str) -> pd.Index:
    """Return the edges' positions in their connectome, in the report's order."""
    return strongest_first(edges[~edges.index.duplicated()], effect).index


def _listed(passing: pd.DataFrame, design: Design) -> np.ndarray:
    """Return the positions of those that the report's two tables may list."""
    effect, most = _effect(design), min(MOST_ROWS, _MOST_DISTRIBUTIONS // len(design.term.names))
    of_components = passing["method"].isin(methods_with(tests="components"))
    found, single = _strongest(findings_among(passing), effect), passing[~of_components]
    tiers = found.append(_strongest(single, effect)).unique()
    return np.union1d(tiers[:most], _strongest(passing[of_components], effect)[:most]).astype(int)


def _means(study: Study, connectome: Connectome, values: _Columns) -> pd.DataFrame:
    """Return each group's mean at every edge. A join leaves out the parts that run alone too."""
    term, names = study.design.term, connectome.named(connectome.edges)
    members = term.sets == np.arange(len(term.names))[:, None]
    shares = members / members.sum(axis=1, keepdims=True)
    blocks = column_blocks(len(names) * len(connectome.parts), len(term.sets), BLOCK_ENTRIES)
    found = np.hstack([shares @ values(block) for block in blocks], dtype=np.float32)
    means = {f"mean_{name}": own for name, own in zip(term.names, found, strict=True)}
    table = stack([names.assign(modality=each) for each in connectome.modalities]).assign(**means)
    alone = [
        c.name for c in study.connectomes if c.atlas == connectome.atlas and c is not connectome
    ]
    return table[~table["modality"].isin(alone)]


def _drawn(tables: Iterable[pd.DataFrame]) -> list[int]:
    """Return the positions of each analysis's best edges, findings first."""
    best = [each.iloc[np.argsort(~(each["p_fwer"] <= ALPHA), kind="stable")] for each in tables]
    return sorted({position for each in best for position in each.index[:_DRAWN]})


def _long_values(
    connectome: Connectome, values: _Columns, positions: list[int], rows: pd.DataFrame
) -> pd.DataFrame:
    """Return one row for each edge, modality and row of the values, in that order."""
    starts = len(connectome.pairs) * np.arange(len(connectome.parts))
    chosen = values(np.add.outer(np.array(positions, dtype=int), starts).ravel())
    table = connectome.named(connectome.edges).iloc[positions]
    for each in (pd.DataFrame({"modality": connectome.modalities}), rows):
        table = table.merge(each, how="cross")
    return table.assign(value=chosen.T.ravel())


def edge_tables(run: GroupResult) -> dict[str, pd.DataFrame]:
    """Return ``edges`` and ``networks``, the tables that sum them up, and their values."""
    effect, parts = _effect(run.study.design), defaultdict(list)
    for name, table in chain(
        _parts(run), network_tables(run), region_tables(run), derived_tables(run)
    ):
        parts[name].append(table)
    if not parts:
        return {}
    tables = {name: stack(each) for name, each in parts.items()}
    edges = tables["edges"]
    views = [each.name for each in run.study.connectomes if each.kinds == ["morphology"]]
    ranking = reproducible_ranking(edges[edges["connectome"].isin(views)], effect)
    return tables | {"agreement": agreement(edges, effect), "ranking": ranking}


def _parts(run: GroupResult) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each connectome's and term's parts of the tables, each with its table's name."""
    for subject in dict.fromkeys(
        each.subject for each in run.results if each.connectome in run.edges
    ):
        planned = [each for each in run.results if each.subject == subject]
        described = FeatureEffects.create(run.edges[subject.connectome], planned[0], run)
        tables = {each: _tested_edges(run, each, described.effects) for each in planned}
        yield from (("edges", table) for table in tables.values())
        yield "contrasts", contrasts(run, described, tables)
        yield from value_tables(run, subject.connectome, described, tables)
        if isinstance(described.design, LinearModel):
            yield from _over_all_edges(run, planned[0])
            if described.design.has_joint_test:
                yield "coefficients", coefficient_table(planned[0], described)


def _over_all_edges(run: GroupResult, planned: Planned) -> Iterator[tuple[str, pd.DataFrame]]:
    """Describe the model on each scan's mean edge, which no finding chose. It names no network."""
    edges = run.edges[planned.connectome]
    means = edges.values.reshape(len(edges.values), edges.modalities, -1).mean(axis=2)
    features = Features(means, edges.modalities, columns=pd.DataFrame([[None, None]], columns=PAIR))
    return model_tables(
        run, FeatureEffects.create(features, planned, run), [0], [0], "network_values"
    )


def agreement(edges: pd.DataFrame, effect: str) -> pd.DataFrame:
    """Return the edges that two or more methods found, the most agreed first."""
    found = findings_among(edges).drop_duplicates([*EDGE, "method"])
    table = found.groupby(EDGE, sort=False, as_index=False).agg(
        methods=("method", " ".join),
        n_methods=("method", "size"),
        **{column: (column, "first") for column in ("higher_in", effect)},
    )
    return table[table["n_methods"] > 1].sort_values("n_methods", ascending=False, kind="stable")


def reproducible_ranking(edges: pd.DataFrame, effect: str) -> pd.DataFrame:
    """Return each hemisphere's top edges after Nebli and Rekik, with one row for each view.

    Each scheme's top weights are averaged over schemes and then over views; an edge that is not
    among a scheme's top counts zero there.
    """
    selected = edges[edges["method"].isin(methods_with(shows="ranking"))]
    selected = selected.assign(hemisphere=selected["connectome"].str[:2])
    pair, tables = ["node_a", "node_b"], []
    for _, rows in selected.groupby(["hemisphere", "atlas"]):
        rankings = rows.groupby(["connectome", "cv"])
        weights = rankings.head(_RANKED).groupby(pair)["score"].sum() / rankings.ngroups
        top = weights.nlargest(_RANKED).rename("weight").reset_index()
        views = rows.groupby([*pair, "hemisphere", "atlas", "connectome"], as_index=False).agg(
            {effect: "first", "p_fwer": "max"}
        )
        tables.append(top.assign(rank=1 + top.index).merge(views, on=pair))
    return stack(tables)


def _tested_edges(run: GroupResult, planned: Planned, effects: pd.DataFrame) -> pd.DataFrame:
    """Return one analysis's edges, best first, indexed by their position in the connectome."""
    table = effects.assign(**planned.key, **run.results[planned].edges)
    design = run.study.design
    if "component" in table:
        table["component"] = table["component"].astype("Int64")
    for step in (step for step in planned.analysis.steps if step.gives_categories):
        categories = run.categories[planned.connectome][1]
        table = table.assign(**step.edge_columns(design.kind, design.term.values, categories))
    for kind in kinds_followed(planned)[:1]:
        table = with_survival(table, run.survival.get(planned.follows(kind)))
    size = table[_effect(design)].abs()
    return table.iloc[np.lexsort((-size, table["p_fwer"], -table["score"]))]
