"""The folder of one group analysis: its tables and settings, put in place only when whole."""

import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from bids_conn.association.effects import EFFECT_SIZES
from bids_conn.data.features import EDGES, MEASURES, NETWORKS, REGIONS
from bids_conn.errors import DataError, MissingInputError, listed
from bids_conn.io.files import checksum, read_json, verify, write_json
from bids_conn.io.store.migrations import migrate
from bids_conn.io.tables.tsv import read_table, write_table
from bids_conn.models.description import FORMULAS, SCORE, SEVERAL_GROUPS, TWO_GROUPS, TWO_SCANS
from bids_conn.prediction.targets import TARGETS
from bids_conn.settings import ENTITIES

#: Of ``settings.json``, the tables and the saved models. Version 1 has no checksums.
FORMAT_VERSION = 3
SETTINGS = "settings.json"
MODELS = "models"
REPORT = "report.html"
#: Its first line is the headline, so the index need not read any analysis's tables.
VERDICT = "verdict.txt"
REPAIR = "Restore it, or run the analysis's command again, which repairs it."

#: Rows of ``overall.tsv``. Each kind of feature has one too.
PREDICTION, OVERALL = "prediction", "overall"
#: The columns of ``percentiles.tsv`` that hold them.
PERCENTILES = {f"p{percent}": percent for percent in range(0, 101, 5)}
#: For each kind of finding, the columns of ``robustness.tsv`` with how many the main analysis has,
#: how many of those stay significant, and the share of their effect size that is left.
FOLLOWED = {
    "edges": ("main_findings", "kept", "kept_size"),
    "components": ("component_edges", "component_kept", "component_size"),
    "pairs": ("main_pairs", "pairs_kept", "pairs_size"),
    REGIONS: ("main_regions", "regions_kept", "regions_size"),
    MEASURES: ("main_measures", "measures_kept", "measures_size"),
}
#: The columns of ``edges.tsv`` and ``networks.tsv`` that say how a finding fares in the checks.
SURVIVAL = ("checks_survived", "checks_run")
#: The kinds of check that speak neither for a result nor against it. To need an adjustment is no
#: fault.
NO_TESTS = ("main", "unadjusted")
#: Each table's columns. In place of ``*`` come the design's own, and ``{effect}`` and ``{metric}``
#: are its too. A method may add its own to ``performance`` and ``edges``, each of several groups
#: adds one to ``predictions``, ``balance`` and ``means``, and ``sample`` one for each confound.
_COLUMNS = {
    "overall": "family p_value",
    "performance": "connectome method n * ci_low ci_high p_value p_fwer permutations atlas cv",
    "edges": "connectome method node_a node_b score higher_in {effect} p_selected p_fwer "
    "atlas cv modality checks_survived checks_run term target",
    "networks": "connectome network_a network_b test edges statistic higher_in p_uncorrected q_fdr "
    "p_fwer {effect} effect_low effect_high atlas modality checks_survived checks_run term "
    "target",
    "regions": "connectome term node statistic p_uncorrected q_fdr p_fwer atlas checks_survived "
    "checks_run",
    "robustness": "check connectome method n estimate p_value findings kept ci_low ci_high "
    "p_fwer permutations main_findings kept_size atlas cv kind column note term",
    "comparisons": "first second difference ci_low ci_high first_row second_row",
    "learning": "connectome method n estimate lowest highest atlas cv",
    "predictions": "participant_id connectome method true * atlas cv",
    "excluded": "kind id reason",
    "roles": "role column source",
    "null": "connectome method atlas cv permutation {metric}",
    "nodes": "connectome atlas name x y z hemisphere network",
    "sample": "participant_id * site family mean_fd",
    "balance": "column kind * p_value adjusted",
    "sites": "connectome method atlas cv site n *",
    "agreement": "connectome atlas node_a node_b methods n_methods higher_in {effect} term",
    "ranking": "hemisphere atlas rank node_a node_b weight connectome {effect} p_fwer",
    "edge_values": "connectome atlas node_a node_b modality participant_id value term",
    "signatures": "connectome atlas node_a node_b modality participant_id value colour term",
    "percentiles": "connectome atlas node_a node_b network_a network_b modality term set n "
    + " ".join(PERCENTILES),
    "means": "connectome atlas node_a node_b modality",
    "quality": "participant_id connectome atlas typicality outlier",
    "motion": "connectome atlas node_a node_b correlation distance",
    "planning": "level effect n basis term alpha correction",
}
#: A run of several scores has this key in its settings, with each score's own part of them.
TARGETS_KEY = "Targets"
#: Its tables that are about everyone. In all others, ``target`` says whose each row is.
OF_EVERY_SCORE = (
    *("overall", "sample", "roles", "excluded", "nodes", "quality", "motion"),
    *("measure_values", "densities"),
)
_OF_SCORES = {
    "score_weights": "connectome method target weight lowest highest atlas cv",
    "edge_weights": "connectome method node_a node_b weight modality atlas cv",
}
#: A replication has this key in its settings.
REPLICATION = "Replication"
_OF_A_REPLICATION = {
    "replication": "level findings same_sign significant size_kept p_value size_low size_high "
    "power power_at_half",
    "replicated": "level connectome term node_a node_b network_a network_b node first_effect "
    "effect statistic p_uncorrected p_fwer",
}
MEAN_CONNECTIVITY = "mean_connectivity"
#: An analysis has these if its settings have ``Measures``.
_OF_MEASURES = {
    MEASURES: "connectome term measure node statistic p_uncorrected q_fdr p_fwer higher_in "
    "{effect} effect_low effect_high p_plain atlas checks_survived "
    "checks_run",
    "measure_values": "participant_id session connectome measure node value atlas",
    "measure_curves": "connectome atlas measure density set n mean ci_low ci_high",
    "densities": "connectome atlas density scans disconnected too_sparse",
    MEAN_CONNECTIVITY: "connectome term over statistic p_uncorrected higher_in {effect} effect_low "
    "effect_high atlas",
}
_OF_TWO = {
    "performance": "accuracy balanced_accuracy sensitivity specificity ppv npv auc",
    "predictions": "predicted score",
    "sample": "group",
    "balance": "negative positive",
    "sites": "n_positive accuracy balanced_accuracy",
}
_OF_A_FEATURE = "connectome atlas term node_a node_b network_a network_b modality"
_OF_A_MODEL = {
    "sample": "",
    "balance": "",
    "design": "participant_id cluster",
    "contrasts": "connectome term node_a node_b group_a group_b effect difference ci_low ci_high "
    "p_fwer higher_in atlas modality",
    "simple_effects": f"{_OF_A_FEATURE} group effect estimate ci_low ci_high",
    "marginal_means": f"{_OF_A_FEATURE} group level value estimate ci_low ci_high",
    "coefficients": "connectome atlas term node_a node_b modality",
    "network_values": "connectome atlas term network_a network_b modality participant_id value",
}
#: By the kind of design: what stands for ``*``, and any tables of its own.
OWN_COLUMNS = {
    TWO_GROUPS: _OF_TWO,
    TWO_SCANS: _OF_TWO | {"sites": "accuracy balanced_accuracy"},
    SEVERAL_GROUPS: {
        "performance": "accuracy balanced_accuracy auc",
        "predictions": "predicted",
        "sample": "group",
        "balance": "",
        "sites": "accuracy balanced_accuracy",
        "confusion": "connectome method true predicted n atlas cv",
        "contrasts": "connectome node_a node_b group_a group_b difference ci_low ci_high cohens_d "
        "higher_in atlas modality term p_fwer",
    },
    SCORE: {
        "performance": "r r2 mae",
        "predictions": "predicted baseline",
        "sample": "target",
        "balance": "low high",
        "sites": "r r2 mae",
    },
    **dict.fromkeys(FORMULAS, _OF_A_MODEL),
}
#: Those of a further kind of feature, after ``connectome`` and the columns that name each feature.
_OF_FEATURES = (
    "statistic higher_in {effect} effect_low effect_high p_uncorrected q_fdr p_fwer atlas term"
)
_TEXT_COLUMNS = (
    *("connectome", "method", "atlas", "cv", "modality", "node_a", "node_b", "higher_in"),
    *("participant_id", "true", "predicted", "kind", "id", "reason", "name", "hemisphere"),
    *("network", "group", "site", "family", "column", "negative", "positive", "methods"),
    *("low", "high", "group_a", "group_b", "adjusted", "network_a", "network_b", "test", "set"),
    *("check", "note", "first", "second", "role", "source", "obstacle", "term"),
    *("node", "measure", "over", "basis", "correction"),
)
#: An analysis that lists no such file is older than these tables, which then have no rows.
_LATER_TABLES = (
    "regions",
    "networks",
    "percentiles",
    "means",
    "robustness",
    "comparisons",
    "learning",
    "overall",
    "roles",
    "planning",
)
_SETTINGS_KEYS = {
    "": "Name Created Simulated Settings Software Code Connectomes Inputs Design Analyses "
    "Models Notes",
    "Design": "Target Groups Meanings Confounds Site Family Unasked ConfoundsAlone",
}


