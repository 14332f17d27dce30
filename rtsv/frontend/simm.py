"""Noise tracking by sequential interacting multiple models, and the MMSE estimate of the clean log-mel bands.

Equation numbers are those of Suhadi et al.; `docs/papers.md` lists where the printed ones are corrected.
The components of the clean-speech mixture are the vector axis.
"""

from typing import Any

import numpy as np

from rtsv.frontend.gaussians import PADDING_LOG_WEIGHT, DiagGmm, compute_log_weights, unpack_gmms
from rtsv.frontend.settings import FrontEndConfig
from rtsv.kernel.decorators import inlined
from rtsv.kernel.linear import scale_vector, softmax, tile_matrix
from rtsv.kernel.records import LANES, Arrays, Record, pad_to_lanes, round_up
from rtsv.kernel.scalars import to_float
from rtsv.kernel.simd import broadcast, exp, load, log, maximum, minimum, reduce_max, reduce_sum, store
from rtsv.kernel.stage import Stage

_GAIN_SHRINKAGE = 0.1
_INITIAL_HOPS = 5
_INITIAL_VARIANCE = 0.3
_MAX_VARIANCE_SUM = 4.0  # beyond this the third-order B is no longer monotonic in the noise mean
_NOISE_RANGE = (0.1, 2.0)  # of the noise variance

# Process noise follows the square of the noise mean's recent drift, so it grows while the noise is changing.
_DRIFT_SMOOTHING = 0.1
_PROCESS_GAIN = 20.0
_PROCESS_RANGE = (0.01, 0.1)  # of the process variance

# The Kalman bank cannot recover from a noise estimate that is far too low, since B then vanishes, and recovers slowly
# from one that is far too high. So it is clamped near each band's smoothed minimum over the last one to two subwindows.
_BAND_SMOOTHING = 0.3
_SUBWINDOW_HOPS = 64
_OFFSET_RANGE = (0.0, 2.5)
_SILENCE_DB = -130.0
_POSTERIOR_THRESHOLD = 1e-5  # a vector of components whose posteriors are all below this is pruned for this hop
_BANDS_PER_GROUP = 8  # one log and one division serve as many variances as float32 can multiply


