"""The description of a simulated dataset."""

from pathlib import Path

from bids_conn.io.bids.datasets import DESCRIPTION
from bids_conn.io.files import write_json


def describe_as(folder: Path, program: str) -> None:
    """Describe a folder as a program's output, and as simulated."""
    maker = {"Name": program, "Description": "Simulated by bids-conn"}
    stated = {"Name": f"Simulated {program} outputs", "BIDSVersion": "1.11.0", "Simulated": True}
    write_json(folder / DESCRIPTION, stated | {"DatasetType": "derivative", "GeneratedBy": [maker]})
