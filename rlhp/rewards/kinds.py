"""The reward that the settings, or a user's class, ask for."""

import functools
from collections.abc import Sequence

from rlhp.config.schema import RewardSettings
from rlhp.envs.readable import Readable
from rlhp.envs.spaces import Space
from rlhp.interfaces import MakeRewardModel
from rlhp.rewards.base import RewardNet
from rlhp.rewards.custom import CheckedModel
from rlhp.rewards.ensemble import EnsembleReward
from rlhp.rewards.mlp import MlpEnsemble
from rlhp.rewards.random_features import RandomFeatures


def make_reward(
    spaces: tuple[Space, Space],
    settings: RewardSettings,
    own: MakeRewardModel | None = None,
    *,
    seed: int,
    names: Sequence[str] = (),
) -> RewardNet:
    """`names` are those of the observation's numbers."""
    readable = Readable.of(spaces[0], settings, names)
    match settings.kind:
        case "random_features":
            return RandomFeatures(spaces, settings, seed=seed, names=names)
        case "mlp":
            return EnsembleReward(spaces, functools.partial(MlpEnsemble, spaces, settings, seed=seed), readable)
    assert own is not None, "callers say how to give it again"
    return EnsembleReward(spaces, functools.partial(CheckedModel, functools.partial(own, *spaces)), readable)
