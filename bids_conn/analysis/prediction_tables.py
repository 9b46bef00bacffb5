"""The tables about predictions: performance, scores, the null, sites and comparisons of models."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from bids_conn.analysis.findings import distinguishing
from bids_conn.analysis.results import GroupResult
from bids_conn.prediction.comparisons import compare
from bids_conn.prediction.intervals import SiteSetting
from bids_conn.prediction.targets import Score, SeveralClasses


def prediction_tables(run: GroupResult) -> dict[str, pd.DataFrame]:
    """Return ``performance``, ``predictions``, ``null``, ``sites`` and any ``confusion``."""
    study = run.study
    is_scored = np.isin(study.rows, study.scored)
    true = study.variable.values[study.roster].where(is_scored).to_numpy()
    sites = {} if study.sites is None else study.sites.groupby(study.sites.to_numpy()).indices
    performance, predictions, null, by_site, confusion = [], [], [], [], []
    for planned, result in ((p, r) for p, r in run.results.items() if p.is_model):
        key, folds = planned.key, planned.analysis.count_folds(study.design)
        target = planned.analysis.target(study.design)
        performance.append(key | result.performance)
        people = {"participant_id": study.rows, **key, "true": true}
        table = pd.DataFrame(people | target.predictions(result.outputs))
        predictions.append(table.assign(fold=result.folds).astype({"fold": "Int64"}))
        numbers = 1 + np.arange(len(result.null))
        null.append(
            pd.DataFrame({**key, "permutation": numbers, target.metric_column: result.null})
        )
        scores = result.outputs[is_scored]
        for name, rows in sites.items():
            own = target.subset(rows)
            size = {"site": name, "n": own.design.n_people}
            setting = SiteSetting(folds, len(rows) / len(scores), study.design.has_relatives)
            by_site.append(key | size | own.of_site(scores[rows], setting))
        if isinstance(target, SeveralClasses):
            confusion.append(target.confusion(scores).assign(**key))
    return {
        "performance": pd.DataFrame(performance),
        "predictions": stack(predictions) if predictions else pd.DataFrame(columns=["fold"]),
        "null": stack(null),
        "sites": pd.DataFrame(by_site),
        "confusion": stack(confusion),
    }


def stack(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Put tables under one another; there may be none."""
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def comparisons(run: GroupResult) -> pd.DataFrame:
    """Return the differences. Models are also named by their rows of ``performance.tsv``."""
    study, design = run.study, run.study.design
    models = [each for each in run.results if each.is_model]
    if not models or not design.is_testable:
        return pd.DataFrame()
    is_scored = pd.Index(study.rows).isin(study.scored)
    scores = [run.results[each].outputs[is_scored] for each in models]
    names = _names(pd.DataFrame([each.key for each in models]))
    folds = [each.analysis.count_folds(design) for each in models]
    targets = [each.analysis.target(design) for each in models]
    rows: list[tuple[object, ...]] = []
    for a, b in combinations(range(len(models)), 2):
        fewest = min(filter(None, (folds[a], folds[b])), default=None)
        figures = compare(targets[a], scores[a], scores[b], fewest, targets[b])
        rows.append((names[a], names[b], *figures, a + 1, b + 1))
    for a, each in enumerate(models if run.confounds_alone else []):
        if isinstance(targets[a], Score):  # r is what is added to the confounds already
            own = run.results[each].performance
            figures = own["r"], own["ci_low"], own["ci_high"]
        else:
            alone = run.confounds_alone[str(each.analysis.scheme)]
            figures = compare(targets[a], scores[a], alone, folds[a])
        rows.append((names[a], "confounds alone", *figures, a + 1, None))
    columns = ["first", "second", "difference", "ci_low", "ci_high", "first_row", "second_row"]
    return pd.DataFrame(rows, columns=columns).astype({"second_row": "Int64"})


def _names(keys: pd.DataFrame) -> list[str]:
    """Return "func elrc", with the atlas and the cross-validation where those are needed."""
    names = keys["connectome"] + " " + keys["method"]
    for column in distinguishing(keys):
        names += f" {column}=" + keys[column]
    return list(names)
