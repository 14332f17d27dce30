"""A network as a list of operators. Each has one streaming kernel and one PyTorch layer.

The network takes a step for every two hops of speech. On each step, each operator writes one tensor of shape
(frequency positions, channels), and names the operators that it reads by their index in the list.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

HOPS_PER_STEP = 2
INPUT_SCALE, INPUT_ZERO_POINT = 0.15, 64  # a band's log-energy is quantised to this many nats a count, around this
GATE_PERIOD, GATE_DECAY = 8, 0.97  # in steps, and per step
GATE_INPUT_GAIN = 2.0  # a mean of activations is small, so it is doubled before it is rounded
VARIANCE_FLOOR = 1e-4


@dataclass(frozen=True)
class Input:
    """The quantised log-mel bands of a step, with its two hops as channels."""

    bands: int


@dataclass(frozen=True)
class Convolution:
    """A convolution of a quantised tensor with int8 weights: causal in time, and zero-padded in frequency."""

    source: int
    channels: int
    time_size: int = 1
    dilation: int = 1
    frequency_size: int = 1
    stride: int = 1
    padding: int = 0


@dataclass(frozen=True)
class Activation:
    """Batch normalisation, ReLU, and quantisation to seven bits."""

    source: int


@dataclass(frozen=True)
class Gate:
    """Squeeze-and-excitation: a factor for each channel, from the running mean of a quantised tensor."""

    source: int


@dataclass(frozen=True)
class ResidualSum:
    """source + branch, or source + gate x branch if `gate` is not 0."""

    source: int
    branch: int
    gate: int = 0


@dataclass(frozen=True)
class Pooling:
    """Batch normalisation, ReLU and attentive statistics pooling, with weights from the quantised `attention`."""

    source: int
    attention: int


type Operator = Input | Convolution | Activation | Gate | ResidualSum | Pooling


class Shape(NamedTuple):
    positions: int
    channels: int


def infer_shapes(operators: Sequence[Operator]) -> list[Shape]:
    """Return the shape of each operator's output."""
    shapes: list[Shape] = []
    for operator in operators:
        match operator:
            case Input(bands):
                shapes.append(Shape(bands, HOPS_PER_STEP))
            case Convolution():
                span = shapes[operator.source].positions + 2 * operator.padding - operator.frequency_size
                shapes.append(Shape(span // operator.stride + 1, operator.channels))
            case _:
                shapes.append(shapes[operator.source])
    return shapes


def get_weight_shape(operator: Convolution, shapes: Sequence[Shape]) -> tuple[int, int]:
    """Return (outputs, inputs). The inputs are ordered by frequency, then time (oldest first), then channel."""
    return operator.channels, operator.frequency_size * operator.time_size * shapes[operator.source].channels


def count_multiplications(operators: Sequence[Operator]) -> list[int]:
    """Return the integer multiplications that each operator does on a step, without the gates' occasional ones."""
    shapes = infer_shapes(operators)
    return [
        shape.positions * shape.channels * get_weight_shape(each, shapes)[1] if isinstance(each, Convolution) else 0
        for each, shape in zip(operators, shapes, strict=True)
    ]
