"""Log-mel filter bank features at the normalised level, with pre-emphasis applied to the power spectrum.

There are two filter banks. `bands` is computed on every hop, since noise tracking needs the pauses. `fine` resolves
the harmonics of the voice for a network, and is computed only on speech.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsv.frontend.fourier import build_fft_params, build_fft_state, compute_power_spectrum
from rtsv.frontend.level import TARGET_POWER
from rtsv.frontend.settings import FrontEndConfig
from rtsv.kernel.decorators import inlined
from rtsv.kernel.linear import matvec_tile
from rtsv.kernel.records import LANES, Floats, Record, pad_to_lanes, round_up
from rtsv.kernel.scalars import power_to_db
from rtsv.kernel.simd import load, log, store
from rtsv.kernel.stage import Stage

_TELEPHONE_BAND_HZ = (300.0, 3400.0)
# The first of four bins just outside, and of four just inside, each edge of the telephone band. A bin is 31.25 Hz.
_BELOW_BAND_BIN, _LOW_EDGE_BIN, _HIGH_EDGE_BIN, _ABOVE_BAND_BIN, _EDGE_BINS = 3, 11, 100, 116, 4

type Filters = NDArray[np.float64]  # (bins, bands)


def _get_bin_frequencies(front_end: FrontEndConfig) -> NDArray[Any]:
    return np.fft.rfftfreq(front_end.frame, 1 / front_end.sample_rate)


def compute_mel_edges(count: int, low_hz: float, high_hz: float) -> NDArray[Any]:
    """Return the edges of `count` mel bands, in Hz. Each band peaks where its neighbours end."""
    return 700 * np.expm1(np.linspace(np.log1p(low_hz / 700), np.log1p(high_hz / 700), count + 2))


def build_mel_filters(front_end: FrontEndConfig, count: int, low_hz: float, high_hz: float) -> Filters:
    """Return `count` triangular filters, weighted by the power response of the pre-emphasis 1 - a z^-1."""
    hz, a, edges = _get_bin_frequencies(front_end), front_end.pre_emphasis, compute_mel_edges(count, low_hz, high_hz)
    triangles = np.reshape([np.interp(hz, edges[band : band + 3], [0, 1, 0]) for band in range(count)], (-1, len(hz)))
    return np.asarray(triangles * (1 + a**2 - 2 * a * np.cos(2 * np.pi * hz / front_end.sample_rate))).T


def build_coarse_filters(front_end: FrontEndConfig) -> Filters:
    return build_mel_filters(front_end, front_end.bands, front_end.low_hz, front_end.high_hz)


def build_fine_filters(front_end: FrontEndConfig) -> Filters:
    lower = build_mel_filters(front_end, front_end.fine_bands, front_end.low_hz, front_end.high_hz)
    return np.hstack(
        [lower, build_mel_filters(front_end, front_end.upper_bands, front_end.high_hz, front_end.upper_hz)]
    )


def compute_band_floor(front_end: FrontEndConfig, filters: Filters) -> Floats:
    """Return the output of `filters` for white noise at `floor_db` relative to the normalised speech level."""
    white = np.sum(np.hamming(front_end.frame) ** 2) * TARGET_POWER * 10 ** (front_end.floor_db / 10)
    return pad_to_lanes(np.maximum(filters.sum(0), 1e-9) * white, 1.0)


def _pack_filter_bank(
    front_end: FrontEndConfig, filters: Filters, band_pass: bool
) -> tuple[Floats, NDArray[Any], Floats]:
    """Return `filters` in sparse form: the weight rows, the spans and the floors.

    Each vector of bands has one span: its first bin, its first weight row, and its row count.
    """
    hz, floor, rows, spans = _get_bin_frequencies(front_end), compute_band_floor(front_end, filters), list[Floats](), []
    is_passed = (hz >= _TELEPHONE_BAND_HZ[0]) & (hz <= _TELEPHONE_BAND_HZ[1]) | (not band_pass)
    weights = np.pad(pad_to_lanes(filters * is_passed[:, None]), [(0, 3), (0, 0)])
    for start in range(0, weights.shape[1], LANES):
        used_bins = np.flatnonzero(weights[:, start : start + LANES].any(1)).tolist() or [0]
        spans.append((used_bins[0], sum(map(len, rows)), round_up(used_bins[-1] + 1 - used_bins[0], 4)))
        rows.append(weights[used_bins[0] :, start : start + LANES][: spans[-1][2]])
    return np.concatenate([np.zeros((0, LANES), np.float32), *rows]), np.array(spans, np.uint32).reshape(-1, 3), floor


def build_stage(
    front_end: FrontEndConfig, *, coarse: bool = True, fine: bool = False, band_pass: bool = False
) -> Stage:
    params, fields = build_fft_params(front_end.frame), []
    for name, filters, is_enabled in (("bands", build_coarse_filters, coarse), ("fine", build_fine_filters, fine)):
        bank = _pack_filter_bank(front_end, filters(front_end)[:, : None if is_enabled else 0], band_pass)
        params |= dict(zip((f"{name}_rows", f"{name}_spans", f"{name}_floor"), bank, strict=True))
        fields.append((name, "f4", bank[2].shape))
    state = [*build_fft_state(front_end.frame), ("power", "f4", front_end.frame // 2 + 4)]
    # `edges_db` is the roll-off of the power at 300 and at 3400 Hz, which indicates a telephone channel.
    return Stage("spectrum", process_hop, params, state, hop=[("edges_db", "f4"), *fields])


@inlined
def _compute_log_mel(power: Floats, rows: Floats, spans: NDArray[Any], floor: Floats, out: Floats) -> None:
    for block in range(len(spans)):
        first_bin, first_row, count = spans[block, 0], spans[block, 1], spans[block, 2]
        energies = matvec_tile(rows[first_row : first_row + count], power[first_bin:])
        store(out, block * LANES, log(energies + load(floor, block * LANES)))


@inlined
def _sum_edge_power(power: Floats, first_bin: int) -> float:
    power_sum = 1e-9
    for k in range(first_bin, first_bin + _EDGE_BINS):
        power_sum += power[k]
    return power_sum


def process_hop(hop: Record, params: Record, state: Record) -> None:
    if not hop.speech and len(hop.bands) == 0:
        return
    power = state.power
    compute_power_spectrum(hop.frame, np.exp(0.5 * hop.log_gain), params, state, power)
    low_ratio = _sum_edge_power(power, _BELOW_BAND_BIN) / _sum_edge_power(power, _LOW_EDGE_BIN)
    high_ratio = _sum_edge_power(power, _ABOVE_BAND_BIN) / _sum_edge_power(power, _HIGH_EDGE_BIN)
    hop.edges_db = power_to_db(low_ratio * high_ratio)
    _compute_log_mel(power, params.bands_rows, params.bands_spans, params.bands_floor, hop.bands)
    if hop.speech:
        _compute_log_mel(power, params.fine_rows, params.fine_spans, params.fine_floor, hop.fine)
