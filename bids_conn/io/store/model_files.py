"""Saved models: a JSON description and a ``.npz`` of plain arrays. Nothing is pickled."""

import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_conn.data.covariate_coding import coded_width
from bids_conn.data.design import Confounds
from bids_conn.data.features import LOGARITHM, Features
from bids_conn.errors import DataError, MissingInputError, UsageError, listed
from bids_conn.io.files import checksum, verify, write_text
from bids_conn.io.phenotypes.codebook import Codebook, ColumnCoding
from bids_conn.io.phenotypes.participants import header_key
from bids_conn.io.store import results
from bids_conn.io.store.results import MODELS, REPAIR, SETTINGS
from bids_conn.models.base import fitted_arrays, restore_fitted
from bids_conn.models.description import TWO_GROUPS
from bids_conn.models.registry import METHODS
from bids_conn.prediction.crossvalidation import Baseline
from bids_conn.prediction.steps.base import Step, prefixed, under
from bids_conn.prediction.steps.confounds import Regression
from bids_conn.prediction.steps.sequence import STEPS, apply_steps
from bids_conn.runtime.folders import atomic_path

#: The key of a description that holds the meanings and units of its columns.
CODEBOOK = "Codebook"
#: What the models of one analysis have in common.
_SHARED_KEYS = "Target Kind Groups Confounds Site SessionContrast"
_OWN_KEYS = (
    "Method Parameters Connectome Atlas Features Modalities Colouring Nodes AtlasNodes EdgeCount"
)
_BROKEN_ARCHIVE = (EOFError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Model:
    """A classifier or regressor that was fitted on everyone, with all that comes before it.

    Attributes
    ----------
    description : dict
        The method's name, the connectome, its nodes, the groups and the confounds' coding.
        ``SHA256`` is that of the arrays.
    pairs : (edges, 2) int array
        Positions in the description's ``Nodes``.
    steps : list of Step
        The fitted label-free transforms, in order.
    classifier : estimator
        For a score, the regressor that predicts what the baseline leaves.
    baseline : Baseline or None
        For a score, what the confounds alone predict.
    """

    description: dict[str, Any]
    pairs: np.ndarray
    steps: Sequence[Step]
    classifier: Any
    baseline: Baseline | None = None

    @property
    def takes_logarithms(self) -> bool:
        """Whether it was fitted on the matrix logarithm of correlations."""
        return self.description.get("Features") == LOGARITHM

    @property
    def codebook(self) -> Codebook:
        """The meanings and units of the target and the covariates in training."""
        entry = self.description.get(CODEBOOK)
        return Codebook.from_json(entry) if entry else Codebook()

    def score(self, features: Features, confounds: Confounds) -> np.ndarray:
        """Return new participants' scores; a positive one predicts the positive class.

        Several groups have a column each. A score has two: the prediction, and its baseline.

        Parameters
        ----------
        features : Features
            Their (participants, modalities × edges) values, of the kind that the description's
            ``Features`` names.
        confounds : Confounds
            Their (participants, q) covariates and their sites, coded as in training.
        """
        if features.are_logarithms != self.takes_logarithms:
            wanted = self.takes_logarithms
            raise ValueError(
                f"This model {'was' if wanted else 'was not'} fitted on matrix logarithms. Give "
                f"load_connectomes logarithm={wanted}, and Features are_logarithms={wanted}."
            )
        values = apply_steps(self.steps, features, confounds)
        if self.baseline is None:
            return self.classifier.decision_function(values)
        (baseline,) = self.baseline.predict(confounds)
        return np.column_stack([baseline + self.classifier.predict(values), baseline])


def write_model(folder: Path, model: Model) -> Path:
    """Save a model in an analysis's ``models``, and return its description's path.

    Those of several scores have a folder for each.
    """
    folder, description = folder / MODELS, model.description
    if scores := description.get("Scores"):
        folder /= distinct_stems(scores)[description["Target"]]
    parts = [description[key] for key in ("Connectome", "Atlas", "Method")]
    stem = re.sub(r"[^\w+-]", "_", "_".join(parts))
    while (folder / f"{stem}.json").exists():  # names that differ only in punctuation
        stem += "_"
    path, arrays = folder / f"{stem}.json", {"pairs": model.pairs}
    arrays |= prefixed("classifier", fitted_arrays(model.classifier))
    for step in model.steps:
        arrays |= step.arrays()
    if model.baseline:
        arrays |= model.baseline.arrays()
    with atomic_path(path.with_suffix(".npz")) as partial:
        np.savez_compressed(partial, allow_pickle=False, **arrays)
    digest = checksum(path.with_suffix(".npz"))
    own = {"Parameters": model.classifier.get_params(), "SHA256": digest}
    results.write_versioned(path, model.description | own)
    edges = ["--".join(pair) for pair in np.array(model.description["Nodes"])[model.pairs]]
    for extension, text in model.classifier.exports(edges, model.description["Groups"]).items():
        write_text(path.with_suffix(f".{extension}"), text)
    return path


def distinct_stems(names: Sequence[str]) -> dict[str, str]:
    """Return a name for each one's files, distinct even where letter case is ignored."""
    stems: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w+-]", "_", name)[:100]
        while stem.casefold() in map(str.casefold, stems.values()):
            stem += "_"
        stems[name] = stem
    return stems


