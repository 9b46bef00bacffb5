"""Find the label image and the table of an atlas that TemplateFlow has."""

from pathlib import Path

from bids_conn.errors import MissingInputError, UsageError, suggest
from bids_conn.io.atlases.image_files import table_beside
from bids_conn.io.atlases.schaefer import schaefer_version
from bids_conn.io.bids.names import parse_entities, to_label

#: One table serves every threshold of a Harvard-Oxford atlas, and only this template has them.
_HARVARD_OXFORD, _ITS_TEMPLATE = ("HOCPA", "HOSPA"), "MNI152NLin6Asym"
#: Its table counts from 0, and lacks 44 of its 96 regions.
_UNNAMED = "HOCPAL"


def fetch_atlas(name: str, space: str) -> tuple[Path, Path | None]:
    """Fetch a TemplateFlow atlas, and return its finest label image and its table."""
    try:
        from templateflow import api
    except OSError as error:
        raise MissingInputError(
            f"The atlas {name} needs a TemplateFlow folder, and none can be made ({error}). Set "
            "TEMPLATEFLOW_HOME to a folder that holds it or can be written, or use AAL116."
        ) from error

    family, _, variant = name.partition(":")
    if version := schaefer_version(to_label(name)):
        family, variant = "Schaefer2018", f"{version[0]}Parcels{version[1]}Networks"
    if family.upper() == _UNNAMED:
        raise UsageError(
            f"TemplateFlow's table for {_UNNAMED} names only 52 of its 96 regions. Use HOCPA:th25, "
            "which has the same regions without sides, or give your own image and table."
        )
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
        others = [key for key in known if not key.startswith(("Schaefer", _UNNAMED))]
        has_schaefer = any(key.startswith("Schaefer") for key in known)
        schaefer = ["Schaefer100", "Schaefer400", "Schaefer400x17"] if has_schaefer else []
        raise UsageError(
            f"There is no atlas '{name}' for {space}. "
            f"{suggest(name, ['AAL116', 'AAL90', *schaefer, *others])} "
            "For your own, give the path of a label image."
        )
    entities = parse_entities(image.name)
    query = {key: entities.get(key) for key in ("atlas", "desc")}
    try:
        api.get(template, suffix="dseg", resolution=entities.get("res"), **query)
        if query["atlas"] in _HARVARD_OXFORD:
            table = api.get(_ITS_TEMPLATE, atlas=query["atlas"], suffix="dseg", extension=".tsv")
            return image, table or None
        api.get(template, suffix="dseg", extension=".tsv", **query)
    except (OSError, RuntimeError) as error:
        raise MissingInputError(
            f"The atlas {name} is not in the TemplateFlow folder and could not be fetched "
            f"({type(error).__name__}). Run this once with a network, keep the folder that "
            "TEMPLATEFLOW_HOME names, or use AAL116, which needs no download."
        ) from error
    return image, table_beside(image)
