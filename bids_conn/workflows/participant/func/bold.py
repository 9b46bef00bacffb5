"""fMRIPrep's series: which image goes with which atlas, and the workflow that connects it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bids_conn.connectomes.denoising import DEFAULT_BAND, DEFAULT_STRATEGY, STRATEGIES, denoise
from bids_conn.connectomes.functional import correlate
from bids_conn.errors import (
    BidsConnError,
    MissingInputError,
    NothingSelectedError,
    UnusableRunError,
    UsageError,
    listed,
    suggest,
)
from bids_conn.io.atlases.atlas import Atlas
from bids_conn.io.atlases.loading import (
    DEFAULT_ATLAS,
    MNI_SPACES,
    atlas_label,
    is_atlas_file,
    is_cifti_atlas,
    load_atlas,
    with_absolute_paths,
)
from bids_conn.io.bids.discovery import find_datasets, list_files, select_files
from bids_conn.io.bids.names import Entities, format_entities, parse_entities, space_of
from bids_conn.io.files import size_of
from bids_conn.io.func import fmriprep
from bids_conn.io.func.fmriprep import BoldRun, Nuisance, read_confounds, repetition_time
from bids_conn.io.func.parcellation import RegionalMeans, grey_matter_rule, parcellate
from bids_conn.io.func.postprocessed import RESULT_NAME, atlas_spellings
from bids_conn.io.images import same_grid
from bids_conn.io.store.node_tables import write_atlas
from bids_conn.io.store.records import Checkpoints
from bids_conn.reports.participant.page import write_run_figures
from bids_conn.settings import BoldSettings
from bids_conn.workflows.participant.func.series import mean_displacement, store_functional
from bids_conn.workflows.participant.runner.execution import new_workflow, node, run_in_turn
from bids_conn.workflows.participant.runner.jobs import (
    Algorithm,
    Job,
    Omission,
    Plan,
    fingerprint,
    matrix_megabytes,
)

if TYPE_CHECKING:
    from nipype import Workflow

logger = logging.getLogger(__name__)

_BYTES_PER_SECOND = 120e6
_NOT_TEMPLATES = ("", "T1w", "anat")
#: A region of which the grey-matter map leaves less is missing.
_LEAST_GREY_MATTER = 0.1


@dataclass(frozen=True)
class Cleaning:
    """The settings that shape a run's series."""

    strategy: str
    #: In hertz; None for no filter.
    band_pass: tuple[float, float] | None
    fd_threshold: float | None
    min_coverage: float
    grey_matter: str


class DenoisedSeries(NamedTuple):
    """One run's regional series, before and after denoising."""

    #: (volumes, nodes) and (retained volumes, nodes), with NaN for a missing node.
    before: np.ndarray
    after: np.ndarray
    nuisance: Nuisance
    #: What the sidecar says of the denoising.
    metadata: dict[str, Any]


class Processing(NamedTuple):
    """A run, its atlas, and how its series are cleaned."""

    run: BoldRun
    entities: Entities
    atlas_name: str
    cleaning: Cleaning
    #: Keeps the regional means, so that another strategy does not read the image again.
    cache: Path
    #: Further atlases, whose means are taken in the same pass.
    companions: Sequence[str]

    @property
    def atlas(self) -> Atlas:
        return load_atlas(self.atlas_name, space_of(self.entities))


