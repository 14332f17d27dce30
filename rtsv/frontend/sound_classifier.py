"""A small recurrent classifier that tells speech from other sounds, frame by frame, at any gain.

Its features are the spectral envelope, the harmonic spacing and the stationarity of 0-4 kHz. They feed one GRU layer,
with PyTorch's equations. `benchmarks/train_sound_classifier.py` fits the weights, which models share.
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from rtsv.frontend.fourier import build_fft_params, build_fft_state, compute_power_spectrum
from rtsv.kernel.decorators import inlined
from rtsv.kernel.linear import dot, matvec_tile, scale_vector, tile_matrix
from rtsv.kernel.records import LANES, Arrays, Fields, Floats, Record
from rtsv.kernel.scalars import to_float
from rtsv.kernel.simd import broadcast, exp, load, log, maximum, reduce_max, reduce_sum, sqrt, store

WEIGHTS_PATH = Path(__file__).parent.parent / "data" / "sound-classifier.npz"
FEATURE_COUNT, HIDDEN_SIZE = 48, 32

_BIN_COUNT, _HARMONIC_BIN_COUNT = 128, 64  # a bin is 31.25 Hz
_BAND_COUNT, _LAG_COUNT = 16, 16  # the lags span harmonic spacings up to 500 Hz
_MIN_POWER_RATIO = 3e-5  # to the spectral peak: the window's side lobes lie there
_SMOOTHING = 0.3  # the running spectra average about 50 ms
_PREVIOUS, _SMOOTHED = range(2)


def build_feature_params(frame: int) -> dict[str, Any]:
    edges = np.geomspace(1 + 8, _BIN_COUNT + 8, _BAND_COUNT + 2) - 8
    filters = [np.interp(np.arange(_BIN_COUNT), edges[band : band + 3], [0, 1, 0]) for band in range(_BAND_COUNT)]
    return {**build_fft_params(frame), "band_filters": tile_matrix(np.transpose(filters))}


def build_state_fields(frame: int) -> Fields:
    return [
        *build_fft_state(frame),
        ("spectrum", "f4", frame // 2 + LANES),
        *((name, "f4", _BIN_COUNT) for name in ("magnitudes", "ripple")),
        *((name, "f4", (2, _BIN_COUNT)) for name in ("past_magnitudes", "past_ripple")),
        ("features", "f4", FEATURE_COUNT),
        *((name, "f4", HIDDEN_SIZE) for name in ("hidden", "next_hidden")),
        ("past_log_power", "f4", 2),
    ]


@functools.cache
def load_weights() -> Arrays:
    """Return the GRU's weights. Each matrix is tiled, with its reset, update and candidate outputs in that order."""
    with np.load(WEIGHTS_PATH) as arrays:
        return {name: tile_matrix(array) if array.ndim == 2 else array for name, array in arrays.items()}


@inlined
def _compute_cosine(a: Floats, b: Floats) -> float:
    cosine: float = dot(a, b) / np.sqrt(dot(a, a) * dot(b, b) + 1e-9)
    return cosine


@inlined
def _update_history(values: Floats, history: Floats, step: float) -> None:
    for i in range(0, len(values), LANES):
        smoothed = load(history[_SMOOTHED], i)
        store(history[_SMOOTHED], i, smoothed + (load(values, i) - smoothed) * step)
        store(history[_PREVIOUS], i, load(values, i))


