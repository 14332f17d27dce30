"""The stage that runs a model's operators, with one streaming kernel for each kind of operator.

A step starts on every second hop of speech. About half of its work is done on that hop and the rest on the next one,
so that no hop costs twice the mean. Each segment of the VAD starts from an empty history.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsv.kernel.decorators import inlined
from rtsv.kernel.hop import RESET
from rtsv.kernel.integers import MAX_INT8_INPUT, matvec_int8
from rtsv.kernel.linear import dot
from rtsv.kernel.records import LANES, Arrays, Record
from rtsv.kernel.simd import exp, load, maximum, minimum, store
from rtsv.kernel.stage import Stage
from rtsv.models.neural import operators as ops
from rtsv.models.neural.memory_plan import plan_memory
from rtsv.models.neural.operator_table import MAX_HISTORY_STEPS, OPERATOR_CLASSES
from rtsv.models.neural.operators import (
    GATE_DECAY,
    GATE_INPUT_GAIN,
    GATE_PERIOD,
    HOPS_PER_STEP,
    INPUT_SCALE,
    INPUT_ZERO_POINT,
)

_CONVOLUTION, _ACTIVATION, _GATE, _RESIDUAL_SUM = map(
    OPERATOR_CLASSES.index, (ops.Convolution, ops.Activation, ops.Gate, ops.ResidualSum)
)
_MAX_STEP = 2**30 - 1


def build_stage(arrays: Arrays, band_count: int) -> Stage:
    """Return the stage for a model's `arrays`. It writes each pooling operator's `activations` and `attention`."""
    plan = plan_memory(arrays, band_count)
    state = [*plan.buffers, ("input_row", "i1", band_count), ("gate_mass", "f4")]
    state += [(name, "i4") for name in ("step", "input_phase", "is_pending")]
    return Stage("network", process_hop, plan.params, state, hop=plan.outputs, runs_on_control=True)


@inlined
def _store_quantized(out: NDArray[np.int8], index: int, values: Any) -> None:
    store(out, index, minimum(maximum(values, 0), MAX_INT8_INPUT))


@inlined
def _locate_step(operator: Record, step: int) -> slice:
    """Return the part of `state.history` that an input or activation operator wrote on `step`."""
    size = operator.positions * operator.channels
    start = operator.output + (step & operator.history_mask) * size
    return slice(start, start + size)


@inlined
def _copy_rows(source: NDArray[Any], row_count: int, row_size: int, out: NDArray[Any], start: int, stride: int) -> None:
    for row in range(row_count):
        for column in range(row_size):
            out[np.uint32(start + row * stride + column)] = source[np.uint32(row * row_size + column)]


@inlined
def _gather_patches(state: Record, operator: Record, source: Record, fill: int) -> None:
    """Write the input as (padded position, time, channel), in which the patch of each output is contiguous."""
    patches, channels, position_size = state.patches, source.channels, operator.time_size * source.channels
    margin = operator.padding * position_size
    for i in range(margin):
        patches[np.uint32(i)] = patches[np.uint32(margin + source.positions * position_size + i)] = fill
    for tap in range(operator.time_size):
        tensor = state.history[_locate_step(source, state.step - (operator.time_size - 1 - tap) * operator.dilation)]
        start = margin + tap * channels
        if channels == HOPS_PER_STEP:
            _copy_rows(
                tensor.view(np.int16), source.positions, 1, patches.view(np.int16), start >> 1, position_size >> 1
            )
        else:
            words, out = tensor.view(np.int64), patches.view(np.int64)
            _copy_rows(words, source.positions, channels >> 3, out, start >> 3, position_size >> 3)


@inlined
def _run_convolution(params: Record, state: Record, operator: Record) -> None:
    source, channels, terms = params.operators[operator.source], operator.channels, params.terms[operator.terms :]
    _gather_patches(state, operator, source, 0 if operator.source else INPUT_ZERO_POINT)
    position_size, out = operator.time_size * source.channels, state.floats[operator.output :]
    for position in range(operator.positions):
        start = position * operator.stride * position_size
        patch = state.patches[start : start + operator.frequency_size * position_size]
        matvec_int8(params.weights[operator.weights :], patch, state.products[:channels])
        for i in range(0, channels, LANES):
            store(out, position * channels + i, load(state.products, i) * load(terms, i) + load(terms, channels + i))


@inlined
def _run_activation(params: Record, state: Record, operator: Record) -> None:
    values, terms = state.floats[params.operators[operator.source].output :], params.terms[operator.terms :]
    channels, out = operator.channels, state.history[_locate_step(operator, state.step)]
    for i in range(0, channels, LANES):
        gain, bias = load(terms, i), load(terms, channels + i)
        for position in range(operator.positions):
            _store_quantized(out, position * channels + i, load(values, position * channels + i) * gain + bias)


@inlined
def _run_gate(params: Record, state: Record, operator: Record) -> None:
    """The operator's floats hold its output, and then the running sum of its input."""
    values = state.history[_locate_step(params.operators[operator.source], state.step)]
    terms = params.terms[operator.terms :]
    channels, out, decay = operator.channels, state.floats[operator.output :], GATE_DECAY if state.step else 0.0
    for i in range(0, channels, LANES):
        store(out, channels + i, load(out, channels + i) * decay + load(values, i) + 1e-9)  # never denormal
    if state.step % GATE_PERIOD == 0:
        for i in range(0, channels, LANES):
            _store_quantized(state.patches, i, load(out, channels + i) * (GATE_INPUT_GAIN / state.gate_mass))
        matvec_int8(params.weights[operator.weights :], state.patches[:channels], state.products[:channels])
        for i in range(0, channels, LANES):
            logits = load(state.products, i) * load(terms, i) + load(terms, channels + i)
            store(out, i, load(terms, 2 * channels + i) / (1 + exp(0 - logits)))