@dataclass(frozen=True)
class SavedAnalysis:
    """A finished analysis.

    Attributes
    ----------
    folder : Path or None
    settings : dict
        Its ``settings.json``.
    tables : dict of DataFrame
        By their file's name, without ``.tsv``.
    """

    folder: Path | None
    settings: dict[str, Any]
    tables: dict[str, pd.DataFrame]


def kind_of(settings: Mapping[str, Any]) -> str:
    """Return the kind of an analysis's design. One that states none has two groups."""
    return settings["Design"].get("Kind", TWO_GROUPS)


def columns_of(settings: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the tables of an analysis, each with the columns that it must have."""
    kind = kind_of(settings)
    own = OWN_COLUMNS[kind]
    shared = {name: text.replace("*", own.get(name, "")) for name, text in _COLUMNS.items()}
    names = {
        "effect": EFFECT_SIZES[kind].column,
        "metric": "" if kind in FORMULAS else TARGETS[kind].metric_column,
    }
    shared |= _OF_MEASURES if "Measures" in settings else {}
    shared |= _OF_A_REPLICATION if REPLICATION in settings else {}
    if TARGETS_KEY in settings:
        shared |= _OF_SCORES | {"sample": _COLUMNS["sample"].replace("*", "")}
    tables = {name: text.format(**names).split() for name, text in (own | shared).items()}
    for name, naming in settings.get("Features", {}).items():
        tables[name] = ["connectome", *naming, *_OF_FEATURES.format(**names).split()]
    return tables


def is_free_name(name: str) -> bool:
    """Tell whether a further kind of feature may have a name for its table and family."""
    taken = {*_COLUMNS, *OWN_COLUMNS[SEVERAL_GROUPS], *_OF_A_MODEL, *_OF_MEASURES, PREDICTION}
    taken |= {*_OF_SCORES, *_OF_A_REPLICATION}
    return bool(re.fullmatch("[a-z][a-z0-9_]*", name)) and name not in taken


def set_columns(kind: str, names: Sequence[str]) -> list[str]:
    """Return the columns of ``balance.tsv`` that describe the groups, or a score's two halves."""
    return OWN_COLUMNS[kind]["balance"].split() or [f"in_{name}" for name in names]


def as_stored(
    settings: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> dict[str, pd.DataFrame]:
    """Return every table of an analysis, with the columns and types that reading its file gives."""
    stored = {}
    for name, columns in columns_of(settings).items():
        text = _text_columns(settings, name)
        if name in tables and len(tables[name].columns):
            stored[name] = _as_read_table(tables[name], columns, text)
        else:
            stored[name] = _empty_table(tuple(columns), tuple(text)).copy(deep=False)
    return stored


def _as_read_table(
    table: pd.DataFrame, columns: Sequence[str], text: Sequence[str]
) -> pd.DataFrame:
    table = table.reset_index(drop=True)
    own = dict.fromkeys(columns, pd.Series(np.nan, table.index)) | dict(table.items())
    return pd.DataFrame({name: _as_read(own[name], name in text) for name in own}, copy=False)


@cache
def _empty_table(columns: tuple[str, ...], text: tuple[str, ...]) -> pd.DataFrame:
    return _as_read_table(pd.DataFrame(), columns, text)


def _as_read(values: pd.Series, is_text: bool) -> pd.Series:
    if is_text:
        return values if values.dtype == "str" else values.astype("str")
    if values.dtype == "Int64":  # a count with gaps
        return values.astype(float if values.hasnans else int)
    return values.infer_objects() if values.dtype == object else values.copy(deep=False)


def _text_columns(settings: Mapping[str, Any], table: str) -> list[str]:
    naming = [column for own in settings.get("Features", {}).values() for column in own]
    naming += ENTITIES if table == "measure_values" else []
    naming += ["target"] if table != "sample" else []
    if table in ("planning", *_OF_A_REPLICATION):  # elsewhere, an effect is a contrast's name
        return [*_TEXT_COLUMNS, "level", "target"]
    if kind_of(settings) not in FORMULAS:
        numbers = ("true", "predicted") if kind_of(settings) == SCORE else ()
        return [*(column for column in _TEXT_COLUMNS if column not in numbers), *naming]
    # Two tables are headed by the model's own columns, whatever those are called.
    if table == "design":
        return ["participant_id", *ENTITIES]
    if table == "sample":
        factors = [
            own["Column"] for own in settings["Design"]["Predictors"].values() if own["Levels"]
        ]
        return ["participant_id", *ENTITIES, "site", "family", *factors]
    return [*_TEXT_COLUMNS, *ENTITIES, "effect", "level", *naming]


def write_analysis(
    folder: Path, settings: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> None:
    """Write the tables that :func:`as_stored` gives, and ``settings.json``.

    That records the checksum of each table, and of each file that is in ``models`` by now.
    """
    for name, table in tables.items():
        write_table(folder / f"{name}.tsv", table)
    files = [folder / f"{name}.tsv" for name in tables]
    files += sorted(filter(Path.is_file, folder.glob(f"{MODELS}/**/*")))
    checksums = {path.relative_to(folder).as_posix(): checksum(path) for path in files}
    write_versioned(folder / SETTINGS, {**settings, "Files": checksums})


def read_analysis(folder: Path) -> SavedAnalysis:
    """Read a finished analysis's settings and tables."""
    settings = read_settings(folder)
    tables = {name: read_result_table(folder, name, settings) for name in columns_of(settings)}
    if tables["overall"].empty:
        tables["overall"] = _overall_by_bonferroni(tables)
    migrate(settings, tables)
    return SavedAnalysis(folder, settings, tables)


def _overall_by_bonferroni(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Before format version 3 there was no overall test, and its permutations were not kept."""
    sources = {PREDICTION: "performance", EDGES: "edges", NETWORKS: "networks"}
    best = {name: tables[t]["p_fwer"].min() for name, t in sources.items() if len(tables[t])}
    best[OVERALL] = np.minimum(len(best) * pd.Series(best, dtype=float).min(), 1)
    return overall_table(best)


def overall_table(p_values: Mapping[str, float]) -> pd.DataFrame:
    """Return ``overall.tsv``, given each family's p and the overall one."""
    return pd.DataFrame(p_values.items(), columns=_COLUMNS["overall"].split())


def read_settings(folder: Path) -> dict[str, Any]:
    """Read a finished analysis's ``settings.json``."""
    if not (folder / SETTINGS).is_file():
        raise MissingInputError(
            f"{folder} holds no finished analysis: it has no {SETTINGS}. "
            "Analyses are in OUTPUT_DIR/group/NAME."
        )
    settings = read_versioned(folder / SETTINGS)
    for section, keys in _SETTINGS_KEYS.items():
        require_keys(folder / SETTINGS, settings[section] if section else settings, keys)
    return settings


def read_result_table(folder: Path, name: str, settings: Mapping[str, Any]) -> pd.DataFrame:
    """Read one table of the analysis that has these settings."""
    path = folder / f"{name}.tsv"
    columns, recorded = columns_of(settings)[name], settings.get("Files", {}).get(path.name)
    if name in _LATER_TABLES and not recorded:
        return pd.DataFrame(columns=columns)
    verify(path, recorded, REPAIR)
    text = _text_columns(settings, name)
    table = read_table(path, text)
    later = dict.fromkeys(SURVIVAL, np.nan) if settings["FormatVersion"] < 3 else {}
    if "term" not in table:  # an analysis from before there were terms tested its target
        later["term"] = settings["Design"]["Target"]
        later |= {"p_fwer": np.nan} if name == "contrasts" else {}
    if "target" not in table:
        later |= {"target": settings["Design"]["Target"]} if name in (EDGES, NETWORKS) else {}
    table = table.assign(**{column: later[column] for column in later if column in columns})
    numeric = [each for each in columns if each not in text]
    damaged = [each for each in columns if each not in table] or [
        each for each in numeric if len(table) and not pd.api.types.is_numeric_dtype(table[each])
    ]
    if damaged:
        raise DataError(f"{path} is damaged in the column(s) {listed(damaged)}. {REPAIR}")
    return table


def require_keys(path: Path, content: Any, keys: str) -> None:
    """Refuse a JSON object that lacks any of these keys, which spaces separate."""
    if lacking := [k for k in keys.split() if not isinstance(content, dict) or k not in content]:
        raise DataError(f"{path} is damaged: it lacks {listed(lacking)}. {REPAIR}")


def write_versioned(path: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON object with its ``FormatVersion`` and a ``Checksum`` of all the rest."""
    whole = {"FormatVersion": FORMAT_VERSION, **content}
    write_json(path, whole | {"Checksum": _content_checksum(whole)})


def read_versioned(path: Path) -> dict[str, Any]:
    """Read what :func:`write_versioned` wrote, in this or any earlier release."""
    content = read_json(path)
    version, recorded = content.get("FormatVersion"), content.pop("Checksum", None)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this bids-conn reads up to version "
            f"{FORMAT_VERSION}. Install a newer bids-conn."
        )
    if (version != 1 or recorded) and recorded != _content_checksum(content):
        raise DataError(f"{path} is not as bids-conn wrote it: it was edited or damaged. {REPAIR}")
    return content


def _content_checksum(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


#: Settings that say where and how fast a run goes, and change no result.
_INCIDENTAL = (
    *("bids_dir", "output_dir", "work_dir", "participants_file", "nprocs", "mem"),
    *("scheduler", "scheduler_config", "analysis_name"),
)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder beside ``folder`` to write in, so that a failure harms nothing.

    What a killed run left is removed. Its lock died with it, and that of a live run holds.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    for name in {each.name.removesuffix(".lock") for each in folder.parent.glob(".partial-*")}:
        with suppress(OSError), _owning(folder.with_name(name), seconds=0):
            pass
    with _owning(folder.with_name(f".partial-{uuid.uuid4().hex}"), seconds=-1) as staging:
        staging.mkdir()
        yield staging


@contextmanager
def _owning(staging: Path, seconds: float) -> Iterator[Path]:
    """Lock a staging folder, waiting so long (-1 is for ever), and remove it afterwards."""
    lock = staging.with_name(f"{staging.name}.lock")
    with FileLock(lock, timeout=seconds):
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            lock.unlink(missing_ok=True)


def publish(staging: Path, folder: Path) -> Path | None:
    """Put a staged analysis in its place, and return where a different earlier one was moved."""
    is_empty = folder.is_dir() and not any(folder.iterdir())
    if is_empty or _identity(folder) == _identity(staging):
        # File by file, which keeps whatever the user has put beside the results.
        for path in sorted(each for each in staging.rglob("*") if each.is_file()):
            target = folder / path.relative_to(staging)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
        return None
    aside = None
    if folder.exists():
        stem = f"{folder.name}_until-{datetime.now(UTC):%Y%m%dT%H%M%S}"
        taken = len([each for each in folder.parent.iterdir() if each.name.startswith(stem)])
        aside = folder.rename(folder.with_name(f"{stem}-{taken + 1}" if taken else stem))
    staging.rename(folder)
    return aside


def _identity(folder: Path) -> object:
    """Return all that decides an analysis's results; None if there is no analysis."""
    try:
        saved = read_settings(folder)
    except (MissingInputError, DataError):
        return None
    chosen = {key: value for key, value in saved["Settings"].items() if key not in _INCIDENTAL}
    return chosen, sorted(saved["Inputs"].values()), saved["Software"], saved["Code"]
