"""Lay Brainlife's inputs, whose files have fixed names, out as a BIDS dataset.

Images are linked, and matrices written with their nodes' names. Apps write every measure as
``csv/correlation.csv``, so a file's name is weak evidence of what it holds.
"""

import filecmp
import fnmatch
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bids_conn.errors import DataError, MissingInputError, UsageError, listed
from bids_conn.io.bids.names import SCAN_KEYS, bids_path, format_entities, to_label
from bids_conn.io.files import read_bytes, read_json, write_json
from bids_conn.io.matching import SCAN_LABELS, match_names, match_rows, plain_name
from bids_conn.io.tables.numeric import read_number_rows
from bids_conn.io.tables.tsv import format_numbers, write_table
from bids_conn.runtime.folders import atomic_path, write_bytes
from bids_conn.runtime.limits import check_node_count

#: Earlier tasks' outputs come first, since their labels can no longer change.
INPUT_KEYS = ("connectomes", "bold", "mask", "regressors", "freesurfer", "conmat", "network")
#: The datatype tags of the MRtrix apps' four outputs.
_MEASURES = {"count", "density", "length", "denlen"}
#: Some apps begin the labels with an entry that stands for the diagonal.
_DIAGONAL = "self-loop"
#: In an output folder: what its connectomes are, for the task that merges it with others.
_RECORD = Path("logs", "brainlife.json")
_TAG_IT = "Give each input a tag that names its measure, such as measure-count or measure-fa."
_OR_TAG_THEM = " If they are two measures, tag each, as in measure-count and measure-fa."


@dataclass(frozen=True)
class Input:
    """One path in ``config.json``, with what ``_inputs`` says of it."""

    key: str
    path: Path
    meta: Mapping[str, Any]
    #: Those that its user gave it, and those of its datatype.
    tags: frozenset[str]
    datatype_tags: frozenset[str]
    #: The BIDS label of each entity that its metadata state, by short key.
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def spaces(self) -> set[str]:
        """The spaces that its metadata and its ``space-`` tags state."""
        tagged = [tag.removeprefix("space-") for tag in self.tags if tag.startswith("space-")]
        return {_space_label(space) for space in (self.meta.get("space"), *tagged) if space}

    @property
    def entities(self) -> dict[str, str]:
        """Its subject, and its session, task and run where they are stated."""
        if not self.labels.get("sub"):
            raise DataError(f"{self.path} has no subject. Set it in that input's metadata.")
        return self.labels


def read_inputs(config: Mapping[str, Any]) -> list[Input]:
    """Return the inputs. A list's paths go with that key's entries in ``_inputs``, in order."""
    inputs = []
    for key in INPUT_KEYS:
        given = config.get(key) or []
        paths = given if isinstance(given, list) else [given]
        entries = [stated for stated in config.get("_inputs", []) if key in stated.get("keys", ())]
        if len(paths) != len(entries):
            raise DataError(
                f"config.json has {len(paths)} path(s) under '{key}', but _inputs describes "
                f"{len(entries)}. Give each path one entry, with '{key}' among its keys."
            )
        for path, entry in zip(paths, entries, strict=True):
            if not Path(path).exists():
                raise MissingInputError(f"{path} does not exist. Check '{key}' in config.json.")
            own, typed = ({*map(str, entry.get(kind) or ())} for kind in ("tags", "datatype_tags"))
            meta, tags = entry.get("meta") or {}, frozenset(own | typed)
            inputs.append(Input(key, Path(path).absolute(), meta, tags, frozenset(typed)))
    for entity in SCAN_KEYS:
        _assign_labels(inputs, entity)
    return inputs


def _assign_labels(inputs: Sequence[Input], entity: str) -> None:
    """Give one label to a subject, session, task or run, however each kind of input spells it."""
    kind, short = SCAN_LABELS[SCAN_KEYS[entity]], SCAN_KEYS[entity]
    by_source = defaultdict(list)
    for item in (item for item in inputs if item.meta.get(entity) not in (None, "")):
        name = str(item.meta[entity]).removeprefix(f"{short}-")
        by_source[item.key, item.datatype_tags].append((name, item))
    #: The first spelling of each label.
    known: dict[str, str] = {}
    for stated in by_source.values():
        matches = match_names((name for name, _ in stated), known.values(), kind, "config.json")
        for name, item in stated:
            label = item.labels[short] = to_label(matches.get(name, name))
            first = known.setdefault(label, name)
            if name not in matches and plain_name(first, kind) != plain_name(name, kind):
                raise DataError(
                    f"config.json: the {entity}s '{first}' and '{name}' would both be stored as "
                    f"{short}-{label}. Tell them apart by letters or digits in their metadata."
                )


