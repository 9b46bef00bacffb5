"""Find the preprocessed datasets among the inputs, and the participants in them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bids_conn.errors import MissingInputError
from bids_conn.io.bids.names import to_label
from bids_conn.io.files import read_json
from bids_conn.settings import Inputs

DESCRIPTION = "dataset_description.json"
_TOOLS = ("bidsconn", "xcpd", "gigaconnectome", "qsirecon", "qsiprep", "fmriprep", "freesurfer")
# Deep enough for derivatives/qsirecon/derivatives/qsirecon-<workflow>.
_DEPTH = 4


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
