"""Brainlife's ``conmat`` and ``network`` inputs: what each measures, and which row is which node.

Apps write every measure as ``csv/correlation.csv``, so a file's name is weak evidence.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bids_conn.cli.platforms.brainlife_inputs import Input, indistinct
from bids_conn.errors import DataError, listed
from bids_conn.io.bids.names import SCAN_KEYS, to_label
from bids_conn.io.files import read_bytes, read_json, write_json
from bids_conn.io.matching import match_rows
from bids_conn.io.tables.numeric import read_number_rows
from bids_conn.io.tables.tsv import format_numbers
from bids_conn.runtime.folders import write_bytes
from bids_conn.runtime.limits import check_node_count

#: The datatype tags of the MRtrix apps' four outputs.
_MEASURES = {"count", "density", "length", "denlen"}
#: Some apps begin the labels with an entry that stands for the diagonal.
_DIAGONAL = "self-loop"
#: In an output folder: what its connectomes are, for the task that merges it with others.
_RECORD = Path("logs", "brainlife.json")
_TAG_IT = "Give each input a tag that names its measure, such as measure-count or measure-fa."
_OR_TAG_THEM = " If they are two measures, tag each, as in measure-count and measure-fa."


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
    for record in (each.path / _RECORD for each in inputs if each.key == "connectomes"):
        for name, nature in (read_json(record) if record.is_file() else {}).items():
            _require_alike(natures, name, nature, record.parents[1])
    templates, sources, first_nodes = set(), dict[Path, Path](), dict[str, tuple[list[str], Path]]()
    for each in (each for each in inputs if each.key in ("conmat", "network")):
        keys = {name: key for name, key in SCAN_KEYS.items() if each.entities.get(key)}
        if not by_task:  # apps state it unevenly, and unlike tasks would not be pooled
            keys.pop("task", None)
        labels = {name: each.entities[key] for name, key in keys.items()}
        # A folder for each set of entities, so that no template matches another's files.
        pattern = "-".join(keys) + "/" + "_".join(f"{keys[name]}-{{{name}}}" for name in keys)
        for matrix in _read(each):
            name = matrix.connectome
            _require_alike(natures, name, _nature(each, matrix), each.path)
            template = f"matrices/{name}/{pattern}.tsv"
            path = root / template.format(**labels)
            if path in sources:
                raise indistinct(sources[path], each.path, _OR_TAG_THEM)
            sources[path] = each.path
            nodes, origin = first_nodes.setdefault(name, (matrix.nodes, each.path))
            values = _in_order(matrix, each.path, nodes, origin)
            write_bytes(path, format_numbers(nodes, values, labelled=True))
            templates.add(f"{name}={template}")
    if natures:
        write_json(output_dir / _RECORD, {name: nature for name, (nature, _) in natures.items()})
    return sorted(templates)


def _read(each: Input) -> list[NamedMatrix]:
    try:
        return list(_read_conmat(each) if each.key == "conmat" else _read_network(each))
    except DataError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(
            f"{each.path} is not of Brainlife's {each.key} datatype ({error!r}). Check it."
        ) from error


def _nature(each: Input, matrix: NamedMatrix) -> str:
    """Describe what the matrices of one connectome must share, unless their user named them."""
    if _named_by_user(each):
        return "a measure- tag"
    # Weighted streamlines are tagged as counts too, and inverse lengths often as lengths.
    values = matrix.values[np.isfinite(matrix.values)]
    numbers = "fractions" if (values % 1).any() else "whole numbers"
    numbers += " below 1" if matrix.connectome == "length" and (values < 1).all() else ""
    return f"{numbers} (datatype tags: {listed(sorted(each.datatype_tags))})"


def _require_alike(seen: dict[str, tuple[str, Path]], name: str, nature: str, path: Path) -> None:
    first, origin = seen.setdefault(name, (nature, path))
    if first != nature:
        raise DataError(
            f"{origin} has {first} and {path} has {nature}, so they may not be one measure, "
            f"'{name}'. {_TAG_IT}"
        )


def _named_by_user(each: Input) -> str:
    """Other tags of a user say nothing: the MRtrix apps put ``length`` on all their outputs."""
    tags = (tag.removeprefix("measure-") for tag in each.tags if tag.startswith("measure-"))
    return _only(set(map(to_label, tags)), each)


def _measure(each: Input, description: object, stem: str = "") -> str:
    """Return what the tags, the file's name or else the description say is measured, or ''."""
    if named := _named_by_user(each):
        return named
    tagged = _MEASURES & each.datatype_tags
    # The description comes last, since those apps copy one index.json to all four outputs.
    words = str(description).removeprefix("connectivity matrix of ")
    described = words if words != str(description) or words in _MEASURES else ""
    measure = _only(tagged | (_MEASURES & {stem}), each) or stem or to_label(described)
    is_inverse = measure in ("length", "denlen") and "inv_length" in each.tags
    return f"inv{measure}" if is_inverse else measure


def _only(measures: set[str], each: Input) -> str:
    if len(measures) > 1:
        raise DataError(
            f"{each.path} is said to hold both {' and '.join(sorted(measures))}. Give it one tag "
            "that names its measure, such as measure-count."
        )
    return min(measures, default="")


def _read_conmat(each: Input) -> Iterator[NamedMatrix]:
    folder = each.path if each.path.is_dir() else each.path.parent
    labels, entries = (json.loads(read_bytes(folder / f"{n}.json")) for n in ("label", "index"))
    nodes = [node for node in labels if node["name"] != _DIAGONAL]
    check_node_count(len(nodes), folder / "label.json")
    for entry in entries:
        path = folder / "csv" / Path(entry["filename"]).name
        values, stem = _read_values(path), to_label(path.stem)
        if len(entries) > 1:
            name = _named_by_user(each) + stem
        else:
            name = _measure(each, entry.get("name"), "" if stem == "correlation" else stem)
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


def _read_network(each: Input) -> Iterator[NamedMatrix]:
    content = json.loads(read_bytes(each.path))
    graphs = content["graphs"] if "graphs" in content else [content["graph"]]
    for number, graph in enumerate(graphs, 1):
        check_node_count(len(graph["nodes"]), each.path)
        keys = sorted(graph["nodes"], key=lambda key: int(re.sub(r"^node", "", key)))
        rows, edges = {key: row for row, key in enumerate(keys)}, graph.get("edges", ())
        is_weighted = any("weight" in edge.get("metadata", ()) for edge in edges)
        values = np.zeros((len(rows), len(rows)))
        for edge in edges:
            source, target = rows[str(edge["source"])], rows[str(edge["target"])]
            values[source, target] = float(edge["metadata"]["weight"]) if is_weighted else 1
            if not graph.get("directed", True):
                values[target, source] = values[source, target]
        name = _measure(each, graph.get("label")) or "network"
        nodes = _network_nodes(graph, keys, each.path)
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
