"""A model: its configuration, trained parameters and calibration."""

import dataclasses
import functools
import hashlib
import os
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack

from rtsv import legacy
from rtsv.errors import RtsvError, prefix_errors
from rtsv.kernel.records import Arrays
from rtsv.models.config import VERDICT_SETTINGS, ModelConfig, parse_config
from rtsv.storage import container

SHIPPED_MODELS = ("robust", "compact", "classic", "cohort")
DEFAULT_MODEL = SHIPPED_MODELS[0]
DATA_DIRECTORY = Path(__file__).parent.parent / "data"
DEMO_DIRECTORY = DATA_DIRECTORY / "demo"


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    recipe: ModelConfig
    arrays: Arrays
    calibration: Arrays = dataclasses.field(default_factory=dict)
    reference_names: tuple[str, ...] = ()
    first_format: int = container.VERSIONS["model"]  # the version that it was first saved in, which determines its id
    stored_arrays: Arrays | None = None  # what its file and its id hold, if `arrays` were converted from that

    def __post_init__(self) -> None:
        object.__setattr__(self, "calibration", legacy.convert_calibration(self.calibration, self.recipe.speaker_model))
        if converted := legacy.convert_network(self.recipe, self.arrays):
            object.__setattr__(self, "stored_arrays", self.arrays)
            object.__setattr__(self, "arrays", converted)

    @functools.cached_property
    def id(self) -> str:
        """A hash of all that affects scores. It excludes the calibration, so voiceprints survive a recalibration."""
        # Only non-default settings count, so that a setting added later changes no model's id.
        settings = {
            name: value
            for name, value in self.recipe.get_non_default_settings().items()
            if self.first_format == 1 or name not in VERDICT_SETTINGS
        }
        return _compute_digest(self._pack_contents(settings))

    @functools.cached_property
    def calibration_id(self) -> str:
        """A hash of all that affects verdicts but not scores."""
        settings = [getattr(self.recipe, name) for name in sorted(VERDICT_SETTINGS)]
        return _compute_digest([settings, container.pack_arrays(self.calibration)])

    @property
    def is_superseded(self) -> bool:
        """Whether a later release ships a better model under this one's name."""
        return self.id in legacy.SUPERSEDED_MODELS

    def __repr__(self) -> str:
        return f"<Model {self.recipe.name} {self.id}>"

    def _pack_contents(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "recipe": settings,
            "arrays": container.pack_arrays(self.stored_arrays or self.arrays),
            "reference_names": self.reference_names,
        }

    def changed(self, settings: Mapping[str, Any]) -> Model:
        """Return this model with `settings` replaced. Any change invalidates the calibration, so that is dropped."""
        config = self.recipe.replace_settings(settings)
        if names := self.recipe.find_retraining_settings(config):
            raise RtsvError(f"changing {', '.join(names)} needs retraining: give the same setting to `rtsv train`")
        return self if config == self.recipe else dataclasses.replace(self, recipe=config, calibration={})

    def replace_calibration(self, calibration: Arrays) -> Model:
        """Return this model with `calibration` in place of its own."""
        return dataclasses.replace(self, calibration=calibration)

    def to_bytes(self) -> bytes:
        fields = {"first_format": self.first_format, "calibration": container.pack_arrays(self.calibration)}
        return container.pack_envelope("model", self._pack_contents(self.recipe.to_settings()) | fields)

    @staticmethod
    def from_bytes(data: bytes) -> Model:
        """Parse a model file. Equal bytes give the same object while it is alive, so voiceprints share one copy."""
        key = hashlib.sha256(data).digest()
        if (model := _live_models.get(key)) is None:
            stored = _parse_model(container.unpack_envelope("model", data))
            model = _live_models[key] = legacy.replace_withdrawn_calibration(stored, _load_shipped_model)
        return model


type ModelChoice = Model | str | os.PathLike[str]

_live_models: weakref.WeakValueDictionary[bytes, Model] = weakref.WeakValueDictionary()


def _compute_digest(contents: Any) -> str:
    return hashlib.sha256(msgpack.packb(contents)).hexdigest()[:16]


def _parse_model(fields: Mapping[str, Any]) -> Model:
    names = container.get_field(fields, "reference_names", list)
    if not all(type(name) is str for name in names):
        raise RtsvError("the data is damaged: a reference speaker's name is not text")
    config = parse_config(container.get_field(fields, "recipe", dict))
    arrays, calibration = (container.unpack_arrays(fields, name) for name in ("arrays", "calibration"))
    first_format = container.get_field({"first_format": 1, **fields}, "first_format", int)
    return Model(config, arrays, calibration, tuple(names), first_format)


def load_model(choice: ModelChoice = DEFAULT_MODEL) -> Model:
    """Return a shipped model by name, or the model in a file by path."""
    if isinstance(choice, Model):
        return choice
    if isinstance(choice, str) and (choice in SHIPPED_MODELS or legacy.get_model_path(choice)):
        return _load_shipped_model(choice)
    path = Path(choice)
    if not path.is_file():
        raise RtsvError(
            f"there is no model {os.fspath(choice)!r}: give a model file or one of {', '.join(SHIPPED_MODELS)}"
        )
    with prefix_errors(path):
        return Model.from_bytes(container.read_file(path))


def load_model_release(choice: ModelChoice, model_id: str) -> Model:
    """Like `load_model`, but a shipped model's name selects its earlier release if that has the id `model_id`."""
    earlier_name = legacy.find_superseded_model(choice, model_id) if isinstance(choice, str) else None
    return load_model(earlier_name or choice)


def find_shipped_model(model: Model) -> Model | None:
    """Return the shipped model with the id of `model`, whose calibration may differ, or None."""
    if model.recipe.name not in SHIPPED_MODELS:
        return None
    shipped = load_model_release(model.recipe.name, model.id)
    return shipped if shipped.id == model.id else None


@functools.cache
def _load_shipped_model(name: str) -> Model:
    return load_model(legacy.get_model_path(name) or DATA_DIRECTORY / f"{name}.model")