def stage_images(inputs: Sequence[Input], root: Path, space: str | None) -> None:
    """Link BOLD runs and FreeSurfer subjects where fMRIPrep would have put them."""
    description = {"Name": "Brainlife inputs", "BIDSVersion": "1.11.0"}
    fmriprep = root / "derivatives" / "fmriprep"
    write_json(root / "dataset_description.json", description)
    for item in inputs:
        if item.key == "bold":
            _stage_run(item, inputs, fmriprep, space)
        elif item.key == "freesurfer":
            name = format_entities({key: item.entities.get(key, "") for key in ("sub", "ses")})
            _link(item.path, root / "derivatives" / "freesurfer" / name)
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
    fitting = [item for item in inputs if item.key == key and item.entities.items() <= run.items()]
    most = max((len(item.entities) for item in fitting), default=0)
    paths = {item.path: item for item in fitting if len(item.entities) == most}
    if len(paths) > 1:
        raise _indistinct(min(paths), max(paths))
    return next(iter(paths.values()), None)


def _space_label(stated: object) -> str:
    """Drop a resolution, as in ``MNI152NLin6Asym:res-2``."""
    return to_label(re.split(r":|_res-", str(stated))[0])


def _link(source: Path, link: Path) -> None:
    if link.is_symlink():
        raise _indistinct(link.readlink(), source)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(source)


def _indistinct(first: Path, second: Path, also: str = "") -> DataError:
    """Return the refusal of two inputs that would be stored as one."""
    return DataError(
        f"{first} and {second} have the same subject, session, task and run. Tell them apart in "
        f"their metadata, or leave one out.{also}"
    )


def stage_participants(
    inputs: Sequence[Input], root: Path, columns: Sequence[str], within: Sequence[str] = ()
) -> None:
    """Write ``participants.tsv`` with these keys of the inputs' metadata.

    It has a row for each session or task, if ``within`` names that.
    """
    people: dict[tuple[str, ...], dict[str, Any]] = {}
    keys = list(dict.fromkeys(key for item in inputs for key in item.meta))
    patterns = [part.strip() for text in columns for part in text.split(",")]
    columns = [*columns, *(key for text in patterns for key in fnmatch.filter(keys, text))]
    for item in (item for item in inputs if item.meta.get("subject") not in (None, "")):
        name = f"sub-{item.entities['sub']}"
        scan = {key: item.entities.get(SCAN_KEYS[key], "") for key in within if key in SCAN_KEYS}
        row = people.setdefault((name, *scan.values()), {"participant_id": name, **scan})
        for column in (column for column in columns if item.meta.get(column) is not None):
            if row.setdefault(column, item.meta[column]) != item.meta[column]:
                raise DataError(
                    f"The inputs of {name} disagree on '{column}'. Mend their metadata, or give "
                    "a table as participants_file."
                )
    if people:
        write_table(root / "participants.tsv", pd.DataFrame(list(people.values()), dtype=object))


def merge_outputs(inputs: Sequence[Input], output_dir: Path) -> None:
    """Copy what earlier participant-level tasks wrote into one output folder."""
    sources: dict[Path, Path] = {}
    for folder in (item.path for item in inputs if item.key == "connectomes"):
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


class NamedMatrix(NamedTuple):
    """A connectome's name, its nodes' names, and its (nodes, nodes) values."""

    connectome: str
    nodes: list[str]
    values: np.ndarray


