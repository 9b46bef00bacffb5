"""Head motion, scan length and head size: from the table, or else from the participant level."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bids_conn.analysis.study.scans import Scans
from bids_conn.connectomes.morphological import scales_with_head
from bids_conn.errors import DataError, UsageError
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.known_columns import Role
from bids_conn.io.phenotypes.participants import ParticipantTable, cancels_within, header_key
from bids_conn.io.phenotypes.session_summaries import CHANGE, change_in, parse_summary
from bids_conn.io.store.matrices import StoredMatrix

MEAN_FD = "mean_fd"
HEAD_SIZE = "head_size"
VOLUMES = "volumes"
MEAN_FD_CHANGE = f"{MEAN_FD}_change"
MEASURED = {MEAN_FD: Role.MOTION, VOLUMES: Role.SCAN_LENGTH, HEAD_SIZE: Role.HEAD_SIZE}


@dataclass(frozen=True)
class Measures:
    """What was measured of each participant and can make a finding out of nothing."""

    table: ParticipantTable
    #: The analysed modalities.
    scans: Sequence[Scans] = ()
    #: Every matrix of the participants, since one that is not analysed may know their head size.
    stored: Sequence[StoredMatrix] = ()

    @cached_property
    def motion(self) -> list[pd.Series]:
        """Mean head motion, any other measure of it and, in a contrast, its change."""
        return self._of_scans(
            columns.listed_measures(self.table, Role.MOTION), MEAN_FD, Scans.motion
        )

    @cached_property
    def scan_length(self) -> list[pd.Series]:
        """The volumes that a connectome rests on and, in a contrast, their change."""
        if all(each.example.kind == "morphology" for each in self.scans):
            return []
        listed = columns.listed_measures(self.table, Role.SCAN_LENGTH)[:1]
        for each in listed:
            if invalid := self.scans[0].runs.keys() & set(each.index[each <= 0]):
                participant = min(invalid)
                raise DataError(
                    f"{self.table.path_of(str(each.name))}: the {each.name} of {participant} is "
                    "not above zero, so it is no scan length. Write n/a, or rename the column."
                )
        return self._of_scans([each.where(each > 0) for each in listed], VOLUMES, Scans.volumes)

    def covers_length_of(self, scans: Scans, roster: list[str]) -> bool:
        """Tell whether everyone's scan length in a modality is known, and can be adjusted for."""
        if not self.scan_length or self.scan_length[0][roster].isna().any():
            return False
        if self.table.has(str(self.scan_length[0].name)):
            return True
        own, *every = (np.array([*map(each.volumes, roster)]) for each in (scans, *self.scans))
        measured = next(volumes for volumes in every if not np.isnan(volumes).all())
        return bool(np.ptp(own) == 0 or np.array_equal(own, measured))

    def _of_scans(
        self, listed: list[pd.Series], name: str, recorded: Callable[[Scans, str], np.ndarray]
    ) -> list[pd.Series]:
        """Return the table's columns of a measure of each scan, or else what was recorded."""
        # One figure for both of someone's scans says nothing of how they differ.
        found = [each for each in listed if not cancels_within(each)]
        # A further measure must not cost participants.
        found = [each for each in found if each[found[0].notna()].notna().all()]
        if found and (change := change_in(self.table, str(found[0].name))) is not None:
            return [*found, change.rename(f"{name}_change")]
        for each in self.scans:
            sessions = pd.DataFrame([recorded(each, person) for person in each.runs], [*each.runs])
            if sessions.notna().any(axis=None) and each.pairing.is_within:
                return found or [pd.Series(np.ravel(sessions), sessions.index.repeat(2), name=name)]
            if sessions.notna().any(axis=None):
                found = found or [sessions.mean(axis=1, skipna=False).rename(name)]
                if each.pairing.labels:
                    found.append((sessions[1] - sessions[0]).rename(f"{name}_change"))
                break
        return found

    @cached_property
    def head_size(self) -> pd.Series | None:
        """Intracranial volume, if it is known."""
        if listed := columns.listed_measures(self.table, Role.HEAD_SIZE):
            return listed[0]
        sizes = pd.Series(
            [each.sidecar.get("HeadSize") for each in self.stored],
            [each.participant for each in self.stored],
            dtype=float,
        )
        known = sizes.groupby(level=0).mean().reindex(self.table.cells.index).rename(HEAD_SIZE)
        return known if known.notna().any() else None

    @property
    def relevant_head_size(self) -> pd.Series | None:
        """Head size, if an analysed view grows with it."""
        views = [each.modality.name for each in self.scans if each.example.kind == "morphology"]
        size = self.head_size if any(map(scales_with_head, views)) else None
        return None if size is None or cancels_within(size) else size

    @property
    def relevant(self) -> list[pd.Series]:
        """Those that are adjusted for automatically."""
        every = (*self.motion, *self.scan_length, self.relevant_head_size)
        return [each for each in every if each is not None]

    @property
    def by_role(self) -> dict[Role, list[pd.Series]]:
        """All that is known, also where it is not adjusted for."""
        size = [] if self.head_size is None else [self.head_size]
        return {Role.MOTION: self.motion, Role.SCAN_LENGTH: self.scan_length, Role.HEAD_SIZE: size}

    @cached_property
    def roles(self) -> dict[str, Role]:
        """The role of each name that an option may give. A change has none."""
        table = self.table
        roles = {name: role for name, role in MEASURED.items() if not table.has(name)}
        roles |= {each.column: each.role for each in table.roles if each.column}
        for name in table.sources:
            summary = parse_summary(name)
            if summary and summary.function != CHANGE and summary.variable in roles:
                roles[name] = roles[summary.variable]
        return roles

    def find(self, name: str) -> pd.Series | None:
        """Return what stands in for a column that the table lacks, if it is a name of ours."""
        key = header_key(name)
        if key == header_key(HEAD_SIZE):
            found, column, what = self.head_size, HEAD_SIZE, "found no intracranial volume (eTIV)"
        elif key == header_key(MEAN_FD):
            found, column = next(iter(self.motion), None), MEAN_FD
            what = "measured no head motion for these connectomes"
        elif key == VOLUMES:
            found, column = next(iter(self.scan_length), None), VOLUMES
            what = "does not know how many volumes these connectomes rest on"
        else:
            changes = (*self.motion, *self.scan_length)
            return next((each for each in changes if header_key(str(each.name)) == key), None)
        if found is None:
            raise UsageError(
                f"{self.table.path} has no column {column}, and the participant level {what}. "
                "Add that column."
            )
        return found.rename(column)
