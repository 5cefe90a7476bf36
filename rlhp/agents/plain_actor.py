"""An expert's actor as plain layers, which a built-in agent of the same shape can start from."""

from dataclasses import dataclass

import torch
from gymnasium import spaces
from torch import Tensor

from rlhp.agents.backprop import Layer
from rlhp.agents.builtin import BuiltInPolicy
from rlhp.agents.policies import ACTIVATIONS, NormalizedPolicy
from rlhp.agents.sac_policy import CLONE_LOG_STD


@dataclass(frozen=True)
class PlainActor:
    layers: list[Layer]  # from raw observations. The last gives the logits, or the mean action
    activation: str
    squashed: bool  # as SAC's is: the mean then goes through a tanh, to the bounds
    log_std: Tensor | None

    @property
    def net_arch(self) -> list[int]:
        return [len(bias) for _, bias in self.layers[:-1]]

    def fits(self, policy: BuiltInPolicy) -> bool:
        is_alike = (policy.net_arch, policy.activation_fn) == (self.net_arch, ACTIVATIONS[self.activation])
        return is_alike and self.squashed != isinstance(policy, NormalizedPolicy) and policy.view.changes_nothing

    @torch.no_grad()
    def copy_into(self, policy: BuiltInPolicy) -> None:
        """It then acts the same, under the input statistics that it has."""
        ours = policy.layers[0] if isinstance(policy, NormalizedPolicy) else policy.actor_layers()
        for own, theirs in zip(ours, self.layers, strict=False):
            for parameter, value in zip(own, theirs, strict=True):
                parameter.copy_(value)
        (weight, bias), (last, last_bias) = ours[0], ours[-1]
        bias.add_(weight @ policy.extractor.mean)
        weight.div_(policy.extractor.inverse_std)
        if not isinstance(policy, NormalizedPolicy):
            last.zero_()
            last_bias.fill_(CLONE_LOG_STD)
        elif isinstance(policy.action_space, spaces.Box):
            last.div_(policy.half_range[:, None])
            last_bias.sub_(policy.middle).div_(policy.half_range)
            if self.log_std is not None:
                policy.log_std.copy_(self.log_std)
