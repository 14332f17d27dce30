"""The stages that the two GMM families share: cepstra, the speech classifier and the evidence accumulator."""

from rtsv.frontend.stages import build_cepstral_stages
from rtsv.kernel.records import Arrays
from rtsv.kernel.stage import Stage
from rtsv.models.gmm import alignment, speech_classifier
from rtsv.models.gmm.config import GmmConfig
from rtsv.scoring import hop_blocks, pauses

TRAINER = "rtsv.training.gmm"


def build_features(config: GmmConfig, trained: Arrays, *, enrolling: bool, needs_ubms: bool) -> list[Stage]:
    """Return the feature stages, which align each frame to the UBMs only if `needs_ubms`."""
    alignment_stages = [alignment.build_stage(config, trained)] if needs_ubms else []
    cepstra = build_cepstral_stages(config, trained, band_pass=config.has_band_pass(enrolling=enrolling))
    return [*cepstra, *alignment_stages, speech_classifier.build_stage(config, trained), pauses.STAGE]


def build_evidence(config: GmmConfig) -> list[Stage]:
    return [*hop_blocks.build_stages(config.hop_seconds), speech_classifier.MEAN_STAGE]