def stage_matrices(
    inputs: Sequence[Input], root: Path, output_dir: Path, by_task: bool
) -> list[str]:
    """Write every matrix as a table with its nodes' names; return the values of ``--matrices``."""
    natures = dict[str, tuple[str, Path]]()
    for record in (item.path / _RECORD for item in inputs if item.key == "connectomes"):
        for name, nature in (read_json(record) if record.is_file() else {}).items():
            _require_alike(natures, name, nature, record.parents[1])
    templates, sources, first_nodes = set(), dict[Path, Path](), dict[str, tuple[list[str], Path]]()
    for item in (item for item in inputs if item.key in ("conmat", "network")):
        keys = {name: key for name, key in SCAN_KEYS.items() if item.entities.get(key)}
        if not by_task:  # apps state it unevenly, and unlike tasks would not be pooled
            keys.pop("task", None)
        labels = {name: item.entities[key] for name, key in keys.items()}
        # A folder for each set of entities, so that no template matches another's files.
        pattern = "-".join(keys) + "/" + "_".join(f"{keys[name]}-{{{name}}}" for name in keys)
        for matrix in _read(item):
            name = matrix.connectome
            _require_alike(natures, name, _nature(item, matrix), item.path)
            template = f"matrices/{name}/{pattern}.tsv"
            path = root / template.format(**labels)
            if path in sources:
                raise _indistinct(sources[path], item.path, _OR_TAG_THEM)
            sources[path] = item.path
            nodes, origin = first_nodes.setdefault(name, (matrix.nodes, item.path))
            values = _in_order(matrix, item.path, nodes, origin)
            write_bytes(path, format_numbers(nodes, values, labelled=True))
            templates.add(f"{name}={template}")
    if natures:
        write_json(output_dir / _RECORD, {name: nature for name, (nature, _) in natures.items()})
    return sorted(templates)


def _read(item: Input) -> list[NamedMatrix]:
    try:
        return list(_read_conmat(item) if item.key == "conmat" else _read_network(item))
    except DataError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(
            f"{item.path} is not of Brainlife's {item.key} datatype ({error!r}). Check it."
        ) from error


def _nature(item: Input, matrix: NamedMatrix) -> str:
    """Describe what the matrices of one connectome must share, unless their user named them."""
    if _named_by_user(item):
        return "a measure- tag"
    # Weighted streamlines are tagged as counts too, and inverse lengths often as lengths.
    values = matrix.values[np.isfinite(matrix.values)]
    numbers = "fractions" if (values % 1).any() else "whole numbers"
    numbers += " below 1" if matrix.connectome == "length" and (values < 1).all() else ""
    return f"{numbers} (datatype tags: {listed(sorted(item.datatype_tags))})"


def _require_alike(seen: dict[str, tuple[str, Path]], name: str, nature: str, path: Path) -> None:
    first, origin = seen.setdefault(name, (nature, path))
    if first != nature:
        raise DataError(
            f"{origin} has {first} and {path} has {nature}, so they may not be one measure, "
            f"'{name}'. {_TAG_IT}"
        )


def _named_by_user(item: Input) -> str:
    """Other tags of a user say nothing: the MRtrix apps put ``length`` on all their outputs."""
    tags = (tag.removeprefix("measure-") for tag in item.tags if tag.startswith("measure-"))
    return _only(set(map(to_label, tags)), item)


def _measure(item: Input, description: object, stem: str = "") -> str:
    """Return what the tags, the file's name or else the description say is measured, or ''."""
    if named := _named_by_user(item):
        return named
    tagged = _MEASURES & item.datatype_tags
    # The description comes last, since those apps copy one index.json to all four outputs.
    words = str(description).removeprefix("connectivity matrix of ")
    described = words if words != str(description) or words in _MEASURES else ""
    measure = _only(tagged | (_MEASURES & {stem}), item) or stem or to_label(described)
    is_inverse = measure in ("length", "denlen") and "inv_length" in item.tags
    return f"inv{measure}" if is_inverse else measure


def _only(measures: set[str], item: Input) -> str:
    if len(measures) > 1:
        raise DataError(
            f"{item.path} is said to hold both {' and '.join(sorted(measures))}. Give it one tag "
            "that names its measure, such as measure-count."
        )
    return min(measures, default="")


def _read_conmat(item: Input) -> Iterator[NamedMatrix]:
    folder = item.path if item.path.is_dir() else item.path.parent
    labels, entries = (json.loads(read_bytes(folder / f"{n}.json")) for n in ("label", "index"))
    nodes = [node for node in labels if node["name"] != _DIAGONAL]
    check_node_count(len(nodes), folder / "label.json")
    for entry in entries:
        path = folder / "csv" / Path(entry["filename"]).name
        values, stem = _read_values(path), to_label(path.stem)
        if len(entries) > 1:
            name = _named_by_user(item) + stem
        else:
            name = _measure(item, entry.get("name"), "" if stem == "correlation" else stem)
        rows = _rows(nodes, values, path)
        kept = [*rows.values()]
        yield NamedMatrix(name or stem, list(rows), values[np.ix_(kept, kept)])