def plan(settings: BoldSettings) -> Plan:
    """Plan a job for each run and atlas."""
    try:
        images = select_files(fmriprep.BOLD_NAME, settings)
    except NothingSelectedError as error:
        return Plan(obstacle=error)
    if not images:
        return Plan()
    import nilearn.signal  # noqa: F401  # workers are forked with it loaded

    runs = fmriprep.group_runs(list(images))
    result, cleaning = Plan(), _cleaning(settings)
    for name in _atlas_names(settings):
        matcher = _Matcher(name, stated_space=bool(settings.space))
        matches = [matcher.match(run) for run in runs]
        if not any(matches):
            result.obstacle = matcher.refusal([image for run in runs for image in run])
            continue
        used = dict.fromkeys(atlas for _, atlas in filter(None, matches))
        result.preparations += [partial(write_atlas, atlas) for atlas in used]
        first = len(result.jobs)
        for run, match in zip(runs, matches, strict=True):
            if match:
                _add_run(result, run, *match, images[match[0]], name, cleaning, settings.work_dir)
            else:
                entities = {**_entities(run[0], matcher.label, cleaning), "space": "", "cohort": ""}
                result.omissions.append(
                    Omission(format_entities(entities), str(matcher.refusal(run)), run[0])
                )
        if cleaning.grey_matter == "auto" and any(atlas.into_white_matter for atlas in used):
            _warn_of_missing_grey_matter(result.jobs[first:])
    _share_reading(result.jobs)
    return result


class _Matcher:
    """Finds, among a run's images, the one that an atlas fits."""

    def __init__(self, name: str, *, stated_space: bool) -> None:
        self.name, self.label, self.stated_space = name, atlas_label(name), stated_space
        self.refusals: dict[str, UsageError] = {}

    def match(self, images: Sequence[Path]) -> tuple[Path, Atlas] | None:
        cifti = is_cifti_atlas(self.name)
        preferred = {space: rank for rank, space in enumerate(MNI_SPACES)}
        for image in sorted(images, key=lambda image: preferred.get(_space(image), len(preferred))):
            space = _space(image) or "the scanner's space"
            if fmriprep.is_cifti(image) != cifti or space in self.refusals:
                continue
            try:
                atlas = load_atlas(self.name, space)
            except UsageError as error:
                self.refusals[space] = error
                continue
            # A volume that states no space is taken for adult MNI, unless there is evidence.
            if cifti or atlas.spaces or space in preferred or self._evident(atlas, image):
                return image, atlas
        return None

    def refusal(self, images: Sequence[Path]) -> UsageError:
        spaces = sorted({_space(image) or "the scanner's space" for image in images})
        if is_cifti_atlas(self.name):
            return UsageError(
                f"The atlas {self.name} needs CIFTI series, and there are none. "
                "Run fMRIPrep with --cifti-output, or give a volumetric atlas."
            )
        if all(map(fmriprep.is_cifti, images)):
            return UsageError(
                f"The series are CIFTI files, which the atlas {self.label} does not fit. "
                "Give --atlas a .dlabel.nii file."
            )
        errors = [error for space, error in self.refusals.items() if space in spaces]
        if errors:
            return errors[0]
        return UsageError(
            f"The name of {self.name} states no space, and the images are in {listed(spaces)}. "
            "If the atlas is in one of these, say which with --space."
        )

    def _evident(self, atlas: Atlas, image: Path) -> bool:
        if self.stated_space:
            return True
        if _space(image) not in _NOT_TEMPLATES:
            with suppress(BidsConnError):
                return same_grid(atlas.files[0], image)
        return False


def _cleaning(settings: BoldSettings) -> Cleaning:
    strategy = settings.denoise or DEFAULT_STRATEGY
    if strategy not in STRATEGIES:
        raise UsageError(f"There is no strategy '{strategy}'. {suggest(strategy, STRATEGIES)}")
    band = settings.band_pass or (None if strategy == "none" else DEFAULT_BAND)
    if band and not 0 <= band[0] < band[1]:
        raise UsageError("--band-pass takes the lower edge first, then the higher, as in 0.01 0.1.")
    threshold = settings.fd_threshold or STRATEGIES[strategy].fd_threshold
    return Cleaning(strategy, band, threshold, settings.min_coverage, settings.grey_matter)


def _atlas_names(settings: BoldSettings) -> list[str]:
    """Return the atlases asked for, less those that XCP-D or giga_connectome already applied."""
    names = list(dict.fromkeys(map(with_absolute_paths, settings.atlas)))
    if not names or settings.denoise:
        return names or [DEFAULT_ATLAS]
    applied = {
        atlas_label(spelling).casefold()
        for dataset in find_datasets(settings)
        for path in list_files(dataset, "func", RESULT_NAME, settings.participant_label)
        for spelling in atlas_spellings(path)
    }
    return [n for n in names if is_atlas_file(n) or atlas_label(n).casefold() not in applied]


