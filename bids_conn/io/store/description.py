"""The files that make the output folder a BIDS derivative."""

from collections.abc import Sequence
from pathlib import Path

from bids_conn import __version__
from bids_conn.errors import OutputError
from bids_conn.io.bids.discovery import DESCRIPTION
from bids_conn.io.bids.names import to_label
from bids_conn.io.files import read_json, write_json, write_text

_IGNORED = (
    *("*_relmat.*", "*_timeseries.*", "*_stat-coverage_bold.*", "*.html"),
    # The validator rejects an atlas's description unless the atlas's image is there too.
    "atlas-*_description.json",
    *("atlases", "figures", "group", "logs"),
)


def check_output_folder(output_dir: Path) -> None:
    """Refuse a folder that holds another program's dataset."""
    path = output_dir / DESCRIPTION
    if path.is_file() and "bids-conn" not in str(read_json(path).get("GeneratedBy")):
        raise OutputError(
            f"{output_dir} already holds a dataset that bids-conn did not write. "
            "Choose another output folder."
        )


def write_description(output_dir: Path, roots: Sequence[Path]) -> None:
    """Describe the output and link it to the input folders, keeping what is already stated.

    The jobs of an array all write the same content, so they need no lock.
    """
    path = output_dir / DESCRIPTION
    earlier = read_json(path) if path.is_file() else {}
    links = dict(earlier.get("DatasetLinks", {}))
    for root in roots:
        if root.as_uri() not in links.values():
            name = to_label(root.name) or "input"
            links[f"{name}{len(links) + 1}" if name in links else name] = root.as_uri()
    description = {
        "Name": "Connectomes",
        **earlier,
        "BIDSVersion": "1.11.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "bids-conn", "Version": __version__}],
        "DatasetLinks": links,
    }
    if description != earlier:
        write_json(path, description)
    ignore = output_dir / ".bidsignore"
    lines = ignore.read_text(encoding="utf-8").splitlines() if ignore.is_file() else []
    if not set(_IGNORED) <= set(lines):
        write_text(ignore, "\n".join(dict.fromkeys([*lines, *_IGNORED])) + "\n")


def nodes_path(output_dir: Path, atlas: str, connectome: str | None) -> Path:
    """Return where an atlas's node table is stored, or that which holds for one connectome."""
    variant = f"_desc-{to_label(connectome)}" if connectome else ""
    return output_dir / "atlases" / f"atlas-{atlas}{variant}_dseg.tsv"


def find_node_table(output_dir: Path, atlas: str, connectome: str) -> Path | None:
    """Return the table of a connectome's nodes: its own, or else its atlas's."""
    paths = (nodes_path(output_dir, atlas, owner) for owner in (connectome, None))
    return next(filter(Path.is_file, paths), None)


def source_uris(output_dir: Path, sources: Sequence[Path]) -> list[str]:
    """Name each file by the innermost linked dataset that holds it, or else by a file URI."""
    path = output_dir / DESCRIPTION
    links = read_json(path).get("DatasetLinks", {}) if path.is_file() else {}
    names = {uri: name for name, uri in links.items()}

    def uri(source: Path) -> str:
        for folder in source.parents:
            if name := names.get(folder.as_uri()):
                return f"bids:{name}:{source.relative_to(folder).as_posix()}"
        return source.as_uri()

    return [uri(source.absolute()) for source in sources]
