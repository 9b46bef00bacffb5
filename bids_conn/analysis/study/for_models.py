"""Read a study in the terms of saved models, and tell who in it is new to them."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bids_conn.analysis.dataset import Dataset
from bids_conn.analysis.study import adjustment as adjusting
from bids_conn.analysis.study.adjustment import adjust_automatically
from bids_conn.analysis.study.connectome import Connectome
from bids_conn.analysis.study.inclusion import (
    choose_modalities,
    list_participants,
    require_memory_to_read,
)
from bids_conn.analysis.study.ledger import Ledger
from bids_conn.analysis.study.loading import Study
from bids_conn.analysis.study.measures import Measures
from bids_conn.analysis.study.model_columns import (
    OF_MODELS,
    ModelColumn,
    paired_as_before,
    read_target_as_before,
)
from bids_conn.analysis.study.overlap import NewSample, OverlapWords
from bids_conn.analysis.study.participant_tables import with_motion_names
from bids_conn.analysis.study.relatives import allow_for_relatives
from bids_conn.analysis.study.scans import Scans
from bids_conn.analysis.study.selection import Modality
from bids_conn.errors import DataError, NothingSelectedError, UsageError, listed
from bids_conn.io.atlases import known_atlases
from bids_conn.io.matching import NODE, match_names
from bids_conn.io.phenotypes.participants import having
from bids_conn.io.phenotypes.session_summaries import with_summaries
from bids_conn.io.store.matrices import StoredMatrix, differences
from bids_conn.io.store.model_files import Model
from bids_conn.io.store.results import SETTINGS
from bids_conn.runtime.limits import FEWEST_DESCRIBED
from bids_conn.settings import StudySettings

_WORDS = OverlapWords(
    "the training set",
    "their predictions are no test and count in no score",
    ": predicted, but not scored",
)


def independent_of_training(analysis: Path, study: Study) -> list[str]:
    """Return those who may count in a score, and record the others.

    The models know no one. The training set is read from the analysis that holds them.
    """
    if not (analysis / SETTINGS).is_file():
        study.ledger.note(
            "The models came without their analysis, so no one can be recognised as a member of "
            "the training set or a relative of one. The scores hold only if there is none."
        )
        return study.roster
    known = study.dataset, study.table, study.roster, study.adjustment.family, study.ledger
    matrices = (each for connectome in study.connectomes for each in connectome.matrices())
    return NewSample(*known).independent_of(analysis, matrices, _WORDS)


def load_for_models(
    dataset: Dataset, settings: StudySettings, models: Sequence[Model], analysis: Path | None
) -> tuple[Study, list[Connectome]]:
    """Apply the models' own rules of inclusion; return the study, and each model's connectome.

    ``analysis`` is the folder of the analysis that trained them; None if everyone is new to it.
    """
    trained = models[0].description
    settings = paired_as_before(settings, trained, OF_MODELS)
    columns = [entry["Column"] for entry in filter(None, [*trained["Confounds"], trained["Site"]])]
    columns += [each.source for each in models[0].codebook.covariates.values() if each.source]
    need_table = bool(settings.target or settings.where)
    listing = list_participants(dataset, settings, need_table=need_table, further_columns=columns)
    table, stored, ledger = listing.table, listing.dataset.matrices, listing.ledger
    roster = listing.with_connectomes(listing.roster)
    parts = [[_find(each, stored) for each in model.description["Modalities"]] for model in models]
    dataset = listing.dataset
    if not settings.denoise:
        made_before = [part for model in models for part in model.description["Modalities"]]
        dataset = dataclasses.replace(dataset, matrices=as_denoised_before(stored, made_before))
    joins = [*dict.fromkeys(map(tuple, parts))]  # models of one connectome share its matrix
    chosen = choose_modalities(settings, joins, dataset, roster, table, ledger)
    require_memory_to_read(settings.mem, chosen.shapes)
    roster, scans = chosen.roster, chosen.read(settings)
    for each in scans.values():
        each.kept[:] = False
    for model, own in zip(models, parts, strict=True):
        for modality, made in zip(own, model.description["Modalities"], strict=True):
            _match(model, made, scans[modality], ledger)
    for each in scans.values():
        roster = each.drop_incomplete_runs(roster, ledger)
    ledger.require_someone(roster)
    measures = Measures(table, list(scans.values()), stored)
    adjustment = _model_adjustment(settings, models[0], measures, ledger)
    roster = _known_categories(trained, adjustment, adjustment.complete(roster, ledger), ledger)
    ledger.require_someone(roster)
    _note_unknown_sites(trained, adjustment, roster, ledger)
    built: dict[tuple[Modality, ...], Connectome] = {}
    for model, own in zip(models, parts, strict=True):
        nodes = scans[own[0]].nodes.set_index("name").loc[model.description["Nodes"]].reset_index()
        features = model.description["Features"] or "fisherz"
        connectome = Connectome([scans[each] for each in own], roster, nodes, model.pairs, features)
        built.setdefault(tuple(own), connectome)
    variable = read_target_as_before(settings, table, trained, models[0].codebook.target, ledger)
    study = Study(dataset, roster, [], list(built.values()), variable, adjustment, measures, ledger)
    scored = independent_of_training(analysis, study) if analysis else roster
    study = dataclasses.replace(
        study,
        scored=variable.with_values(scored, ledger) if settings.target or settings.within else [],
    )
    if variable.design(study.scored).is_testable and settings.adjusts_automatically:
        allow_for_relatives(adjustment, measures, variable.columns, study.scored, ledger)
        adjust_automatically(adjustment, measures, variable, study.scored, ledger)
    scored = adjustment.complete(study.scored, ledger)
    return dataclasses.replace(study, scored=scored), [built[tuple(own)] for own in parts]


def _find(made: Mapping[str, Any], stored: Sequence[StoredMatrix]) -> Modality:
    atlases = sorted({each.atlas for each in stored if each.connectome == made["Name"]})
    if not atlases:
        raise NothingSelectedError(
            f"The models need the connectome {made['Name']}, and this study has only "
            f"{listed(sorted({each.connectome for each in stored}))}. Build it at the participant "
            "level, or choose other models with --connectome."
        )
    # Under another label the nodes may still be the same; they are compared by name.
    return Modality(made["Name"], made["Atlas"] if made["Atlas"] in atlases else atlases[0])


def as_denoised_before(
    stored: Sequence[StoredMatrix], parts: Sequence[Mapping[str, Any]]
) -> Sequence[StoredMatrix]:
    """Of several denoising strategies on disk, keep the one that each modality had before."""
    for made in parts:
        others = [each for each in stored if each.connectome != made["Name"]]
        own = [each for each in stored if each.connectome == made["Name"]]
        same = [each for each in own if each.sidecar.get("Denoise") == made.get("Denoise")]
        stored = others + (same or own)
    return stored


def names_as_before(scans: Scans, theirs: list[str]) -> list[str]:
    """Return the nodes as an earlier study named them: by Schaefer's old names too, or numbers."""
    own = list(scans.nodes["name"])
    is_giga = str(scans.example.recipe.get("Denoise")).startswith("giga")
    if is_giga and set(theirs) == {str(number + 1) for number in range(len(own))}:
        return [str(number + 1) for number in range(len(own))]
    by_current = dict(zip(known_atlases.corrected(theirs), theirs, strict=True))
    current = known_atlases.corrected(own)
    matches = match_names(current, by_current, NODE, scans.example.path)
    return [by_current[matches[name]] if name in matches else name for name in current]


