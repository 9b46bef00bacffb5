"""The Boutiques descriptor, made from the options. Print it with ``python -m`` and this module."""

import json
from math import inf
from typing import Any

from bids_conn import __version__
from bids_conn import option_types as values
from bids_conn.cli.parser import DESCRIPTION, LEVELS, POSITIONALS, describe
from bids_conn.errors import BidsConnError
from bids_conn.option_types import Option
from bids_conn.workflows.options import SECTIONS

#: Boutiques demands this start of a BIDS App's command line.
_START = (
    "mkdir -p [OUTPUT_DIR]; bids-conn [BIDS_DIR] [OUTPUT_DIR] [ANALYSIS_LEVEL] "
    "[PARTICIPANT_LABEL] [SESSION_LABEL]"
)


def descriptor() -> dict[str, Any]:
    """Return the descriptor. It names no image, so it runs the ``bids-conn`` on the path."""
    inputs = {
        title: [e for o in options for e in _inputs(o)] for title, options in SECTIONS.items()
    }
    every = [entry for entries in inputs.values() for entry in entries]
    keys = [entry["value-key"] for entry in every if entry["value-key"] not in _START]
    sections = [
        {"id": f"section_{number}", "name": title, "members": [entry["id"] for entry in entries]}
        for number, (title, entries) in enumerate(inputs.items(), 1)
    ]
    faults = sorted(BidsConnError.__subclasses__(), key=lambda fault: fault.exit_code)
    return {
        "name": "bids-conn",
        "tool-version": __version__,
        "description": DESCRIPTION,
        "author": "The bids-conn developers",
        "schema-version": "0.5",
        "command-line": " ".join([_START, *keys]),
        "inputs": [*_positionals(), *every],
        "groups": sections,
        "output-files": [
            {
                "id": "results",
                "name": "Results",
                "description": "A BIDS derivative: connectomes, tables and reports.",
                "path-template": "[OUTPUT_DIR]",
            }
        ],
        "error-codes": [
            {"code": fault.exit_code, "description": str(fault.__doc__).replace("``", "")}
            for fault in faults
        ],
        "suggested-resources": {"cpu-cores": 8, "ram": 16},
        "tags": {"domain": ["neuroinformatics", "mri", "connectomics"]},
    }


def _positionals() -> list[dict[str, Any]]:
    def positional(name: str, key: str, kind: str, text: str, **more: Any) -> dict[str, Any]:
        common = {"id": name, "name": name.replace("_", " "), "description": text}
        return {**common, "type": kind, "value-key": f"[{key}]", **more}

    # A BIDS App must offer the folder as a name and as a File, under one key. bosh fills a key from
    # its first input only, so the name is always needed.
    earlier = (
        "The participant level's output folder, for a platform that must fetch it for the group "
        "level. Give its name as output_dir_name too."
    )
    return [
        positional("bids_dir", "BIDS_DIR", "File", POSITIONALS["bids_dir"]),
        positional("output_dir_name", "OUTPUT_DIR", "String", POSITIONALS["output_dir"]),
        positional("output_dir", "OUTPUT_DIR", "File", earlier, optional=True),
        positional("analysis_level", "ANALYSIS_LEVEL", "String", POSITIONALS["analysis_level"])
        | {"value-choices": list(LEVELS)},
    ]


def _key(option: Option) -> str:
    """Boutiques replaces keys inside values too, so ours are ones that no column's name holds."""
    key = f"[{option.field.upper()}]"
    return key if key in _START else f"[BIDS_CONN_{option.field.upper()}]"


def _inputs(option: Option) -> list[dict[str, Any]]:
    """An input is one value or a list, never either. So an option that is both has two."""
    if not option.has_leading_value:
        return [_input(option)]
    text = f"Further values of {option.flag}."
    further = option._replace(flags=f"--further-{option.flag.removeprefix('--')}", help=text)
    first = option._replace(usage=option.usage.removesuffix("…"))
    return [_input(first), _input(further) | {"command-line-flag": option.flag}]


def _input(option: Option) -> dict[str, Any]:
    """Defaults are only described: a platform would pass them, also to the other level."""
    entry = {
        "id": option.field,
        "name": option.field.replace("_", " "),
        "description": describe(option),
        "optional": True,
        "value-key": _key(option),
        "command-line-flag": option.flag,
        **_type(option),
    }
    if not option.takes_many:
        # With "=", a value that starts with a dash is not taken for an option.
        return entry | ({"command-line-flag-separator": "="} if option.usage else {})
    count = len(option.usage.split())
    exactly = {"max-list-entries": count} if not option.usage.endswith("…") else {}
    return entry | {"list": True, "min-list-entries": count, **exactly}


def _type(option: Option) -> dict[str, Any]:
    read = option.read
    if not option.usage:
        return {"type": "Flag"}
    if isinstance(read, values.Choice):
        return {"type": "String", "value-choices": read.words}
    if isinstance(read, values.Number):
        bounds = {"minimum": read.least, "exclusive-minimum": read.above_least}
        bounds |= {"maximum": read.most} if read.most < inf else {}
        return {"type": "Number", "integer": read.kind is int, **bounds}
    # A platform fetches every File beforehand, and the work folder does not exist yet.
    return {"type": "File" if read is values.path and option.field != "work_dir" else "String"}


if __name__ == "__main__":
    print(json.dumps(descriptor(), indent=2))