def _add_run(
    result: Plan,
    images: Sequence[Path],
    image: Path,
    atlas: Atlas,
    sidecars: tuple[Path, ...],
    atlas_name: str,
    cleaning: Cleaning,
    work_dir: Path,
) -> None:
    entities = _entities(image, atlas.label, cleaning)
    name = format_entities(entities)
    for other in images:
        twin = _entities(other, atlas.label, cleaning)
        if _space(other) == _space(image) and twin != entities:
            reason = f"It is the same acquisition as {image.name}, which is used."
            result.omissions.append(Omission(format_entities(twin), reason, other, is_fault=False))
    try:
        needed = cleaning.strategy != "none" or bool(cleaning.fd_threshold)
        run = fmriprep.find_companions(image, sidecars, needs_confounds=needed)
        if cleaning.grey_matter == "all" and run.mask and not run.grey_matter:
            raise MissingInputError(
                f"{image} has no anat/*_label-GM_probseg.nii.gz in its space, which --grey-matter "
                "all needs. Restore it, or leave out that option."
            )
    except BidsConnError as error:
        result.omissions.append(Omission(name, str(error), image))
        return
    tables = [run.confounds]
    if run.confounds and STRATEGIES[cleaning.strategy].components:
        tables.append(run.confounds.with_suffix(".json"))
    files = (image, run.mask, run.grey_matter, *tables, *run.sidecars, *atlas.files)
    arguments = {"run": run, "entities": entities, "atlas_name": atlas_name, "cleaning": cleaning}
    context = {"cache": work_dir / "regional-means", "companions": []}
    memory = 400 + matrix_megabytes(len(atlas.nodes))
    seconds = 0.15 + size_of(image) / _BYTES_PER_SECOND
    inputs = tuple(path for path in files if path)
    result.jobs.append(Job(name, BOLD, arguments, inputs, context, memory, seconds))


def _share_reading(jobs: Sequence[Job]) -> None:
    """Tell each volumetric job the later atlases of its image, so that it is read once."""
    later: dict[Path, list[str]] = {}
    for job in reversed(jobs):
        if not fmriprep.is_cifti(job.inputs[0]):
            names = later.setdefault(job.inputs[0], [])
            job.context["companions"].extend(names)
            names.append(job.arguments["atlas_name"])


def _warn_of_missing_grey_matter(jobs: Sequence[Job]) -> None:
    volumetric = [job for job in jobs if job.arguments["run"].mask]
    lacking = [job.participant for job in volumetric if not job.arguments["run"].grey_matter]
    if 0 < len(lacking) < len(volumetric):
        logger.warning(
            "Unlike the others, %s have no grey-matter map, so their regions include other "
            "tissue, and the group level will not pool them. Restore their "
            "anat/*_label-GM_probseg.nii.gz files, or give --grey-matter none.",
            listed(dict.fromkeys(lacking)),
        )


def _space(image: Path) -> str:
    return space_of(parse_entities(image.name))


def _entities(image: Path, atlas: str, cleaning: Cleaning) -> dict[str, str]:
    return {**fmriprep.source_entities(image), "atlas": atlas, "desc": cleaning.strategy}


def build_connectome(output_dir: Path, **arguments: Any) -> list[Path]:
    """Run the workflow for the fields of a :class:`Processing`, and return the files it stored."""
    return list(run_in_turn(bold_workflow(Processing(**arguments), output_dir), "connect"))


BOLD = Algorithm("build_connectome", build_connectome, 1, ("numpy", "scipy", "nibabel", "nilearn"))


def bold_workflow(job: Processing, output_dir: Path) -> "Workflow":
    """Return the nipype workflow that stores a run's connectome, series, coverage and figures."""
    workflow = new_workflow("bold")
    parcellating = node("parcellate", "regions", partial(_parcellate, job))
    denoising = node("denoise", "series", partial(_denoise, job))
    connecting = node("connect", "files", partial(_connect, job, output_dir))
    workflow.connect(parcellating, "regions", denoising, "regions")
    workflow.connect(parcellating, "regions", connecting, "regions")
    workflow.connect(denoising, "series", connecting, "series")
    return workflow


