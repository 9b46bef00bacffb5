"""Lay Brainlife's inputs, whose files have fixed names, out as a BIDS dataset of links."""

import filecmp
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, MissingInputError, UsageError, listed
from bids_conn.io.bids.names import bids_path, format_entities, to_label
from bids_conn.io.files import read_bytes, require_file, write_json
from bids_conn.io.imports.formats import read_square
from bids_conn.io.imports.source import Source
from bids_conn.io.tables.tsv import format_numbers, write_table
from bids_conn.runtime.folders import atomic_path, write_bytes
from bids_conn.runtime.limits import check_node_count

INPUT_KEYS = ("bold", "mask", "regressors", "freesurfer", "conmat", "network", "connectomes")
_ENTITIES = {"subject": "sub", "session": "ses", "task": "task", "run": "run"}

#: A connectome's name, its nodes' names, and its (nodes, nodes) matrix.
Matrix = tuple[str, list[str], np.ndarray]


@dataclass(frozen=True)
class Input:
    """One path in ``config.json``, with what ``_inputs`` says of it."""

    key: str
    path: Path
    meta: Mapping[str, Any]
    tags: tuple[str, ...] = ()

    @property
    def spaces(self) -> set[str]:
        """The spaces that its metadata and its ``space-`` tags state."""
        tagged = [tag.removeprefix("space-") for tag in self.tags if tag.startswith("space-")]
        return {_space_label(each) for each in (self.meta.get("space"), *tagged) if each}

    @property
    def entities(self) -> dict[str, str]:
        """Its subject, and its session, task and run where they are stated."""
        stated = {short: self.meta.get(name) for name, short in _ENTITIES.items()}
        texts = {key: str(value) for key, value in stated.items() if value not in (None, "")}
        labels = {key: to_label(text.removeprefix(f"{key}-")) for key, text in texts.items()}
        if not labels.get("sub"):
            raise DataError(f"{self.path} has no subject. Set it in that input's metadata.")
        return labels


def read_inputs(config: Mapping[str, Any]) -> list[Input]:
    """Return the inputs. A list's paths go with that key's entries in ``_inputs``, in order."""
    inputs = []
    for key in INPUT_KEYS:
        given = config.get(key) or []
        paths = given if isinstance(given, list) else [given]
        entries = [each for each in config.get("_inputs", []) if key in each.get("keys", ())]
        if len(paths) != len(entries):
            raise DataError(
                f"config.json has {len(paths)} path(s) under '{key}', but _inputs describes "
                f"{len(entries)}. Give each path one entry, with '{key}' among its keys."
            )
        for path, entry in zip(paths, entries, strict=True):
            if not Path(path).exists():
                raise MissingInputError(f"{path} does not exist. Check '{key}' in config.json.")
            tags = (str(tag) for kind in ("tags", "datatype_tags") for tag in entry.get(kind) or ())
            inputs.append(Input(key, Path(path).absolute(), entry.get("meta") or {}, tuple(tags)))
    return inputs


def stage_images(inputs: Sequence[Input], root: Path, space: str | None) -> None:
    """Link BOLD runs and FreeSurfer subjects where fMRIPrep would have put them."""
    description = {"Name": "Brainlife inputs", "BIDSVersion": "1.11.0"}
    fmriprep = root / "derivatives" / "fmriprep"
    write_json(root / "dataset_description.json", description)
    for each in inputs:
        if each.key == "bold":
            _stage_run(each, inputs, fmriprep, space)
        elif each.key == "freesurfer":
            name = format_entities({key: each.entities.get(key, "") for key in ("sub", "ses")})
            _link(each.path, root / "derivatives" / "freesurfer" / name)
    if fmriprep.exists():
        made = {"DatasetType": "derivative", "GeneratedBy": [{"Name": "fMRIPrep"}]}
        write_json(fmriprep / "dataset_description.json", description | made)


def _stage_run(bold: Input, inputs: Sequence[Input], root: Path, space: str | None) -> None:
    spaces = bold.spaces | ({_space_label(space)} if space else set())
    if not spaces:
        raise UsageError(
            f"The space of {bold.path} is not known. Give it a tag such as "
            "space-MNI152NLin2009cAsym, or set 'space' in its metadata or in config.json."
        )
    mask = _companion(bold, inputs, "mask")
    if len(stated := spaces | (mask.spaces if mask else set())) > 1:
        raise UsageError(
            f"The tags and metadata of {bold.path} and its mask, and config.json, disagree on the "
            f"space: {listed(sorted(stated))}. Mend the one that is wrong."
        )
    run = {"task": "rest"} | bold.entities
    image = run | {"space": spaces.pop()}
    _link(bold.path, bids_path(root, "func", image, "desc-preproc_bold.nii.gz"))
    write_json(bids_path(root, "func", image, "desc-preproc_bold.json"), bold.meta)
    if mask:
        _link(mask.path, bids_path(root, "func", image, "desc-brain_mask.nii.gz"))
    if table := _companion(bold, inputs, "regressors"):
        for source in filter(Path.exists, (table.path, table.path.with_suffix(".json"))):
            _link(source, bids_path(root, "func", run, f"desc-confounds_timeseries{source.suffix}"))


def _companion(bold: Input, inputs: Sequence[Input], key: str) -> Input | None:
    """Return the input that agrees with the run, and states the most of its entities."""
    run = {"task": "rest"} | bold.entities
    fitting = [each for each in inputs if each.key == key and each.entities.items() <= run.items()]
    most = max((len(each.entities) for each in fitting), default=0)
    paths = {each.path: each for each in fitting if len(each.entities) == most}
    if len(paths) > 1:
        raise _indistinct(*sorted(paths)[:2])
    return next(iter(paths.values()), None)


