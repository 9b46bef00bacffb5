"""The kinds of input that the participant level knows.

To add one, write a planner: a function from its part of the settings to a
:class:`~.runner.jobs.Plan`. List it here. A planner

- reads names and headers, writes nothing, and imports heavy libraries only once it has found
  something to do;
- honours ``participant_label`` and ``session_label``;
- returns an empty plan if its input is absent, and raises only if the whole command is wrong.

A job stores its result with :func:`bids_conn.io.store.matrices.write_matrix`. Running, caching,
failures, stale outputs and the participant's page are taken care of.
"""

import logging
from dataclasses import replace

from bids_conn.errors import UnfetchedError
from bids_conn.io.freesurfer.cortical_atlases import cortical_atlas
from bids_conn.settings import (
    AnatSettings,
    BoldSettings,
    DwiSettings,
    ImportSettings,
    Inputs,
    ParticipantSettings,
)
from bids_conn.workflows.participant.anat import morphological
from bids_conn.workflows.participant.dwi import streamlines, structural
from bids_conn.workflows.participant.func import bold, postprocessed
from bids_conn.workflows.participant.imports import imported
from bids_conn.workflows.participant.runner.jobs import Plan

logger = logging.getLogger(__name__)


def plan_sources(settings: ParticipantSettings) -> list[Plan]:
    """Plan the inputs that options name or, if they name none, those that a search finds."""
    # FreeSurfer's parcellations are for morphological networks alone.
    cortical = [name for name in settings.atlas if cortical_atlas(name)]
    volumes = replace(settings, atlas=tuple(n for n in settings.atlas if n not in cortical))
    anat, dwi = settings.only(AnatSettings), volumes.only(DwiSettings)
    imports = volumes.only(ImportSettings)
    if settings.timeseries and (settings.denoise not in (None, "none") or settings.fd_threshold):
        logger.warning(
            "Imported series count as denoised: --denoise and --fd-threshold do nothing."
        )
    named = [
        imported.plan_imports(imports),
        streamlines.plan_named(dwi),
        morphological.plan_tables(anat),
    ]
    if any(plan != Plan() for plan in named):
        wants_subjects = settings.fs_subjects_dir or (cortical and not settings.freesurfer_tables)
        return [*named, morphological.plan_subjects(anat)] if wants_subjects else named
    if cortical and not volumes.atlas:  # then no one has asked for hours of work on images
        return [morphological.plan_subjects(anat)]
    try:
        diffusion = structural.plan(dwi)
    except UnfetchedError as error:
        # Its plan depends on what a file holds. A dry run goes on, to name the others' files too.
        if not settings.dry_run:
            raise
        diffusion = Plan(obstacle=error)
    return [
        bold.plan(volumes.only(BoldSettings)),
        postprocessed.plan(volumes.only(Inputs)),
        diffusion,
        morphological.plan_subjects(anat),
    ]
