"""The power spectrum of a real frame, by a vectorised Cooley-Tukey FFT.

The frame is viewed as R rows of 16 samples. The first pass is a real DFT of each column, which gives rows 0 to R / 2;
the rest follow by symmetry. After the twiddle factors, a 16-point DFT of each row leaves bin r + R c at [r, c].
"""

from typing import Any

import numpy as np

from rtsv.kernel.decorators import inlined
from rtsv.kernel.records import LANES, Fields, Floats, Record
from rtsv.kernel.simd import broadcast, load, store

_COLUMNS, _HALF = 16, 8


def build_fft_params(frame: int) -> dict[str, Any]:
    """Return the window and the DFT tables for frames of `frame` samples."""
    rows, column = frame // _COLUMNS, np.arange(_COLUMNS)
    row = np.arange(rows // 2 + 1)
    column_dft = np.exp(-2j * np.pi * np.outer(row[: rows // 4 + 1], row) / rows)
    twiddle = np.exp(-2j * np.pi * np.outer(row, column) / frame)
    row_dft = np.exp(-2j * np.pi * np.outer(column, column[:_HALF]) / _COLUMNS)
    tables = {
        "window": np.hamming(frame),
        "column_cos": column_dft.real,
        "column_sin": column_dft.imag,
        "twiddle_cos": twiddle.real,
        "twiddle_sin": twiddle.imag,
        # A row holds the real parts of eight outputs and then their imaginary parts, so 16 lanes are never half idle.
        "row_real": np.hstack([row_dft.real, row_dft.imag]),
        "row_imaginary": np.hstack([-row_dft.imag, row_dft.real]),
    }
    bins = np.arange(frame // 2 + 1)
    bins = np.where(bins % rows > rows // 2, frame - bins, bins)
    bin_indices = (bins % rows * 2 + bins // rows // _HALF) * _COLUMNS + bins // rows % _HALF
    params = {name: table.astype(np.float32) for name, table in tables.items()}
    return {**params, "bin_indices": bin_indices.astype(np.uint16)}


def build_fft_state(frame: int) -> Fields:
    size = (frame // _COLUMNS // 2 + 1) * _COLUMNS
    return [("folded", "f4", (2, size)), ("twiddled", "f4", (2, size))]


@inlined
def _fold_rows(frame: Floats, gain: float, params: Record, state: Record) -> None:
    """Window the frame, and add and subtract mirrored rows, which have equal cosines and opposite sines."""
    length, row_count = len(frame), params.column_cos.shape[1]
    for row in range(row_count):
        mirror, mirror_gain = (length - row * _COLUMNS) % length, gain if 0 < row < row_count - 1 else 0.0
        for i in range(0, _COLUMNS, LANES):
            index = row * _COLUMNS + i
            values = load(frame, index) * load(params.window, index) * gain
            mirrored = load(frame, mirror + i) * load(params.window, mirror + i) * mirror_gain
            store(state.folded[0], index, values + mirrored)
            store(state.folded[1], index, values - mirrored)


@inlined
def _apply_twiddles(params: Record, state: Record, index: int, real: Any, imaginary: Any) -> None:
    cos, sin = load(params.twiddle_cos, index), load(params.twiddle_sin, index)
    store(state.twiddled[0], index, real * cos - imaginary * sin)
    store(state.twiddled[1], index, real * sin + imaginary * cos)


@inlined
def _transform_columns(params: Record, state: Record) -> None:
    """Compute the column DFTs. Rows r and R / 2 - r are the sum and the difference of the even and the odd terms."""
    sums, differences, (pair_count, row_count) = state.folded[0], state.folded[1], params.column_cos.shape
    for row in range(pair_count):
        for i in range(0, _COLUMNS, LANES):
            even_cos, even_sin, odd_cos, odd_sin = load(sums, i), broadcast(0), broadcast(0), broadcast(0)
            for pair in range(row_count // 2):
                n, index = 2 * pair + 1, (2 * pair + 1) * _COLUMNS + i
                odd_cos += load(sums, index) * params.column_cos[row, n]
                odd_sin += load(differences, index) * params.column_sin[row, n]
                even_cos += load(sums, index + _COLUMNS) * params.column_cos[row, n + 1]
                even_sin += load(differences, index + _COLUMNS) * params.column_sin[row, n + 1]
            _apply_twiddles(params, state, row * _COLUMNS + i, even_cos + odd_cos, even_sin + odd_sin)
            _apply_twiddles(params, state, (row_count - 1 - row) * _COLUMNS + i, even_cos - odd_cos, odd_sin - even_sin)


@inlined
def _accumulate_column(accumulator: Any, params: Record, state: Record, row: int, column: int, i: int) -> Any:
    index, table_index = row * _COLUMNS + column, column * _COLUMNS + i
    accumulator += load(params.row_real, table_index) * state.twiddled[0, index]
    return accumulator + load(params.row_imaginary, table_index) * state.twiddled[1, index]


@inlined
def _store_squares(squares: Floats, index: int, even: Any, odd: Any) -> None:
    """Store the squares of outputs c and c + 8, which are the sum and the difference of `even` and `odd`."""
    store(squares, index, (even + odd) * (even + odd))
    store(squares, index + _COLUMNS, (even - odd) * (even - odd))


@inlined
def _transform_rows(params: Record, state: Record, squares: Floats) -> None:
    """Compute the row DFTs two at a time, since loading the table costs more than multiplying by it."""
    pair_count, row_count = params.column_cos.shape
    for row in range(pair_count):
        mirror_row = row_count - 1 - row
        for i in range(0, _COLUMNS, LANES):
            even, odd, mirror_even, mirror_odd = broadcast(0), broadcast(0), broadcast(0), broadcast(0)
            for n in range(0, _COLUMNS, 2):
                even = _accumulate_column(even, params, state, row, n, i)
                mirror_even = _accumulate_column(mirror_even, params, state, mirror_row, n, i)
                odd = _accumulate_column(odd, params, state, row, n + 1, i)
                mirror_odd = _accumulate_column(mirror_odd, params, state, mirror_row, n + 1, i)
            _store_squares(squares, 2 * row * _COLUMNS + i, even, odd)
            _store_squares(squares, 2 * mirror_row * _COLUMNS + i, mirror_even, mirror_odd)


@inlined
def compute_power_spectrum(frame: Floats, gain: float, params: Record, state: Record, power: Floats) -> None:
    """Write the power spectrum of the Hamming-windowed `frame * gain` to `power`."""
    _fold_rows(frame, gain, params, state)
    _transform_columns(params, state)
    _transform_rows(params, state, state.folded)
    parts = state.folded.flat
    for k in range(len(params.bin_indices)):
        power[k] = parts[params.bin_indices[k]] + parts[params.bin_indices[k] + _HALF]
