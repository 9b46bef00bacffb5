"""What a run was asked to do. Field names are the long options' names; defaults live here.

Each level's settings are made of parts. A function asks for the part that it needs, and
:meth:`Selection.only` gives it no more than that.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

#: What an imported matrix may hold.
MATRIX_KINDS = ("weights", "correlation", "counts")
#: What tells a person's scans apart, each with its key in a file's name.
ENTITIES = {"session": "ses", "task": "task"}
#: What ``--measures`` takes: graph measures, a morphological study's own values, or all of those.
GRAPH_MEASURES = (
    *("efficiency", "local-efficiency", "clustering", "modularity", "strength", "betweenness"),
    *("participation", "segregation"),
)
REGIONAL_VALUES, ALL_MEASURES = "regional", "graph"

Part = TypeVar("Part", bound="Selection")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which scans count. Labels are bare."""

    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    task_label: tuple[str, ...] = ()
    space: str | None = None
    atlas: tuple[str, ...] = ()
    #: None means ``global`` at the participant level, and whichever is on disk at the group level.
    denoise: str | None = None

    def only(self, part: type[Part]) -> Part:
        """Return one part of the settings."""
        return part(**{each.name: getattr(self, each.name) for each in fields(part)})


@dataclass(frozen=True, kw_only=True)
class Scope(Selection):
    """Where the study is too. Paths are absolute."""

    bids_dir: Path
    output_dir: Path


@dataclass(frozen=True, kw_only=True)
class Resources(Scope):
    """What a run may use."""

    work_dir: Path
    nprocs: int = 1
    #: Megabytes.
    mem: int = 4000
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class Inputs(Scope):
    """Where preprocessed data are looked for, and how much of a region they must cover."""

    derivatives: tuple[Path, ...] = ()
    bids_filter_file: Path | None = None
    skip_bids_validation: bool = False
    min_coverage: float = 0.5


@dataclass(frozen=True, kw_only=True)
class BoldSettings(Inputs):
    """How a BOLD series becomes a connectome."""

    work_dir: Path
    band_pass: tuple[float, float] | None = None
    fd_threshold: float | None = None
    grey_matter: str = "auto"


@dataclass(frozen=True, kw_only=True)
class DwiSettings(Inputs):
    """Where streamlines come from, and how they are counted."""

    recon: str | None = None
    dwi_measure: str | None = None
    tractogram: str | None = None
    streamline_weights: str | None = None
    assignment: str = "radial"
    seeds_per_voxel: int = 2
    seed: int = 0
    omp_nthreads: int = 1


@dataclass(frozen=True, kw_only=True)
class AnatSettings(Inputs):
    """Where FreeSurfer's results are."""

    fs_subjects_dir: Path | None = None
    freesurfer_tables: tuple[Path, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ImportSettings(Scope):
    """The series and matrices to import."""

    timeseries: str | None = None
    #: Pairs of connectome name and template.
    matrices: tuple[tuple[str, str], ...] = ()
    #: Pairs of connectome name and kind.
    matrix_kind: tuple[tuple[str, str], ...] = ()
    nodes: Path | None = None
    stack_ids: Path | None = None
    mem: int = Resources.mem


@dataclass(frozen=True, kw_only=True)
class ParticipantSettings(BoldSettings, DwiSettings, AnatSettings, ImportSettings, Resources):
    """Options of the participant level."""


class Pairing(NamedTuple):
    """The two scans of each person that are analysed, if any."""

    #: ``session`` or ``task``.
    entity: str = "session"
    labels: tuple[str, ...] = ()
    #: They are told apart, with a row each. Otherwise a person's row is their change.
    is_within: bool = False

    @property
    def key(self) -> str:
        """The entity in a file's name."""
        return ENTITIES[self.entity]


@dataclass(frozen=True, kw_only=True)
class ConnectomeSettings(Selection):
    """Which stored matrices are analysed, and what becomes an edge."""

    connectome: tuple[str, ...] = ()
    session_contrast: tuple[str, ...] = ()
    #: ``session`` or ``task``, then two or more of its labels.
    within: tuple[str, ...] = ()
    edges_of: tuple[str, ...] = ()
    edges: Path | None = None
    edges_within: tuple[str, ...] = ()
    networks: Path | None = None
    features: str = "auto"
    max_missing: float = 0.05
    max_mean_fd: float | None = None
    trust_node_order: bool = False
    mem: int = Resources.mem

    def asks_for(self, modality: str) -> bool:
        """Tell whether ``--connectome`` leaves a modality in, alone or in a join."""
        parts = {part.strip().casefold() for each in self.connectome for part in each.split("+")}
        return not parts or modality.casefold() in parts

    @property
    def pairing(self) -> Pairing:
        """What ``--within`` or ``--session-contrast`` asks for."""
        if len(self.within[1:]) == 2:
            return Pairing(self.within[0], self.within[1:], is_within=True)
        return Pairing("session", self.session_contrast)

    def labels_of(self, entity: str) -> tuple[str, ...]:
        """Return the sessions or the tasks that were asked for, if any were."""
        return self.within[1:] if entity in self.within[:1] else getattr(self, f"{entity}_label")


@dataclass(frozen=True, kw_only=True)
class TableSettings(Selection):
    """The participants table, the question that it poses, and what is adjusted for."""

    id_column: str | None = None
    session_column: str | None = None
    #: Labels, and the absolute paths of lists of them.
    exclude: tuple[str, ...] = ()
    #: The one column to test, or else the several ``scores``.
    target: str | None = None
    scores: tuple[str, ...] = ()
    #: What ``--target`` was given, if that may be more than one column's name.
    targets: tuple[str, ...] = ()
    target_kind: str | None = None
    model: str | None = None
    test: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    confounds: tuple[str, ...] = ()
    site: str | None = None
    family: str | None = None
    motion: str | None = None
    measures_file: Path | None = None

    @property
    def adjusts_automatically(self) -> bool:
        """Whether site, head motion and families are looked for; ``--confounds none`` says no."""
        return "none" not in map(str.casefold, self.confounds)


@dataclass(frozen=True, kw_only=True)
class MethodSettings(Selection):
    """The methods, and how they are tested."""

    method: tuple[str, ...] = ()
    #: The methods' own options that were given, by name.
    method_options: Mapping[str, Any] = field(default_factory=dict)
    measures: tuple[str, ...] = ()
    #: One, or the ends of a range.
    density: tuple[float, ...] = (0.1, 0.3)
    colouring: str = "mixture"
    harmonise: str = "regress"
    robustness: str = "auto"
    cv: tuple[str, ...] = ()
    repeats: int = 1
    permutations: int = 1000
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class StudySettings(ConnectomeSettings, TableSettings):
    """Who and what is analysed."""

    @property
    def formula(self) -> str | None:
        """``--model``, or the one that ``--within`` writes for three scans or more."""
        return self.within[0] if self.within[3:] else self.model


@dataclass(frozen=True, kw_only=True)
class AnalysisSettings(StudySettings, MethodSettings):
    """Options of an analysis, on the command line or in Python."""

    nprocs: int = Resources.nprocs
    scheduler: str | None = None
    scheduler_config: Path | None = None
    apply_model: Path | None = None
    replicate: Path | None = None


@dataclass(frozen=True, kw_only=True)
class GroupSettings(AnalysisSettings, Resources):
    """Options of the group level: those, and where it reads and writes."""

    participants_file: tuple[Path, ...] = ()
    analysis_name: str | None = None
    report_only: bool = False
