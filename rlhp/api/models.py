"""Take a trained policy or reward out of a run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlhp.api.runs import PathLike
from rlhp.config import Config, updated
from rlhp.envs import spaces
from rlhp.envs.display import surveyed
from rlhp.envs.recipe import Recipe
from rlhp.errors import InputError
from rlhp.learning import evaluation
from rlhp.learning.checkpoints import Checkpoint
from rlhp.learning.evaluation import Evaluation
from rlhp.learning.policy import Policy
from rlhp.learning.reward import RewardNet
from rlhp.storage import rounds
from rlhp.storage.folder import RunFolder
from rlhp.types import Observations


class Reward:
    """A learned reward, with its normalisation."""

    def __init__(self, net: RewardNet) -> None:
        self._spaces = net.spaces
        self._reward = net.frozen(np.float64)  # so that a step's reward does not depend on the batch that it is in

    def predict(self, observations: Observations, actions: Any, next_observations: Observations) -> np.ndarray:
        """The rewards, of shape (N,), for N raw observations, actions and next observations."""
        observation_space, action_space = self._spaces
        counts = {
            spaces.batch_size("observations", observation_space, observations),
            spaces.batch_size("actions", action_space, actions),
            spaces.batch_size("next_observations", observation_space, next_observations),
        }
        if len(counts) > 1:
            raise InputError(f"predict() needs as many actions as observations, but got {sorted(counts)} rows.")
        return self._reward(observations, actions, next_observations)


def _newest(source: PathLike) -> tuple[Checkpoint, Config]:
    folder = RunFolder.open(source)
    with folder.connect() as db:
        last = rounds.last_round(db)
    if last is None:
        raise InputError(f"{source} has not finished a round yet. Train it first, with: rlhp train {source}")
    return Checkpoint.read(folder.checkpoint(last.number)), folder.read_config()


def load_policy(source: PathLike) -> Policy:
    """The newest agent. It has Stable-Baselines3's `predict()`, and takes raw observations."""
    return _newest(source)[0].policy()


def load_reward(source: PathLike) -> Reward:
    """The newest reward. It has `predict(observations, actions, next_observations)`."""
    net = _newest(source)[0].reward()
    if net is None:
        raise InputError(f"{source} has no learned reward.")
    return Reward(net)


def evaluate(
    source: PathLike, *, env: str | Callable[..., Any] | None = None, episodes: int = 10, seed: int = 0
) -> Evaluation:
    """Score the newest agent on the environment's own reward, without exploration noise.

    Returns a dict of `mean_return`, `std_return` and `episodes`. `env` is by default the run's own.
    """
    if episodes < 1 or seed < 0:
        raise InputError(f"Evaluation needs 1 episode or more and a seed of 0 or more, not {episodes} and {seed}.")
    saved, config = _newest(source)
    recipe = Recipe.of(updated(config, {"env": env or config.env}))
    with surveyed(recipe) as found:
        spaces.require_same(saved.spaces, found.spaces, owner="The policy", name=recipe.name)
        return evaluation.evaluate(saved.policy(), recipe, episodes=episodes, seed=seed)
