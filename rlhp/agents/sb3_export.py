"""The agent as a zip that Stable-Baselines3 loads without rlhp."""

import contextlib
import copy
import functools
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from rlhp import cnn
from rlhp.agents import extractors, views
from rlhp.agents.builtin import BuiltInPolicy
from rlhp.agents.policies import NormalizedPolicy, policy_kwargs
from rlhp.agents.spec import spaces_only
from rlhp.envs import nesting, spaces

EXPORTED_BUFFER = 10_000  # steps. SAC.load() makes room for them, and a million pictures would not fit


def _sb3_flattens(key: str | None, part: spaces.Space) -> bool:
    """It fails on a lone number, and in a Dict it gives its CNN whatever it takes for an image."""
    return not (isinstance(part, gym.spaces.Box) and part.shape == ()) and not (key and is_image_space(part))


@torch.no_grad()
def write_sb3_zip(policy: BuiltInPolicy, path: Path) -> bool:
    """The normalisation and the action scaling are folded into the layers beside them.

    Where SB3's own classes will not do, ours go along by value. Its CNN needs images of 36 pixels or more.
    SAC's critics are not of SB3's shape, so those in the zip are untrained.
    Returns whether the zip has a view, which an environment must be wrapped in to train it further.
    """
    ours, view, ppo = copy.deepcopy(policy), policy.view, isinstance(policy, NormalizedPolicy)
    shell, kwargs, parts = spaces_only(view.spaces), policy_kwargs(view, policy.net_arch), spaces.parts(view.spaces[0])
    kwargs["activation_fn"] = policy.activation_fn
    del kwargs["optimizer_class"], kwargs["optimizer_kwargs"]
    if isinstance(ours, NormalizedPolicy) and isinstance(shell.action_space, gym.spaces.Box):
        last: Any = ours.action_net
        last.weight.mul_(ours.half_range[:, None])
        last.bias.mul_(ours.half_range).add_(ours.middle)
    folded = not len(ours.extractor.cnns) and all(_sb3_flattens(key, one) for key, one in parts.items())
    if folded:
        kwargs["features_extractor_class"] = FlattenExtractor if None in parts else CombinedExtractor
        del kwargs["features_extractor_kwargs"]
        for weight, bias in ours.first_layers()[: None if ppo else 1]:
            weight.mul_(ours.extractor.inverse_std)
            bias.sub_(weight.double() @ ours.extractor.mean.double())
    kind: Any = views.ViewedActorCritic if ppo else views.ViewedSACPolicy
    if folded and view.changes_nothing and not any(key and ("/" in key or key.isdigit()) for key in parts):
        kind = "MlpPolicy" if None in parts else "MultiInputPolicy"
        del kwargs["env_spaces"], kwargs["preprocess"]
    with torch.random.fork_rng(devices=[]), contextlib.ExitStack() as stack:
        algorithm: Any = PPO if ppo else functools.partial(SAC, buffer_size=EXPORTED_BUFFER)
        model = algorithm(kind, shell, policy_kwargs=kwargs, device="cpu")
        state, fresh = ours.state_dict(), model.policy.state_dict()
        model.policy.load_state_dict({name: fresh[name] if ".qf" in name else state[name] for name in fresh})
        for module in (extractors, views, cnn, nesting, spaces):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        model.save(path)
    return not isinstance(kind, str)