def _parcellate(job: Processing) -> RegionalMeans:
    run, atlas, grey_matter = job.run, job.atlas, job.cleaning.grey_matter
    others = [load_atlas(name, space_of(job.entities)) for name in job.companions]

    def key_of(parcels: Atlas) -> str:
        files = [path for path in (run.image, run.mask, run.grey_matter, *parcels.files) if path]
        choices = parcels.label, grey_matter_rule(run, parcels, grey_matter)
        return fingerprint(BOLD, choices, files)

    store = Checkpoints(job.cache)
    if stored := store.get(key_of(atlas)):
        return RegionalMeans(**stored)
    wanted = {
        key_of(parcels): parcels for parcels in (atlas, *others) if not store.get(key_of(parcels))
    }
    results = parcellate(run, list(wanted.values()), grey_matter)
    for key, result in zip(wanted, results, strict=True):
        store[key] = result._asdict()
    return results[0]


def _denoise(job: Processing, regions: RegionalMeans) -> DenoisedSeries:
    run, atlas, cleaning = job.run, job.atlas, job.cleaning
    strategy = replace(STRATEGIES[cleaning.strategy], fd_threshold=cleaning.fd_threshold)
    nuisance = read_confounds(run.confounds, strategy, len(regions.means))
    seconds = repetition_time(run) if cleaning.band_pass else 1.0
    covered = (regions.coverage >= cleaning.min_coverage) & (regions.coverage > 0)
    if covered.sum() < 2:
        raise UnusableRunError(
            f"Fewer than two regions of {atlas.label} reach a coverage of {cleaning.min_coverage:g}"
            ". Check that the atlas is in the image's space, and this run's registration."
        )
    pale = covered & (regions.retained < _LEAST_GREY_MATTER)
    means = np.where(covered & ~pale, regions.means, np.nan)
    cleaned, freedom = denoise(
        means, nuisance.regressors, nuisance.keep, seconds, cleaning.band_pass
    )
    rule = grey_matter_rule(run, atlas, cleaning.grey_matter)
    causes = {
        "too little of it is in the brain mask": ~covered,
        "under a tenth of it is grey matter": pale,
    }
    metadata = {
        "Denoise": cleaning.strategy,
        "DenoiseSettings": {
            "BandPass": cleaning.band_pass,
            "FramewiseDisplacementThreshold": cleaning.fd_threshold,
            "MinimumCoverage": cleaning.min_coverage,
        },
        **({"RepetitionTime": seconds} if cleaning.band_pass else {}),
        "GreyMatter": rule,
        "GreyMatterOnly": rule != "none",
        "MissingNodes": {
            name: cause for cause, nodes in causes.items() for name in compress(atlas.names, nodes)
        },
        "Volumes": len(means),
        "Regressors": nuisance.regressors.shape[1],
        "DegreesOfFreedom": int(freedom),
        **mean_displacement(nuisance.displacement),
    }
    return DenoisedSeries(means, cleaned, nuisance, metadata)


def _connect(
    job: Processing, output_dir: Path, regions: RegionalMeans, series: DenoisedSeries
) -> list[Path]:
    run, entities, threshold = job.run, job.entities, job.cleaning.fd_threshold
    standardised, matrix = correlate(series.after)
    figures = write_run_figures(
        output_dir, entities, regions.slices, series.before, series.nuisance, threshold
    )
    tissue = run.grey_matter if series.metadata["GreyMatterOnly"] else None
    return figures + store_functional(
        output_dir,
        entities,
        job.atlas.names,
        matrix,
        series=standardised,
        coverage={"coverage": regions.coverage, "retained": regions.retained},
        sources=[path for path in (run.image, run.mask, tissue, run.confounds) if path],
        metadata={"AtlasChecksum": job.atlas.checksum, **series.metadata},
    )
