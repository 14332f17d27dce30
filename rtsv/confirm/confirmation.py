"""The large model's templates and calibration for one speaker group."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from rtsv.confirm import stage
from rtsv.confirm.large_model import DEFAULT_LARGE_MODEL, LargeModel, get_option_name, load_large_model
from rtsv.errors import RtsvError, select_wording
from rtsv.kernel.records import Arrays, Floats
from rtsv.kernel.stage import Stage
from rtsv.kernel.validation import get_validated_array, get_validated_rows
from rtsv.storage.calibrations import get_calibration_part
from rtsv.storage.model import Model
from rtsv.storage.voiceprint import Voiceprint

type Confirm = bool | str | os.PathLike[str] | LargeModel | None


def resolve_large_model(confirm: Confirm, *, is_required: bool = False) -> LargeModel | None:
    """Return the large model that `confirm` selects. `is_required` (by a voiceprint) overrides False."""
    if isinstance(confirm, LargeModel):
        return confirm
    if confirm is True or (is_required and not confirm):
        return load_large_model(os.environ.get("RTSV_CONFIRM_MODEL") or DEFAULT_LARGE_MODEL)
    return load_large_model(os.fspath(confirm)) if confirm else None


class Confirmation:
    """A large model, the calibration that fuses it with one small model, and its templates of `voiceprints`."""

    def __init__(self, large_model: LargeModel, model: Model, voiceprints: Sequence[Voiceprint]) -> None:
        self.large_model, self.embedding_size = large_model, len(large_model.probe)
        self.hop_seconds = model.recipe.hop_seconds
        part = get_calibration_part(model.calibration, confirmed=True)
        self.calibration = part if "probe" in part and large_model.matches_probe(part["probe"]) else {}
        # Nuisance attribute projection: embeddings are multiplied by I - R'R, where R is this array.
        arrays = {"nuisance": np.zeros((0, self.embedding_size), np.float32), **self.calibration}
        self._nuisance = get_validated_rows(arrays, "nuisance", self.embedding_size, self.embedding_size)
        sums = np.reshape([self._get_sum(voiceprint) for voiceprint in voiceprints], (-1, self.embedding_size))
        self._templates = self._project_and_normalise(sums)

    def _get_sum(self, voiceprint: Voiceprint) -> Floats:
        if not voiceprint.confirmed:
            option = select_wording(shell="--confirm", python="confirm=True")
            raise RtsvError(f"only voiceprints enrolled with {option} can be confirmed, and others cannot join them")
        if not self.large_model.matches_probe(voiceprint.arrays["large.probe"]):
            raise RtsvError(
                f"this voiceprint was enrolled with another large model; select it with {get_option_name()}"
            )
        return get_validated_array(voiceprint.arrays, "large.sum", self.embedding_size)

    def _project_and_normalise(self, embeddings: Floats) -> Floats:
        projected = embeddings - embeddings @ self._nuisance.T @ self._nuisance
        return np.asarray(projected / (np.linalg.norm(projected, axis=-1, keepdims=True) + 1e-12))

    def score_embedding(self, embedding: Floats) -> Floats:
        """Return the cosine of `embedding` with each speaker's template."""
        return self._templates @ self._project_and_normalise(embedding)

    def wrap_stages(self, stages: Iterable[Stage]) -> list[Stage]:
        """Return the decision `stages`, rewired to wait for the large model and to read the fused score."""
        return [stage.build_stage(self.calibration), *(each.remap_fields(**stage.FIELD_MAP) for each in stages)]


def merge_arrays(sessions: Sequence[Voiceprint]) -> Arrays:
    """Return the large model's arrays for the voiceprint that merges `sessions`. They are empty if unconfirmed."""
    if any(session.confirmed != sessions[0].confirmed for session in sessions):
        raise RtsvError("these recording sessions were enrolled with different models")
    if not sessions[0].confirmed:
        return {}
    probe = sessions[-1].arrays["large.probe"]
    sums = [get_validated_array(session.arrays, "large.sum", len(probe)) for session in sessions]
    return {"large.probe": probe, "large.sum": np.sum(sums, axis=0)}
