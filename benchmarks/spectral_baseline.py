"""The peer for diarization: Resemblyzer's embeddings and speech detection, with spectral clustering."""

import itertools

import numpy as np

from benchmarks.common import WIDE_RATE
from benchmarks.resemblyzer_baseline import load_encoder
from rtsv.diarization.turn import MAX_PAUSE_SECONDS

WINDOWS_PER_SECOND, MAX_SPEAKERS = 4, 10
_VAD_SAMPLES = 480


def _detect_speech(samples):
    """Return whether each 30 ms frame is speech, by WebRTC's detector with Resemblyzer's mode and smoothing."""
    import webrtcvad

    detector = webrtcvad.Vad(3)
    frames = np.rint(np.clip(samples, -1, 1) * 32767).astype("<i2")[: len(samples) // _VAD_SAMPLES * _VAD_SAMPLES]
    flags = [detector.is_speech(frame.tobytes(), WIDE_RATE) for frame in frames.reshape(-1, _VAD_SAMPLES)]
    return np.convolve(np.convolve(flags, np.ones(8) / 8, "same") > 0.5, np.ones(7), "same") > 0


def load_diarizer():
    """Return a function from (samples, sample_rate) to (start, end, label) turns. Needs the bench extra.

    Its turns continue over pauses as rtsv's do, so that the two are scored alike.
    """
    encoder = load_encoder()
    from resemblyzer.audio import normalize_volume
    from scipy.signal import resample_poly
    from spectralcluster import SpectralClusterer, configs

    clusterer = SpectralClusterer(
        2, MAX_SPEAKERS, refinement_options=configs.icassp2018_refinement_options, custom_dist="cosine"
    )

    def diarize(samples, sample_rate):
        samples = normalize_volume(resample_poly(samples, WIDE_RATE, sample_rate), -30, increase_only=True)
        frame_indices = np.flatnonzero(_detect_speech(samples))
        speech = samples[: (frame_indices[-1] + 1) * _VAD_SAMPLES].reshape(-1, _VAD_SAMPLES)[frame_indices].ravel()
        _, embeddings, windows = encoder.embed_utterance(speech, return_partials=True, rate=WINDOWS_PER_SECOND)
        centres = np.array([(window.start + window.stop) / 2 / _VAD_SAMPLES for window in windows])
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, np.arange(len(frame_indices)))
        labels, times = clusterer.predict(embeddings)[nearest], frame_indices * _VAD_SAMPLES / WIDE_RATE
        starts = np.flatnonzero((np.diff(labels) != 0) | (np.diff(times) > MAX_PAUSE_SECONDS)) + 1
        return [
            (times[start], times[stop - 1] + _VAD_SAMPLES / WIDE_RATE, str(labels[start]))
            for start, stop in itertools.pairwise([0, *starts, len(times)])
        ]

    return diarize
