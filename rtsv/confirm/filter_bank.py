"""The large model's input: 80 Kaldi filter banks of 16 kHz audio, with mean normalisation."""

import numpy as np

from rtsv.errors import require_extra
from rtsv.frontend.settings import WIDEBAND_RATE
from rtsv.kernel.records import Floats

BIN_COUNT = 80
_MIN_SAMPLES = WIDEBAND_RATE // 4  # one or two frames give no finite embedding
_TARGET_RMS = 0.05  # the filter bank has an absolute floor, so the level matters unless it is always the same

# Bins of 3.0-3.7 kHz, of all above 3.9 kHz, and of 4.8-7 kHz, which is beyond any resampler's transition band.
_NARROWBAND_TOP, _HIGH_BAND, _DETECTION_BAND = slice(52, 59), slice(60, None), slice(65, 77)
_MAX_NARROWBAND_RATIO = 1e-4  # wideband speech has a ratio near 1, and upsampled 8 kHz audio has 50 dB less
_FILL_GAIN = 0.3


def _compute_kaldi_fbank(samples: Floats) -> Floats:
    with require_extra("confirm"):
        import kaldi_native_fbank  # noqa: PLC0415

    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, BIN_COUNT
    bank = kaldi_native_fbank.OnlineFbank(options)
    bank.accept_waveform(WIDEBAND_RATE, samples.tolist())
    bank.input_finished()
    return np.array([bank.get_frame(frame) for frame in range(bank.num_frames_ready)])


def compute_filter_bank(samples: Floats) -> Floats:
    """Return the mean-normalised log filter banks of `samples`, with shape (frames, bins).

    Narrowband audio has only the resampler's weak spectral image above 4 kHz. After mean normalisation, that
    would be as strong as speech. Those bins are replaced by an attenuated copy of the top of the real band.
    """
    samples = np.resize(samples - samples.mean(), max(len(samples), _MIN_SAMPLES))
    bins = _compute_kaldi_fbank(samples * (_TARGET_RMS / (samples.std() + 1e-12)))
    power = np.exp(bins).mean(0)
    if power[_DETECTION_BAND].mean() < _MAX_NARROWBAND_RATIO * power[: _NARROWBAND_TOP.stop].mean():
        bins[:, _HIGH_BAND] = _FILL_GAIN * bins[:, _NARROWBAND_TOP].mean(1, keepdims=True)
    bins -= bins.mean(0)
    return bins
