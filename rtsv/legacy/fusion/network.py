"""A causal TDNN over the fine log-mel bands, with int8 weights and float activations.

Every second hop of speech, the last four go through an input layer, residual blocks of three dilated taps, and one wide
layer. A later stage pools its activations with their attention weight.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsv.kernel.decorators import inlined
from rtsv.kernel.linear import dot, scale_vector
from rtsv.kernel.records import LANES, Arrays, Floats, Record
from rtsv.kernel.scalars import to_float
from rtsv.kernel.simd import broadcast, load, maximum, store
from rtsv.kernel.stage import Stage
from rtsv.kernel.validation import get_validated_array
from rtsv.legacy.fusion.config import FusionConfig

STRIDE, INPUT_HOPS, TAPS = 2, 4, 3
_MAX_DILATION = 4
_HISTORY_STEPS = (TAPS - 1) * _MAX_DILATION + 1
_TILE_SIZE = 4 * LANES


@inlined
def _get_dilation(block: int) -> int:
    return 1 + block % _MAX_DILATION


def _tile_weights(weights: NDArray[np.int8]) -> NDArray[np.int8]:
    """Return (..., inputs, outputs) as (..., tiles, inputs, outputs of a tile), so that each tile is contiguous."""
    return np.ascontiguousarray(weights.reshape(*weights.shape[:-1], -1, _TILE_SIZE).swapaxes(-2, -3))


def build_stage(config: FusionConfig, trained: Arrays) -> Stage:
    channels, blocks, width = config.network_channels, config.network_blocks, config.network_width
    layers = {
        "first": (INPUT_HOPS * config.network_bands, channels),
        "blocks": (blocks, TAPS * channels, channels),
        "wide": (channels, width),
    }
    params: dict[str, Any] = {}
    for name, shape in layers.items():
        params[name] = _tile_weights(get_validated_array(trained, f"network.{name}", *shape, dtype=np.int8))
        params[f"{name}_scale"] = get_validated_array(trained, f"network.{name}_scale", *shape[:-2], shape[-1])
    vectors = {"gain": (blocks + 1, channels), "bias": (blocks + 1, channels), "wide_bias": (width,)}
    vectors |= {"attention": (channels,), "attention_bias": ()}
    params |= {name: get_validated_array(trained, f"network.{name}", *shape) for name, shape in vectors.items()}
    max_inputs = max(TAPS * channels, INPUT_HOPS * config.network_bands)
    state = [
        ("inputs", "f4", (INPUT_HOPS, config.network_bands)),  # newest first
        ("history", "f4", (blocks, _HISTORY_STEPS, channels)),
        ("residual", "f4", channels),
        ("taps", "f4", (TAPS, channels)),
        ("rows", "u4", max_inputs),
        ("hops", "i4"),  # since the VAD's onset; nothing earlier reaches the network
    ]
    return Stage("network", process_hop, params, state, hop=[("attention", "f4"), ("activations", "f4", width)])


@inlined
def _add_layer(
    weights: NDArray[np.int8], scales: Floats, inputs: Floats, rows: NDArray[np.uint32], out: Floats
) -> None:
    """out += scales (inputs @ weights). Most inputs are zero after a ReLU, and their weights are never read."""
    values, count = inputs.flat, np.uint64(0)
    for row in range(inputs.size):
        rows[count] = row
        count += np.uint64(values[row] != 0.0)
    for tile in range(len(weights)):
        a, b, c, d = broadcast(0), broadcast(0), broadcast(0), broadcast(0)
        for j in range(count):
            offset, value = rows[j] * _TILE_SIZE, values[rows[j]]
            a += load(weights[tile], offset) * value
            b += load(weights[tile], offset + LANES) * value
            c += load(weights[tile], offset + 2 * LANES) * value
            d += load(weights[tile], offset + 3 * LANES) * value
        offset = tile * _TILE_SIZE
        for sums in (a, b, c, d):
            store(out, offset, load(out, offset) + sums * load(scales, offset))
            offset += LANES


@inlined
def _apply_activation(params: Record, layer: int, residual: Floats, out: Floats) -> None:
    for i in range(0, len(out), LANES):
        store(out, i, maximum(load(residual, i) * load(params.gain[layer], i) + load(params.bias[layer], i), 0))


def process_hop(hop: Record, params: Record, state: Record) -> None:
    hop.attention = 0.0
    if not hop.speech:
        return
    state.hops = 1 if hop.onset else state.hops + 1
    for age in range(INPUT_HOPS - 1, 0, -1):
        scale_vector(state.inputs[age - 1], to_float(age < state.hops), state.inputs[age])
    scale_vector(hop.centred_fine, 1.0, state.inputs[0])
    if state.hops % STRIDE:
        return

    step = state.hops // STRIDE
    scale_vector(params.first_scale, 0.0, state.residual)
    _add_layer(params.first, params.first_scale, state.inputs, state.rows, state.residual)
    for block in range(len(params.blocks)):
        _apply_activation(params, block, state.residual, state.history[block, step % _HISTORY_STEPS])
        for tap in range(TAPS):
            tap_step = step - tap * _get_dilation(block)
            scale_vector(state.history[block, tap_step % _HISTORY_STEPS], to_float(tap_step > 0), state.taps[tap])
        _add_layer(params.blocks[block], params.blocks_scale[block], state.taps, state.rows, state.residual)

    active = state.taps[0]
    _apply_activation(params, len(params.blocks), state.residual, active)
    scale_vector(params.wide_bias, 1.0, hop.activations)
    _add_layer(params.wide, params.wide_scale, active, state.rows, hop.activations)
    for i in range(0, len(hop.activations), LANES):
        store(hop.activations, i, maximum(load(hop.activations, i), 0))
    hop.attention = 1.0 / (1.0 + np.exp(min(-dot(params.attention, active) - params.attention_bias, 20.0)))
