"""The stages in plain float64 NumPy, written from their equations. Each takes a whole recording."""

import numpy as np
from scipy import fft, special, stats


def extract_frames(samples, hop):
    padded = np.concatenate([np.zeros(256), samples])
    windows = np.stack([padded[end : end + 256] for end in range(hop, len(samples) + 1, hop)])
    windows = windows - windows.mean(1, keepdims=True)
    windows[np.arange(1, len(windows) + 1) * hop < 320] = 0
    return windows


def detect_speech(windows, pause_hops):
    """Return the speech, onset and ending flags and the SNR of each frame."""
    smoothed, loudness, mean, count, quiet_hops, in_segment, rows = [], 0.0, 0.0, 0, 0, False, []
    for window in windows:
        energy, is_loud, snr = np.sum(np.correlate(window, [1] * 4 + [-1] * 4)[4:244] ** 2) / (256 * 32), False, 0.0
        if energy > 1e-13:
            smoothed.append((smoothed[-1] + energy) / 2 if smoothed else energy)
            floor = min(smoothed[max((len(smoothed) - 1) // 16 - 7, 0) * 16 :])
            is_loud = energy > 10**0.6 * floor and energy > 1e-3 * loudness
            count += is_loud
            if is_loud:
                mean, loudness = (value + (energy - value) / min(count, 200) for value in (mean, loudness))
            else:
                loudness *= 0.995
            snr = 10 * np.log10(max(mean / floor, 1))
        quiet_hops = 0 if is_loud else quiet_hops + 1
        onset, ending = is_loud and not in_segment, in_segment and quiet_hops >= pause_hops
        in_segment = (in_segment or is_loud) and not ending
        rows.append((in_segment and quiet_hops <= 3 and energy > 1e-13, onset, ending, snr))
    return np.array(rows).T


def measure_p56_level_db(samples):
    """Return the active level by ITU-T P.56 method B as specified: sample by sample, over a whole recording."""
    from scipy import ndimage, signal

    g = np.exp(-1 / (0.03 * 8000))
    envelope = signal.lfilter([1 - g], [1, -g], signal.lfilter([1 - g], [1, -g], np.abs(samples)))
    held = ndimage.maximum_filter1d(envelope, 1601, origin=800)
    thresholds = 2.0 ** np.arange(-15, 0)
    levels = 10 * np.log10(np.sum(samples**2.0) / np.maximum([(held >= c).sum() for c in thresholds], 1))
    margins = levels - 20 * np.log10(thresholds)
    first = np.argmax(margins < 15.9)
    return np.interp(15.9, margins[[first, first - 1]], levels[[first, first - 1]])


def compute_log_gains(windows, onsets, endings, hop_seconds):
    thresholds, target = 2.0 ** np.arange(-24, 24), np.log(10**-2.6)
    g, keep, hold = np.exp(-hop_seconds / 0.03), np.exp(-hop_seconds / 10), round(0.2 / hop_seconds) + 1
    active, hangover, energy, in_segment, gains = np.zeros(48), np.zeros(48), 0.0, False, []
    for window, onset, ending in zip(windows, onsets, endings, strict=True):
        power, magnitude = np.mean(window**2) + 1e-14, np.mean(np.abs(window)) + 1e-14
        if onset:
            first = second = magnitude
        if in_segment := (in_segment or onset) and not ending:
            first = g * first + (1 - g) * magnitude
            second = g * second + (1 - g) * first
            hangover = np.maximum(hangover - 1, hold * np.clip(4 * second / thresholds - 3.5, 0, 1))
            active, energy = keep * active + np.minimum(hangover, 1), keep * energy + power
            levels = np.log(energy / active[active >= 0.5])
            margins = levels - np.log(thresholds[: len(levels)] ** 2 * 10**1.59)
            i = np.argmax(margins <= 0) if (margins <= 0).any() else len(levels) - 1
            gain = target - np.interp(0, margins[[i, i - 1]], levels[[i, i - 1]])
        elif energy == 0:
            gain = target - np.log(100 * power)
        gains.append(gain)
    return np.array(gains)


def compute_log_mel(windows, gains, bands, pre_emphasis):
    hz = np.arange(129) * 8000 / 256
    mels = np.linspace(2595 * np.log10(1 + 60 / 700), 2595 * np.log10(1 + 3700 / 700), bands + 2)
    edges = 700 * (10 ** (mels[:, None] / 2595) - 1)
    filters = np.minimum(
        (hz - edges[:-2]) / (edges[1:-1] - edges[:-2]), (edges[2:] - hz) / (edges[2:] - edges[1:-1])
    ).clip(0)
    power = np.abs(np.fft.rfft(windows * np.hamming(256))) ** 2 * np.exp(gains)[:, None]
    power += np.sum(np.hamming(256) ** 2) * 10 ** (-71 / 10)
    return np.log((power * np.abs(np.fft.rfft([1, -pre_emphasis], 256)) ** 2) @ filters.T)


def compute_sla(speech_mean, noise_mean, speech_variance, noise_variance):
    """Return B and E[z] of the statistical linear approximation."""
    s, v = special.expit(noise_mean - speech_mean), np.minimum(speech_variance + noise_variance, 4)
    return s + s * (1 - s) * (1 - 2 * s) * v / 2, np.logaddexp(speech_mean, noise_mean) + s * (1 - s) * v / 2


def run_simm(bands, gains, weights, means, variances):
    """Return the clean-speech estimates and the noise means."""

    def compute_observation_terms(z, noise_mean, noise_variance):
        b, expected = compute_sla(means, noise_mean, variances, noise_variance)
        r = (1 - b) ** 2 * variances + b**2 * noise_variance
        return b, expected, r, special.softmax(np.log(weights) + stats.norm.logpdf(z, expected, np.sqrt(r)).sum(1))

    cleaned, noises, smoothed, drift, relative = [], [], [], 0, bands - gains[:, None]
    for t, (z, gain) in enumerate(zip(bands, gains, strict=True)):
        if t < 5:
            mean, variance = relative[: t + 1].mean(0) + gain, 0.3
            smoothed = [mean - gain] * (t + 1)
        else:
            smoothed.append(0.7 * smoothed[-1] + 0.3 * relative[t])
            floor = np.min(smoothed[max(t // 64 - 1, 0) * 64 :], axis=0) + gain
            mean = np.clip(mean + gain - gains[t - 1], floor, floor + 2.5)
            variance = np.clip(variance + np.clip(20 * drift**2, 0.01, 0.1), 0.1, 2)
            b, expected, r, posterior = compute_observation_terms(z, mean, variance)
            kalman = variance * b / r
            each_mean, each_variance = mean + 0.1 * kalman * (z - expected), variance - 0.1 * kalman * b * variance
            drift += 0.1 * (posterior @ each_mean - mean - drift)
            mean = posterior @ each_mean
            variance = posterior @ (each_variance + (each_mean - mean) ** 2)
        _, expected, _, posterior = compute_observation_terms(z, mean, variance)
        cleaned.append(z - posterior @ (expected - means))
        noises.append(mean)
    return np.array(cleaned), np.array(noises)


def subtract_running_mean(values, prior, prior_hops, share):
    mean, rows = 0, []
    for count, value in enumerate(values - prior, 1):
        mean = mean + (value - mean) / min(count + prior_hops, 800)
        rows.append(value - share * mean)
    return np.array(rows)


def split_segments(values, onsets):
    return np.split(values, np.flatnonzero(onsets)[1:])


def compute_mfcc(bands, onsets, config, prior):
    """Return the mean-normalised cepstra, and any deltas, of the speech frames `bands`."""
    static, slopes = fft.dct(bands, norm="ortho")[:, 1 : 1 + config.cepstra], np.zeros((len(bands), 0))
    if config.deltas:
        spans = np.concatenate(
            [
                np.lib.stride_tricks.sliding_window_view(np.pad(segment, [(4, 0), (0, 0)], "edge"), 5, axis=0)
                for segment in split_segments(static, onsets)
            ]
        )
        static, slopes = spans[..., 2], spans @ np.arange(-2, 3) / 10
    return np.hstack([subtract_running_mean(static, prior, config.mean_prior_hops, config.mean_subtraction), slopes])


def evaluate_gmm(x, weights, means, variances):
    """Return each frame's log-likelihood and posteriors."""
    joint = np.log(weights) + stats.norm.logpdf(x[:, None], means, np.sqrt(variances)).sum(2)
    return special.logsumexp(joint, 1), special.softmax(joint, 1)


def adapt_gmm(x, weights, means, variances, relevance):
    posterior = evaluate_gmm(x, weights, means, variances)[1]
    count = posterior.sum(0)[:, None] + 1e-30
    alpha = count / (count + relevance)
    adapted = alpha * (posterior.T @ x) / count + (1 - alpha) * means
    return weights, adapted, alpha * (posterior.T @ x**2) / count + (1 - alpha) * (variances + means**2) - adapted**2


def run_fusion_network(bands, arrays):
    """Return the activations and attention of one segment, at every second frame."""
    params = {name.removeprefix("network."): value.astype(float) for name, value in arrays.items()}

    def delay_frames(x, steps):
        return np.pad(x, [(steps, 0), (0, 0)])[: len(x)]

    def activate(x, layer):
        return np.maximum(x * params["gain"][layer] + params["bias"][layer], 0)

    x = np.hstack([delay_frames(bands, age) for age in range(4)])[1::2] @ params["first"] * params["first_scale"]
    for block, weights in enumerate(params["blocks"]):
        taps = np.hstack([delay_frames(activate(x, block), tap * (1 + block % 4)) for tap in range(3)])
        x = x + taps @ weights * params["blocks_scale"][block]
    x = activate(x, -1)
    activations = np.maximum(x @ params["wide"] * params["wide_scale"] + params["wide_bias"], 0)
    return activations, special.expit(x @ params["attention"] + params["attention_bias"])


def _normalise(vector):
    return vector / np.linalg.norm(vector)


def _dequantise(arrays, name):
    return arrays[name] * arrays[f"{name}_scale"][:, None].astype(float)


def compute_fusion_embedding(activations, weights, arrays):
    """Return the unit embedding, its cohort's mean and deviation, the log-odds of speech, and the pooled vector."""
    mean = np.average(activations, 0, weights)
    pooled = np.concatenate([mean, np.sqrt(np.average((activations - mean) ** 2, 0, weights) + 1e-4)])
    vector = _normalise(_dequantise(arrays, "embedding.projection") @ pooled + arrays["embedding.bias"])
    vector = _normalise(_dequantise(arrays, "embedding.whitening") @ (vector - arrays["embedding.centre"]))
    scores = _dequantise(arrays, "embedding.cohort") @ vector
    cohort_weights = special.softmax(10 * scores)
    voice = arrays["embedding.voice"] @ pooled + arrays["embedding.voice_bias"]
    cohort_mean = cohort_weights @ scores
    return vector, cohort_mean, np.sqrt(cohort_weights @ (scores - cohort_mean) ** 2), voice, pooled


def compute_supervector(x, posterior, means, variances, relevance, arrays):
    count = posterior.sum(0)[:, None]
    offsets = (posterior.T @ x - count * means) / np.sqrt(variances * (count + relevance))
    return _normalise(offsets.reshape(-1, 16, x.shape[1]).swapaxes(1, 2).ravel()) - arrays["supervector.centre"]


def compute_nap_cosine(a, b, arrays):
    rows = _dequantise(arrays, "supervector.nuisance")

    def compute_inner_product(u, v):
        return u @ v - (rows @ u) @ (rows @ v)

    return compute_inner_product(a, b) / np.sqrt(compute_inner_product(a, a) * compute_inner_product(b, b))


def estimate_background(bands, floor, log_gains, speech, hop_seconds):
    """Return the weighted mean of the non-speech spectra, each minus its own level."""
    logs = np.log(np.maximum(np.exp(bands.astype(float)) - floor, 0) + floor * 10**-2.5)
    ages = np.arange(len(bands))[::-1] * hop_seconds
    weights = np.exp((log_gains - logs.mean(1)) / 2 - ages / 8) * (speech == 0)
    return np.average(logs - logs.mean(1, keepdims=True), 0, weights)


def run_encoder(bands, arrays, name):
    """Return the activations and attention of one segment at every second frame, quantising each layer's input."""
    params = {key.removeprefix(f"{name}."): value.astype(float) for key, value in arrays.items()}

    def quantise(x):
        return np.floor(np.clip(x, 0, 127) + 0.5)

    def delay_frames(x, steps, before=0):
        return np.pad(x, [(steps, 0), (0, 0)], constant_values=before)[: len(x)]

    def apply_layer(x, key, *block):
        return x @ params[key][block].T * params[f"{key}_scale"][block]

    inputs = quantise(bands[:, : params["first"].shape[1] // 4] / 0.15 + 64)
    stacked = np.hstack([delay_frames(inputs, age, 64) for age in (3, 2, 1, 0)])[1::2]
    x = apply_layer(stacked, "first") + params["first_bias"]
    ages = np.arange(len(x))[:, None] // 8 * 8 - np.arange(len(x))
    decay = 0.97 ** np.maximum(ages, 0) * (ages >= 0)
    for block in range(len(params["blocks"])):
        active = quantise(x * params["gain"][block] + params["bias"][block])
        context = quantise(2 * decay @ active / decay.sum(1, keepdims=True))
        gate = 2 * special.expit(apply_layer(context, "gates", block) + params["gates_bias"][block])
        taps = np.hstack([delay_frames(active, tap * (1 + block % 4)) for tap in range(3)])
        x = x + gate * apply_layer(taps, "blocks", block)
    active = quantise(x * params["gain"][-1] + params["bias"][-1])
    activations = np.maximum(apply_layer(active, "wide") + params["wide_bias"], 0)
    return activations, special.expit(active @ params["attend"] + params["attend_bias"])


def compute_embeddings(encoder_outputs, arrays):
    """Return the narrowband and wideband embeddings, from each encoder's activations and attention."""
    pooled = []
    for activations, attention in encoder_outputs:
        pooled.append(mean := np.average(activations, 0, attention))
        pooled.append(np.sqrt(np.average((activations - mean) ** 2, 0, attention) + 1e-4))
    standard = (np.concatenate(pooled) - arrays["embedding.centre"]) * arrays["embedding.precision"]
    lower, upper = np.split(standard, [2 * len(pooled[0])])
    narrow = _dequantise(arrays, "embedding.narrow") @ lower + arrays["embedding.narrow_bias"]
    wide = _dequantise(arrays, "embedding.wide") @ np.append(upper, narrow) + arrays["embedding.wide_bias"]
    return _normalise(narrow), _normalise(wide)
