"""Training the two GMM families: the front end, and every Gaussian mixture."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsv.errors import RtsvError
from rtsv.frontend import spectrum
from rtsv.frontend.gaussians import DiagGmm, compute_moments, pack_gmms
from rtsv.frontend.stages import build_cepstral_stages
from rtsv.kernel.records import Arrays, Floats
from rtsv.models.gmm import em, speech_classifier
from rtsv.models.gmm.config import GmmConfig
from rtsv.parallel import track_progress
from rtsv.storage.model import Model
from rtsv.training.augmentation_bank import Rng
from rtsv.training.corpus import Clip, group_by_speaker
from rtsv.training.features import FeatureExtractor
from rtsv.training.run import TrainingRun

_CHUNK_SECONDS = 8
_MAX_CHUNKS = 2400  # about a million frames, whatever the size of the corpus
_MIN_FRAMES, _EM_ITERATIONS = 256, 20
_MIN_LANGUAGE_SECONDS = 1800  # a language with less is adapted from the pooled UBM
_LANGUAGE_RELEVANCE = 4.0
_REFERENCE_SECONDS = 30


def _draw_chunks(
    config: GmmConfig, clips: Sequence[Clip], rng: Rng, label: str, max_count: int = _MAX_CHUNKS, exponent: float = 0.5
) -> Iterator[Floats]:
    """Yield random chunks. A clip's weight is its length to the power `exponent`, which below 1 gives more voices."""
    lengths, size = np.array([clip.length for clip in clips], float), _CHUNK_SECONDS * config.sample_rate
    count = int(min(max_count, 2 * np.ceil(lengths / size).sum()))
    indices = rng.choice(len(clips), count, p=lengths**exponent / np.sum(lengths**exponent))
    return (clips[index].read_random_chunk(size, rng) for index in track_progress(indices, label, count))


