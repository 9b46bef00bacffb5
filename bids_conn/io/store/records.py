"""What became of each job of the participant level.

Every job has a file of its own, so that the jobs of an array never write the same one.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from bids_conn.errors import DataError
from bids_conn.io.files import read_json, write_json

Status = Literal["done", "excluded", "failed"]


@dataclass(frozen=True)
class Record:
    """One job's outcome."""

    participant: str
    name: str
    status: Status
    reason: str = ""
    #: Of the job's code, arguments and input files.
    fingerprint: str = ""
    #: The job's function and its main input file.
    function: str = ""
    source: str = ""
    #: The size in bytes of each file written, by its path within the output folder.
    outputs: dict[str, int] = field(default_factory=dict)
    #: The SHA-256 of those in the participant's folder.
    checksums: dict[str, str] = field(default_factory=dict)
    #: The variable that was read, where the source has several.
    part: str = ""


def record_path(output_dir: Path, participant: str, name: str) -> Path:
    """Return where a job's record is kept."""
    return output_dir / "logs" / participant / f"{name}.json"


def write_record(output_dir: Path, record: Record) -> None:
    """Store a record in place of the job's earlier one."""
    write_json(record_path(output_dir, record.participant, record.name), asdict(record))


def read_record(path: Path) -> Record:
    """Read one record."""
    try:
        return Record(**read_json(path))
    except (TypeError, DataError) as error:
        raise DataError(f"{path} is damaged. Delete it and run the participant level.") from error


def read_records(
    output_dir: Path, participant: str = "sub-*", *, skip_damaged: bool = False
) -> list[Record]:
    """Return the records of everyone, or of one participant."""
    records = []
    for path in sorted((output_dir / "logs").glob(f"{participant}/[!.]*.json")):
        try:
            records.append(read_record(path))
        except DataError:
            if not skip_damaged:
                raise
    return records