def _match(model: Model, made: Mapping[str, Any], scans: Scans, ledger: Ledger) -> None:
    """Check a modality against a model, and mark the nodes that the model needs."""
    scans.nodes["name"] = names_as_before(scans, model.description["AtlasNodes"])
    names, needed = set(scans.nodes["name"]), model.description["Nodes"]
    lacking = [name for name in needed if name not in names]
    foreign = sorted(names - set(model.description["AtlasNodes"]))
    if lacking or foreign:
        raise DataError(
            f"{scans.example.path} has other nodes than the model ({made['Atlas']}): "
            f"it lacks {listed(lacking, 4)}, and adds {listed(foreign, 4)}. Run the participant "
            "level with the atlas or the --nodes of the training study."
        )
    if scans.example.kind != made["Kind"]:
        raise DataError(
            f"{scans.example.path} holds {scans.example.kind}, and the model was trained on "
            f"{made['Kind']}. Import it with --matrix-kind {made['Name']}={made['Kind']}."
        )
    scans.kept |= scans.nodes["name"].isin(needed).to_numpy()
    for key, here, there in differences(scans.example.recipe, made):
        ledger.note(
            f"{made['Name']} was not made as in training: {key} is {here} here and was {there}. "
            "Predictions may be biased."
        )


def _model_adjustment(
    settings: StudySettings, model: Model, measures: Measures, ledger: Ledger
) -> adjusting.Adjustment:
    """Return the models' confounds under their names in training, then any that were asked for."""
    adjustment = adjusting.Adjustment(roles=measures.roles)
    trained, table = model.description, measures.table
    for entry in filter(None, [*trained["Confounds"], trained["Site"]]):
        column = ModelColumn.of_entry(entry, model.codebook.covariates)
        is_site = entry is trained["Site"]
        name = settings.site if is_site and settings.site else column.name
        try:
            own = with_summaries(table, [name], settings.session_contrast)
            if column.categories is None:
                values = column.read_measure(dataclasses.replace(measures, table=own), ledger)
                has_log = any(function == "log" for function, _ in entry.get("Calls", ()))
                values = values.where(values > 0) if entry.get("Reciprocal") or has_log else values
            else:
                values = column.read_categories(own, name, ledger, is_site)
        except UsageError as error:
            raise DataError(
                f"The models were adjusted for '{column.name}', so they need it here too. {error}"
            ) from error
        if is_site:
            adjustment.site = values
        else:
            adjustment.confounds[column.name] = values
    target = settings.target and table.column(settings.target)
    asked = adjusting.asked_adjustment(
        with_motion_names(settings, table), measures, [target] if target else []
    )
    adjustment.family, adjustment.terms = asked.family, asked.terms
    if adjustment.site is None:
        adjustment.site = asked.site
    for values in asked.confounds.values():
        adjustment.add(values)
    return adjustment


def _known_categories(
    trained: Mapping[str, Any], adjustment: adjusting.Adjustment, roster: list[str], ledger: Ledger
) -> list[str]:
    for entry in trained["Confounds"]:
        if entry["Levels"] is not None and not entry.get("HasOthers"):
            values = adjustment.confounds[entry["Column"]]
            reason = f"Its {entry['Column']} is none that training saw ({listed(entry['Levels'])})."
            known = having(values.where(values.isin(entry["Levels"])))
            roster = ledger.keep(roster, known, reason, "missing_covariate")
    return roster


def _note_unknown_sites(
    trained: Mapping[str, Any], adjustment: adjusting.Adjustment, roster: list[str], ledger: Ledger
) -> None:
    values, site = adjustment.columns, trained["Site"]
    if site:
        sizes = values[site["Column"]][roster].value_counts().drop(site["Levels"], errors="ignore")
        named = sorted(sizes.index[sizes >= FEWEST_DESCRIBED])
        among = f" (among them: {listed(named, 20)})" if named else ""
        if len(sizes):
            ledger.note(
                f"The models have no correction for the {site['Column']} of {sizes.sum()} "
                f"participant(s){among}: training saw too few there, or none. Their predictions "
                "are uncorrected for site."
            )
