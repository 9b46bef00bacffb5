"""A run of several scores is stored as one analysis. Each score's part of it is an analysis too."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bids_conn.analysis.prediction_tables import stack
from bids_conn.analysis.results import Results
from bids_conn.analysis.study.scores import standard_mean
from bids_conn.io.store.results import (
    OF_EVERY_SCORE,
    TARGETS_KEY,
    SavedAnalysis,
    as_stored,
    overall_table,
)

#: The ``target`` of rows that are about all the scores together.
ALL_SCORES = "all scores"
#: What ``settings.json`` says anew for each score.
_OWN_KEYS = ("Design", "Analyses", "Features")


def join_parts(
    everyone: Results,
    parts: Mapping[str, Results],
    joint: Mapping[str, pd.DataFrame],
    scores: pd.DataFrame,
) -> Results:
    """Join the scores' results to the sample's and the joint tables, given the (people, scores)."""
    described = {}
    for name, part in parts.items():
        overall = part.tables["overall"].dropna().to_numpy().tolist()
        described[name] = {key: part.settings[key] for key in _OWN_KEYS} | {"Overall": overall}
    features = next(iter(parts.values())).settings["Features"]
    record = everyone.settings | {"Features": features, TARGETS_KEY: described}
    tables = {name: everyone.tables[name] for name in OF_EVERY_SCORE if name in everyone.tables}
    for name in {*joint, *next(iter(parts.values())).tables} - {*tables}:
        own = [p.tables[name].assign(target=k) for k, p in parts.items() if name in p.tables]
        own += [joint[name]] if name in joint else []
        tables[name] = stack([rows for rows in own if len(rows)])
    values = scores.loc[tables["sample"]["participant_id"]].reset_index(drop=True)
    tables["sample"] = tables["sample"].drop(columns="target").assign(**values)
    models = [model for part in parts.values() for model in part.models]
    return Results(None, record, as_stored(record, tables), models)


def split_parts(saved: SavedAnalysis) -> dict[str, SavedAnalysis]:
    """Return each score's analysis, by its name. An analysis of one target is its own only part."""
    if TARGETS_KEY not in saved.settings:
        return {saved.settings["Design"]["Target"]: saved}
    rows = {
        name: table.groupby("target").indices
        for name, table in saved.tables.items()
        if name not in OF_EVERY_SCORE and "target" in table
    }
    parts = {}
    for score, record in saved.settings[TARGETS_KEY].items():
        own = {name: saved.tables[name].iloc[rows[name].get(score, [])] for name in rows}
        own = {name: table.reset_index(drop=True) for name, table in own.items()}
        overall = dict.fromkeys(["overall"], float("nan")) | dict(record["Overall"])
        overall["overall"] = overall.pop("overall")
        own["overall"] = overall_table(overall)
        parts[score] = _among_those_with(saved, _scores(saved)[score], record, own)
    return parts


def of_everyone(saved: SavedAnalysis) -> SavedAnalysis:
    """Return the sample and the data's quality, without any result."""
    shared = {*OF_EVERY_SCORE, *(() if TARGETS_KEY in saved.settings else ("balance", "planning"))}
    empty = {name: table[:0] for name, table in saved.tables.items() if name not in shared}
    if TARGETS_KEY not in saved.settings:
        return SavedAnalysis(saved.folder, saved.settings, saved.tables | empty)
    return _among_those_with(saved, standard_mean(_scores(saved)), {}, empty)


def _scores(saved: SavedAnalysis) -> pd.DataFrame:
    return saved.tables["sample"][list(saved.settings[TARGETS_KEY])].astype(float)


def _among_those_with(
    saved: SavedAnalysis,
    score: pd.Series,
    record: Mapping[str, Any],
    tables: dict[str, pd.DataFrame],
) -> SavedAnalysis:
    sample, quality = saved.tables["sample"].assign(target=score), saved.tables["quality"]
    lacking = sample["participant_id"][score.isna()]
    left_out = {"kind": "participant", "id": lacking, "reason": f"No value for {score.name}."}
    tables = tables | {
        "sample": sample[score.notna()].reset_index(drop=True),
        "quality": quality[~quality["participant_id"].isin(lacking)],
        "excluded": stack([saved.tables["excluded"], pd.DataFrame(left_out)]),
    }
    settings = {key: own for key, own in saved.settings.items() if key != TARGETS_KEY}
    return SavedAnalysis(saved.folder, settings | dict(record), saved.tables | tables)
