"""The PyTorch layer of each operator. Tensors are (examples, frequency positions, steps, channels)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rtsv.models.neural import operators as ops


class InputLayer(nn.Module):  # type: ignore[misc]
    def forward(self, outputs: Sequence[Tensor], bands: Tensor) -> Tensor:
        return bands.transpose(1, 2).unflatten(2, (-1, ops.HOPS_PER_STEP)).contiguous()


class ConvolutionLayer(nn.Module):  # type: ignore[misc]
    """The weights are a matrix, which is the form that Muon optimises and that the kernel reads."""

    def __init__(self, operator: ops.Convolution, shapes: Sequence[ops.Shape]) -> None:
        super().__init__()
        self.operator, self.weight = operator, nn.Parameter(torch.empty(ops.get_weight_shape(operator, shapes)))
        nn.init.kaiming_uniform_(self.weight, a=5**0.5)

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        operator, inputs = self.operator, outputs[self.operator.source]
        if past_steps := (operator.time_size - 1) * operator.dilation:
            inputs = functional.pad(inputs, (0, 0, past_steps, 0))
        weight = self.weight.view(operator.channels, operator.frequency_size, operator.time_size, -1)
        result = functional.conv2d(
            inputs.permute(0, 3, 1, 2),
            weight.permute(0, 3, 1, 2),
            stride=(operator.stride, 1),
            padding=(operator.padding, 0),
            dilation=(1, operator.dilation),
        )
        return result.permute(0, 2, 3, 1)


class ActivationLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, operator: ops.Activation | ops.Pooling, shapes: Sequence[ops.Shape]) -> None:
        super().__init__()
        self.operator, self.norm = operator, nn.BatchNorm2d(shapes[operator.source].channels)

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        return functional.relu(self.norm(outputs[self.operator.source].permute(0, 3, 1, 2)), True).permute(0, 2, 3, 1)


class GateLayer(nn.Module):  # type: ignore[misc]
    """Its output has one value for each `GATE_PERIOD` steps."""

    def __init__(self, operator: ops.Gate, shapes: Sequence[ops.Shape]) -> None:
        super().__init__()
        channels = shapes[operator.source].channels
        self.operator, self.linear = operator, nn.Linear(channels, channels)

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        inputs = outputs[self.operator.source]
        steps = torch.arange(inputs.shape[2], device=inputs.device)
        ages = steps[:: ops.GATE_PERIOD, None] - steps
        weights = ops.GATE_DECAY ** ages.clamp(min=0) * (ages >= 0)
        means = torch.bmm((weights / weights.sum(1, keepdim=True)).expand(len(inputs), -1, -1), inputs[:, 0])
        return 2 * torch.sigmoid(self.linear(means))[:, None]


class ResidualSumLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, operator: ops.ResidualSum, _: Sequence[ops.Shape]) -> None:
        super().__init__()
        self.operator = operator

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        source, branch = outputs[self.operator.source], outputs[self.operator.branch]
        if not self.operator.gate:
            return source + branch
        gated = branch.unflatten(2, (-1, ops.GATE_PERIOD)) * outputs[self.operator.gate][:, :, :, None]
        return source + gated.flatten(2, 3)


class PoolingLayer(ActivationLayer):
    """Its output is the means and then the deviations, over the steps where `mask` is 1."""

    def __init__(self, operator: ops.Pooling, shapes: Sequence[ops.Shape]) -> None:
        super().__init__(operator, shapes)
        self.attention_source, self.attention = operator.attention, nn.Linear(shapes[operator.attention].channels, 1)

    def forward(self, outputs: Sequence[Tensor], mask: Tensor | float = 1.0) -> Tensor:
        values = super().forward(outputs)[:, 0]
        weights = torch.sigmoid(self.attention(outputs[self.attention_source])[:, 0, :, 0].float()) * mask
        weights = (weights / weights.sum(1, keepdim=True))[:, None]
        mean, mean_square = (torch.bmm(weights, each)[:, 0].float() for each in (values, values * values))
        return torch.cat([mean, ((mean_square - mean * mean).clamp(min=0) + ops.VARIANCE_FLOOR).sqrt()], 1)


_LAYERS = {
    ops.Convolution: ConvolutionLayer,
    ops.Activation: ActivationLayer,
    ops.Gate: GateLayer,
    ops.ResidualSum: ResidualSumLayer,
    ops.Pooling: PoolingLayer,
}


class NetworkOutput(NamedTuple):
    embeddings: Tensor
    speech_logits: Tensor
    statistics: Tensor  # standardised


class Network(nn.Module):  # type: ignore[misc]
    def __init__(self, operators: Sequence[ops.Operator], embedding_size: int) -> None:
        super().__init__()
        self.operators, shapes = tuple(operators), ops.infer_shapes(operators)
        self.layers = nn.ModuleList([InputLayer(), *(_LAYERS[type(each)](each, shapes) for each in operators[1:])])
        size = sum(2 * shapes[each.source].channels for each in operators if isinstance(each, ops.Pooling))
        self.statistics_norm = nn.BatchNorm1d(size, affine=False)
        self.projection, self.speech = nn.Linear(size, embedding_size, bias=False), nn.Linear(size, 1)

    def run_layers(self, bands: Tensor, mask: Tensor | float = 1.0) -> list[Tensor]:
        """Return each operator's output, for `bands` of (examples, hops, bands) with whole gate periods."""
        outputs = [self.layers[0]([], bands)]
        for layer in self.layers[1:]:
            outputs.append(layer(outputs, mask) if isinstance(layer, PoolingLayer) else layer(outputs))
        return outputs

    def forward(self, bands: Tensor, mask: Tensor | float = 1.0) -> NetworkOutput:
        outputs = zip(self.layers, self.run_layers(bands, mask), strict=True)
        statistics = self.statistics_norm(torch.cat([x for layer, x in outputs if isinstance(layer, PoolingLayer)], 1))
        return NetworkOutput(self.projection(statistics).float(), self.speech(statistics)[:, 0].float(), statistics)
