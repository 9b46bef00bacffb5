"""How a matrix was made: all that changes its meaning. Unlike matrices are never pooled."""

from collections.abc import Iterator, Mapping
from typing import Any

_SAME_OPTIONS = "Run the participant level for everyone with the same options."

#: Sidecar keys that only some kinds of matrix have, so that to lack one is a difference too.
_OF_A_KIND = ("Kind", "Denoise", "DenoiseSettings", "Assignment", "Method")
#: Keys that are compared where they are known, and what to do if they differ.
_WHERE_KNOWN = {
    "AtlasChecksum": "Two atlases have one label. Run the participant level for everyone with "
    "one of them; if each person has their own, put sub-<label> in its file name.",
    "GreyMatter": "Restore any missing anat/*_label-GM_probseg.nii.gz, or give --grey-matter none, "
    "and run the participant level for everyone.",
    "MinCoverage": _SAME_OPTIONS,
    "Normalisation": "Put a waytotal beside every matrix, or beside none, and run the participant "
    "level for everyone.",
    "Upstream": "Preprocess everyone with one version, or analyse each version's participants "
    "apart, with --participant-label.",
    "Hash": "Run XCP-D for everyone with the same settings.",
    "Longitudinal": "Run recon-all -long for everyone, also for those with one scan.",
}


def recipe(sidecar: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of a matrix's sidecar, or of a model's modality, that say how it was made."""
    stated = _implied_by_version_1(sidecar) | dict(sidecar)
    return {key: stated[key] for key in (*_OF_A_KIND, *_WHERE_KNOWN) if key in stated}


def differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yield each key in which two recipes differ, with both values."""
    for key in (*_OF_A_KIND, *_WHERE_KNOWN):
        values = one.get(key), other.get(key)
        if values[0] != values[1] and (key in _OF_A_KIND or None not in values):
            yield key, *values


def remedy(key: str) -> str:
    """Return what to do about matrices that differ in a key."""
    return _WHERE_KNOWN.get(key, _SAME_OPTIONS)


def normalisation(import_steps: list[str]) -> str:
    """Return what an imported matrix was divided by."""
    return "waytotal" if any("waytotal" in step for step in import_steps) else "none"


def _implied_by_version_1(sidecar: Mapping[str, Any]) -> dict[str, Any]:
    implied = {}
    if "GreyMatterOnly" in sidecar:
        implied["GreyMatter"] = "all" if sidecar["GreyMatterOnly"] else "none"
    if "ImportSteps" in sidecar:
        implied["Normalisation"] = normalisation(sidecar["ImportSteps"])
    return implied
