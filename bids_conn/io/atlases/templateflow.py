"""Find the label image of an atlas that TemplateFlow has."""

import re
from pathlib import Path

from bids_conn.errors import MissingInputError, UsageError, suggest
from bids_conn.io.bids.names import parse_entities, to_label

SCHAEFER = re.compile(r"schaefer(?:2018)?(\d+00)(?:parcels)?(?:x?(7|17)(?:networks)?)?")


def fetch_atlas(name: str, space: str) -> Path:
    """Return a TemplateFlow atlas's finest label image, with its table fetched beside it."""
    try:
        from templateflow import api
    except OSError as error:
        raise MissingInputError(
            f"The atlas {name} needs a TemplateFlow folder, and none can be made ({error}). Set "
            "TEMPLATEFLOW_HOME to a folder that holds it or can be written, or use AAL116."
        ) from error

    family, _, variant = name.partition(":")
    if match := SCHAEFER.fullmatch(to_label(name).lower()):
        family, variant = "Schaefer2018", f"{match[1]}Parcels{match[2] or 7}Networks"
    template, _, cohort = space.partition("+")
    known: dict[str, Path] = {}
    for path in sorted(api.ls(template, suffix="dseg", extension=".nii.gz")):
        entities = parse_entities(path.name)
        if "atlas" in entities and entities.get("cohort", "") == cohort:
            parts = [entities[key] for key in ("atlas", "seg", "scale", "desc") if key in entities]
            known.setdefault(":".join(parts), path)
    wanted = f"{family}:{variant}".rstrip(":").casefold()
    image = next((path for key, path in known.items() if key.casefold() == wanted), None)
    if image is None:
        others = [key for key in known if not key.startswith("Schaefer")]
        schaefer = ["Schaefer100", "Schaefer400", "Schaefer400x17"] if others != [*known] else []
        raise UsageError(
            f"There is no atlas '{name}' for {space}. "
            f"{suggest(name, ['AAL116', 'AAL90', *schaefer, *others])} "
            "For your own, give the path of a label image."
        )
    entities = parse_entities(image.name)
    query = {key: entities.get(key) for key in ("atlas", "desc")}
    try:
        api.get(template, suffix="dseg", extension=".tsv", **query)
        api.get(template, suffix="dseg", resolution=entities.get("res"), **query)
    except (OSError, RuntimeError) as error:
        raise MissingInputError(
            f"The atlas {name} is not in the TemplateFlow folder and could not be fetched "
            f"({type(error).__name__}). Run this once with a network, keep the folder that "
            "TEMPLATEFLOW_HOME names, or use AAL116, which needs no download."
        ) from error
    return image
