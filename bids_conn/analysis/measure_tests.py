"""The tests of measures, and their tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from bids_conn.analysis.corrections import Result
from bids_conn.analysis.engine import Analysis, Engine
from bids_conn.analysis.measuring import ALL_EDGES, Measured
from bids_conn.analysis.plan import Planned, plan_tests
from bids_conn.analysis.prediction_tables import stack
from bids_conn.analysis.results import GroupResult
from bids_conn.analysis.study.loading import Study
from bids_conn.association.effects import adjusted, distributions
from bids_conn.connectomes.graphs.measures import CONNECTED, FACTS, REACHED
from bids_conn.data.design import within_people
from bids_conn.data.features import MEASURES, Features
from bids_conn.io.store.results import MEAN_CONNECTIVITY
from bids_conn.resampling.batches import Arrays

_ROUNDING = 1e-9


def plan_measure_tests(measured: Sequence[Measured], like: Analysis, study: Study) -> list[Planned]:
    """Return the tests of the whole graphs and of their regions, which share the error rate."""
    planned = []
    for own in measured:
        for is_regional, columns in own.columns.groupby(own.columns["node"].notna()):
            features = replace(
                _features(own, own.values[:, columns.index], MEASURES),
                columns=columns.reset_index(drop=True),
                tier="regions" if is_regional else "whole graphs",
            )
            normalised = own.values if own.normalised is None else own.normalised
            mean = _varying(own.means).get(ALL_EDGES)
            features = replace(
                features,
                covariate=None if mean is None else own.as_analysed(mean),
                normalised=_features(own, normalised[:, columns.index], MEASURES).values,
            )
            planned += plan_tests(own.connectome, features, like, study.design)
    return planned


def evaluate_mean_connectivity(
    measured: Sequence[Measured], like: Analysis, engine: Engine
) -> dict[Planned, Result]:
    """Test it outside the overall test: it makes no finding, and only casts doubt on some."""
    planned = []
    for own in measured:
        for over, means in _varying(own.means).items():
            features = _features(own, means[:, None], MEAN_CONNECTIVITY)
            features = replace(features, columns=pd.DataFrame({"over": [over]}))
            planned += plan_tests(own.connectome, features, like, engine.design)
    return {each: engine.evaluate([each.analysis])[0] for each in planned}


def _features(measured: Measured, values: np.ndarray, kind: str) -> Features:
    people = measured.connectome.people
    return Features(within_people(measured.as_analysed(values), people), people=people, kind=kind)


def _varying(means: Arrays) -> Arrays:
    """Leave out a mean that all scans share, as that of the shares of their streamlines."""
    return {name: own for name, own in means.items() if np.ptp(own) > _ROUNDING * np.abs(own).max()}


def describe_measures(measured: Sequence[Measured]) -> list[dict[str, object]]:
    """Return ``Measures`` of ``settings.json``."""
    return [
        {
            "Connectome": own.connectome.name,
            "Atlas": own.connectome.atlas,
            "Source": "graph" if own.curves else "file" if own.are_changes else "regions",
            "Names": list(own.columns["measure"].unique()),
            "Densities": list(own.densities),
        }
        for own in measured
    ]


def scan_tables(study: Study, measured: Sequence[Measured]) -> dict[str, pd.DataFrame]:
    """Return each scan's values, and what the graphs lack at each density."""
    return {
        "measure_values": stack([_values(study, own) for own in measured]),
        "densities": stack([_densities(own) for own in measured if own.curves]),
    }


def curve_table(run: GroupResult, measured: Sequence[Measured]) -> pd.DataFrame:
    """Return the whole graphs' measures over density."""
    tests = {each.connectome: each for each in reversed([*run.derived])}
    return stack([t for m in measured if m.curves for t in _curves(run, tests[m.connectome], m)])


def _values(study: Study, measured: Measured) -> pd.DataFrame:
    scans, part = study.variable.identify(study.roster), measured.connectome.parts[0]
    entity, labels, _ = part.pairing
    if labels and len(measured.values) > len(study.roster):
        scans = pd.DataFrame({"participant_id": np.repeat(study.roster, 2)})
        scans[entity] = np.tile(labels, len(study.roster))
    if "session" not in scans and not (labels and entity == "session"):
        own = [part.runs[name][0].stored.entities.get("ses") for name in study.roster]
        scans["session"] = np.repeat(np.array(own, dtype=object), len(scans) // len(own))
    names = measured.connectome.named(measured.columns)
    return scans.merge(names, "cross").assign(value=measured.values.ravel())


def _curves(run: GroupResult, planned: Planned, measured: Measured) -> Iterator[pd.DataFrame]:
    """Yield each set of people's mean, adjusted as the test is, with its 95% interval."""
    design = run.designs[planned]
    for name in (name for name in measured.curves if name not in FACTS):
        values = adjusted(design, _features(measured, measured.curves[name], MEASURES).values)
        for label, own in distributions(design, values).items():
            mean, error = own.mean(axis=0), own.std(axis=0) / np.sqrt(max(len(own) - 1, 1))
            margin = special.stdtrit(max(len(own) - 1, 1), 0.975) * error
            named = {"measure": name, "density": measured.densities, "set": label, "n": len(own)}
            figures = {"mean": mean, "ci_low": mean - margin, "ci_high": mean + margin}
            yield pd.DataFrame({**measured.connectome.key, **named, **figures})


def _densities(measured: Measured) -> pd.DataFrame:
    counts: Mapping[str, object] = {
        "scans": len(measured.values),
        "disconnected": np.sum(~measured.curves[CONNECTED], axis=0),
        "too_sparse": np.sum(~measured.curves[REACHED], axis=0),
    }
    return pd.DataFrame({**measured.connectome.key, "density": measured.densities, **counts})