def _concatenate_frames(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    frames = np.concatenate(parts)
    if len(frames) < _MIN_FRAMES:
        raise RtsvError("the training recordings hold too little speech")
    return frames


def _build_cepstra_extractor(config: GmmConfig, trained: Arrays) -> Callable[[Floats], Floats]:
    extractor = FeatureExtractor(config, build_cepstral_stages(config, trained))
    return lambda samples: extractor.extract_field(samples, "moments")[:, 1 : 1 + config.feature_dimension]


def _train_front_end(config: GmmConfig, clips: Sequence[Clip], rng: Rng) -> Arrays:
    """Return SIMM's clean-speech GMM, from the chunks with the higher SNR and their pauses, and the cepstral prior."""
    trained: dict[str, NDArray[Any]] = {"cepstra.prior": np.zeros(config.cepstra, np.float32)}
    extractor = FeatureExtractor(config, [spectrum.build_stage(config)])
    chunks = list(_draw_chunks(config, clips, rng, "Clean-speech model", max_count=1200))
    if config.simm_components:
        snr_db = np.array([np.max(extractor.extract_field(chunk, "snr_db"), initial=0) for chunk in chunks])
        clean = itertools.compress(chunks, snr_db >= np.median(snr_db))
        bands = _concatenate_frames(
            [extractor.extract_hops(chunk, None, "bands")[30:, : config.bands] for chunk in clean]
        )
        trained |= pack_gmms("clean", [em.fit_gmm(bands, config.simm_components, _EM_ITERATIONS)])
    extract_cepstra = _build_cepstra_extractor(copy.replace(config, mean_subtraction=0.0), trained)
    mean = _concatenate_frames(list(map(extract_cepstra, chunks))).mean(0, dtype=float)
    return trained | {"cepstra.prior": mean[: config.cepstra].astype(np.float32)}


def _train_ubms(config: GmmConfig, trained: Arrays, clips: Sequence[Clip], rng: Rng) -> Arrays:
    """Return a UBM for each language, each initialised from a GMM of all the speech."""
    extract_cepstra = _build_cepstra_extractor(config, trained)

    def draw_frames(selected: Sequence[Clip], label: str, exponent: float = 0.0) -> Floats:
        chunks = _draw_chunks(config, selected, rng, f"World model ({label})", exponent=exponent)
        return _concatenate_frames(list(map(extract_cepstra, chunks)))

    pooled, ubms = em.fit_gmm(draw_frames(clips, "all speech", 0.5), config.components, _EM_ITERATIONS), []
    for language in config.languages.split(","):
        selected = [clip for clip in clips if clip.recording.language.lower().split("-")[0] == language]
        if not selected:
            ubms.append(pooled)
        elif sum(clip.length for clip in selected) < _MIN_LANGUAGE_SECONDS * config.sample_rate:
            statistics = em.compute_statistics(pooled, compute_moments(draw_frames(selected, language)))[0]
            ubms.append(pooled.adapt_to(statistics, _LANGUAGE_RELEVANCE))
        else:
            ubms.append(em.refine_gmm(pooled, draw_frames(selected, language), _EM_ITERATIONS))
    return pack_gmms("world", ubms)


def _train_speech_classifier(config: GmmConfig, trained: Arrays, run: TrainingRun, rng: Rng) -> Arrays:
    """Return GMMs of speech and of other sounds, with a bias that passes 99% of the chunks of degraded speech."""
    extract_cepstra = _build_cepstra_extractor(config, trained)
    chunks = _draw_chunks(config, run.clips, rng, "Speech against other sounds", max_count=800)
    speech = [run.augmenter.apply_random_channel(chunk, rng).samples for chunk in chunks]
    others = [extract_cepstra(run.augmenter.generate_non_speech(rng)) for _ in speech]
    classes = list(map(extract_cepstra, speech)), others
    gmms = [em.fit_gmm(_concatenate_frames(parts), speech_classifier.COMPONENTS) for parts in classes]
    arrays = pack_gmms("voice", gmms) | {"voice.bias": np.zeros((), np.float32)}
    stages = [*build_cepstral_stages(config, trained), speech_classifier.build_stage(config, arrays)]
    classifier = FeatureExtractor(config, stages)
    logits = [frames.mean() for chunk in speech if len(frames := classifier.extract_field(chunk, "speech_odds"))]
    return arrays | {"voice.bias": np.asarray(-np.quantile(logits, 0.01), np.float32)}


def _train_references(config: GmmConfig, trained: Arrays, run: TrainingRun, rng: Rng) -> tuple[Arrays, list[str]]:
    """Return the GMMs and names of `config.references` speakers, preferring those with enough speech to enrol."""
    extract_cepstra, speakers = _build_cepstra_extractor(config, trained), group_by_speaker(run.clips)
    max_length = _REFERENCE_SECONDS * config.sample_rate
    lengths = {name: min(sum(clip.length for clip in clips), max_length) for name, clips in speakers.items()}
    names = sorted(rng.permutation(sorted(speakers)).tolist(), key=lambda name: -lengths[name])[: config.references]
    gmms: list[DiagGmm] = []
    for name in track_progress(names, "Reference speakers", len(names)):
        chunk_length = max(max_length // len(speakers[name]), _CHUNK_SECONDS * config.sample_rate)
        samples = np.concatenate([clip.read_random_chunk(chunk_length, rng) for clip in speakers[name]])
        # A reference only normalises a test that it resembles, so every second one is augmented.
        cepstra = extract_cepstra(
            run.augmenter.apply_random_channel(samples, rng).samples if len(gmms) % 2 else samples
        )
        if len(cepstra) < 4 * config.reference_components:
            raise RtsvError(f"the reference speaker {name!r} has too little speech")
        gmms.append(em.fit_gmm(cepstra, config.reference_components))
    return pack_gmms("references", gmms), names


def check_options(_: GmmConfig, device: str, initial_model: Model | None) -> None:
    if device != "cpu":
        raise RtsvError(f"a model of Gaussian mixtures trains on the CPU; leave out --device {device}")
    if initial_model:
        raise RtsvError("a model of Gaussian mixtures trains from scratch; leave out --init")


def fit_model(config: GmmConfig, run: TrainingRun) -> Model:
    config = copy.replace(config, references=min(config.references, len(group_by_speaker(run.clips))))
    front_end_rng, ubm_rng, classifier_rng, reference_rng = (np.random.default_rng((run.seed, i)) for i in range(4))
    trained, names = dict(_train_front_end(config, run.clips, front_end_rng)), list[str]()
    trained |= _train_ubms(config, trained, run.clips, ubm_rng)
    trained |= _train_speech_classifier(config, trained, run, classifier_rng)
    if config.references:
        arrays, names = _train_references(config, trained, run, reference_rng)
        trained |= arrays
    return Model(config, trained, {}, tuple(names))
