"""The superseded models, which still ship so that their voiceprints open without them."""

from pathlib import Path

# By model id. A name is that of the successor, a hyphen and the release.
SUPERSEDED_MODELS = {"b12f2ac0ad4dc0c1": "robust-0.2", "0d1027d3b487051e": "robust-0.3"}


def get_model_path(name: str) -> Path | None:
    """Return the file of the superseded model `name`, or None if there is no such model."""
    return Path(__file__).parent / "data" / f"{name}.model" if name in SUPERSEDED_MODELS.values() else None


def find_superseded_model(successor_name: str, model_id: str) -> str | None:
    """Return the name of the model `model_id` if it is an earlier release of the shipped model `successor_name`."""
    name = SUPERSEDED_MODELS.get(model_id, "")
    return name if name.startswith(f"{successor_name}-") else None
