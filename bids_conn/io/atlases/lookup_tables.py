"""The lookup tables that neuroimaging programs ship: label values, each with a name."""

import re
from pathlib import Path
from xml.etree import ElementTree

from bids_conn.errors import DataError
from bids_conn.io.files import read_start, read_text
from bids_conn.runtime.limits import MAX_NODE_LIST_BYTES

_WORD = r"[^\s,;]*[A-Za-z?][^\s,;]*"
#: One entry of each program's table. Colours are of no use here.
_ENTRIES = {
    "ITK-SNAP": r'(?P<index>\d+)(\s+[\d.]+){6}\s+"(?P<name>.*)"',
    "FSLeyes": r"(?P<index>\d+)( +[\d.]+){3} +(?P<name>[^\d\s].*)",
    "MRtrix": rf"(?P<index>\d+)\s+{_WORD}\s+(?P<name>{_WORD})( +\d+){{4}}",
    "FreeSurfer": rf"(?P<index>\d+)\s+(?P<name>{_WORD})(\s+\d+){{4}}(\s+\S+)?",
    "AAL": rf"[A-Z][A-Za-z\d_]*\t(?P<name>{_WORD})\t(?P<index>\d{{4}})",
}
# Workbench gives a name one line, and its value and colour the next.
_WORKBENCH_VALUES = re.compile(r"(\d+)( +\d+){4}")


def read_lookup_table(path: Path) -> dict[int, str] | None:
    """Return the names by label value, or None if the file is no program's lookup table.

    Of several names for one value, as MRtrix has for the thalamus, the first counts.
    """
    if path.suffix.lower() == ".xlsx":
        return None
    if len(read_start(path, MAX_NODE_LIST_BYTES + 1)) > MAX_NODE_LIST_BYTES:
        raise DataError(
            f"{path} holds more than {MAX_NODE_LIST_BYTES // 2**20} MiB, the limit for a list of "
            "nodes. Check that it is the right file."
        )
    text = read_text(path)
    entries = _xml_entries(path, text) if text.lstrip().startswith("<") else _text_entries(text)
    names: dict[int, str] = {}
    for index, name in entries:
        names.setdefault(index, name.strip())
    return names or None


def _text_entries(text: str) -> list[tuple[int, str]]:
    lines = [bare for line in text.splitlines() if (bare := re.sub(r"(^|\s)#.*", "", line).strip())]
    for entry in _ENTRIES.values():
        matches = [match for line in lines if (match := re.fullmatch(entry, line))]
        if len(matches) == len(lines):
            return [(int(match["index"]), match["name"]) for match in matches]
    values = [match for line in lines[1::2] if (match := _WORKBENCH_VALUES.fullmatch(line))]
    if 2 * len(values) == len(lines):
        return [(int(match[1]), name) for match, name in zip(values, lines[::2], strict=True)]
    return []


def _xml_entries(path: Path, text: str) -> list[tuple[int, str]]:
    """Read FSL's description of an atlas, or SPM's."""
    try:
        atlas = ElementTree.fromstring(text.strip())
        # FSL numbers the volumes of a probabilistic atlas from 0, and its label image from 1.
        first = int(atlas.findtext("header/type", "").strip().lower().startswith("probab"))
        return [
            (
                int(label.get("index") or label.findtext("index", "")) + first,
                label.findtext("name") or label.text or "",
            )
            for label in atlas.iter("label")
        ]
    except (ElementTree.ParseError, ValueError) as error:
        raise DataError(
            f"{path} is not an atlas's list of labels ({error}). Restore it, or give a table with "
            "the columns 'index' and 'name'."
        ) from error