def analysis_of(folder: Path) -> Path:
    """Return the analysis's folder, given that, its ``models``, or one score's folder in those."""
    if (folder / SETTINGS).exists():
        return folder
    return next((own.parent for own in (folder, folder.parent) if own.name == MODELS), folder)


def read_models(folder: Path, target: str | None = None) -> list[Model]:
    """Load the models of a finished analysis, or those that were published without it.

    Of several scores, ``target`` or the folder must name one.
    """
    analysis, design = analysis_of(folder), None
    if (analysis / SETTINGS).exists():
        settings = results.read_settings(analysis)
        design = settings["Design"]
        paths = [
            analysis / MODELS / name.lstrip("/").replace("..", "") for name in settings["Models"]
        ]
        paths = _of_one_score([path for path in paths if path.is_relative_to(folder)], target)
        for path in paths:
            verify(
                path, settings.get("Files", {}).get(path.relative_to(analysis).as_posix()), REPAIR
            )
    else:
        inner = folder / MODELS if (folder / MODELS).is_dir() else folder
        arrays = sorted(inner.glob("*.npz")) or sorted(inner.glob("*/*.npz"))
        paths = _of_one_score([path.with_suffix(".json") for path in arrays], target)
    if not paths:
        raise MissingInputError(
            f"{folder} has no saved model. Give OUTPUT_DIR/group/NAME of a finished analysis that "
            f"trained a model, or its folder {MODELS}."
        )
    models = [_read_model(path) for path in paths]
    for path, model in zip(paths, models, strict=True):
        keys = [*_SHARED_KEYS.split(), CODEBOOK]
        if any(model.description.get(key) != models[0].description.get(key) for key in keys):
            raise DataError(f"{path} and {paths[0].name} are of different analyses. {REPAIR}")
    if design:
        for model in models:
            model.description.setdefault(CODEBOOK, _codebook_of(design).to_json())
    return models


def _of_one_score(paths: list[Path], target: str | None) -> list[Path]:
    if len({path.parent for path in paths}) < 2:
        return paths
    first = {path.parent: path for path in reversed(paths)}
    folders = {
        str(results.read_versioned(p).get("Target")): own for own, p in sorted(first.items())
    }
    for name, own in folders.items():
        if header_key(name) == header_key(target or ""):
            return [path for path in paths if path.parent == own]
    raise UsageError(
        f"{paths[0].parents[1]} has the models of several scores: {listed(folders, 30)}. Name one "
        f"with --target, or give its folder, such as {paths[0].parent}."
    )


def _codebook_of(design: Mapping[str, Any]) -> Codebook:
    """Formats 1 and 2 kept the target's meanings and units in the analysis alone."""
    meanings = dict(zip(design["Groups"], design["Meanings"], strict=False))
    return Codebook(ColumnCoding(design["Target"], design.get("Units"), meanings))


def _read_model(path: Path) -> Model:
    description = results.read_versioned(path)
    description.setdefault("Kind", TWO_GROUPS)
    results.require_keys(path, description, f"{_SHARED_KEYS} {_OWN_KEYS}")
    verify(path.with_suffix(".npz"), description.get("SHA256"), REPAIR)
    try:
        if description["FormatVersion"] == 1:
            description["Participants"] = len(set(description["Training"].values()))
            description["SHA256"] = checksum(path.with_suffix(".npz"))
        with path.with_suffix(".npz").open("rb") as file, np.load(file) as saved:
            arrays = dict(saved)
        method = METHODS[description["Method"]].given(description["Kind"])
        classifier = method.create(description["Parameters"])
        restore_fitted(classifier, under("classifier", arrays))
        steps = [step for kind in STEPS if (step := kind.restore(arrays))]
        model = Model(description, arrays["pairs"], steps, classifier, Baseline.restore(arrays))
        _check_fit(model)
    except (ValueError, LookupError, TypeError, AttributeError, *_BROKEN_ARCHIVE) as error:
        raise DataError(
            f"The model {path.with_suffix('')} (.json and .npz) is damaged ({error}). {REPAIR}"
        ) from error
    return model


def _check_fit(model: Model) -> None:
    """Raise unless the arrays suit their description. Version 1 has no checksum to tell."""
    description, edges = model.description, model.description["EdgeCount"]
    modalities, nodes = len(description["Modalities"]), len(description["Nodes"])
    terms = coded_width(description["Confounds"]) + coded_width(site_coding(description))
    kinds = {type(step): step for step in model.steps}
    shape = getattr(kinds.get(Regression), "slopes", np.empty((0, edges * modalities))).shape
    fits = len(model.pairs) == edges and model.pairs.max() < nodes
    if not fits or shape != (terms, edges * modalities):
        raise ValueError("its arrays are of another analysis")
    blank = np.zeros((1, edges * modalities))
    last = [step for step in model.steps if step.gives_categories]
    if bool(last) != bool(description["Colouring"]):
        raise ValueError("its arrays are of another method")
    no_confounds = Confounds(*np.empty((2, 1, 0)))
    model.classifier.predict(apply_steps(last, Features(blank, modalities), no_confounds))


def site_coding(coding: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a description's entry for site, unless there is only one to correct for."""
    site = coding["Site"]
    return [site] if site and len(site["Levels"]) > 1 else []
