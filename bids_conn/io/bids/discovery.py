"""Find the derivative datasets of a study, and the runs in them that were asked for."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bids_conn.errors import MissingInputError, NothingSelectedError, UsageError, listed, suggest
from bids_conn.io.bids.names import parse_entities, select_by_labels, space_of, to_label
from bids_conn.io.files import read_json
from bids_conn.settings import Inputs

DESCRIPTION = "dataset_description.json"
_TOOLS = ("bidsconn", "xcpd", "gigaconnectome", "qsirecon", "qsiprep", "fmriprep", "freesurfer")
# Deep enough for derivatives/qsirecon/derivatives/qsirecon-<workflow>.
_DEPTH = 4
#: What pybids calls the entities that go by another name too.
ENTITY_NAMES = {
    **{"sub": "subject", "ses": "session", "acq": "acquisition", "ce": "ceagent"},
    **{"rec": "reconstruction", "dir": "direction", "resolution": "res", "density": "den"},
}


@dataclass(frozen=True)
class Dataset:
    """A folder that holds ``sub-*`` folders.

    ``tool`` is ``fmriprep``, ``xcpd``, ``gigaconnectome``, ``qsiprep``, ``qsirecon`` or
    ``freesurfer`` where the description or the folder's name says so, and otherwise empty.
    """

    root: Path
    tool: str

    def participants(self, labels: Sequence[str] = ()) -> list[Path]:
        """Return the folders of these participants, without listing the others, or of all."""
        folders = [self.root / f"sub-{label}" for label in labels] or self.root.glob("sub-*")
        return sorted({folder for folder in folders if folder.is_dir()})


def find_datasets(settings: Inputs) -> list[Dataset]:
    """Return the datasets in ``--derivatives``, or else ``BIDS_DIR`` and those under it.

    A raw dataset is among them; our own outputs are not.
    """
    found: dict[Path, Dataset] = {}
    for folder in settings.derivatives or (settings.bids_dir,):
        if not folder.is_dir():
            raise MissingInputError(f"{folder} is not a folder. Check the path.")
        for root in _roots(folder, _DEPTH):
            if root != settings.output_dir and (tool := _tool(root)) != "bidsconn":
                found.setdefault(root.resolve(), Dataset(root, tool))
    return list(found.values())


def is_simulated(path: Path) -> bool:
    """Tell whether a file lies in a dataset whose description says that it is simulated."""
    return any(description.get("Simulated") is True for description in _descriptions(path))


def generated_by(path: Path) -> str | None:
    """Return the program and version that made a file, as in ``fMRIPrep 25.1.0``, if stated."""
    for description in _descriptions(path):
        name, version = _maker(description)
        is_known = any(tool in to_label(name).lower() for tool in _TOOLS)
        # A raw dataset names the converter of its images, which did not make this file.
        if version and (is_known or description.get("DatasetType") == "derivative"):
            return f"{name} {version}"
        if name and not is_known:
            break
    return None


def _roots(folder: Path, depth: int) -> Iterator[Path]:
    if not os.access(folder, os.R_OK | os.X_OK):
        return
    if any(child.is_dir() for child in folder.glob("sub-*")):
        yield folder
        children = [folder / "derivatives"]
    elif (folder / "derivatives").is_dir():
        children = [folder / "derivatives"]
    else:
        children = sorted(folder.iterdir())
    for child in children if depth else ():
        skipped = child.name.startswith(".") or child.name in ("sourcedata", "work", "code")
        if child.is_dir() and not skipped:
            yield from _roots(child, depth - 1)


def _tool(root: Path) -> str:
    description = read_json(root / DESCRIPTION) if (root / DESCRIPTION).is_file() else {}
    stated = to_label(_maker(description)[0]).lower()
    # A user's own folder may well be named after this program.
    tools = [tool for tool in _TOOLS if tool in stated]
    tools += [tool for tool in _TOOLS[1:] if tool in to_label(root.name).lower()]
    return tools[0] if tools else ""


def _maker(description: Mapping[str, Any]) -> tuple[str, str]:
    """Return the name and version of the program that a description names first."""
    makers = description.get("GeneratedBy") or description.get("PipelineDescription")
    maker = makers[0] if isinstance(makers, list) else makers
    stated = maker if isinstance(maker, dict) else {"Name": maker}
    return str(stated.get("Name") or ""), str(stated.get("Version") or "")


def _descriptions(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the descriptions of the datasets that hold a file, the innermost first."""
    files = (folder / DESCRIPTION for folder in path.parents)
    return (read_json(file) for file in files if os.access(file, os.R_OK))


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
    asked = select_by_labels(runs, ses=inputs.session_label, task=inputs.task_label)
    if selected := [path for entities, path in asked if _is_in_space(entities, inputs)]:
        return {path: found[path] for path in selected}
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
