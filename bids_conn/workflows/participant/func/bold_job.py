"""One run on one atlas: the workflow that parcellates, denoises and connects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bids_conn.connectomes.denoising import STRATEGIES, denoise
from bids_conn.connectomes.functional import correlate
from bids_conn.errors import UnusableRunError
from bids_conn.io.atlases.atlas import Atlas
from bids_conn.io.atlases.loading import load_atlas
from bids_conn.io.bids.names import Entities, space_of
from bids_conn.io.func.fmriprep import BoldRun, Nuisance, read_confounds, repetition_time
from bids_conn.io.func.parcellation import Parcellated, grey_matter_rule, parcellate
from bids_conn.io.store.records import Checkpoints
from bids_conn.reports.participant.page import write_run_figures
from bids_conn.workflows.participant.func.series import mean_displacement, store_functional
from bids_conn.workflows.participant.runner.jobs import Algorithm, fingerprint
from bids_conn.workflows.participant.runner.scheduler import new_workflow, node, run_in_turn

if TYPE_CHECKING:
    from nipype import Workflow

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


class Denoised(NamedTuple):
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


def _parcellate(job: Processing) -> Parcellated:
    run, atlas, grey_matter = job.run, job.atlas, job.cleaning.grey_matter
    others = [load_atlas(name, space_of(job.entities)) for name in job.companions]

    def key_of(parcels: Atlas) -> str:
        files = [path for path in (run.image, run.mask, run.grey_matter, *parcels.files) if path]
        choices = parcels.label, grey_matter_rule(run, parcels, grey_matter)
        return fingerprint(BOLD, choices, files)

    store = Checkpoints(job.cache)
    if stored := store.get(key_of(atlas)):
        return Parcellated(**stored)
    wanted = {key_of(each): each for each in (atlas, *others) if not store.get(key_of(each))}
    results = parcellate(run, list(wanted.values()), grey_matter)
    for key, result in zip(wanted, results, strict=True):
        store[key] = result._asdict()
    return results[0]


def _denoise(job: Processing, regions: Parcellated) -> Denoised:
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
    return Denoised(means, cleaned, nuisance, metadata)


def _connect(
    job: Processing, output_dir: Path, regions: Parcellated, series: Denoised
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