def build_stage(front_end: FrontEndConfig, trained: Arrays) -> Stage:
    (clean,) = unpack_gmms(trained, "clean", 1, front_end.simm_components, front_end.bands)
    # Sorted by energy, the few components that match a frame share the same vectors.
    clean = DiagGmm(*(each[np.argsort(clean.means.mean(1))] for each in clean))
    params = {
        "mean": tile_matrix(clean.means.T),
        "inverse_power": tile_matrix(pad_to_lanes(np.exp(-np.clip(clean.means.T, -30, 30)), 1.0)),
        "variance": tile_matrix(pad_to_lanes(clean.variances.T, 1.0)),
        "log_weight": pad_to_lanes(compute_log_weights(clean.weights), PADDING_LOG_WEIGHT),
    }
    components = round_up(front_end.simm_components)
    per_band = (
        "noise_mean",
        "noise_variance",
        "noise_power",
        "step",
        "drift",
        "smoothed",
        "minimum",
        "previous_minimum",
    )
    state = [
        *((name, "f4", round_up(front_end.bands)) for name in per_band),
        *((name, "f4", params["mean"].shape) for name in ("b", "g")),
        ("posterior", "f4", components),
        ("active_starts", "u4", components // LANES),  # of the vectors of components that are not pruned
        ("active_count", "u4"),
        ("log_gain", "f4"),
        ("hop_count", "i8"),
    ]
    return Stage("simm", process_hop, params, state, hop=[("clean_bands", "f4", (round_up(front_end.bands),))])


@inlined
def linearise_observation(ratio: Any, half_variances: Any) -> tuple[Any, Any]:
    """Return B and g = E[z] - mu_x of the third-order SLA (Eq. 15).

    `ratio` is xi = exp(mu_n - mu_x), and `half_variances` is the mean of the speech and noise variances.
    """
    speech_fraction = 1 / (1 + ratio)
    noise_fraction = ratio * speech_fraction
    curvature = noise_fraction * speech_fraction * minimum(half_variances, 0.5 * _MAX_VARIANCE_SUM)
    return noise_fraction + curvature * (speech_fraction - noise_fraction), log(1 + ratio) + curvature


@inlined
def _prune_components(state: Record, threshold: float) -> None:
    """Keep active only the vectors of components that have a posterior of at least `threshold`."""
    state.active_count = 0
    for k in range(0, len(state.posterior), LANES):
        if threshold == 0.0 or reduce_max(load(state.posterior, k)) >= threshold:
            state.active_starts[state.active_count] = k
            state.active_count += 1
        else:
            store(state.posterior, k, broadcast(PADDING_LOG_WEIGHT))


@inlined
def _compute_innovation(hop: Record, params: Record, state: Record, band: int, index: int) -> tuple[Any, Any]:
    """Return the innovation of `band` for the vector of components at `index`, and its variance (Eqs. 20, 21)."""
    b = load(state.b, index)
    variance = (1 - b) * (1 - b) * load(params.variance, index) + b * b * state.noise_variance[band]
    return hop.bands[band] - load(params.mean, index) - load(state.g, index), variance


@inlined
def _compute_posteriors(hop: Record, params: Record, state: Record) -> None:
    """Compute each component's B, g and posterior (Eq. 25)."""
    bands = params.mean.shape[1]
    for i in range(0, len(state.noise_mean), LANES):
        store(state.noise_power, i, exp(load(state.noise_mean, i)))
    for k in state.active_starts[: state.active_count]:
        for band in range(bands):  # a separate loop, since a CPU overlaps short dependency chains better
            index = k * bands + band * LANES
            half_variances = 0.5 * load(params.variance, index) + 0.5 * state.noise_variance[band]
            b, g = linearise_observation(load(params.inverse_power, index) * state.noise_power[band], half_variances)
            store(state.b, index, b)
            store(state.g, index, g)
        cost = broadcast(0)
        for first in range(0, bands, _BANDS_PER_GROUP):
            squares, product = broadcast(0), broadcast(1)  # the squares over their variances, as one fraction
            for band in range(first, min(first + _BANDS_PER_GROUP, bands)):
                innovation, variance = _compute_innovation(hop, params, state, band, k * bands + band * LANES)
                squares = squares * variance + innovation * innovation * product
                product *= variance
            cost += squares / product + log(product)
        store(state.posterior, k, load(params.log_weight, k) - 0.5 * cost)
    softmax(state.posterior)


@inlined
def _update_noise(hop: Record, params: Record, state: Record) -> None:
    """Apply each component's Kalman update (Eqs. 18, 19), mixed by Eq. 22 on the diagonal."""
    bands = params.mean.shape[1]
    for band in range(bands):
        first, second, noise_variance = broadcast(0), broadcast(0), state.noise_variance[band]
        for k in state.active_starts[: state.active_count]:
            index, posterior = k * bands + band * LANES, load(state.posterior, k)
            innovation, variance = _compute_innovation(hop, params, state, band, index)
            gain = load(state.b, index) * (_GAIN_SHRINKAGE * noise_variance) / variance
            shift = gain * innovation
            first += posterior * shift
            second += posterior * (shift * shift - gain * load(state.b, index) * noise_variance)
        store(state.g, band * LANES, first)  # this band's B and g are no longer needed
        store(state.b, band * LANES, second)
    for band in range(bands):  # a separate loop, so that these sums do not wait for the divisions
        state.step[band] = step = reduce_sum(load(state.g, band * LANES))
        state.noise_variance[band] += reduce_sum(load(state.b, band * LANES)) - step * step


@inlined
def _predict_noise(hop: Record, state: Record) -> None:
    """Track the gain control and each band's minimum, then add the process noise (Eq. 17)."""
    change = hop.log_gain - state.log_gain
    state.log_gain = hop.log_gain
    for i in range(0, len(state.noise_mean), LANES):
        bands, mean = load(hop.bands, i), load(state.noise_mean, i) + change
        smoothed, current = load(state.smoothed, i) + change, load(state.minimum, i) + change
        previous = load(state.previous_minimum, i) + change
        if state.hop_count < _INITIAL_HOPS:
            mean = smoothed = current = previous = mean + (bands - mean) / to_float(state.hop_count + 1)
            variance = broadcast(_INITIAL_VARIANCE)
        else:
            smoothed += _BAND_SMOOTHING * (bands - smoothed)
            if state.hop_count % _SUBWINDOW_HOPS == 0:
                previous, current = current, smoothed
            current = minimum(current, smoothed)
            floor = minimum(current, previous)
            mean = minimum(maximum(mean, floor + _OFFSET_RANGE[0]), floor + _OFFSET_RANGE[1])
            drift = load(state.drift, i)
            process = minimum(maximum(_PROCESS_GAIN * drift * drift, _PROCESS_RANGE[0]), _PROCESS_RANGE[1])
            variance = minimum(maximum(load(state.noise_variance, i) + process, _NOISE_RANGE[0]), _NOISE_RANGE[1])
        store(state.noise_mean, i, mean)
        store(state.noise_variance, i, variance)
        store(state.smoothed, i, smoothed)
        store(state.minimum, i, current)
        store(state.previous_minimum, i, previous)


def process_hop(hop: Record, params: Record, state: Record) -> None:
    scale_vector(hop.bands, 1.0, hop.clean_bands)
    if hop.level_db < _SILENCE_DB:
        return
    _predict_noise(hop, state)
    state.hop_count += 1
    _prune_components(state, 0.0)
    if state.hop_count > _INITIAL_HOPS:
        _compute_posteriors(hop, params, state)
        _prune_components(state, _POSTERIOR_THRESHOLD)
        _update_noise(hop, params, state)
        for i in range(0, len(state.noise_mean), LANES):
            step, drift = load(state.step, i), load(state.drift, i)
            store(state.noise_mean, i, load(state.noise_mean, i) + step)
            store(state.drift, i, drift + _DRIFT_SMOOTHING * (step - drift) + 1e-12)
    if hop.speech:  # Eq. 24: x = z - sum of p(k) g, under the updated noise estimate
        _compute_posteriors(hop, params, state)
        bands = params.mean.shape[1]
        for band in range(bands):
            bias = broadcast(0)
            for k in state.active_starts[: state.active_count]:
                bias += load(state.posterior, k) * load(state.g, k * bands + band * LANES)
            hop.clean_bands[band] -= reduce_sum(bias)