@inlined
def _extract_spectral_features(params: Record, state: Record, scalars: Floats) -> None:
    """Write the features of `state.spectrum` alone, and its `magnitudes` and `ripple`, the harmonic fine structure."""
    spectrum, ripple, sums, peaks = state.spectrum, state.ripple, broadcast(1e-9), broadcast(1e-9)
    for i in range(0, _BIN_COUNT, LANES):
        sums, peaks = sums + load(spectrum, i), maximum(peaks, load(spectrum, i))
    band_power, peak, log_sums = reduce_sum(sums), reduce_max(peaks), broadcast(0)
    for i in range(0, _BAND_COUNT, LANES):
        bands = matvec_tile(params.band_filters[i // LANES], spectrum)
        store(state.features, i, 0.3 * log(bands * (1.0 / band_power) + _MIN_POWER_RATIO) + 1.5)
    for i in range(0, _BIN_COUNT, LANES):
        store(state.magnitudes, i, sqrt(load(spectrum, i) * (1.0 / band_power)))
    for i in range(0, _BIN_COUNT + LANES, LANES):
        store(spectrum, i, log(load(spectrum, i) * (1.0 / peak) + _MIN_POWER_RATIO))
    for i in range(0, _BIN_COUNT, LANES):
        store(ripple, i, 2 * load(spectrum, i + 2) - load(spectrum, i) - load(spectrum, i + 4))
        log_sums += load(spectrum, i)
    harmonics = ripple[:_HARMONIC_BIN_COUNT]
    ripple_power = dot(harmonics, harmonics) + 1.0
    for lag in range(1, _LAG_COUNT + 1):
        lagged = ripple[lag : lag + _HARMONIC_BIN_COUNT]
        state.features[_BAND_COUNT + lag - 1] = 3.0 * dot(harmonics, lagged) / ripple_power
    scalars[0] = 4.0 * peak / band_power - 1.0
    scalars[1] = 0.5 * reduce_sum(log_sums) / to_float(_BIN_COUNT) + 3.5
    scalars[2] = np.log(ripple_power) - 6.0
    scalars[3] = 0.3 * np.log(band_power) - 3.0  # the frame has unit power, so this is the share below 4 kHz


@inlined
def extract_features(frame: Floats, power: float, is_first: bool, params: Record, state: Record) -> None:
    """Write the features of `frame`, whose mean square is `power`. `is_first` starts a new run of frames."""
    compute_power_spectrum(frame, 1.0 / np.sqrt(power), params, state, state.spectrum)
    scalars, log_power, is_continued = state.features[_BAND_COUNT + _LAG_COUNT :], np.log(power), to_float(not is_first)
    _extract_spectral_features(params, state, scalars)
    scalars[4] = 1.0 - is_continued
    for age in (_PREVIOUS, _SMOOTHED):
        distance = 1.0001 - _compute_cosine(state.magnitudes, state.past_magnitudes[age])
        scalars[5 + age] = is_continued * (0.6 * np.log(distance) + 2.0)
        scalars[7 + age] = is_continued * 2.0 * _compute_cosine(state.ripple, state.past_ripple[age])
        scalars[9 + age] = is_continued * np.tanh(0.5 * (log_power - state.past_log_power[age])) * 3.0
    step = 1.0 if is_first else _SMOOTHING
    _update_history(state.magnitudes, state.past_magnitudes, step)
    _update_history(state.ripple, state.past_ripple, step)
    state.past_log_power[_SMOOTHED] += step * (log_power - state.past_log_power[_SMOOTHED])
    state.past_log_power[_PREVIOUS] = log_power


@inlined
def _apply_affine(weights: Floats, bias: Floats, inputs: Floats, index: int) -> Any:
    return matvec_tile(weights[index // LANES], inputs) + load(bias, index)


@inlined
def _compute_gate(params: Record, state: Record, index: int) -> Any:
    from_input = _apply_affine(params.input_weights, params.input_bias, state.features, index)
    return 1 / (1 + exp(0 - from_input - _apply_affine(params.hidden_weights, params.hidden_bias, state.hidden, index)))


@inlined
def classify_frame(frame: Floats, power: float, is_first: bool, params: Record, state: Record) -> float:
    """Return the log-odds that the latest audible sound in this run of frames is not speech."""
    extract_features(frame, power, is_first, params, state)
    if is_first:
        scale_vector(state.hidden, 0.0, state.hidden)
    for i in range(0, HIDDEN_SIZE, LANES):
        reset, update = _compute_gate(params, state, i), _compute_gate(params, state, HIDDEN_SIZE + i)
        index = 2 * HIDDEN_SIZE + i
        activation = _apply_affine(params.input_weights, params.input_bias, state.features, index)
        activation += reset * _apply_affine(params.hidden_weights, params.hidden_bias, state.hidden, index)
        candidate = 1 - 2 / (1 + exp(2 * activation))  # tanh
        store(state.next_hidden, i, candidate + update * (load(state.hidden, i) - candidate))
    scale_vector(state.next_hidden, 1.0, state.hidden)
    log_odds: float = dot(state.hidden, params.output_weights) + params.output_bias[0]
    return log_odds
