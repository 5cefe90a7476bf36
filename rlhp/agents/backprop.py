"""A small MLP's forward and backward pass, written out. At this size, autograd's bookkeeping outweighs the sums."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

# Weights of (members, outputs, inputs), and biases of (members, 1, outputs).
Layer: TypeAlias = tuple[Tensor, Tensor]
EPSILON = 1e-5  # nn.LayerNorm's


class Pass:
    """One pass through ReLU or tanh layers and then linear heads, which keeps what `backward` needs."""

    def __init__(
        self, hidden: Sequence[Layer], heads: Sequence[Layer], inputs: Tensor, *, layer_norm: bool, tanh: bool = False
    ) -> None:
        self._hidden, self._heads, self._tanh = hidden, heads, tanh
        self._units = [inputs.expand(len(heads[0][0]), -1, -1)]  # (members, steps, units) before each layer
        self._norms: list[tuple[Tensor, Tensor, Tensor]] = []
        for weight, bias in hidden:
            units = torch.baddbmm(bias, self._units[-1], weight.mT)
            if layer_norm:
                raw, size = units, units.shape[-1]
                ones, zeros = _identity(size, raw.device)
                units, mean, inverse_std = torch.native_layer_norm(raw, (size,), ones, zeros, EPSILON)
                self._norms.append((raw, mean, inverse_std))
            self._units.append(units.tanh_() if tanh else units.relu_())
        self.outputs = [torch.baddbmm(bias, self._units[-1], weight.mT) for weight, bias in heads]

    def backward(self, slopes: Sequence[Tensor], into: Sequence[Layer] = ()) -> Tensor:
        """From a loss's slope in each output, to its slope in the first layer's sums.

        `into` receives the gradients of the hidden layers and then of the heads.
        """
        depth = len(self._hidden)
        for layer, slope in zip(into[depth:], slopes, strict=False):
            _write_gradients(layer, slope, self._units[-1])
        slope = torch.bmm(slopes[0], self._heads[0][0])
        for other, (weight, _) in zip(slopes[1:], self._heads[1:], strict=True):
            slope.baddbmm_(other, weight)
        for index in reversed(range(depth)):
            if self._tanh:
                slope = torch.ops.aten.tanh_backward.default(slope, self._units[index + 1])
            else:
                slope = torch.ops.aten.threshold_backward.default(slope, self._units[index + 1], 0)
            if self._norms:
                raw, *statistics = self._norms[index]
                slope = torch.ops.aten.native_layer_norm_backward.default(
                    slope, raw, raw.shape[-1:], *statistics, None, None, (True, False, False)
                )[0]
            if into:
                _write_gradients(into[index], slope, self._units[index])
            if index:
                slope = torch.bmm(slope, self._hidden[index][0])
        return slope

    def input_slopes(self, slopes: Tensor, columns: slice) -> Tensor:
        """(steps, columns), from the result of `backward`."""
        return torch.bmm(slopes, self._hidden[0][0][..., columns]).sum(0)


def weights_of(layers: Sequence[Layer]) -> list[Layer]:
    """Views of a network's parameters, with the axis of members that a lone network lacks."""
    return [_batched(weight.detach(), bias.detach()) for weight, bias in layers]


def gradients_of(layers: Sequence[Layer]) -> list[Layer]:
    """The same for their gradients, for `backward` to write into."""
    for parameter in itertools.chain(*layers):
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    return [_batched(weight.grad, bias.grad) for weight, bias in layers]


def _batched(weight: Any, bias: Any) -> Layer:
    return weight.view(-1, *weight.shape[-2:]), bias.view(-1, 1, bias.shape[-1])


def _write_gradients(into: Layer, slope: Tensor, inputs: Tensor) -> None:
    torch.bmm(slope.mT, inputs, out=into[0])
    torch.sum(slope, 1, keepdim=True, out=into[1])


@functools.cache
def _identity(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """LayerNorm's kernel is quicker with a gain and a bias than without."""
    return torch.ones(size, device=device), torch.zeros(size, device=device)
