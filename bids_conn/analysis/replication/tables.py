"""Correct a replication's tests for each other, and put them in tables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bids_conn.analysis.planning import ASSUMED, FIRST_STUDY, SIZES, THIS_STUDY, rows_at_error
from bids_conn.analysis.prediction_tables import stack
from bids_conn.association.directed import DirectedResult
from bids_conn.association.effects import EFFECT_SIZES
from bids_conn.data.features import EDGES, NETWORKS, REGIONS
from bids_conn.io.store.results import OVERALL, PREDICTION, overall_table
from bids_conn.prediction.targets import TARGETS
from bids_conn.resampling.pvalues import ALPHA, FamilyNull, overall_p, permutation_p


class Tested(NamedTuple):
    """One term's findings at one level."""

    level: str
    #: Their names, ``first_effect``, and the ``sign`` that it had.
    findings: pd.DataFrame
    result: DirectedResult


def replication_tables(
    tested: Sequence[Tested], of_models: Mapping[str, pd.DataFrame], kind: str, people: int
) -> dict[str, pd.DataFrame]:
    """Return ``replication``, ``replicated``, ``overall``, ``planning`` and any ``performance``."""
    families: dict[str, tuple[FamilyNull, float]] = {}
    tables: dict[str, pd.DataFrame] = {}
    if len(of_models.get("null", ())):
        tables["performance"], family = _correct_models(of_models, TARGETS[kind].metric_column)
        families[PREDICTION] = family, tables["performance"]["p_fwer"].min()
    alpha = ALPHA / max(len(tested) + len(families), 1)
    rows, findings, planning = [], [], []
    for level in dict.fromkeys([EDGES, NETWORKS, REGIONS, *(own.level for own in tested)]):
        if not (alike := [own for own in tested if own.level == level]):
            rows.append({"level": level, "findings": 0, "same_sign": 0, "significant": 0})
            continue
        family = FamilyNull(np.array([own.result.together for own in alike]))
        p = min(float(family.p_fwer(k, own.result.together[0])) for k, own in enumerate(alike))
        families[level] = family, p
        findings.append(_each_finding(alike))
        rows.append({"level": level, "p_value": p, **_summary(alike, findings[-1], alpha)})
        planning += [_planning(own, kind, people, alpha) for own in alike]
    best = {name: p for name, (_, p) in families.items()}
    overall = overall_p(list(families.values())) if families else np.nan
    return tables | {
        "replication": pd.DataFrame(rows),
        "replicated": stack(findings),
        "overall": overall_table(best | {OVERALL: overall}),
        "planning": stack(planning),
    }


def _correct_models(
    tables: Mapping[str, pd.DataFrame], metric: str
) -> tuple[pd.DataFrame, FamilyNull]:
    """Correct the models of all the targets for each other."""
    table, null = tables["performance"].copy(), tables["null"][metric].to_numpy()
    is_tested = table["permutations"] > 0
    real = table.loc[is_tested, metric].to_numpy()
    family = FamilyNull(np.column_stack([real, null.reshape(len(real), -1)]))
    table.loc[is_tested, "p_fwer"] = [float(family.p_fwer(*own)) for own in enumerate(real)]
    return table, family


def _each_finding(alike: Sequence[Tested]) -> pd.DataFrame:
    largest, tables = np.max([own.result.largest for own in alike], axis=0), []
    for _, findings, result in alike:
        sign = findings["sign"].to_numpy()
        figures = {"first_effect": sign * findings["first_effect"], "effect": sign * result.effects}
        figures |= {"statistic": result.z, "p_uncorrected": result.p}
        figures |= {"p_fwer": permutation_p(result.z, largest[1:])}
        tables.append(findings.drop(columns="sign").assign(**figures))
    return stack(tables).sort_values("statistic", ascending=False, kind="stable")


def _summary(alike: Sequence[Tested], findings: pd.DataFrame, alpha: float) -> dict[str, Any]:
    counts = np.array([len(own.findings) for own in alike])
    before = np.array([own.findings["first_effect"].mean() for own in alike])
    errors = np.maximum([own.result.error for own in alike], 1e-12)
    effects = np.concatenate([own.result.effects for own in alike])
    kept = effects.sum() / (counts @ before)
    # Several terms' errors are added whole, as if they were perfectly correlated.
    quantiles = special.stdtrit([own.result.freedom for own in alike], 0.975)
    margin = counts @ (quantiles * errors) / (counts @ before)
    power, at_half = special.ndtr(np.max(before / errors) / np.array([1, 2]) + special.ndtri(alpha))
    return {
        "findings": len(effects),
        "same_sign": np.sum(effects > 0),
        "significant": np.sum(findings["p_fwer"] <= ALPHA),
        "size_kept": kept,
        "size_low": kept - margin,
        "size_high": kept + margin,
        "power": power,
        "power_at_half": at_half,
    }


def _planning(tested: Tested, kind: str, people: int, alpha: float) -> pd.DataFrame:
    column = EFFECT_SIZES[kind].column
    effects = [(tested.result.effects.mean(), THIS_STUDY)]
    effects += [(tested.findings["first_effect"].mean(), FIRST_STUDY)]
    effects += [
        (size, ASSUMED) for size in SIZES["partial_r" if column == "eta_squared" else column]
    ]
    rows = rows_at_error(effects, tested.result.error, people, alpha)
    return rows.assign(level=tested.level, term=tested.findings["term"].iloc[0])