def _read_values(path: Path) -> np.ndarray:
    """Read bare numbers. The datatype has no header, so a first row is never taken for one."""
    values = read_number_rows(path)
    check_node_count(len(values), path)
    if values.shape[0] != values.shape[1]:
        raise DataError(f"{path} is not a square matrix. Make it again, or leave this input out.")
    return values


def _rows(nodes: Sequence[Mapping[str, Any]], values: np.ndarray, path: Path) -> dict[str, int]:
    """Return each node's row.

    MRtrix gives label i row i, and leaves the rows of unused labels empty, while ``label.json``
    is the parcellation's, in any order. Other apps have a row for each label, in rising order.
    """
    names, labels = [str(node["name"]) for node in nodes], _voxel_values(nodes)
    if len(set(names)) < len(names):
        raise DataError(f"The label.json of {path} gives several nodes one name. Mend it.")
    unused = [label - 1 for label in {*range(1, len(values) + 1)}.difference(labels)]
    if max(labels, default=0) == len(values) and not np.nan_to_num(values[unused]).any():
        rows = dict(sorted(zip(labels, names, strict=True)))
        if len(rows) == len(names):
            return {name: label - 1 for label, name in rows.items() if label > 0}
    if len(names) == len(values) and labels == sorted(labels):
        return {name: row for row, name in enumerate(names)}
    raise DataError(
        f"{path} has {len(values)} rows, and neither the order of label.json's {len(names)} nodes "
        "nor their voxel values tell which is which. Make it again with a parcellation whose "
        "labels run from 1 and all occur in the image, or leave this input out."
    )


def _voxel_values(nodes: Sequence[Mapping[str, Any]]) -> list[int]:
    stated = any("voxel_value" in node for node in nodes)
    return [int(node["voxel_value"]) for node in nodes if stated]


def _read_network(item: Input) -> Iterator[NamedMatrix]:
    content = json.loads(read_bytes(item.path))
    graphs = content["graphs"] if "graphs" in content else [content["graph"]]
    for number, graph in enumerate(graphs, 1):
        check_node_count(len(graph["nodes"]), item.path)
        keys = sorted(graph["nodes"], key=lambda key: int(re.sub(r"^node", "", key)))
        rows, edges = {key: row for row, key in enumerate(keys)}, graph.get("edges", ())
        is_weighted = any("weight" in edge.get("metadata", ()) for edge in edges)
        values = np.zeros((len(rows), len(rows)))
        for edge in edges:
            source, target = rows[str(edge["source"])], rows[str(edge["target"])]
            values[source, target] = float(edge["metadata"]["weight"]) if is_weighted else 1
            if not graph.get("directed", True):
                values[target, source] = values[source, target]
        name = _measure(item, graph.get("label")) or "network"
        nodes = _network_nodes(graph, keys, item.path)
        yield NamedMatrix(f"{name}{number}" if len(graphs) > 1 else name, nodes, values)


def _network_nodes(graph: Mapping[str, Any], keys: Sequence[str], path: Path) -> list[str]:
    """Return the names, unless they show that a conmat's labels were dealt out wrongly.

    Its converter goes by position, and of too many labels moves the first to the graph's metadata.
    """
    nodes = [graph["nodes"][key] | graph["nodes"][key].get("metadata", {}) for key in keys]
    names = [str(node.get("name") or node.get("label") or "") for node in nodes]
    moved = int(graph.get("metadata", {}).get("extra_voxel_value", 0))
    labels = _voxel_values(nodes) if all(names) else []
    if moved or any(names) != all(names) or labels != sorted(labels):
        raise DataError(
            f"The nodes of {path} were named from a label.json that does not fit its rows. Give "
            "the conmat from which it was made instead."
        )
    return [name or str(row) for row, name in enumerate(names, 1)]


def _in_order(matrix: NamedMatrix, path: Path, nodes: list[str], origin: Path) -> np.ndarray:
    """Return the values with their rows and columns in the order of another input's nodes."""
    if matrix.nodes == nodes:
        return matrix.values
    rows = match_rows(matrix.nodes, nodes, path)
    if not len(rows) == len(nodes) == len(matrix.nodes):
        odd = [name for row, name in enumerate(matrix.nodes) if row not in rows.values()]
        odd += [name for name in nodes if name not in rows]
        raise DataError(
            f"{path} and {origin} are both '{matrix.connectome}', but only one has the nodes "
            f"{listed(odd, 3)}. Use one parcellation, or give each its own tag, as in measure-aal."
        )
    order = [rows[name] for name in nodes]
    return matrix.values[np.ix_(order, order)]
