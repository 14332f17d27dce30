"""The front end's stages in order, for both inference and training."""

from rtsv.frontend import background, cepstra, framing, level, simm, spectrum, vad, voicing
from rtsv.frontend.settings import FrontEndConfig
from rtsv.kernel.records import Arrays
from rtsv.kernel.stage import Stage


def build_vad_stages(front_end: FrontEndConfig) -> list[Stage]:
    """Return the stages that every model starts with: framing, voice activity detection and level normalisation."""
    voicing_stages = [voicing.build_stage(front_end)] if front_end.voicing_seconds else []
    return [framing.build_stage(front_end), *voicing_stages, vad.build_stage(front_end), level.build_stage(front_end)]


def build_cepstral_stages(
    front_end: FrontEndConfig, trained: Arrays, *, fine: bool = False, band_pass: bool = False
) -> list[Stage]:
    """Return the stages from frames to cepstra. With `fine`, they also compute the network's filter bank."""
    features = [cepstra.build_stage(front_end, trained)]
    if front_end.simm:
        features = [simm.build_stage(front_end, trained), features[0].remap_fields(bands="clean_bands")]
    return [
        spectrum.build_stage(front_end, fine=fine, band_pass=band_pass),
        background.build_stage(front_end),
        *features,
    ]
