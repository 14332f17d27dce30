"""From a trained network to the arrays that the kernels read: batch norms folded in, and weights as int8."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rtsv.kernel.integers import MAX_INT8_INPUT
from rtsv.kernel.linear import quantize_int8
from rtsv.kernel.records import Arrays
from rtsv.models.neural import operators as ops
from rtsv.models.neural.operator_table import TABLE, encode_operators
from rtsv.training.neural.network import Network

_UNCLIPPED_SHARE = 0.9999  # of a channel's activations fit in seven bits
_MIN_RANGE = 0.05

type Vector = NDArray[np.float64]


class Head(NamedTuple):
    """What the network does with its pooled statistics, in floats for the back end to finish."""

    centre: Vector
    precision: Vector
    projection: NDArray[np.float64]
    speech_weights: Vector
    speech_bias: float


def _to_array(tensor: Tensor) -> NDArray[np.float64]:
    return np.array(tensor.detach().cpu().numpy(), float)


def _fold_batch_norm(norm: Any) -> tuple[Vector, Vector]:
    scale = _to_array(norm.weight) / np.sqrt(_to_array(norm.running_var) + norm.eps)
    return scale, _to_array(norm.bias) - scale * _to_array(norm.running_mean)


def _measure_step_sizes(network: Network, samples: Sequence[Tensor]) -> dict[int, Vector]:
    """Return the value of one count in each channel of each quantised tensor, by the index of its operator."""
    indices = [index for index, each in enumerate(network.operators) if isinstance(each, ops.Activation)]
    ranges: dict[int, list[Vector]] = {index: [] for index in indices}
    for bands in samples:
        with torch.no_grad():
            outputs = network.run_layers(bands)
        for index in indices:
            ranges[index].append(np.quantile(_to_array(outputs[index].flatten(0, 2)), _UNCLIPPED_SHARE, axis=0))
    step_sizes = {index: np.maximum(np.max(own, 0), _MIN_RANGE) / MAX_INT8_INPUT for index, own in ranges.items()}
    return {0: np.full(ops.HOPS_PER_STEP, ops.INPUT_SCALE), **step_sizes}


def _export_operator(index: int, operator: ops.Operator, layer: Any, step_sizes: dict[int, Vector]) -> dict[str, Any]:
    match operator:
        case ops.Convolution(source):
            matrix = _to_array(layer.weight)
            weights, scale = quantize_int8(matrix * np.resize(step_sizes[source], matrix.shape[1]))
            zero_point = 0 if source else ops.INPUT_ZERO_POINT
            return {"weights": weights, "scale": scale, "bias": -zero_point * weights.sum(1) * scale}
        case ops.Activation():
            gain, bias = _fold_batch_norm(layer.norm)
            return {"scale": gain / step_sizes[index], "bias": bias / step_sizes[index]}
        case ops.Gate(source):
            weights, scale = quantize_int8(_to_array(layer.linear.weight) * step_sizes[source] / ops.GATE_INPUT_GAIN)
            return {
                "weights": weights,
                "scale": scale,
                "bias": _to_array(layer.linear.bias),
                "gain": np.full(len(scale), 2),
            }
        case ops.Pooling(_, attention):
            return dict(zip(("scale", "bias"), _fold_batch_norm(layer.norm), strict=True)) | {
                "attention_weights": _to_array(layer.attention.weight)[0] * step_sizes[attention],
                "attention_bias": _to_array(layer.attention.bias)[0],
            }
    return {}


def export_network(network: Network, samples: Sequence[Tensor]) -> tuple[Arrays, Head]:
    """Return the operators' arrays and the head. `samples` are batches of input, which set the quantisation ranges."""
    step_sizes, arrays = _measure_step_sizes(network, samples), {TABLE: encode_operators(network.operators)}
    for index, (operator, layer) in enumerate(zip(network.operators, network.layers, strict=True)):
        for name, values in _export_operator(index, operator, layer, step_sizes).items():
            arrays[f"network.{index}.{name}"] = np.asarray(values, np.int8 if name == "weights" else np.float32)
    norm, speech = network.statistics_norm, network.speech
    return arrays, Head(
        _to_array(norm.running_mean),
        _to_array(norm.running_var + norm.eps) ** -0.5,
        _to_array(network.projection.weight),
        _to_array(speech.weight)[0],
        speech.bias.item(),
    )