def _space_label(stated: object) -> str:
    """Drop a resolution, as in ``MNI152NLin6Asym:res-2``."""
    return to_label(re.split(r":|_res-", str(stated))[0])


def _link(source: Path, link: Path) -> None:
    if link.is_symlink():
        raise _indistinct(link.readlink(), source)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(source)


def _indistinct(first: Path, second: Path) -> DataError:
    return DataError(
        f"{first} and {second} have the same subject, session, task and run. Tell them apart in "
        "their metadata, or leave one out."
    )


def stage_matrices(inputs: Sequence[Input], root: Path, by_task: bool) -> list[str]:
    """Write every matrix as a table with its nodes' names; return the values of ``--matrices``."""
    readers = {"conmat": _read_conmat, "network": _read_network}
    templates, sources = set(), dict[Path, Path]()
    for each in (each for each in inputs if each.key in readers):
        try:
            matrices = readers[each.key](each.path)
        except DataError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataError(
                f"{each.path} is not of Brainlife's {each.key} datatype ({error!r}). Check it."
            ) from error
        keys = {name: key for name, key in _ENTITIES.items() if each.entities.get(key)}
        if not by_task:  # apps state it unevenly, and unlike tasks would not be pooled
            keys.pop("task", None)
        labels = {name: each.entities[key] for name, key in keys.items()}
        # A folder for each set of entities, so that no template matches another's files.
        pattern = "-".join(keys) + "/" + "_".join(f"{keys[name]}-{{{name}}}" for name in keys)
        for name, nodes, values in matrices:
            template = f"matrices/{name}/{pattern}.tsv"
            path = root / template.format(**labels)
            if path in sources:
                raise _indistinct(sources[path], each.path)
            sources[path] = each.path
            write_bytes(path, format_numbers(nodes, values, labelled=True))
            templates.add(f"{name}={template}")
    return sorted(templates)


def _read_conmat(index: Path) -> list[Matrix]:
    folder = index if index.is_dir() else index.parent
    # Some apps begin the labels with an entry that stands for the diagonal.
    nodes = [str(node["name"]) for node in _read_json(folder / "label.json")]
    nodes = [name for name in nodes if name != "self-loop"]
    matrices = []
    for entry in _read_json(folder / "index.json"):
        path = folder / "csv" / Path(entry["filename"]).name
        values = read_square(Source(path)).values
        if len(values) != len(nodes):
            raise DataError(
                f"{path} has {len(values)} rows, but label.json names {len(nodes)} nodes. Mend one."
            )
        matrices.append((to_label(path.stem), nodes, values))
    return matrices


def _read_network(path: Path) -> list[Matrix]:
    content = _read_json(path)
    graphs = content["graphs"] if "graphs" in content else [content["graph"]]
    matrices = []
    for number, graph in enumerate(graphs, 1):
        check_node_count(len(graph["nodes"]), path)
        rows = {key: row for row, key in enumerate(sorted(graph["nodes"], key=int))}
        values = np.zeros((len(rows), len(rows)))
        for edge in graph["edges"]:
            source, target = rows[str(edge["source"])], rows[str(edge["target"])]
            values[source, target] = edge.get("metadata", {}).get("weight", 1)
            if not graph.get("directed", True):
                values[target, source] = values[source, target]
        nodes = [_node_name(graph["nodes"][key], row) for key, row in rows.items()]
        matrices.append((f"network{number}" if len(graphs) > 1 else "network", nodes, values))
    return matrices


def _node_name(node: Mapping[str, Any], row: int) -> str:
    return str(node.get("metadata", {}).get("name") or node.get("label") or row + 1)


def _read_json(path: Path) -> Any:
    require_file(path)
    return json.loads(read_bytes(path))


def stage_participants(
    inputs: Sequence[Input], root: Path, columns: Sequence[str], within: Sequence[str] = ()
) -> None:
    """Write ``participants.tsv`` with these keys of the inputs' metadata.

    It has a row for each session or task, if ``within`` names that.
    """
    people: dict[tuple[str, ...], dict[str, Any]] = {}
    for each in (each for each in inputs if each.meta.get("subject") not in (None, "")):
        name = f"sub-{each.entities['sub']}"
        scan = {key: each.entities.get(_ENTITIES[key], "") for key in within if key in _ENTITIES}
        row = people.setdefault((name, *scan.values()), {"participant_id": name, **scan})
        for column in (column for column in columns if each.meta.get(column) is not None):
            if row.setdefault(column, each.meta[column]) != each.meta[column]:
                raise DataError(
                    f"The inputs of {name} disagree on '{column}'. Mend their metadata, or give "
                    "a table as participants_file."
                )
    if people:
        write_table(root / "participants.tsv", pd.DataFrame(list(people.values()), dtype=object))


def merge_outputs(inputs: Sequence[Input], output_dir: Path) -> None:
    """Copy what earlier participant-level tasks wrote into one output folder."""
    sources: dict[Path, Path] = {}
    for folder in (each.path for each in inputs if each.key == "connectomes"):
        for path in filter(Path.is_file, folder.rglob("*")):
            name = path.relative_to(folder)
            if name.parts[0] in ("group", ".work"):
                continue
            first = sources.setdefault(name, path)
            is_data = len(name.parts) > 1 and name.suffix == ".tsv"
            if is_data and not filecmp.cmp(first, path, shallow=False):
                raise DataError(f"{first} and {path} differ. Leave one of the two inputs out.")
    for name, path in sources.items():
        with atomic_path(output_dir / name) as partial:
            shutil.copyfile(path, partial)
