"""Find the files of runs, apply the user's filters, and follow sidecars, with pybids."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bids_conn.errors import NothingSelectedError, UsageError, listed, suggest
from bids_conn.io.bids.datasets import Dataset, find_datasets
from bids_conn.io.bids.names import parse_entities, space_of, with_labels_asked
from bids_conn.io.files import read_json
from bids_conn.settings import Inputs

#: What pybids calls the entities that go by another name too.
ENTITY_NAMES = {
    **{"sub": "subject", "ses": "session", "acq": "acquisition", "ce": "ceagent"},
    **{"rec": "reconstruction", "dir": "direction", "resolution": "res", "density": "den"},
}


def list_files(
    dataset: Dataset, datatype: str, name: re.Pattern[str], labels: Sequence[str] = ()
) -> Iterator[Path]:
    """Yield the matching files of these participants, or of all: lazily, and without an index."""
    for folder in dataset.participants(labels):
        for pattern in (f"{datatype}/sub-*", f"ses-*/{datatype}/sub-*"):
            yield from sorted(path for path in folder.glob(pattern) if name.search(path.name))


def index_files(
    dataset: Dataset, datatype: str, name: re.Pattern[str], inputs: Inputs, query: Mapping[str, Any]
) -> dict[Path, tuple[Path, ...]]:
    """Return the matching files that pass a query, each with its sidecars from the root down.

    Only BOLD series have theirs indexed.
    """
    from bids.layout import BIDSLayout, BIDSLayoutIndexer, Query

    wanted = "|".join(map(re.escape, inputs.participant_label)) or "[^/]+"
    # pybids matches these against a path from its root, which starts with a slash.
    ignore = [
        rf"/\.|/(?!{datatype})(anat|func|dwi|fmap|figures|log)$",
        rf"^/(?!sub-({wanted})(/|$)|[^/]*bold\.json$).",
        rf"^(?!.*/{datatype}/(?=sub-)[^/]*(?:{name.pattern})|.*bold\.json$).*\.[^/]*$",
    ]
    # With indexed metadata, one participant's damaged sidecar would stop everyone.
    indexer = BIDSLayoutIndexer(False, [*map(re.compile, ignore)], index_metadata=False)
    layout = BIDSLayout(dataset.root, False, config=["bids", "derivatives"], indexer=indexer)
    filters = {}
    for entity, value in query.items():
        if entity not in layout.entities:
            raise UsageError(
                f"{inputs.bids_filter_file} filters on '{entity}', not an entity. "
                + suggest(entity, layout.entities)
            )
        values = value if isinstance(value, list) else [value]
        filters[entity] = [
            Query.NONE if v is None else Query.ANY if v == "*" else v for v in values
        ]

    def entities_by_path(**filters: Any) -> dict[Path, set[tuple[str, Any]]]:
        return {
            dataset.root / Path(file.path).relative_to(layout.root): {
                item for item in file.entities.items() if item[0] != "extension"
            }
            for file in layout.get(**filters)
        }

    sidecars, in_folder = entities_by_path(extension=".json"), defaultdict(list)
    for path in sorted(sidecars, key=lambda path: len(path.name)):
        in_folder[path.parent].append(path)
    return {
        path: tuple(s for up in path.parents[::-1] for s in in_folder[up] if sidecars[s] <= own)
        for path, own in entities_by_path(**filters).items()
        if name.search(path.name)
    }


def read_query(filter_file: Path | None, name: str) -> dict[str, Any]:
    """Return one query of a filter file, as fMRIPrep reads it, under pybids' names of entities."""
    queries = read_json(filter_file) if filter_file else {}
    if not all(isinstance(value, dict) for value in queries.values()):
        raise UsageError(
            f'{filter_file} must hold queries by name, as in {{"bold": {{"task": "rest"}}}}.'
        )
    # These describe the raw files that the same filter file was written for.
    own = queries.get(name, {}).items()
    return {ENTITY_NAMES.get(k, k): v for k, v in own if k not in ("suffix", "extension")}


def select_files(name: re.Pattern[str], inputs: Inputs) -> dict[Path, tuple[Path, ...]]:
    """Return the functional files whose names match and that pass every filter, with sidecars.

    Raises
    ------
    NothingSelectedError
        If there are such files, but none passes. It lists what there is.
    """
    datasets, labels = find_datasets(inputs), inputs.participant_label
    holding = [dataset for dataset in datasets if any(list_files(dataset, "func", name, labels))]
    found: dict[Path, tuple[Path, ...]] = {}
    for dataset in holding:
        query = read_query(inputs.bids_filter_file, "bold")
        found |= index_files(dataset, "func", name, inputs, query)
    runs = ((parse_entities(path.name), path) for path in sorted(found))
    asked = with_labels_asked(runs, inputs.session_label, inputs.task_label)
    if selected := {
        path: found[path] for entities, path in asked if _is_in_space(entities, inputs)
    }:
        return selected
    # Others are looked at only to say who there is, if nobody has the label.
    known = any(dataset.participants(labels) for dataset in datasets)
    present = [
        parse_entities(path.name)
        for dataset in holding or datasets
        for path in list_files(dataset, "func", name, labels if known else ())
    ]
    if not present:
        return {}
    values = {
        "participants": {entities.get("sub", "") for entities in present},
        "sessions": {entities.get("ses", "") for entities in present},
        "tasks": {entities.get("task", "") for entities in present},
        "spaces": {space_of(entities) for entities in present},
    }
    lists = [f"{key}: {listed(sorted(filter(None, found)), 12)}" for key, found in values.items()]
    raise NothingSelectedError(
        "No functional run matches --participant-label, --session-label, --task-label, --space "
        f"and --bids-filter-file together. There are {'; '.join(lists)}."
    )


def _is_in_space(entities: dict[str, str], settings: Inputs) -> bool:
    if not settings.space:
        return True
    wanted_space = re.sub(r"[:_]cohort-", "+", re.sub(r"[:_]res-\w+", "", settings.space))
    spaces = (space_of(entities), entities.get("space", wanted_space if "meas" in entities else ""))
    return wanted_space.casefold() in (space.casefold() for space in spaces)
