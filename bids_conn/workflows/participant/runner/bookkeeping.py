"""Keep the output folder true to the inputs: what is up to date, and what must go."""

import errno
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from bids_conn.errors import BidsConnError, DataError, UnusableRunError
from bids_conn.io.bids.names import format_entities, parse_entities, without
from bids_conn.io.files import checksum
from bids_conn.io.store.records import (
    Record,
    Status,
    read_record,
    read_records,
    record_path,
    write_record,
)
from bids_conn.workflows.participant.runner.jobs import Job, Omission, Origin

logger = logging.getLogger(__name__)

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


def is_current(output_dir: Path, job: Job) -> bool:
    """Tell whether a job has run on these very inputs, and all that it wrote is as it was."""
    record = _find_record(output_dir, job.participant, job.name)
    if not record or record.status == "failed" or record.fingerprint != job.fingerprint():
        return False
    return all((output_dir / name).is_file() for name in record.outputs) and all(
        checksum(output_dir / name) == recorded for name, recorded in record.checksums.items()
    )


def page_is_old(output_dir: Path, participant: str) -> bool:
    """Tell whether a participant's page is missing, or older than one of their records."""
    page = output_dir / f"{participant}.html"
    records = record_path(output_dir, participant, "any").parent
    return not page.is_file() or page.stat().st_mtime_ns < records.stat().st_mtime_ns


def run_and_record(output_dir: Path, job: Job) -> None:
    """Run a job and record its outcome. Only a failure to write is raised."""
    # Taken first, so that an input that changes meanwhile is read again next time.
    state, record = job.fingerprint(), partial(record_outcome, output_dir, job)
    try:
        written = job.run(output_dir)
    except UnusableRunError as error:
        record("excluded", str(error), state)
    except BidsConnError as error:
        record("failed", str(error))
    except MemoryError:
        record("failed", "The memory ran out. Lower --nprocs, or ask for more.")
    except Exception as error:
        if isinstance(error, OSError) and (
            error.errno in _NO_ROOM or str(output_dir) in str(error.filename)
        ):
            raise
        logger.debug("%s failed.", job.name, exc_info=True)
        reason = f"{job.inputs[0]} could not be processed ({type(error).__name__}: {error})."
        record("failed", f"{reason} If the file is sound, please report this.")
    else:
        record("done", "", state, written)


def record_outcome(
    output_dir: Path,
    job: Job,
    status: Status,
    reason: str,
    state: str = "",
    written: Sequence[Path] = (),
) -> None:
    """Record a job's outcome, and remove what an earlier run wrote and this one did not."""
    outputs = {path.relative_to(output_dir).as_posix(): path.stat().st_size for path in written}
    checksums = {name: checksum(output_dir / name) for name in outputs if name.startswith("sub-")}
    made = job.algorithm.name, str(job.inputs[0]), outputs, checksums, job.part
    _replace(output_dir, Record(job.participant, job.name, status, reason, state, *made))


def record_omissions(output_dir: Path, omissions: Sequence[Omission]) -> set[str]:
    """Record the inputs that gave no job, and return the participants for whom that is news."""
    changed = set()
    for item in omissions:
        status: Status = "failed" if item.is_fault else "excluded"
        source = str(item.source or "")
        record = Record(item.participant, item.name, status, item.reason, source=source)
        if record != _find_record(output_dir, item.participant, item.name):
            _replace(output_dir, record)
            changed.add(item.participant)
    return changed


def forget_superseded(
    output_dir: Path, jobs: Sequence[Job], omissions: Sequence[Omission]
) -> set[str]:
    """Remove results whose run was taken away, and omissions that have been mended.

    A run counts as taken away only if the same participant and session still have others in its
    folder: clearing finished participants off a disk must not cost their connectomes.
    """
    by_participant = defaultdict(list)
    for job in jobs:
        by_participant[job.participant].append(job)
    changed = set()
    names = {job.name for job in jobs} | {omission.name for omission in omissions}
    for participant, own in by_participant.items():
        for record in read_records(output_dir, participant, skip_damaged=True):
            if record.name not in names and any(_supersedes(job, record) for job in own):
                if record.outputs:
                    logger.warning("%s is gone, so its connectome is removed.", record.source)
                _forget(output_dir, record)
                changed.add(participant)
    return changed


def forget_misnamed(output_dir: Path, owners: Mapping[Origin, set[str]]) -> set[str]:
    """Remove what was stored under labels that its input no longer has, and return whose it was."""
    changed = set()
    for record in read_records(output_dir, skip_damaged=True) if owners else ():
        scans = owners.get(Origin(record.source, record.part))
        scan = format_entities(without(parse_entities(record.name), "atlas", "stat"))
        if scans is not None and scan not in scans:
            logger.warning("%s is removed: --stack-ids now gives its data another id.", record.name)
            _forget(output_dir, record)
            changed.add(record.participant)
    return changed


def _forget(output_dir: Path, record: Record) -> None:
    _remove_outputs(output_dir, record, keep=())
    record_path(output_dir, record.participant, record.name).unlink(missing_ok=True)


def _supersedes(job: Job, record: Record) -> bool:
    old, new = parse_entities(record.name), parse_entities(job.name)
    gone = bool(record.source) and not os.path.lexists(record.source)
    if record.status != "done":
        return gone or (not record.function and old.items() <= new.items())
    return (
        gone
        and record.function.rpartition(".")[2] == job.algorithm.name
        and Path(record.source).parent == job.inputs[0].parent
        and all(old.get(key) == new.get(key) for key in ("ses", "stat", "hemi", "atlas"))
    )


def _replace(output_dir: Path, record: Record) -> None:
    if earlier := _find_record(output_dir, record.participant, record.name):
        _remove_outputs(output_dir, earlier, keep=record.outputs)
    write_record(output_dir, record)


def _remove_outputs(output_dir: Path, record: Record, keep: Iterable[str]) -> None:
    """Delete a record's files in the participant's folder, unless another job also wrote them."""
    stale = {name for name in record.outputs if name.startswith(f"{record.participant}/")}
    if stale := {name for name in stale - set(keep) if ".." not in Path(name).parts}:
        others = read_records(output_dir, record.participant, skip_damaged=True)
        stale -= {name for other in others if other.name != record.name for name in other.outputs}
    # A matrix goes before its sidecar.
    for name in sorted(stale, reverse=True):
        (output_dir / name).unlink(missing_ok=True)


def _find_record(output_dir: Path, participant: str, name: str) -> Record | None:
    if (path := record_path(output_dir, participant, name)).is_file():
        with suppress(DataError):
            return read_record(path)
    return None
