"""Lay Brainlife's inputs, whose files have fixed names, out as a BIDS dataset of links."""

import filecmp
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from bids_conn.errors import DataError, MissingInputError, UsageError, listed
from bids_conn.io.bids.names import SCAN_KEYS, bids_path, format_entities, to_label
from bids_conn.io.files import write_json
from bids_conn.io.matching import SCAN_LABELS, match_names, plain_name
from bids_conn.io.tables.tsv import write_table
from bids_conn.runtime.folders import atomic_path

#: Earlier tasks' outputs come first, since their labels can no longer change.
INPUT_KEYS = ("connectomes", "bold", "mask", "regressors", "freesurfer", "conmat", "network")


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
        return {_space_label(each) for each in (self.meta.get("space"), *tagged) if each}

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
        entries = [each for each in config.get("_inputs", []) if key in each.get("keys", ())]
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
    for each in (each for each in inputs if each.meta.get(entity) not in (None, "")):
        name = str(each.meta[entity]).removeprefix(f"{short}-")
        by_source[each.key, each.datatype_tags].append((name, each))
    #: The first spelling of each label.
    known: dict[str, str] = {}
    for stated in by_source.values():
        matches = match_names((name for name, _ in stated), known.values(), kind, "config.json")
        for name, each in stated:
            label = each.labels[short] = to_label(matches.get(name, name))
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
        raise indistinct(min(paths), max(paths))
    return next(iter(paths.values()), None)


def _space_label(stated: object) -> str:
    """Drop a resolution, as in ``MNI152NLin6Asym:res-2``."""
    return to_label(re.split(r":|_res-", str(stated))[0])


def _link(source: Path, link: Path) -> None:
    if link.is_symlink():
        raise indistinct(link.readlink(), source)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(source)


def indistinct(first: Path, second: Path, also: str = "") -> DataError:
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
    for each in (each for each in inputs if each.meta.get("subject") not in (None, "")):
        name = f"sub-{each.entities['sub']}"
        scan = {key: each.entities.get(SCAN_KEYS[key], "") for key in within if key in SCAN_KEYS}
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