@inlined
def _run_residual_sum(params: Record, state: Record, operator: Record) -> None:
    source, out = state.floats[params.operators[operator.source].output :], state.floats[operator.output :]
    branch = state.floats[params.operators[operator.branch].output :]
    if operator.gate:
        gate = state.floats[params.operators[operator.gate].output :]
        for i in range(0, operator.channels, LANES):
            store(out, i, load(source, i) + load(branch, i) * load(gate, i))
    else:
        for i in range(0, operator.positions * operator.channels, LANES):
            store(out, i, load(source, i) + load(branch, i))


@inlined
def _run_pooling(hop: Record, params: Record, state: Record, operator: Record) -> None:
    """Write one step's activations and their weight. `pooling.add_hop` sums them."""
    values, terms = state.floats[params.operators[operator.source].output :], params.terms[operator.terms :]
    channels, inputs = operator.channels, state.history[_locate_step(params.operators[operator.attention], state.step)]
    for i in range(0, channels, LANES):
        store(
            hop.activations,
            operator.output + i,
            maximum(load(values, i) * load(terms, i) + load(terms, channels + i), 0),
        )
    bias_index = 2 * channels + len(inputs)
    negative_logit = -dot(inputs, terms[2 * channels : bias_index]) - terms[bias_index]
    hop.attention[operator.pooling_index] = 1.0 / (1.0 + np.exp(min(negative_logit, 20.0)))


@inlined
def _run_input(hop: Record, params: Record, state: Record) -> None:
    """Write the hop's bands as one channel of the next step's input."""
    operator = params.operators[0]
    if hop.onset:
        state.step, state.input_phase, state.gate_mass = -1, 0, 0.0
        input_size = (operator.history_mask + 1) * operator.positions * operator.channels
        for i in range(len(state.history)):
            state.history[i] = INPUT_ZERO_POINT if i < input_size else 0
    for i in range(0, len(state.input_row), LANES):
        _store_quantized(state.input_row, i, load(hop.centred_fine, i) * (1.0 / INPUT_SCALE) + INPUT_ZERO_POINT)
    out = state.history[_locate_step(operator, state.step + 1)]
    _copy_rows(state.input_row, len(state.input_row), 1, out, state.input_phase, HOPS_PER_STEP)
    state.input_phase = 1 - state.input_phase


def process_hop(hop: Record, params: Record, state: Record) -> None:
    start, stop = params.split_index, len(params.operators) if state.is_pending else 0
    has_output, state.is_pending = state.is_pending and hop.kind != RESET, False
    if hop.speech:
        _run_input(hop, params, state)
        if state.input_phase == 0:
            start, stop, state.is_pending = 1, params.split_index, True
            # Before it can overflow, the step wraps to one with the same index in each history.
            state.step = state.step + 1 if state.step < _MAX_STEP else MAX_HISTORY_STEPS
            state.gate_mass = GATE_DECAY * state.gate_mass + 1.0
    for index in range(start, stop):
        operator = params.operators[index]
        if operator.kind == _CONVOLUTION:
            _run_convolution(params, state, operator)
        elif operator.kind == _ACTIVATION:
            _run_activation(params, state, operator)
        elif operator.kind == _GATE:
            _run_gate(params, state, operator)
        elif operator.kind == _RESIDUAL_SUM:
            _run_residual_sum(params, state, operator)
        else:
            _run_pooling(hop, params, state, operator)
    if not has_output:
        for index in range(len(hop.attention)):
            hop.attention[index] = 0.0
