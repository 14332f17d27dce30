"""A bounded, uniform sample of an enrolment's frames, for speaker models that are trained by EM."""

from rtsv.kernel.records import Record
from rtsv.kernel.stage import Stage
from rtsv.models.gmm.config import GmmConfig

_MULTIPLIER, _MODULUS = 48271, 2**31 - 1  # Park and Miller's generator


def build_stage(config: GmmConfig) -> Stage:
    state = [
        ("frames", "f4", (config.em_frames, config.feature_dimension)),
        ("frame_count", "i8"),
        ("random_state", "i8"),
    ]
    return Stage("sample", process_hop, state=state)


def process_hop(hop: Record, state: Record) -> None:
    """Reservoir sampling. The seed is fixed, so enrolment is deterministic."""
    if hop.speech:
        index = state.frame_count
        state.frame_count += 1
        if index >= len(state.frames):
            state.random_state = max(state.random_state, 1) * _MULTIPLIER % _MODULUS
            index = state.random_state % state.frame_count
        if index < len(state.frames):
            for d in range(state.frames.shape[1]):
                state.frames[index, d] = hop.moments[1 + d]
